//! A fleet's job as a reader has it, with its logs in a temporary folder that is laid out as a node's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use berth_store::{Home, create_private_dir};
use futures_util::TryStreamExt;

use crate::Result;
use crate::logs::{Piece, STATES, subject};
use crate::{Fleet, FleetRecord, own_files};

/// How many pieces are read one by one before a consumer is tried. A cluster may put that on a server that is down.
const FEW_PIECES: usize = 200;
const BATCH: usize = 32;
const MAX_BATCH_TIME: Duration = Duration::from_secs(30);

pub struct Mirror {
    fleet: Arc<Fleet>,
    pub record: FleetRecord,
    pub home: Home,
    /// The attempt whose logs are wanted. `None` is the latest.
    attempt: Option<u32>,
    /// Where in each op's log its copy begins.
    starts: BTreeMap<u32, u64>,
    /// The sequence number of the next message to read from the log stream.
    next: u64,
    _folder: tempfile::TempDir,
}

impl Mirror {
    pub fn new(fleet: Arc<Fleet>, record: FleetRecord, attempt: Option<u32>) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(own_files)?;
        Ok(Self {
            fleet,
            record,
            attempt,
            home: Home::new(folder.path()),
            starts: BTreeMap::new(),
            next: 1,
            _folder: folder,
        })
    }

    /// Whether the server has lost the start of a log.
    pub fn has_gaps(&self) -> bool {
        self.starts.values().any(|start| *start > 0)
    }

    /// The attempt whose logs this holds.
    pub fn attempt(&self) -> u32 {
        self.attempt.unwrap_or(self.record.attempt)
    }

    fn path(&self, op: u32) -> PathBuf {
        self.home.log(&self.record.flow.id, op as usize)
    }

    /// Reads the record, and then all the logs that there are. A new attempt begins them anew.
    pub async fn refresh(&mut self) -> Result<()> {
        let fleet = self.fleet.clone();
        let id = self.record.flow.id.clone();
        let record = fleet.record(&id).await?.unwrap_or_else(|| self.record.clone());
        let before = self.attempt();
        self.record = record;
        if self.attempt() != before {
            berth_cache::remove_tree(&self.home.job(&id)).map_err(own_files)?;
            self.starts = BTreeMap::new();
            self.next = 1;
        }
        create_private_dir(&self.home.job(&id)).map_err(own_files)?;
        let subject = subject(&id, self.attempt());
        let mut count = 0;
        while let Some(message) = fleet.found(fleet.logs.get_first_raw_message_by_subject(&subject, self.next).await)? {
            self.write(message.sequence, &message.payload).map_err(own_files)?;
            count += 1;
            if count % FEW_PIECES == 0 {
                self.read_in_bulk(&subject)
                    .await
                    .unwrap_or_else(|cause| tracing::debug!("reading one by one: {cause}"));
            }
        }
        let states = self.record.is_abridged.then(|| fs::read(self.path(STATES)).ok()).flatten();
        if let Some(ops) = states.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            self.record.ops = ops;
        }
        Ok(())
    }

    async fn read_in_bulk(&mut self, subject: &str) -> Result<(), async_nats::Error> {
        let config = pull::Config {
            filter_subject: subject.into(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.next },
            ack_policy: AckPolicy::None,
            inactive_threshold: MAX_BATCH_TIME,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let consumer = self.fleet.logs.create_consumer(config).await?;
        loop {
            let fetch = async { consumer.fetch().max_messages(BATCH).messages().await?.try_collect::<Vec<_>>().await };
            let batch = tokio::time::timeout(MAX_BATCH_TIME, fetch).await??;
            for message in &batch {
                self.write(message.info()?.stream_sequence, &message.payload)?;
            }
            if batch.len() < BATCH {
                return Ok(());
            }
        }
    }

    fn write(&mut self, sequence: u64, message: &[u8]) -> io::Result<()> {
        if let Some(Piece { op, offset, starts_chunk, bytes }) = Piece::decode(message) {
            let file = File::options().write(true).create(true).truncate(false).open(self.path(op))?;
            let start = if starts_chunk {
                Some(*self.starts.entry(op).or_insert(offset))
            } else {
                self.starts.get(&op).copied()
            };
            let place = start.and_then(|start| offset.checked_sub(start));
            let length = file.metadata()?.len();
            place.filter(|place| *place <= length).map(|place| file.write_all_at(bytes, place)).transpose()?;
        }
        self.next = sequence.saturating_add(1);
        Ok(())
    }
}
