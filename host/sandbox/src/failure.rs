//! Why a call to a plugin, or a plugin's call to the host, failed.

use std::fmt;
use std::time::Duration;

use berth_job::{Code, Diagnostic};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    Invalid,
    Unsupported,
    Denied,
    Unauthorized,
    NotFound,
    RateLimited,
    Unavailable,
    NoCapacity,
    NoFunds,
    UnknownOutcome,
    Other(String),
    /// The plugin trapped, passed a limit or could not be loaded. A plugin cannot return this.
    Fault,
}

impl FailureKind {
    /// The kind's name, as the WIT spells it.
    pub fn name(&self) -> &str {
        match self {
            Self::Invalid => "invalid",
            Self::Unsupported => "unsupported",
            Self::Denied => "denied",
            Self::Unauthorized => "unauthorized",
            Self::NotFound => "not-found",
            Self::RateLimited => "rate-limited",
            Self::Unavailable => "unavailable",
            Self::NoCapacity => "no-capacity",
            Self::NoFunds => "no-funds",
            Self::UnknownOutcome => "unknown-outcome",
            Self::Other(code) => code,
            Self::Fault => "plugin-fault",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub help: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// Whether the same call can be expected to fail again, whatever else changes.
    pub fn is_lasting(&self) -> bool {
        matches!(self.kind, FailureKind::Invalid | FailureKind::Unsupported | FailureKind::Denied | FailureKind::Fault)
    }

    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), help: None, retry_after: None }
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Diagnostic::from(self.clone()).fmt(f)
    }
}

impl From<Failure> for Diagnostic {
    fn from(Failure { message, help, .. }: Failure) -> Self {
        Self { help, ..Self::new(Code::Invalid, message) }
    }
}

/// Why a component is no plugin, and what to do about it.
pub(crate) struct Unloadable {
    pub cause: String,
    pub fix: String,
}

impl Unloadable {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

/// A limit that a call passed. It travels through the guest as a trap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the call passed a limit")]
pub(crate) enum Breach {
    Memory,
    Cpu,
    Time,
    Handles,
    Log,
    Reply,
}

impl Breach {
    pub(crate) fn of(trap: &wasmtime::Error) -> Option<Self> {
        use wasmtime::component::ResourceTableError;
        if let Some(ResourceTableError::Full) = trap.downcast_ref() {
            return Some(Self::Handles);
        }
        // Wasmtime does not export this error's type.
        let is_too_large = trap.root_cause().to_string().contains("fuel allocated for hostcalls");
        trap.downcast_ref().copied().or(is_too_large.then_some(Self::Reply))
    }

    /// What the plugin did, and the key of the limit.
    pub(crate) fn describe(self, limits: &crate::Limits) -> (String, &'static str) {
        match self {
            Self::Memory => (format!("used more than {} of memory", limits.memory), "memory"),
            Self::Cpu => (format!("used more than {} of CPU time", limits.cpu), "cpu"),
            Self::Time => (format!("took longer than {}", limits.call_timeout), "call-timeout"),
            Self::Handles => (format!("held more than {} handles", limits.handles), "handles"),
            Self::Log => (format!("logged more than {}", limits.log), "log"),
            Self::Reply => (format!("handed the host more than {}", limits.reply), "reply"),
        }
    }
}
