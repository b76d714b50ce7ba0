//! Exit codes, and the errors that end a command.

use std::process::ExitCode;

use berth_api::OpenError;
use berth_authoring::AuthoringError;
use berth_engine::EngineError;
use berth_node::plugins::InstallError;
use berth_node::{ConfigError, NodeError};
use berth_sandbox::{Failure, SetupError};
use berth_sources::SourceError;
use berth_store::StoreError;
use berth_workers::WorkerError;
use serde_json::json;

use crate::display::{Level, notice, print_error_stream, print_json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    pub help: Option<String>,
    exit: Exit,
}

impl Refusal {
    pub fn new(message: impl ToString, help: impl ToString) -> Self {
        Self { message: message.to_string(), help: Some(help.to_string()), exit: Exit::BadInput }
    }

    /// For work that was begun, and failed.
    pub fn into_failure(self) -> Self {
        Self { exit: Exit::Failed, ..self }
    }

    pub fn into_interruption(self) -> Self {
        Self { exit: Exit::Interrupted, ..self }
    }

    pub fn report(self, as_json: bool) -> Exit {
        let help = self.help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        print_error_stream(&notice(Level::Error, &format!("{}{help}", self.message)));
        if as_json {
            print_json(&json!({"error": {"message": self.message, "help": self.help}})).ok();
        }
        self.exit
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::new(&error, error.help())
    }
}

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Self {
        Self::new(&error, &error.help)
    }
}

macro_rules! refusals_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self::new(error.message, error.help)
            }
        }
    )*};
}

refusals_from!(OpenError, InstallError, SetupError);

impl From<Failure> for Refusal {
    fn from(Failure { message, help, .. }: Failure) -> Self {
        Self { message, help, exit: Exit::BadInput }
    }
}

impl From<AuthoringError> for Refusal {
    fn from(AuthoringError { message, help, is_in_code }: AuthoringError) -> Self {
        Self { message, help: Some(help), exit: if is_in_code { Exit::Failed } else { Exit::BadInput } }
    }
}

impl From<EngineError> for Refusal {
    fn from(error: EngineError) -> Self {
        let help = match &error {
            EngineError::Refused { .. } => "see the engine's own log",
            EngineError::Unreachable { cause, .. } if cause.contains("ermission denied") => {
                "run Berth as root, or as a member of the socket's group"
            }
            _ => "start Docker or `podman system service`, or name its socket with --docker or --podman",
        };
        Self::new(error, help)
    }
}

impl From<SourceError> for Refusal {
    fn from(error: SourceError) -> Self {
        match error {
            SourceError::Denied { message, help } => Self::new(message, help),
            SourceError::Unreachable(message) => Self::new(message, "check the address, and that the server runs"),
            other => NodeError::Refused(other.to_string()).into(),
        }
    }
}

impl From<NodeError> for Refusal {
    fn from(error: NodeError) -> Self {
        match error {
            NodeError::Store(error) => error.into(),
            NodeError::Engine(error) => error.into(),
            NodeError::Cache(error) => Self { message: error.message, help: error.help, exit: Exit::BadInput },
            NodeError::Refused(text) => match text.split_once("\nhelp: ") {
                Some((message, help)) => Self::new(message, help),
                None => Self { message: text, help: None, exit: Exit::BadInput },
            },
        }
    }
}

impl From<WorkerError> for Refusal {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Refused { .. } | WorkerError::Store(_) => Self::new(&error, error.help()),
            _ => Self::new(&error, error.help()).into_failure(),
        }
    }
}
