//! What happened in a job, and when: the events that are worth keeping.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Unix milliseconds.
    pub time: i64,
    /// The op's position. `None` is the whole job.
    pub op: Option<usize>,
    pub what: HistoryKind,
    /// An image, a resource, a URL, an outcome or a message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HistoryKind {
    Queued,
    AwaitingDefinition,
    /// The whole job waits for CPUs, memory or disk.
    Waiting,
    Started,
    /// A daemon found the job running, and resumed it.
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
