//! A job's output, from a reply with an entry on each line.

use std::collections::VecDeque;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use berth_net::{Response, Timeout};
use berth_store::log::{Chunk, Origin};

use super::{HttpClient, POLL_INTERVAL, Peer};
use crate::logs::choose_ops;
use crate::replies::LogEntry;
use crate::{LogItem, LogQuery, LogStream, Result};

const MAX_ENTRY_BYTES: usize = 16 << 20;

impl HttpClient {
    pub(super) async fn open_logs(&self, job: &str, asked: &LogQuery) -> Result<HttpLogs> {
        let mut progress = self.progress(job).await?;
        // A confidential job has no ops until it has its definition.
        while asked.follow && progress.flow.awaits_definition() {
            tokio::time::sleep(POLL_INTERVAL).await;
            progress = self.progress(job).await?;
        }
        let ops = choose_ops(job, progress.ops.iter().map(|op| &op.state), asked.op.as_deref())?;
        let ids = ops.into_iter().map(|(_, id)| id).collect();
        let mut query = vec![("follow", asked.follow.to_string())];
        query.extend(asked.op.clone().map(|op| ("op", op)));
        query.extend(asked.tail.map(|lines| ("tail", lines.to_string())));
        query.extend(asked.attempt.map(|attempt| ("attempt", attempt.to_string())));
        let response =
            self.send(self.request("GET", &["jobs", job, "logs"], &query)?.with_timeout(Timeout::None)).await?;
        if !response.status().is_success() {
            return Err(self.read::<()>(response).await?.err().map_or_else(|| self.peer.garbled(), Into::into));
        }
        Ok(HttpLogs { peer: self.peer.clone(), ids, response, unread: Vec::new(), ready: VecDeque::new() })
    }
}

pub(super) struct HttpLogs {
    peer: Peer,
    ids: Vec<String>,
    response: Response,
    /// The start of a line whose end has not come yet.
    unread: Vec<u8>,
    ready: VecDeque<LogItem>,
}

impl HttpLogs {
    fn parse(&self, line: &[u8]) -> Option<LogItem> {
        let entry: LogEntry<'_> = serde_json::from_slice(line).ok()?;
        let time = humantime::parse_rfc3339(&entry.timestamp).ok()?.duration_since(UNIX_EPOCH).ok()?;
        let chunk =
            Chunk { origin: Origin::default(), stream: entry.stream, time, bytes: entry.log.into_owned().into() };
        Some(LogItem::Output { op: self.ids.iter().position(|id| *id == entry.operation_id)?, chunk })
    }
}

#[async_trait]
impl LogStream for HttpLogs {
    fn op_ids(&self) -> &[String] {
        &self.ids
    }

    async fn next(&mut self) -> Result<Option<LogItem>> {
        while self.ready.is_empty() {
            match self.response.chunk().await.map_err(|_| self.peer.lost())? {
                Some(piece) if self.unread.len() <= MAX_ENTRY_BYTES => self.unread.extend_from_slice(&piece),
                None if self.unread.is_empty() => return Ok(None),
                _ => return Err(self.peer.garbled()),
            }
            let whole = self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            let lines: Vec<u8> = self.unread.drain(..whole).collect();
            let items = lines.split_inclusive(|byte| *byte == b'\n').map(|line| self.parse(line));
            self.ready = items.collect::<Option<_>>().ok_or_else(|| self.peer.garbled())?;
        }
        Ok(self.ready.pop_front())
    }
}
