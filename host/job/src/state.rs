//! The flow state: a job's result, in the shape that Nosana's clients read.
//!
//! `status` keeps Nosana's words, which call a job with failed ops a `success`. `outcome` tells the truth.

use std::collections::BTreeMap;

pub use crate::stream::Stream;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::Diagnostic;
use crate::definition::Op;
use crate::endpoint::Endpoint;
use crate::output::{OutputState, OutputStatus};
use crate::results::Extracted;

/// The exit code of an op that failed without a container's own code.
pub const NODE_FAILURE_CODE: i32 = 2;

/// The state of a job or an op, in Nosana's words. A job whose ops failed is a `success` too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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

/// How a job or an op ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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

/// Where a job is on its way through a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobPhase {
    /// The job waits for a slot.
    Queued,
    /// The job waits for GPUs, CPUs, memory, disk or its definition. That takes no slot and none of its timeout.
    Waiting,
    /// The job has started, and none of its containers has yet.
    Preparing,
    Running,
    /// The job's ops have ended, and its outputs or its result are being sent. It has its outcome after the outputs.
    Delivering,
    Ended,
}

impl JobPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Waiting => "waiting",
            Self::Preparing => "preparing",
            Self::Running => "running",
            Self::Delivering => "delivering",
            Self::Ended => "ended",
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
    /// The job has passed its `disk`, or a disk is nearly full of what it wrote.
    OutOfSpace,
    /// The machine is nearly out of memory or processes, and this job uses most.
    Overloaded,
    /// One of the job's GPUs has failed.
    HardwareFailed,
}

impl EarlyEnd {
    pub fn status(self) -> Status {
        match self {
            Self::Expired | Self::Released => Status::Success,
            Self::Stopped => Status::Stopped,
            Self::Quit | Self::OutOfSpace | Self::Overloaded | Self::HardwareFailed => Status::Failed,
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Expired => Outcome::Expired,
            Self::Stopped | Self::Released => Outcome::Stopped,
            Self::Quit | Self::OutOfSpace | Self::Overloaded | Self::HardwareFailed => Outcome::Failed,
        }
    }
}

/// The flow state without its `opStates`. Times are Unix milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowState {
    /// The job's id.
    pub id: String,
    /// The job's state, in Nosana's words.
    pub status: Status,
    /// How the job ended. It is null until then.
    pub outcome: Option<Outcome>,
    /// Where the job is on its way. A node of release 0.1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<JobPhase>,
    /// What a job in the phase `waiting` waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// When the job started, or when it was submitted if it has not.
    pub start_time: i64,
    /// When the job ended.
    pub end_time: Option<i64>,
    /// What went wrong with the job as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// Whether the job failed because one of its GPUs did. It may then succeed on another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hardware_failed: bool,
    /// The plugins that have served the job, or allowed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<UsedPlugin>,
    /// The job's live endpoints under its id, and `urlmode`.
    #[schema(value_type = Object)]
    pub secrets: Map<String, Value>,
}

/// A plugin that has had a part in a job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct UsedPlugin {
    /// Its name on the node.
    pub name: String,
    /// The version in its manifest.
    pub version: String,
    /// Its component's digest, as `sha256:HEX`.
    pub digest: String,
}

/// One of the `opStates`, without its logs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpState {
    /// The op's id in the definition.
    pub operation_id: String,
    /// The op's group.
    pub group: String,
    /// The container's id. It is null until there is one, and absent for an op that succeeded without one.
    #[schema(value_type = Option<String>)]
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<Option<String>>,
    /// The op's state, in Nosana's words.
    pub status: Status,
    /// How the op ended. It is null until then.
    pub outcome: Option<Outcome>,
    /// When the op started, in Unix milliseconds.
    pub start_time: Option<i64>,
    /// When the op ended, in Unix milliseconds.
    pub end_time: Option<i64>,
    /// The container's exit code, or 2 if the node could not run it.
    pub exit_code: Option<i32>,
    /// The digest of the image that ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    /// The UUIDs of its GPUs, if it asked for any. Empty if it ran without.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<String>>,
    /// What each of the op's `results` patterns matched, and the results that its plugin has set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results: Option<BTreeMap<String, Extracted>>,
    /// The files that the op leaves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<OutputState>,
    /// Why the op failed.
    pub errors: Vec<OpError>,
    /// What went wrong without failing the op.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What the node knows of the op's end.
    pub diagnostics: Diagnostics,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// What the node knows of an op's end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnostics {
    /// Why the op was cut short, if it was.
    pub reason: Reason,
    /// The engine's last record of the container.
    #[schema(value_type = Option<Object>)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<Value>,
}

/// Why an op was cut short.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    /// Whether the process that ran the job died.
    pub host_shut_down: bool,
    /// Whether the job was stopped.
    pub job_stopped: bool,
    /// Whether the job ran out of time, or its owner ended it.
    pub job_expired: bool,
    /// The same as a sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The step in which an op failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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

/// Why an op failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OpError {
    /// The step that failed.
    pub event: ErrorEvent,
    /// The cause, and how to fix it.
    pub message: String,
    /// The HTTP status, if a server refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
}

impl OpError {
    pub fn new(event: ErrorEvent, message: impl Into<String>) -> Self {
        Self { event, message: message.into(), code: None }
    }

