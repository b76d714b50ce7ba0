//! A FlashML coordinator as a source of tasks.
//!
//! Invariants: a task runs only in a hardened container, never as root; whatever goes wrong with a task that is still
//! leased, the coordinator hears of it.

mod checkpoints;
mod client;
mod coordinator;
mod delivery;
mod evidence;
mod folder;
mod inputs;
mod lease;
mod login;
mod logs;
mod task;

use std::convert::Infallible;

use async_trait::async_trait;
use berth_doctor::Scope;
use berth_job::Diagnostic;
use berth_manager::{ActiveJob, JobRequest};
use berth_runner::JobSnapshot;
use berth_store::random_job_id;
use serde_json::json;

pub use self::coordinator::Coordinator;
use self::lease::Lease;
pub use self::login::{DeviceCode, Login};
use self::task::Outcome;
use crate::error::Result;
use crate::source::{Attempt, JobSource, NodeSnapshot, Renewal, Settlement};
use crate::{Activity, SourceError, WorkStatus};

#[async_trait]
impl JobSource for Coordinator {
    type Ticket = Lease;
    type Outcome = Outcome;
    const SCOPE: Scope<'static> = Scope::Tasks;
    const ACCEPTS_ONLY_SUCCESS: bool = true;

    fn name(&self) -> &str {
        &self.api.name
    }

    /// Sends the node's heartbeat. It has no timestamp, so this machine's clock cannot make the node look offline.
    async fn announce(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<String> {
        let word = if status.activity == Activity::Draining { "draining" } else { "online" };
        let (id, reply) = self
            .as_node(snapshot, |id| (vec!["nodes", id, "heartbeat"], json!({"node_id": id, "status": word})))
            .await?;
        reply.ok().map(|_| id)
    }

    async fn claim(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<Option<Lease>> {
        // A task cannot be declined, so one may have to wait for GPUs. A second would only be kept from other nodes.
        let promised = status.running.values().fold(0_u64, |sum, task| sum.saturating_add(task.gpus));
        if promised > snapshot.report.gpus.len() as u64 && !snapshot.node.config.gpus.are_shared() {
            return Ok(None);
        }
        let job = random_job_id()?.to_string();
        let (_, reply) = self.as_node(snapshot, |id| (vec!["leases", "claim"], json!({"node_id": id}))).await?;
        let malformed = || SourceError::Rejected(format!("{} answered a claim with no lease", self.api.name));
        (reply.status != 204).then(|| Lease::read(job, reply.ok()?).ok_or_else(malformed)).transpose()
    }

    async fn renew(&self, lease: &Lease) -> Result<Renewal> {
        self.api.post(&["attempts", &lease.id, "heartbeat"], None).await?.under_lease().map(|_| Renewal::GoOn)
    }

    async fn request(&self, lease: &Lease, attempt: &Attempt) -> Result<JobRequest, Outcome> {
        self.make_job(lease, attempt).await.map_err(Outcome::from)
    }

    async fn report(&self, lease: &Lease, job: &ActiveJob, attempt: &Attempt) -> Infallible {
        self.watch(lease, job, attempt).await
    }

    async fn outcome(&self, lease: &Lease, ended: Result<JobSnapshot, Diagnostic>, attempt: &Attempt) -> Outcome {
        let concluded = ended.map_err(SourceError::from).and_then(|state| task::conclude(lease, &state, &attempt.node));
        concluded.unwrap_or_else(Outcome::from)
    }

    async fn deliver(&self, lease: &Lease, outcome: &mut Outcome, attempt: &Attempt) -> Result<()> {
        if let Outcome::Failed(reason) = outcome {
            return Err(SourceError::Rejected(reason.clone()));
        }
        let sent = attempt.lost.run_until_cancelled(self.send_outputs(lease, &attempt.node)).await;
        sent.unwrap_or(Err(SourceError::Lost))
    }

    async fn settle(&self, lease: &Lease, outcome: &Outcome, attempt: &Attempt) -> Result<Settlement> {
        self.answer_for(lease, outcome, attempt).await
    }

    /// Reports the task as failed, which costs it one of its attempts, since no call gives a lease back.
    async fn hand_back(&self, lease: &Lease, has_crashed: bool, attempt: &Attempt) -> Result<()> {
        let cause =
            if has_crashed { "the node's process died while the task ran" } else { "the node is shutting down" };
        self.fail(lease, &format!("handed back: {cause}"), attempt).await
    }
}
