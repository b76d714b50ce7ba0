//! The error that crosses crates and reaches users: a code for callers, a message, and how to fix it.
//!
//! Invariant: a caller branches on the code. The message and the help are only ever shown.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The kind of an error. There is one for each thing that a caller would do differently.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// Work was begun, and failed.
    Failed,
    /// The user interrupted the work.
    Interrupted,
    /// The client has not shown who it is.
    Unauthorized,
    /// The client is known, and lacks the right to do this.
    Forbidden,
    /// The job or other thing that was named does not exist.
    NotFound,
    /// The request does not suit the present state of what it names.
    Conflict,
    /// A limit has been reached, so a later try may succeed.
    Busy,
    /// A disk is out of space or inodes.
    DiskFull,
    /// The node cannot use its own database or files.
    Storage,
    /// A server gave no answer, so the request may or may not have taken effect.
    Unreachable,
    /// The container engine gave no answer.
    EngineUnreachable,
    /// The container engine refused a call.
    EngineRefused,
    /// A bug in Berth, or a fault of the machine.
    Internal,
    /// The input or the setup is wrong, and would be refused again. A code from a newer Berth reads as this one.
    #[default]
    #[serde(other)]
    Invalid,
}

/// An error with all that a user needs to act on it. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    pub code: Code,
    /// What went wrong, and where.
    pub message: String,
    /// How to fix it.
    pub help: Option<String>,
    /// The HTTP status, if the engine or a download's server refused.
    pub status: Option<u16>,
}

impl Diagnostic {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), help: None, status: None }
    }

    /// An error for wrong input or a wrong setup.
    pub fn invalid(message: impl ToString, help: impl ToString) -> Self {
        Self::new(Code::Invalid, message).with_help(help)
    }

    /// An error for work that was begun.
    pub fn failed(message: impl ToString, help: impl ToString) -> Self {
        Self::new(Code::Failed, message).with_help(help)
    }

    /// Replaces the help. An empty text is none.
    pub fn with_help(self, help: impl ToString) -> Self {
        Self { help: Some(help.to_string()).filter(|help| !help.is_empty()), ..self }
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// Puts `context`, such as a file's name or what was being done, before the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Diagnostic {}
