//! Exit codes, and the errors that end a command.

use std::process::ExitCode;

use berth_job::state::Outcome;
use berth_job::{Code, Diagnostic};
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

impl Exit {
    /// The code of a command that has followed a job to its end.
    pub fn of_job(outcome: Option<Outcome>) -> Self {
        match outcome {
            Some(Outcome::Succeeded) => Self::Success,
            Some(Outcome::Stopped) => Self::Interrupted,
            _ => Self::Failed,
        }
    }

    /// Shows the error that has ended a command, and gives the code for it.
    pub fn report(mut error: Diagnostic, as_json: bool) -> Self {
        if error.code == Code::EngineRefused {
            error.help.get_or_insert("see the engine's own log".into());
        }
        print_error_stream(&notice(Level::Error, &error.to_string()));
        if as_json {
            print_json(&json!({"error": {"code": error.code, "message": error.message, "help": error.help}})).ok();
        }
        match error.code {
            Code::Failed => Self::Failed,
            Code::Interrupted => Self::Interrupted,
            _ => Self::BadInput,
        }
    }
}
