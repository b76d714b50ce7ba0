//! What a running job tells whoever watches it. `op` is always an op's position in the definition.

use crate::endpoint::Endpoint;
use crate::endpoint::EndpointStatus;
use crate::history::HistoryKind;
use crate::state::OpState;
use crate::state::Outcome;
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// An op has moved on.
    Phase {
        op: usize,
        phase: Phase,
    },
    /// Bytes are arriving for an op, or for the node itself.
    Transfer {
        op: Option<usize>,
        transfer: Transfer,
    },
    /// An op's log has grown. The text is in the log, so a slow watcher holds nothing up.
    Output {
        op: usize,
    },
    /// A port of a running container has its URL, a new status, or a new reason for it.
    Endpoint {
        op: usize,
        endpoint: Endpoint,
    },
    /// An op has ended, or will never start.
    Ended {
        op: usize,
        state: Box<OpState>,
    },
    Warning {
        op: Option<usize>,
        message: String,
    },
    /// A step of the job that no other event tells of.
    Milestone {
        op: Option<usize>,
        what: HistoryKind,
        detail: String,
    },
    /// The stored state has changed.
    State,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    Preparing,
    Pulling { image: String },
    WaitingForGpus { holders: String },
    Running,
    Restarting { count: u32, exit_code: i32 },
    Stopping,
}

/// One layer of an image, or one resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// The layer or the resource.
    pub name: String,
    /// What is being done with it, such as `Downloading`.
    pub activity: String,
    /// Whether its bytes come over the network now, as opposed to being unpacked or checked.
    #[serde(skip)]
    pub is_downloading: bool,
    /// How much is done.
    pub done_bytes: u64,
    /// Its size, if that is known.
    pub total_bytes: Option<u64>,
    /// The present rate.
    pub bytes_per_second: Option<u64>,
    /// The time to go at that rate.
    pub seconds_left: Option<u64>,
    /// Whether all of it is there.
    pub finished: bool,
}

impl Event {
    /// Whether a terminal has anything to show for it.
    pub fn is_shown(&self) -> bool {
        match self {
            Self::Milestone { what, .. } => matches!(what, HistoryKind::Waiting | HistoryKind::WaitingForGpus),
            other => *other != Self::State,
        }
    }

    /// Whether a watcher who has not seen `older` yet needs only this.
    pub fn supersedes(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Output { op }, Self::Output { op: older }) => op == older,
            (Self::Transfer { op, transfer }, Self::Transfer { op: older_op, transfer: older }) => {
                op == older_op && transfer.name == older.name
            }
            (
                Self::Phase { op, phase: Phase::Restarting { .. } },
                Self::Phase { op: older, phase: Phase::Restarting { .. } },
            ) => op == older,
            (Self::Endpoint { endpoint, .. }, Self::Endpoint { endpoint: older, .. }) => endpoint.url == older.url,
            _ => false,
        }
    }
}

impl Event {
    /// The op, what happened, and the detail; `None` for what is not kept.
    pub fn history_entry(&self) -> Option<(Option<usize>, HistoryKind, String)> {
        Some(match self {
            Self::Phase { op, phase } => {
                let (what, detail) = match phase {
                    Phase::Preparing => (HistoryKind::Preparing, String::new()),
                    Phase::Pulling { image } => (HistoryKind::Pulling, image.clone()),
                    Phase::WaitingForGpus { holders } => (HistoryKind::WaitingForGpus, holders.clone()),
                    Phase::Running => (HistoryKind::Running, String::new()),
                    Phase::Restarting { exit_code, .. } => (HistoryKind::Restarting, format!("exit code {exit_code}")),
                    Phase::Stopping => (HistoryKind::Stopping, String::new()),
                };
                (Some(*op), what, detail)
            }
            Self::Endpoint { op, endpoint } => {
                let what = match endpoint.status {
                    EndpointStatus::Online => HistoryKind::Online,
                    EndpointStatus::Offline => HistoryKind::Offline,
                    EndpointStatus::Unknown => HistoryKind::Exposed,
                };
                (Some(*op), what, endpoint.url.clone())
            }
            Self::Ended { op, state } => {
                (Some(*op), HistoryKind::Ended, state.outcome.map_or("", Outcome::name).into())
            }
            Self::Warning { op, message } => (*op, HistoryKind::Warning, message.clone()),
            Self::Milestone { op, what, detail } => (*op, *what, detail.clone()),
            Self::Transfer { .. } | Self::Output { .. } | Self::State => return None,
        })
    }
}
