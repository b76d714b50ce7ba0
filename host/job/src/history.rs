//! What happened in a job, and when: the events that are worth keeping.

use serde::{Deserialize, Serialize};

use crate::endpoint::EndpointStatus;
use crate::event::{Event, Phase};
use crate::state::Outcome;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Unix milliseconds.
    pub time: i64,
    /// The op's position. `None` is the whole job.
    pub op: Option<usize>,
    pub what: What,
    /// An image, a resource, a URL, an outcome or a message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum What {
    Queued,
    AwaitingDefinition,
    /// The whole job waits for CPUs, memory or disk.
    Waiting,
    Started,
    /// By a daemon that found it running.
    Resumed,
    Preparing,
    Pulling,
    Pulled,
    Fetching,
    Fetched,
    WaitingForGpus,
    Running,
    /// A port with no health check has its URL.
    Exposed,
    Online,
    Offline,
    Restarting,
    Stopping,
    Ended,
    AwaitingResult,
    Warning,
}

impl Event {
    /// The op, what happened, and the detail; `None` for what is not kept.
    pub fn noted(&self) -> Option<(Option<usize>, What, String)> {
        Some(match self {
            Self::Phase { op, phase } => {
                let (what, detail) = match phase {
                    Phase::Preparing => (What::Preparing, String::new()),
                    Phase::Pulling { image } => (What::Pulling, image.clone()),
                    Phase::WaitingForGpus { holders } => (What::WaitingForGpus, holders.clone()),
                    Phase::Running => (What::Running, String::new()),
                    Phase::Restarting { exit_code, .. } => (What::Restarting, format!("exit code {exit_code}")),
                    Phase::Stopping => (What::Stopping, String::new()),
                };
                (Some(*op), what, detail)
            }
            Self::Endpoint { op, endpoint } => {
                let what = match endpoint.status {
                    EndpointStatus::Online => What::Online,
                    EndpointStatus::Offline => What::Offline,
                    EndpointStatus::Unknown => What::Exposed,
                };
                (Some(*op), what, endpoint.url.clone())
            }
            Self::Ended { op, state } => (Some(*op), What::Ended, state.outcome.map_or("", Outcome::name).into()),
            Self::Warning { op, message } => (*op, What::Warning, message.clone()),
            Self::Milestone { op, what, detail } => (*op, *what, detail.clone()),
            Self::Transfer { .. } | Self::Output { .. } | Self::State => return None,
        })
    }
}
