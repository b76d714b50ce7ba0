//! The API's replies that commands read. The server sends these same types, and the OpenAPI document is made from them.

use std::borrow::Cow;

use berth_job::endpoint::Endpoint;
use berth_job::event::Transfer;
use berth_job::inputs::JobInputs;
use berth_job::money::Payment;
use berth_job::report::ValidationReport;
use berth_job::state::{FlowState, OpState, Outcome, Stream};
use berth_job::timeline::TimelineSpan;
use berth_job::{Code, Diagnostic, JobFacts};
use berth_runner::OpProgress;
use berth_store::log::Chunk;
use berth_store::{JobRecord, Store, blocking};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request was refused.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorReply {
    /// What went wrong.
    pub error: String,
    /// The kind of error, for a program to branch on.
    #[serde(default)]
    pub code: Code,
    /// How to fix it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// The problems of a job definition that is not valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<ValidationReport>,
}

impl From<Diagnostic> for ErrorReply {
    fn from(Diagnostic { code, message, help, .. }: Diagnostic) -> Self {
        Self { error: message, code, help, verdict: None }
    }
}

impl From<ErrorReply> for Diagnostic {
    fn from(ErrorReply { error, code, help, .. }: ErrorReply) -> Self {
        Self { help, ..Self::new(code, error) }
    }
}

/// The media type of a [`SubmissionBody`].
pub const SUBMISSION_TYPE: &str = "application/vnd.berth.submission+json";

/// A job's definition, with what its submitter adds.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SubmissionBody {
    /// The text of the job's file, as JSON or YAML.
    pub definition: String,
    /// Variables, an environment and secrets.
    #[serde(default)]
    pub inputs: JobInputs,
}

/// A job that has been queued.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SubmitReply {
    /// The job's id.
    pub id: String,
    /// The warnings about its definition.
    pub verdict: ValidationReport,
    /// Whether the daemon starts no more jobs. The job then waits for the next daemon.
    #[serde(default)]
    pub draining: bool,
}

/// A job in a list.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JobSummary {
    #[serde(flatten)]
    pub flow: FlowState,
    #[serde(flatten)]
    pub facts: JobFacts,
    /// Why the job ended badly, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// What a market's job has earned and cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payment: Option<Payment>,
    /// Where in a fleet the job is. Only a fleet's list has these fields.
    #[serde(flatten, skip_deserializing)]
    #[schema(ignore)]
    pub placement: Option<Placement>,
}

impl JobSummary {
    /// The summaries of a node's jobs.
    pub fn all(store: &Store, records: Vec<JobRecord>) -> Result<Vec<Self>, Diagnostic> {
        let summarise = |record: JobRecord| {
            let facts = record.facts();
            let payment = store.payment_of(&record.flow.id)?;
            let flow = store.effective_flow(record)?;
            let went_badly = matches!(flow.outcome, Some(Outcome::Failed | Outcome::Expired));
            let failure = flow.failure(&if went_badly { store.first_failed_op(&flow.id)? } else { Vec::new() });
            Ok(Self { flow, facts, failure, payment, placement: None })
        };
        // Each read would otherwise hand this thread's tasks to another, which costs more than the read.
        blocking(|| records.into_iter().map(summarise).collect())
    }
}

/// Where in a fleet a job is.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Placement {
    /// The pool of nodes that may take the job.
    pub pool: Option<String>,
    /// The node that has the job, or had it last.
    pub node: Option<String>,
    /// That node's name.
    #[serde(rename = "nodeName")]
    pub node_name: Option<String>,
    /// How many times a node has taken the job.
    pub attempt: u32,
    /// The job's id on that node, which its API knows it by.
    #[serde(rename = "idOnNode")]
    pub id_on_node: String,
}

