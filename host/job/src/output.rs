//! What an op's `outputs` have become, as the flow state shows it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The place of an output that has no `to`.
pub const ON_NODE: &str = "node";

/// How far an output has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutputStatus {
    /// Its op has not ended.
    Waiting,
    /// It has no `to`, and stays with the job.
    Kept,
    /// It is on the node, and has yet to reach its place.
    Sending,
    Published,
    /// Nothing was at its path.
    Missing,
    /// It could not be collected, or was not delivered. Its files stay on the node.
    Failed,
    /// It was kept, and has been removed or evicted.
    Removed,
}

impl OutputStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Kept => "kept",
            Self::Sending => "sending",
            Self::Published => "published",
            Self::Missing => "missing",
            Self::Failed => "failed",
            Self::Removed => "removed",
        }
    }
}

/// One of an op's outputs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputState {
    /// The file or folder in the container.
    pub path: String,
    /// How far it has come.
    pub status: OutputStatus,
    /// Where it goes: `node`, or a destination such as `s3://bucket/prefix`.
    pub place: String,
    /// How many regular files it has.
    pub files: u64,
    /// The size of those, in bytes.
    pub size: u64,
    /// `sha256:` and the digest of a file, or of the lines that `sha256sum` prints for a folder's files in their order.
    pub digest: Option<String>,
    /// Whether its files are in its ended container, because they could not be copied to the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// Why it has failed, or why the last try to send it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl OutputState {
    pub fn waiting(path: String, place: String) -> Self {
        Self { path, status: OutputStatus::Waiting, place, files: 0, size: 0, digest: None, held: false, error: None }
    }

    pub fn has_destination(&self) -> bool {
        self.place != ON_NODE
    }

    pub fn fail(&mut self, error: String) {
        self.status = OutputStatus::Failed;
        self.error = Some(error);
    }

    /// Fails an output that is still to be sent, when its job has ended.
    pub fn give_up(&mut self) {
        if self.status == OutputStatus::Sending {
            self.fail("the job ended before it was delivered; its files stay on the node".into());
        }
    }

    /// A sentence about this output, if it has failed.
    pub fn failure(&self) -> Option<String> {
        let error = self.error.as_ref().filter(|_| self.status == OutputStatus::Failed)?;
        Some(format!("the output {}: {error}", self.path))
    }
}
