//! Why the node's folder could not be read or written.

use std::path::{Path, PathBuf};

use berth_job::{Code, Diagnostic};
use rusqlite::ErrorCode;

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

    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| match cause.kind() {
            std::io::ErrorKind::StorageFull => Self::Full { path: path.into() },
            _ => Self::Io { path: path.into(), cause },
        }
    }
}

impl From<StoreError> for Diagnostic {
    fn from(error: StoreError) -> Self {
        let code = if matches!(error, StoreError::Full { .. }) { Code::DiskFull } else { Code::Storage };
        Self::new(code, &error).with_help(error.help())
    }
}

pub(crate) fn classify(path: &Path, error: &rusqlite::Error) -> StoreError {
    let path = path.into();
    let cause = error.to_string();
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => StoreError::Full { path },
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::Damaged { path, cause },
        _ if matches!(error, rusqlite::Error::FromSqlConversionFailure(..)) => StoreError::Damaged { path, cause },
        _ => StoreError::Database { path, cause },
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;