/// All that there is to see of a job but its logs.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobProgress {
    #[serde(flatten)]
    pub flow: FlowState,
    #[serde(flatten)]
    pub facts: JobFacts,
    /// Whether the daemon runs the job, and so can steer it and has its definition.
    pub is_daemons: bool,
    /// The node's time of day, in Unix milliseconds.
    pub now: i64,
    /// The group whose ops run now.
    pub current_group: Option<String>,
    /// The job's ops, in the order of its definition.
    pub ops: Vec<OpDetail>,
    /// The URLs of the ports that are exposed now.
    pub endpoints: Vec<Endpoint>,
    /// The layers and resources that are on their way.
    pub transfers: Vec<OpTransfer>,
    /// Where the job's time went.
    pub timeline: Vec<TimelineSpan>,
    /// What a market's job has earned and cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payment: Option<Payment>,
}

/// An op's state, with its place in the job.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpDetail {
    #[serde(flatten)]
    pub state: OpState,
    /// The op's type, if the node has the job's definition.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The ids of the ops that must be up before this one starts.
    pub depends_on: Vec<String>,
    /// What the op is doing, while its job runs.
    pub progress: Option<OpProgress>,
}

/// A download, with the op that waits for it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OpTransfer {
    #[serde(flatten)]
    pub transfer: Transfer,
    /// The op's id, or null for a download of the node's own.
    pub op: Option<String>,
}

/// One line of a job's output, or a part of one that is still growing.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogEntry<'a> {
    /// The id of the op that wrote it.
    pub operation_id: Cow<'a, str>,
    /// The text, with its line break if it has one.
    pub log: Cow<'a, str>,
    /// The stream that it was written to.
    #[serde(rename = "type")]
    pub stream: Stream,
    /// When the node got it, in RFC 3339.
    pub timestamp: Cow<'a, str>,
}

impl<'a> LogEntry<'a> {
    /// An entry for each line of a chunk. `timestamp` is the chunk's.
    pub fn all(op: &'a str, chunk: &'a Chunk, timestamp: &'a str) -> impl Iterator<Item = Self> {
        chunk.entries().map(move |bytes| Self {
            operation_id: op.into(),
            log: String::from_utf8_lossy(bytes),
            stream: chunk.stream,
            timestamp: timestamp.into(),
        })
    }
}

/// The answer to a request to stop a job.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StopReply {
    /// The job's id.
    pub id: String,
    /// Whether the job is being stopped. It is false if the job had ended already.
    pub stopping: bool,
}

/// The answer to a request to reload the daemon.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReloadReply {
    /// The names of the plugins that are on now.
    pub plugins: Vec<String>,
}

/// The answer to a request to drain the daemon.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DrainReply {
    /// How many jobs the daemon waits for.
    pub running: usize,
}

/// A link to the dashboard.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// The link, which signs in once and within 15 minutes.
    pub url: String,
}

/// What a daemon is doing.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    /// Berth's version.
    pub version: String,
    /// The node's public key in base58.
    pub address: String,
    /// Who is asking: a user's name, or `operator`.
    #[serde(default)]
    pub user: String,
    /// Whether they may do everything.
    #[serde(default)]
    pub admin: bool,
    /// When the daemon started, in Unix milliseconds.
    pub started_at: i64,
    /// The container engine that the daemon uses.
    pub engine: EngineStatus,
    /// Whether the daemon starts no more jobs.
    pub draining: bool,
    /// How many jobs of the queue may run at once.
    pub slots: usize,
    /// How many jobs run, from the queue and from sources.
    pub running: usize,
    /// How many jobs wait for a slot.
    pub queued: usize,
    /// How many jobs wait for GPUs, CPUs, memory, disk or a definition.
    #[serde(default)]
    pub waiting: usize,
    /// For how many milliseconds the daemon has had no job.
    pub idle_ms: i64,
    /// Whether the engine answers, the disks have room, and the plugins, GPUs and notifiers work. Release 0.1 does not say.
    pub health: Option<berth_manager::NodeHealth>,
}

/// A container engine.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EngineStatus {
    /// `Docker` or `Podman`.
    pub kind: String,
    /// The engine's socket.
    pub address: String,
}

/// The outputs of a job, once they are removed.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemovedOutputs {
    /// The job's id.
    pub id: String,
    /// The size that they had.
    pub freed_bytes: u64,
}

/// A service whose removal has begun.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RemovedService {
    /// Its name.
    pub name: String,
}
