//! What a node keeps in its folder: the database, the logs and its key.
//!
//! Invariants: several processes may use one folder at once; everything made here is private to the user; a database
//! that this version cannot use is never written to; job definitions, which hold passwords, are kept only
//! for the daemon, and encrypted.

mod assignments;
mod clock;
mod database;
mod gpus;
pub mod history;
mod home;
mod images;
mod jobs;
mod journal;
mod key;
pub mod lines;
pub mod log;
mod networks;
mod orders;
mod report;
mod reserve;
mod resources;
mod routes;
mod seal;
mod secrets;
mod ssh_keys;
mod workers;

use std::path::{Path, PathBuf};

pub use clock::Clock;
pub use database::Store;
pub use gpus::GpuLease;
pub use home::{Home, Lock, create_private_dir};
pub use images::{IdleImage, PulledImage};
pub use jobs::{JobRecord, NewJob};
pub use journal::{Attempt, JournalEntry};
pub use key::NodeKey;
pub use networks::PooledNetwork;
pub use orders::{Defined, Order, Stage};
pub use report::FlowReport;
pub use resources::{Blob, CachedResource, Claim, Tree};
pub use routes::Route;
pub use secrets::secret_in_environment;
pub use workers::{WorkerRow, WorkerState};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}", .path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{} was written by a newer Berth (format {found}; this one reads up to {known})", .path.display())]
    Newer { path: PathBuf, found: i64, known: i64 },
    #[error("the database {} is damaged: {cause}", .path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("the database {} failed: {cause}", .path.display())]
    Database { path: PathBuf, cause: String },
    #[error("cannot write {}: the disk is full", .path.display())]
    Full { path: PathBuf },
    #[error("{} is not a wallet: {cause}", .path.display())]
    Wallet { path: PathBuf, cause: String },
    #[error("the key {} cannot be used: {cause}", .path.display())]
    SealingKey { path: PathBuf, cause: String },
    #[error("other users may read or write {}", .path.display())]
    Exposed { path: PathBuf },
    #[error("{} does not hold {wanted}", .path.display())]
    Malformed { path: PathBuf, wanted: &'static str },
}

impl StoreError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::Io { .. } | Self::Database { .. } => "check the path, its permissions and the free space",
            Self::Full { .. } => "free some space on that disk; `berth prune` empties the cache",
            Self::Newer { .. } => "upgrade Berth, or choose another folder with --config; the file was not changed",
            Self::Damaged { .. } => {
                "restore it from a backup, or move it away to start afresh; the file was not changed"
            }
            Self::SealingKey { .. } => {
                "restore the key from a backup; or move it away, `berth secret remove` all, and `berth secret set` each again"
            }
            Self::Malformed { .. } => "remove it, and a new one is made",
            Self::Exposed { .. } => "run `chmod 600` on it, and renew what it guards if someone may have read it",
            Self::Wallet { .. } => {
                "a wallet is a JSON list of 64 numbers, as `solana-keygen` and the Nosana CLI write it"
            }
        }
    }

    /// Passes over a full disk, for a record that does no harm if it is missing or comes later.
    pub fn unless_full(self) -> Result<()> {
        if matches!(self, Self::Full { .. }) { Ok(()) } else { Err(self) }
    }

    fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| match cause.kind() {
            std::io::ErrorKind::StorageFull => Self::Full { path: path.into() },
            _ => Self::Io { path: path.into(), cause },
        }
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A whole file. One of over `most_bytes` is an error, and is not read.
pub fn read_file(path: impl AsRef<Path>, most_bytes: u64) -> std::io::Result<Vec<u8>> {
    use std::io::{Error, ErrorKind, Read};
    let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    // A pipe states no length.
    if file.metadata()?.len() > most_bytes || file.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        let message = format!("it is larger than the limit of {}", berth_job::units::Size(most_bytes));
        return Err(Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

pub(crate) fn random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|cause| std::io::Error::other(cause.to_string()))
}
