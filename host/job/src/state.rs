//! The flow state: a job's result, in the shape that Nosana's clients read.
//!
//! `status` keeps Nosana's words, which call a job with failed ops a `success`. `outcome` tells the truth.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::definition::Op;
use crate::endpoint::Endpoint;
use crate::results::Extracted;

/// The exit code of an op that failed without a container's own code.
pub const NODE_FAILURE_CODE: i32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Init,
    Running,
    Success,
    Failed,
    Stopped,
    /// These four are only for a whole job.
    WaitingForJobDefinition,
    WaitingForResult,
    ValidationError,
    LogisticsError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Succeeded,
    Failed,
    Stopped,
    Expired,
    /// Only for an op: it never started.
    Skipped,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Expired => "expired",
            Self::Skipped => "skipped",
        }
    }
}

/// Why a whole job ends before its ops do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EarlyEnd {
    Expired,
    Stopped,
    /// Its owner stopped it, which Nosana's words call an expiry.
    Released,
    /// The process that ran it is gone.
    Quit,
    /// A disk is nearly full, and this job has written most.
    OutOfSpace,
}

impl EarlyEnd {
    pub fn status(self) -> Status {
        match self {
            Self::Expired | Self::Released => Status::Success,
            Self::Stopped => Status::Stopped,
            Self::Quit | Self::OutOfSpace => Status::Failed,
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Expired => Outcome::Expired,
            Self::Stopped | Self::Released => Outcome::Stopped,
            Self::Quit | Self::OutOfSpace => Outcome::Failed,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
    /// The node's own messages about the op.
    Nodeerr,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Stdout, Self::Stderr, Self::Nodeerr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
            Self::Nodeerr => "nodeerr",
        }
    }

    /// Its byte in a log file.
    pub fn code(self) -> u8 {
        match self {
            Self::Stdout => 1,
            Self::Stderr => 2,
            Self::Nodeerr => 3,
        }
    }

    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|stream| stream.code() == code)
    }
}

/// The flow state without its `opStates`. Times are Unix milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlowState {
    pub id: String,
    pub status: Status,
    pub outcome: Option<Outcome>,
    pub start_time: i64,
    pub end_time: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// Nosana's name for the job's live endpoints.
    pub secrets: Map<String, Value>,
}

/// One of the `opStates`, without its logs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpState {
    pub operation_id: String,
    pub group: String,
    /// The container's id: `null` until there is one, and absent for an op that succeeded without one.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<Option<String>>,
    pub status: Status,
    pub outcome: Option<Outcome>,
    pub start_time: Option<i64>,
    pub end_time: Option<i64>,
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    /// The UUIDs of its GPUs, if it asked for any. Empty if it ran without.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results: Option<BTreeMap<String, Extracted>>,
    pub errors: Vec<OpError>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub diagnostics: Diagnostics,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnostics {
    pub reason: Reason,
    /// The engine's last record of the container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    pub host_shut_down: bool,
    pub job_stopped: bool,
    pub job_expired: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorEvent {
    #[serde(rename = "image-pull-error")]
    ImagePull,
    #[serde(rename = "container-runtime-error")]
    ContainerRuntime,
    #[serde(rename = "resource-error")]
    Resource,
    #[serde(rename = "operation-error")]
    Operation,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpError {
    pub event: ErrorEvent,
    pub message: String,
    /// The HTTP status, if a server refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
}

impl OpError {
    pub fn new(event: ErrorEvent, message: impl Into<String>) -> Self {
        Self { event, message: message.into(), code: None }
    }
}

impl FlowState {
    pub fn started(id: String, now: i64) -> Self {
        let (errors, secrets) = Default::default();
        Self { id, status: Status::Running, outcome: None, start_time: now, end_time: None, errors, secrets }
    }

    /// Its `startTime` is that of its submission until it starts.
    pub fn is_queued(&self) -> bool {
        self.status == Status::Init
    }

    pub fn set_endpoint(&mut self, id: &str, endpoint: &Endpoint, is_private: bool) {
        if let Some(endpoints) = self.secrets.entry(&self.id).or_insert_with(|| json!({})).as_object_mut() {
            endpoints.insert(id.into(), json!(endpoint));
        }
        if is_private || !self.secrets.contains_key("urlmode") {
            self.secrets.insert("urlmode".into(), if is_private { "private" } else { "public" }.into());
        }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        let entries = self.secrets.get(&self.id).and_then(Value::as_object).into_iter().flat_map(Map::values);
        entries.filter_map(|entry| Endpoint::deserialize(entry).ok())
    }

    pub fn finish(&mut self, ops: &[OpState], early: Option<EarlyEnd>, now: i64) {
        let went_well = self.errors.is_empty() && !ops.iter().any(OpState::is_failure);
        self.status = early.map_or(Status::Success, EarlyEnd::status);
        self.outcome =
            Some(early.map_or(if went_well { Outcome::Succeeded } else { Outcome::Failed }, EarlyEnd::outcome));
        self.end_time = Some(now);
        self.secrets.clear();
    }
}

impl OpState {
    pub fn waiting(op: &Op) -> Self {
        Self::fresh(&op.id, op.group())
    }

    pub fn fresh(id: &str, group: &str) -> Self {
        Self {
            operation_id: id.into(),
            group: group.into(),
            provider_id: Some(None),
            status: Status::Init,
            outcome: None,
            start_time: None,
            end_time: None,
            exit_code: None,
            image_digest: None,
            gpus: None,
            results: None,
            errors: Vec::new(),
            warnings: Vec::new(),
            diagnostics: Diagnostics::default(),
        }
    }

    /// Whether it makes the job a failure. An op that was asked to stop does not.
    pub fn is_failure(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Failed | Outcome::Expired | Outcome::Skipped))
    }

    /// Marks an op that had not ended when its job did.
    pub fn cut_short(&mut self, cause: EarlyEnd, now: i64) {
        if self.status == Status::Init {
            self.outcome = Some(Outcome::Skipped);
            self.exit_code = Some(0);
        } else {
            let (reason, word) = match cause {
                EarlyEnd::Expired | EarlyEnd::Released => {
                    (Reason { job_expired: true, ..Reason::default() }, "expired")
                }
                EarlyEnd::Stopped => (Reason { job_stopped: true, ..Reason::default() }, "stopped"),
                EarlyEnd::Quit => (Reason { host_shut_down: true, ..Reason::default() }, "quit"),
                EarlyEnd::OutOfSpace => (Reason::default(), "out of space"),
            };
            self.diagnostics.reason =
                Reason { reason: Some(format!("Operation stopped due to flow {word}")), ..reason };
            self.outcome = Some(cause.outcome());
            self.exit_code.get_or_insert(NODE_FAILURE_CODE);
        }
        self.status = cause.status();
        self.end_time = Some(now);
    }
}
