//! Why something could not be done with a worker.

use std::time::Duration;

use berth_node::NodeError;
use berth_sandbox::{Failure, FailureKind};
use berth_store::StoreError;

pub type Result<T, E = WorkerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// The request or the setup is at fault, and nothing was begun.
    #[error("{message}")]
    Refused { message: String, help: String },
    #[error("{message}")]
    Failed { message: String, help: String },
    #[error("{}", .0.message)]
    Cloud(#[from] Failure),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl WorkerError {
    pub(crate) fn refused(message: impl ToString, help: impl ToString) -> Self {
        Self::Refused { message: message.to_string(), help: help.to_string() }
    }

    pub(crate) fn failed(message: impl ToString, help: impl ToString) -> Self {
        Self::Failed { message: message.to_string(), help: help.to_string() }
    }

    pub fn help(&self) -> &str {
        match self {
            Self::Refused { help, .. } | Self::Failed { help, .. } => help,
            Self::Cloud(Failure { help: Some(help), .. }) => help,
            Self::Cloud(failure) if failure.kind == FailureKind::NoFunds => "add credit to the account",
            Self::Cloud(_) => "see the vendor's console, and try again",
            Self::Store(error) => error.help(),
        }
    }

    /// The least wait before another try. `None` if waiting will not help.
    pub(crate) fn passes_after(&self) -> Option<Duration> {
        use FailureKind::{Fault, Other, RateLimited, Unavailable, UnknownOutcome};
        match self {
            // A call that ran out of time is a fault.
            Self::Cloud(Failure {
                kind: RateLimited | Unavailable | UnknownOutcome | Other(_) | Fault,
                retry_after,
                ..
            }) => Some(retry_after.unwrap_or_default()),
            _ => None,
        }
    }
}

impl From<NodeError> for WorkerError {
    fn from(error: NodeError) -> Self {
        Self::failed(error, "try again")
    }
}
