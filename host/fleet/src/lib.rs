//! A fleet's work queue on NATS JetStream, which does all the queueing and replication.
//!
//! Invariants: a job's record changes only by compare-and-swap, and names the one attempt that may write to it; a record
//! with an outcome never changes; a job leaves the queue only after its record has an outcome.

mod blobs;
mod classes;
mod connect;
mod downloads;
mod logs;
mod mirror;
mod nodes;
mod outputs;
mod queue;
mod records;
mod requests;
mod sealed;
mod streams;
mod unmet;
mod uploads;
mod wants;

use std::error::Error;
use std::sync::Arc;

use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, Context, ErrorCode};
use berth_job::{Code, Diagnostic};
use parking_lot::Mutex;

pub use self::blobs::FleetBlob;
pub use self::classes::{BusyClass, JobClass};
pub use self::connect::server_names;
pub use self::downloads::{FileSearch, Holder, PeerContact};
pub use self::mirror::Mirror;
pub use self::nodes::Member;
pub use self::outputs::{FleetOutput, ON_FLEET};
pub use self::queue::{Envelope, FleetTerms, KeptJob};
pub use self::records::{FleetRecord, StopRequest, id_on_node};
pub use self::requests::{NodeAnswer, NodeRequest, PullState};
pub use self::sealed::{Recipient, SealedSecrets, public_key_of};
pub use self::wants::FleetNeeds;

/// The result of a fleet's call. An error with the code `Unreachable` is worth another try. Any other would come again.
type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// A connection to a fleet's servers.
pub struct Fleet {
    /// The servers, without credentials.
    pub name: String,
    client: async_nats::Client,
    context: Context,
    queue: Stream,
    jobs: Stream,
    logs: Stream,
    nodes: Stream,
    blobs: tokio::sync::OnceCell<Stream>,
    downloads: tokio::sync::OnceCell<Stream>,
    settings: berth_config::NatsSettings,
    /// The last error since the client connected. It is kept because a refused client's calls only time out.
    refusal: Arc<Mutex<Option<String>>>,
}

impl Fleet {
    fn unreachable(&self, cause: &str) -> Diagnostic {
        let more = self.refusal.lock().as_ref().map(|more| format!(" ({more})")).unwrap_or_default();
        Diagnostic::new(Code::Unreachable, format!("cannot use {}: {cause}{more}", self.name))
    }

    fn trouble(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Diagnostic {
        let cause: Box<dyn Error + Send + Sync> = cause.into();
        let advice = match server_code(&*cause) {
            Some(ErrorCode::INSUFFICIENT_RESOURCES | ErrorCode::STORAGE_RESOURCES_EXCEEDED) => {
                " (its store is full; raise `max_file_store`, or purge BERTH_LOGS)"
            }
            Some(ErrorCode::STREAM_STORE_FAILED) => " (if BERTH_QUEUE or BERTH_JOBS is full, raise its `max_bytes`)",
            _ => "",
        };
        self.unreachable(&format!("{cause}{advice}"))
    }

    /// What a message may hold, less room for its headers.
    fn max_bytes(&self) -> usize {
        self.client.server_info().max_payload.saturating_sub(512).max(512)
    }
}

/// The code with which the server refused a call, if that is what `error` comes from.
fn server_code(error: &(dyn Error + 'static)) -> Option<ErrorCode> {
    let mut causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.find_map(|cause| cause.downcast_ref().map(jetstream::Error::error_code))
}

/// The error for a failure with one of this node's own files.
fn own_files(cause: std::io::Error) -> Diagnostic {
    Diagnostic::new(Code::Invalid, format!("the node cannot use its own files: {cause}"))
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}
