//! Why something could not be done with a worker.

use std::time::Duration;

use berth_job::{Code, Diagnostic};
use berth_sandbox::{Failure, FailureKind};
use berth_store::StoreError;

pub type Result<T, E = WorkerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// An error of Berth's own. With the code `Invalid`, the request or the setup is at fault, and nothing was begun.
    #[error("{}", .0.message)]
    Own(#[from] Diagnostic),
    #[error("{}", .0.message)]
    Cloud(#[from] Failure),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl WorkerError {
    pub(crate) fn refused(message: impl ToString, help: impl ToString) -> Self {
        Self::Own(Diagnostic::invalid(message, help))
    }

    pub(crate) fn failed(message: impl ToString, help: impl ToString) -> Self {
        Self::Own(Diagnostic::failed(message, help))
    }

    pub fn help(&self) -> &str {
        match self {
            Self::Own(Diagnostic { help, .. }) => help.as_deref().unwrap_or("try again"),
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

impl From<WorkerError> for Diagnostic {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Own(diagnostic) => diagnostic,
            WorkerError::Store(error) => error.into(),
            WorkerError::Cloud(_) => Self::new(Code::Failed, &error).with_help(error.help()),
        }
    }
}
