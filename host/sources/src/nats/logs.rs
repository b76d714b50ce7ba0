//! Copies of a job's log files, on the server and from there to a reader.
//!
//! A message is an op's position (4 bytes), an offset in its file (8 bytes, both little-endian) and the bytes from
//! there. So sending one twice does no harm. Each attempt has its own subject.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::context::PublishErrorKind;
use berth_job::state::OpState;
use berth_store::{Home, create_private_dir};
use futures_util::TryStreamExt;

use super::{Fleet, Record, encode};
use crate::{Result, SourceError};

/// Stands for an op's position in the messages that carry the ops' states, if those are too large for the record.
const STATES: u32 = u32::MAX;
const HEADER_BYTES: usize = 12;
const PIECE_BYTES: usize = 256 << 10;
const BATCH: usize = 32;

fn subject(job: &str, attempt: u32) -> String {
    format!("berth.log.{job}.{attempt}")
}

impl Fleet {
    fn piece_bytes(&self) -> usize {
        PIECE_BYTES.min(self.most_bytes() - HEADER_BYTES)
    }

    async fn send_piece(&self, (job, attempt): (&str, u32), op: u32, offset: u64, bytes: &[u8]) -> Result<()> {
        let message = [&op.to_le_bytes()[..], &offset.to_le_bytes(), bytes].concat();
        match async { self.context.publish(subject(job, attempt), message.into()).await?.await }.await {
            // Such as a stream that is full, which must not keep the result back.
            Err(refusal) if refusal.kind() == PublishErrorKind::Other => {
                Err(SourceError::Rejected(refusal.to_string()))
            }
            other => other.map(drop).map_err(|cause| self.trouble(cause)),
        }
    }

    /// Sends what each op's log has beyond `sent`, up to `cap`. Gives the ops that have more.
    pub(super) async fn send_logs(
        &self,
        home: &Home,
        attempt: (&str, u32),
        ops: usize,
        sent: &mut BTreeMap<usize, u64>,
        cap: u64,
    ) -> Result<Vec<usize>> {
        let mut capped = Vec::new();
        for op in 0..ops {
            let file = match File::open(home.log(attempt.0, op)) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                other => other?,
            };
            let (length, offset) = (file.metadata()?.len(), sent.entry(op).or_default());
            while let left @ 1.. = length.min(cap).saturating_sub(*offset) {
                let mut piece = vec![0; self.piece_bytes().min(left.try_into().unwrap_or(usize::MAX))];
                file.read_exact_at(&mut piece, *offset)?;
                self.send_piece(attempt, op.try_into().unwrap_or(0), *offset, &piece).await?;
                *offset += piece.len() as u64;
            }
            capped.extend((length > cap).then_some(op));
        }
        Ok(capped)
    }

    pub(super) async fn send_states(&self, attempt: (&str, u32), ops: &[OpState]) -> Result<()> {
        for (position, piece) in encode(&ops).chunks(self.piece_bytes()).enumerate() {
            self.send_piece(attempt, STATES, (position * self.piece_bytes()) as u64, piece).await?;
        }
        Ok(())
    }
}

/// A job as a reader has it, with its logs in a temporary folder that is laid out as a node's.
pub struct Mirror<'a> {
    fleet: &'a Fleet,
    pub record: Record,
    pub home: Home,
    /// The server no longer has the start of a log.
    pub has_gaps: bool,
    consumer: Option<PullConsumer>,
    /// In the stream.
    next: u64,
    _folder: tempfile::TempDir,
}

impl<'a> Mirror<'a> {
    pub fn new(fleet: &'a Fleet, record: Record) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            fleet,
            record,
            home: Home::new(folder.path()),
            has_gaps: false,
            consumer: None,
            next: 1,
            _folder: folder,
        })
    }

    fn states(&self) -> PathBuf {
        self.home.job(&self.record.flow.id).join("states.json")
    }

    /// Reads the record, and then all the logs that there are. A new attempt begins them anew.
    pub async fn refresh(&mut self) -> Result<()> {
        let (id, folder) = (self.record.flow.id.clone(), self.home.job(&self.record.flow.id));
        let record = self.fleet.record(&id).await?.unwrap_or_else(|| self.record.clone());
        if std::mem::replace(&mut self.record, record).attempt != self.record.attempt {
            berth_cache::remove_tree(&folder)?;
            (self.consumer, self.next) = (None, 1);
        }
        create_private_dir(&folder)?;
        // It is put back only if all goes well, since the server may have lost it.
        let consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => self.subscribe().await?,
        };
        while self.read_batch(&consumer).await? > 0 {}
        self.consumer = Some(consumer);
        if let Some(ops) = fs::read(self.states()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            self.record.ops = if self.record.is_abridged { ops } else { std::mem::take(&mut self.record.ops) };
        }
        Ok(())
    }

    async fn subscribe(&self) -> Result<PullConsumer> {
        let config = pull::Config {
            filter_subject: subject(&self.record.flow.id, self.record.attempt),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.next },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(30),
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        self.fleet.logs.create_consumer(config).await.map_err(|cause| self.fleet.trouble(cause))
    }

    /// Gives how many messages there were.
    async fn read_batch(&mut self, consumer: &PullConsumer) -> Result<usize> {
        let fleet = self.fleet;
        let fetch = async { consumer.fetch().max_messages(BATCH).messages().await?.try_collect::<Vec<_>>().await };
        let batch = tokio::time::timeout(Duration::from_secs(30), fetch)
            .await
            .map_err(|_| fleet.trouble("it does not answer"))?;
        let batch = batch.map_err(|cause| fleet.trouble(cause))?;
        for message in &batch {
            self.write(&message.payload)?;
            self.next = message.info().map_or(self.next, |info| info.stream_sequence.saturating_add(1));
        }
        Ok(batch.len())
    }

    fn write(&mut self, message: &[u8]) -> io::Result<()> {
        let Some((op, (offset, bytes))) =
            message.split_first_chunk().and_then(|(op, rest)| Some((op, rest.split_first_chunk()?)))
        else {
            return Ok(());
        };
        let (path, offset) = match u32::from_le_bytes(*op) {
            STATES => (self.states(), u64::from_le_bytes(*offset)),
            op => (self.home.log(&self.record.flow.id, op as usize), u64::from_le_bytes(*offset)),
        };
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let is_gap = offset > file.metadata()?.len();
        self.has_gaps |= is_gap;
        if is_gap { Ok(()) } else { file.write_all_at(bytes, offset) }
    }
}
