//! What a door hands to the manager, and the part of it that is stored.

use berth_job::admission::{Door, Price, Submitter};
use berth_job::logistics::Logistics;
use berth_job::report::ValidationReport;
use berth_job::{Code, Diagnostic, JobId, JobTerms};
use berth_runner::{Events, Job, Node, Overrides, Published, ReplicaSpec};
use berth_store::{JobOrigin, ReplicaOf, Store};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{PassedSecrets, Result, rules};

/// A job that is to run on this node. Nothing else tells the manager or the runner which door it came through.
pub struct JobRequest {
    /// The job's id. With the same id and definition, submitting again after a lost reply makes no second job.
    pub id: JobId,
    pub door: Door,
    /// What a market pays for the job.
    pub price: Option<Price>,
    /// The fingerprint of what the admission plugins have allowed. [`crate::JobManager::admit`] sets it.
    pub allowed: Option<String>,
    pub terms: JobTerms,
    pub job: Job,
    pub secrets: PassedSecrets,
    pub overrides: Option<Overrides>,
    /// Whether the job's source takes its outputs. The job then waits in its delivery for a courier.
    pub has_courier: bool,
    /// Set if the job is a service's replica. It then fetches all that it needs before it joins the line.
    pub replica: Option<(ReplicaOf, ReplicaSpec)>,
    /// The ports that the operator wants at addresses of their own. These and `watcher` live only in this process.
    pub published: Vec<Published>,
    /// Gets the job's events, for a caller that shows them. Without it, the node's log does.
    pub watcher: Option<Events>,
}

impl JobRequest {
    pub fn new(id: JobId, door: Door, terms: JobTerms, job: Job) -> Self {
        Self {
            id,
            door,
            price: None,
            allowed: None,
            terms,
            job,
            secrets: PassedSecrets::default(),
            overrides: None,
            has_courier: false,
            replica: None,
            published: Vec::new(),
            watcher: None,
        }
    }

    pub(crate) fn origin(&self) -> JobOrigin {
        match self.door {
            Door::Run => JobOrigin::Run,
            Door::Api => JobOrigin::Api,
            Door::Service => JobOrigin::Service,
            Door::Nats | Door::Flashml | Door::Market => JobOrigin::Source,
        }
    }
}

/// Why a confidential job did not take a definition.
pub enum DefineError {
    NotAwaited,
    Invalid(ValidationReport),
    Refused(Diagnostic),
}

impl<E: Into<Diagnostic>> From<E> for DefineError {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

/// What it takes to start or resume a job, beside its row. It may hold passwords, so it is stored encrypted.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRequest {
    pub definition: Value,
    /// The logistics of the definition that was submitted, which may be only a stub.
    pub logistics: Logistics,
    pub fail_fast: bool,
    /// What private URLs are derived from.
    pub secret: String,
    #[serde(default)]
    pub secrets: PassedSecrets,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Overrides>,
    #[serde(default)]
    pub has_courier: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<ReplicaSpec>,
    /// `None` in format 1, which stored only the jobs of the API.
    #[serde(default)]
    pub door: Option<Door>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// The fingerprint of what the admission plugins have allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
}

impl StoredRequest {
    /// Reads a job's stored request. `None` for a job that is not resumed, whose request is never stored.
    pub fn find(store: &Store, job: &str) -> Result<Option<Self>> {
        let damaged = |_| Diagnostic::new(Code::Storage, "the job's stored definition is damaged");
        store.request_of(job)?.map(|text| serde_json::from_str(&text).map_err(damaged)).transpose()
    }

    pub fn load(store: &Store, job: &str) -> Result<Self> {
        Self::find(store, job)?.ok_or_else(|| Diagnostic::new(Code::NotFound, "the job's definition is not stored"))
    }

    /// Whether a job has `logistics`, which keep its definition or its result from all but its owner.
    pub fn is_confidential(store: &Store, job: &str) -> Result<bool> {
        Ok(Self::find(store, job)?.is_some_and(|request| request.logistics != Logistics::default()))
    }

    pub fn submitter(&self, node: &Node, owner: Option<&str>) -> Submitter {
        rules::submitter(node, owner, self.door.unwrap_or(Door::Api), self.price.clone())
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|cause| Diagnostic::new(Code::Internal, cause))
    }

    /// Whether `other` is the same submission again. A stub may have given way to the real definition since.
    pub fn was_submitted_as(&self, other: &Self) -> bool {
        self.logistics == other.logistics && (self.logistics.send.is_some() || self.definition == other.definition)
    }
}
