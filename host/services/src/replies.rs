//! What the API says of services. Commands read these same types.

use berth_job::event::Transfer;
use berth_job::report::ValidationReport;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A deployment or a rollback that has begun.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RolloutReply {
    /// The service's name.
    pub name: String,
    /// Its address once the revision serves.
    pub url: String,
    /// The key that a deployment made for it, unless it needs none or that key has been removed.
    pub key: Option<String>,
    /// The revision. It serves once the service's `revision` is this one, and has failed once it has a `failure`.
    pub revision: u32,
    /// The warnings about a job that was deployed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<ValidationReport>,
}

/// What a service is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ServiceState {
    /// A revision is on trial.
    Deploying,
    /// It is awake, and no replica is ready yet.
    Starting,
    Ready,
    Asleep,
    /// No replica is ready, and one is unhealthy or has failed. It is tried again.
    Failing,
    /// No revision has been healthy.
    Failed,
    /// It is scaled to no replica.
    Stopped,
    Removing,
}

/// What a replica is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReplicaState {
    Fetching,
    /// It is in line, for GPUs or the like.
    Waiting,
    Starting,
    Ready,
    Unhealthy,
    /// It takes no new request, and stops once those in flight have ended.
    Draining,
    Stopping,
}

/// A service.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    /// Its name.
    pub name: String,
    /// A user's name, or `operator`.
    pub owner: String,
    /// What it is doing.
    pub state: ServiceState,
    /// What is wrong, or what it waits for.
    pub reason: Option<String>,
    /// Its own port if it has one, and else its address on the ingress.
    pub url: String,
    /// Its address on the ingress, if the node has one.
    pub ingress_url: Option<String>,
    /// The base URL for OpenAI's clients, if it has a model and the node has an ingress.
    pub openai_url: Option<String>,
    /// The address that its own port is bound to.
    pub listen: Option<String>,
    /// The exposed port that requests go to, if the job writes that out.
    pub port: Option<u16>,
    /// The names by which OpenAI's clients ask for it.
    pub models: Vec<String>,
    /// Whether a request must bring one of its keys.
    pub needs_key: bool,
    /// The seconds without a request after which it sleeps.
    pub idle: Option<f64>,
    /// How many replicas it has while it is awake.
    pub wanted_replicas: u32,
    /// The revision that serves.
    pub revision: Option<u32>,
    /// The revision that is on trial.
    pub next_revision: Option<u32>,
    /// How many requests wait for a replica.
    pub held: usize,
    /// Its replicas, the oldest first.
    pub replicas: Vec<ReplicaStatus>,
    /// The newest of its jobs that has started, whether that still runs or not.
    pub last_job: Option<String>,
    /// The last replica of the revision that serves to have failed, since the daemon started.
    pub last_failure: Option<ReplicaFailure>,
    /// The revisions that are kept, the oldest first.
    pub revisions: Vec<RevisionStatus>,
}

/// One of a service's replicas.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaStatus {
    /// Its job's id.
    pub job: String,
    /// Its revision.
    pub revision: u32,
    /// What it is doing.
    pub state: ReplicaState,
    /// Why it is not ready.
    pub reason: Option<String>,
    /// How many requests it is answering.
    pub in_flight: usize,
    /// The layers and resources that are on their way.
    pub transfers: Vec<Transfer>,
}

/// A replica that has failed.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ReplicaFailure {
    /// Its job's id.
    pub job: String,
    /// Why it failed.
    pub reason: String,
    /// When it did, in Unix milliseconds.
    pub at: i64,
}

/// One of a service's revisions.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionStatus {
    /// Its number, from 1.
    pub number: u32,
    /// The file that it came from.
    pub source: String,
    /// When it was deployed, in Unix milliseconds.
    pub created_at: i64,
    /// Whether it has ever served, and so can be rolled back to.
    pub was_healthy: bool,
    /// Why its last trial did not succeed.
    pub failure: Option<String>,
    /// The job that failed then.
    pub failed_job: Option<String>,
}

/// A key that has just been made. It is shown this once.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedKey {
    /// The start of the key, by which it is listed and removed.
    pub id: String,
    /// The key.
    pub key: String,
    /// The services that it opens.
    pub services: Vec<String>,
}

/// A key, without its text.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedKey {
    /// The start of the key.
    pub id: String,
    /// What it is for.
    pub label: Option<String>,
    /// When it was made, in Unix milliseconds.
    pub created_at: i64,
}
