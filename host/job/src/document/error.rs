//! Why a document cannot be read, and where.

/// Why a file could not be read at all.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{message}")]
pub struct SyntaxError {
    /// Line and column, from 1.
    pub position: Option<(usize, usize)>,
    pub message: String,
    pub help: String,
}

impl SyntaxError {
    pub(super) fn of_file(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { position: None, message: message.into(), help: help.into() }
    }
}
