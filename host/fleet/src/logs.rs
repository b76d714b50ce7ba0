//! Copies a job's log files to the server. Each attempt has its own subject.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use async_nats::jetstream::context::PublishErrorKind;
use berth_job::{Code, Diagnostic};
use berth_store::log::LogReader;

use crate::Result;
use crate::{Fleet, own_files};

/// Stands for an op's position in the pieces that carry the ops' states, if those are too large for the record.
pub(crate) const STATES: u32 = u32::MAX;
const HEADER_BYTES: usize = 13;
const PIECE_BYTES: usize = 256 << 10;

/// A piece of an op's log. Its message holds these fields in order, little-endian. Sending one twice does no harm.
pub(crate) struct Piece<'a> {
    pub op: u32,
    /// Where the piece starts in the op's log file.
    pub offset: u64,
    /// Whether the piece starts a chunk, so that a reader that lacks all before it can begin here.
    pub starts_chunk: bool,
    pub bytes: &'a [u8],
}

impl<'a> Piece<'a> {
    fn encode(&self) -> Vec<u8> {
        [&self.op.to_le_bytes()[..], &self.offset.to_le_bytes(), &[self.starts_chunk.into()], self.bytes].concat()
    }

    pub fn decode(message: &'a [u8]) -> Option<Self> {
        let (op, rest) = message.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (flag, bytes) = rest.split_first()?;
        Some(Self { op: u32::from_le_bytes(*op), offset: u64::from_le_bytes(*offset), starts_chunk: *flag == 1, bytes })
    }
}

pub(crate) fn subject(job: &str, attempt: u32) -> String {
    format!("berth.log.{job}.{attempt}")
}

impl Fleet {
    async fn send_chunks(&self, subject: &str, op: u32, start: u64, bytes: &[u8]) -> Result<()> {
        let most = PIECE_BYTES.min(self.max_bytes() - HEADER_BYTES);
        for (position, bytes) in bytes.chunks(most).enumerate() {
            let piece = Piece { op, offset: start + (position * most) as u64, starts_chunk: position == 0, bytes };
            match async { self.context.publish(subject.to_owned(), piece.encode().into()).await?.await }.await {
                // The server refused, as when its store is full. That must not keep the result back.
                Err(refusal) if refusal.kind() == PublishErrorKind::Other => {
                    return Err(Diagnostic::new(Code::Invalid, refusal.to_string()));
                }
                other => other.map_err(|cause| self.trouble(cause))?,
            };
        }
        Ok(())
    }

    /// Sends what each op's log has beyond `sent`, up to `cap`. Gives the ops that have more.
    pub async fn send_logs(
        &self,
        job: &str,
        attempt: u32,
        logs: Vec<PathBuf>,
        sent: &mut BTreeMap<u32, u64>,
        cap: u64,
    ) -> Result<Vec<u32>> {
        let subject = &subject(job, attempt);
        let mut capped = Vec::new();
        for (op, path) in (0..).zip(logs) {
            let start = sent.entry(op).or_default();
            let Some(mut reader) = LogReader::open(&path, *start).map_err(own_files)? else { continue };
            loop {
                while reader.offset() < cap.min(*start + PIECE_BYTES as u64 / 2)
                    && reader.next_chunk().map_err(own_files)?.is_some()
                {}
                let mut bytes = vec![0; (reader.offset() - *start).try_into().unwrap_or(0)];
                if bytes.is_empty() {
                    break;
                }
                File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, *start)).map_err(own_files)?;
                self.send_chunks(subject, op, *start, &bytes).await?;
                *start = reader.offset();
            }
            capped.extend((*start >= cap && reader.next_chunk().map_err(own_files)?.is_some()).then_some(op));
        }
        Ok(capped)
    }

    /// Sends the states of ops that are too large for the record. They pass through a file, so memory stays flat.
    pub async fn send_states(&self, job: &str, attempt: u32, ops: &impl serde::Serialize) -> Result<()> {
        let write = || {
            let mut file = tempfile::tempfile()?;
            let mut output = BufWriter::new(&mut file);
            serde_json::to_writer(&mut output, ops)?;
            output.flush()?;
            drop(output);
            file.rewind().map(|()| file)
        };
        let file = tokio::task::block_in_place(write).map_err(own_files)?;
        let mut start = 0;
        loop {
            let mut piece = Vec::new();
            if (&file).take(PIECE_BYTES as u64).read_to_end(&mut piece).map_err(own_files)? == 0 {
                return Ok(());
            }
            self.send_chunks(&subject(job, attempt), STATES, start, &piece).await?;
            start += piece.len() as u64;
        }
    }
}
