//! Why a resource could not be had.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use berth_job::{Code, Diagnostic};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchErrorKind {
    /// The source cannot answer now. Worth retrying, and a public resource may be served from the cache.
    Down,
    /// The file is no longer the version that was listed.
    Changed,
    /// The bytes are not those that the digest promised.
    Corrupt,
    /// The source will not give it to this caller.
    Forbidden,
    /// The source says that nothing is there.
    Missing,
    Refused,
}

#[derive(Debug, Clone, thiserror::Error)]
pub struct FetchError {
    pub kind: FetchErrorKind,
    pub message: String,
    pub help: Option<String>,
    /// Set if another try is wanted, whatever the kind.
    pub retry_after: Option<Duration>,
    /// The HTTP status, if a server refused.
    pub status: Option<u16>,
    pub(crate) hint: Hint,
}

/// What a download should do differently next time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hint {
    None,
    /// Use fewer connections.
    Silence,
    /// Ask the file's own URL for a new signed one.
    Expired,
    /// Use one stream.
    NoRanges,
    /// Find out whether an encoding or the listing is why the size differs.
    OtherSize,
    /// Go to the origin.
    NoPeers,
}

impl FetchError {
    pub fn new(kind: FetchErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), help: None, retry_after: None, status: None, hint: Hint::None }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(FetchErrorKind::Refused, message)
    }

    pub(crate) fn down(message: impl Into<String>) -> Self {
        Self::new(FetchErrorKind::Down, message)
    }

    pub(crate) fn with_help(self, help: &str) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn about(self, file: &str) -> Self {
        if file.is_empty() { self } else { Self { message: format!("{}: {}", quote_path(file), self.message), ..self } }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| {
            let error = Self::refused(format!("cannot use {}: {cause}", path.display()));
            match cause.kind() {
                std::io::ErrorKind::StorageFull => {
                    error.with_help("free some space, or set `cache.folder` in berth.toml to a larger disk")
                }
                _ => error,
            }
        }
    }
}

/// Quotes a path for a message. A long path keeps its end, which has the file's name.
pub(crate) fn quote_path(path: &str) -> String {
    let end = path.get(path.ceil_char_boundary(path.len().saturating_sub(200))..).unwrap_or(path);
    format!("`{}{}`", if end.len() < path.len() { "…" } else { "" }, end.replace(char::is_control, "\u{FFFD}"))
}

impl fmt::Display for FetchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Diagnostic::from(self.clone()).fmt(f)
    }
}

impl From<FetchError> for Diagnostic {
    fn from(FetchError { kind, message, help, status, .. }: FetchError) -> Self {
        let code = if kind == FetchErrorKind::Down { Code::Unreachable } else { Code::Invalid };
        Self { code, message, help, status }
    }
}

impl From<berth_store::StoreError> for FetchError {
    fn from(error: berth_store::StoreError) -> Self {
        Self::refused(error.to_string()).with_help(error.help())
    }
}

impl From<tokio::task::JoinError> for FetchError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::refused(format!("a bug in Berth ended the download: {error}"))
    }
}

pub type Result<T, E = FetchError> = std::result::Result<T, E>;
