//! Why files were not published.

use std::fmt;

use berth_job::{Code, Diagnostic, quote};
use berth_sandbox::{Failure, FailureKind};

pub(crate) type Result<T, E = PublishError> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublishErrorKind {
    /// The store is down or busy.
    Unavailable,
    /// The store has no such bucket or folder, or has lost an upload.
    NotFound,
    /// The store, the grants or the plugin will refuse every file until something is put right.
    Refused,
    /// One file cannot be read or stored. The others are not affected.
    BadFile,
    /// The journal or a part's copy cannot be read or written just now, as on a full disk.
    Disk,
}

#[derive(Debug, Clone, thiserror::Error)]
pub struct PublishError {
    pub kind: PublishErrorKind,
    pub message: String,
    pub help: Option<String>,
}

impl PublishError {
    pub(crate) fn new(kind: PublishErrorKind, message: impl Into<String>, help: &str) -> Self {
        Self { kind, message: message.into(), help: Some(help.into()) }
    }

    /// Whether the same call may succeed later, with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, PublishErrorKind::Unavailable | PublishErrorKind::Disk)
    }

    /// Puts the deed that failed, and the file's path, before the cause.
    pub(crate) fn about(self, deed: &str, path: &str, destination: &str) -> Self {
        let message = format!("cannot {deed} {} at {}: {}", quote(path), destination.escape_debug(), self.message);
        Self { message, ..self }
    }
}

impl From<Failure> for PublishError {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind {
            _ if crate::retry::is_transient(&failure) => PublishErrorKind::Unavailable,
            FailureKind::NotFound => PublishErrorKind::NotFound,
            FailureKind::Invalid => PublishErrorKind::BadFile,
            _ => PublishErrorKind::Refused,
        };
        Self { kind, message: failure.message, help: failure.help }
    }
}

impl From<PublishError> for Diagnostic {
    fn from(PublishError { kind, message, help }: PublishError) -> Self {
        let code = match kind {
            PublishErrorKind::Unavailable => Code::Unreachable,
            PublishErrorKind::Disk => Code::Storage,
            PublishErrorKind::NotFound | PublishErrorKind::Refused | PublishErrorKind::BadFile => Code::Failed,
        };
        Self { help, ..Self::new(code, message) }
    }
}

impl fmt::Display for PublishError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Diagnostic::from(self.clone()).fmt(f)
    }
}