    /// Makes an op's error of a diagnostic. Nosana's shape has no place for help, so the message carries it.
    pub fn of(event: ErrorEvent, cause: Diagnostic) -> Self {
        Self { event, message: cause.to_string(), code: cause.status }
    }

    /// The error "cannot `doing`", with its cause.
    pub fn during(event: ErrorEvent, doing: impl std::fmt::Display, cause: impl Into<Diagnostic>) -> Self {
        Self::of(event, cause.into().context(format_args!("cannot {doing}")))
    }
}

impl FlowState {
    pub fn queued(id: String, now: i64) -> Self {
        Self {
            id,
            status: Status::Init,
            outcome: None,
            phase: Some(JobPhase::Queued),
            waiting_for: None,
            start_time: now,
            end_time: None,
            errors: Vec::new(),
            hardware_failed: false,
            plugins: Vec::new(),
            secrets: Map::new(),
        }
    }

    pub fn started(id: String, now: i64) -> Self {
        Self { status: Status::Running, phase: Some(JobPhase::Preparing), ..Self::queued(id, now) }
    }

    /// Moves the job to a phase other than waiting.
    pub fn enter(&mut self, phase: JobPhase) {
        self.phase = Some(phase);
        self.waiting_for = None;
    }

    /// What a job waits for that joins the line only once it has its images and resources.
    pub const AWAITS_ARTIFACTS: &str = "its images and resources";

    pub fn wait_for(&mut self, reason: String) {
        self.phase = Some(JobPhase::Waiting);
        self.waiting_for = Some(reason);
    }

    /// The state for the job's owner. A wait names the jobs that are in its way after a colon, and those are others'.
    pub fn for_owner(self) -> Self {
        let waiting_for = self.waiting_for.as_ref().and_then(|reason| reason.split(':').next()).map(String::from);
        Self { waiting_for, ..self }
    }

    /// Why the job ended badly, in a few words. `ops` need hold only those that failed.
    pub fn failure(&self, ops: &[OpState]) -> Option<String> {
        self.outcome?;
        let own = self.errors.first().and_then(|error| error.lines().next());
        own.map(String::from).or_else(|| ops.iter().find_map(OpState::failure))
    }

    /// Whether the job is queued or waiting.
    pub fn is_unstarted(&self) -> bool {
        matches!(self.phase, Some(JobPhase::Queued | JobPhase::Waiting))
    }

    /// Whether the job's ops have ended, and its outputs have yet to be delivered.
    pub fn is_publishing(&self) -> bool {
        self.phase == Some(JobPhase::Delivering) && self.outcome.is_none()
    }

    pub fn awaits_definition(&self) -> bool {
        self.status == Status::WaitingForJobDefinition
    }

    /// Ends a job that has no runner, with each of its ops that has not ended.
    pub fn end_early(&mut self, ops: &mut [OpState], cause: EarlyEnd, now: i64) {
        for op in ops.iter_mut().filter(|op| op.outcome.is_none()) {
            op.cut_short(cause, now);
        }
        ops.iter_mut().flat_map(|op| &mut op.outputs).for_each(OutputState::give_up);
        self.finish(ops, Some(cause), now);
    }

    /// Whether the job is queued. Its `startTime` is that of its submission until it starts.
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
        for failure in ops.iter().flat_map(|op| &op.outputs).filter_map(OutputState::failure) {
            if !self.errors.contains(&failure) {
                self.errors.push(failure);
            }
        }
        let went_well = self.errors.is_empty() && !ops.iter().any(OpState::is_failure);
        self.status = early.map_or(Status::Success, EarlyEnd::status);
        self.outcome =
            Some(early.map_or(if went_well { Outcome::Succeeded } else { Outcome::Failed }, EarlyEnd::outcome));
        self.end_time = Some(now);
        self.enter(JobPhase::Ended);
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
            outputs: Vec::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            diagnostics: Diagnostics::default(),
        }
    }

    /// Whether it makes the job a failure. An op that was asked to stop does not.
    pub fn is_failure(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Failed | Outcome::Expired | Outcome::Skipped))
    }

    /// Why the op failed, in a few words. `None` if it ran and did not fail, or never ran.
    pub fn failure(&self) -> Option<String> {
        matches!(self.outcome, Some(Outcome::Failed | Outcome::Expired)).then_some(())?;
        let cause = match self.errors.first() {
            Some(error) => error.message.lines().next().unwrap_or_default().into(),
            None if self.diagnostics.reason.job_expired => "the job's time ran out".into(),
            None if self.was_oom_killed() => "out of memory".into(),
            None => self.exit_code.map_or("see its log".into(), |code| format!("exit code {code}")),
        };
        Some(format!("{}: {cause}", self.operation_id))
    }

    pub fn has_output(&self, status: OutputStatus) -> bool {
        self.outputs.iter().any(|output| output.status == status)
    }

    pub fn was_oom_killed(&self) -> bool {
        self.diagnostics.state.as_ref().and_then(|state| state.get("OOMKilled")) == Some(&Value::Bool(true))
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
                EarlyEnd::Overloaded => (Reason::default(), "overload"),
                EarlyEnd::HardwareFailed => (Reason::default(), "hardware failure"),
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
