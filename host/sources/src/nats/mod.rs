//! A fleet's work queue on NATS JetStream, which does all the queueing and replication.
//!
//! Invariants: a job's record changes only by compare-and-swap, and names the one attempt that may write to it; a record
//! with an outcome never changes; a job leaves the queue only after its record has an outcome.

mod connect;
mod logs;
mod mirror;
mod nodes;
mod queue;
mod records;
mod run;
mod streams;
mod worker;

use std::fmt::Display;

use async_nats::jetstream::Context;
use async_nats::jetstream::stream::Stream;

pub use self::mirror::Mirror;
pub use self::nodes::Member;
pub use self::queue::Order;
pub use self::records::Record;
pub use self::worker::Worker;
use crate::SourceError;

pub struct Fleet {
    /// The servers, without credentials.
    pub name: String,
    client: async_nats::Client,
    context: Context,
    queue: Stream,
    jobs: Stream,
    logs: Stream,
    nodes: Stream,
    /// What the server has said since the last connection, to a client whose calls only time out.
    refusal: std::sync::Arc<std::sync::Mutex<Option<String>>>,
}

impl Fleet {
    fn trouble(&self, cause: impl Display) -> SourceError {
        let (cause, refusal) = (cause.to_string(), berth_node::locked(&self.refusal).clone());
        let is_full = cause
            .contains("insufficient")
            .then(|| "its store is full; raise `max_file_store`, or purge BERTH_LOGS".into());
        let more = refusal.or(is_full).map(|more: String| format!(" ({more})")).unwrap_or_default();
        SourceError::Unreachable(format!("cannot use {}: {cause}{more}", self.name))
    }

    /// What a message may hold, less room for its headers.
    fn most_bytes(&self) -> usize {
        self.client.server_info().max_payload.saturating_sub(512).max(512)
    }
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}
