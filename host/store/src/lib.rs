//! What a node keeps in its folder: the database, the logs and its key.
//!
//! Invariants: several processes may use one folder at once; everything made here is private to the user; a database
//! that this version cannot use is never written to; job definitions, which hold passwords, are kept only
//! for the daemon, and encrypted.

mod alerts;
mod answers;
mod assignments;
mod cards;
mod clock;
mod database;
mod error;
mod format;
mod gpus;
pub mod history;
mod home;
mod images;
mod jobs;
mod journal;
mod key;
mod keyring;
pub mod lines;
mod liveness;
pub mod log;
mod log_window;
mod networks;
mod notifications;
mod outputs;
mod payments;
mod queue;
mod readers;
mod report;
mod reserve;
mod resources;
pub mod results;
mod retention;
mod routes;
mod seal;
mod search;
mod secrets;
mod service_keys;
mod services;
mod ssh_keys;
mod transactions;
mod uploads;
mod users;
mod volumes;
mod workers;

use std::path::Path;

use berth_job::{Code, Diagnostic, JobId};

pub use self::answers::{ANSWER_ROW_BYTES, AnswerRow};
pub use clock::{Clock, boot_id};
pub use database::{Store, blocking};
pub use error::StoreError;
pub use gpus::{GpuGrant, GpuLease};
pub use home::{Home, Lock, create_private_dir};
pub use images::{IdleImage, PulledImage};
pub use jobs::{JobOrigin, JobRecord, Recovery};
pub use journal::{Attempt, JournalEntry, first_container};
pub use key::NodeKey;
pub use keyring::{Keyring, resolve_secrets};
pub use liveness::abandon;
pub use log_window::LogWindow;
pub use networks::PooledNetwork;
pub use notifications::{Folding, NewNotification, Raised};
pub use outputs::{OutputId, StoredOutput};
pub use payments::MarketJob;
pub use queue::{Admission, AdmissionOutcome, LineEntry, Passing, Reservation, StoredDefinition};
pub use report::{FlowReport, OpWithResults};
pub use resources::{Blob, BlobClaim, CachedResource, Tree};
pub use retention::Retention;
pub use routes::{Route, RoutedJob};
pub use secrets::secret_in_environment;
pub use service_keys::ServiceKey;
pub use services::{NewRevision, ReplicaOf, ScheduledReplica, ServiceRecord, WishSummary};
pub use transactions::{Landing, TransactionRecord, UnreportedTransaction, WalletId};
pub use uploads::JobUpload;
pub use users::{User, UserLimits, UserRights};
pub use volumes::KeptVolume;
pub use workers::{WorkerRow, WorkerState};

pub use self::error::Result;

/// Reads a whole file. One of over `max_bytes` is an error, and is not read.
pub fn read_file(path: impl AsRef<Path>, max_bytes: u64) -> std::io::Result<Vec<u8>> {
    use std::io::{Error, ErrorKind, Read};
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    // A pipe states no length.
    if file.metadata()?.len() > max_bytes || file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        let message = format!("it is larger than the limit of {}", berth_job::units::Size(max_bytes));
        return Err(Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Random text from the first `radix` characters of `0-9a-z`.
pub fn random_text(length: usize, radix: u32) -> Result<String, Diagnostic> {
    let digit = |_| getrandom::u32().map(|number| char::from_digit(number % radix, radix).unwrap_or('0'));
    let text: Result<String, _> = (0..length).map(digit).collect();
    text.map_err(|cause| Diagnostic::new(Code::Internal, format!("the system gave no random bytes: {cause}")))
}

/// What this machine calls itself.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// An id for a job that has none from its source.
pub fn random_job_id() -> Result<JobId, Diagnostic> {
    random_text(32, 36)?.parse()
}

pub(crate) fn random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|cause| std::io::Error::other(cause.to_string()))
}
