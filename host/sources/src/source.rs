//! What the work loop needs from a coordinator, a queue or a market.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use crate::settlement::Settlement;
use async_trait::async_trait;
use berth_doctor::{DoctorReport, Scope};
use berth_job::Diagnostic;
use berth_manager::{ActiveJob, JobManager, JobRequest};
use berth_runner::{JobSnapshot, Node};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::WorkStatus;
use crate::error::Result;

/// The node, and what the doctor last said of it.
pub struct NodeSnapshot {
    pub node: Arc<Node>,
    pub report: Arc<DoctorReport>,
    pub manager: Arc<JobManager>,
}

/// One go at one piece of work.
#[derive(Clone)]
pub struct Attempt {
    /// The node as it was configured when the work was claimed.
    pub node: Arc<Node>,
    pub manager: Arc<JobManager>,
    /// Is cancelled once the lease is lost.
    pub lost: CancellationToken,
    /// The doctor's clean-ups, which the process waits for before it exits.
    pub background: TaskTracker,
}

/// What a source says when a lease is renewed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    GoOn,
    /// Someone has asked the source to stop the job. The lease still holds, so the result is wanted.
    Stop {
        kill: bool,
    },
}

/// A lease on one piece of work. What is serialized of it is stored in the clear, and is enough to answer for it.
pub trait Ticket: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The id of its job on this node.
    fn job(&self) -> &str;
    /// What its source calls it.
    fn label(&self) -> String;
    /// Which try at the work this is, if the source hands work out more than once.
    fn attempt(&self) -> Option<u32>;
    /// The time between renewals.
    fn renewal(&self) -> Duration;
    /// The fewest GPUs that this work needs.
    fn gpus(&self) -> u64;
}

/// A place that hands out work. It never runs anything itself.
#[async_trait]
pub trait JobSource: Send + Sync + 'static {
    type Ticket: Ticket;
    type Outcome: Serialize + DeserializeOwned + Send + Sync;
    const SCOPE: Scope<'static>;
    /// Whether the node must have announced itself before it can hand in a result.
    const NEEDS_JOINING: bool = true;
    /// Whether [`Settlement::Accepted`] says that the work has succeeded. A market accepts other ends too.
    const ACCEPTS_ONLY_SUCCESS: bool = false;
    /// Whether work keeps its slot while its outputs are on their way.
    const DELIVERY_TAKES_SLOT: bool = true;
    /// What a renewal does, in words that follow "cannot".
    const RENEWING: &str = "renew the lease";
    /// The error of a job whose lease is lost.
    const LOST: &str = "the lease was lost: the source has cancelled this work, or given it to another node";
    /// The error of a job that is killed in order to hand it back.
    const HANDED_BACK: &str = "the node was told to exit, and handed this work back to its source";

    /// Its address, without credentials. Its leases are stored under this.
    fn name(&self) -> &str;
    /// What a person is shown of it.
    fn title(&self) -> String {
        self.name().into()
    }
    /// What the node waits for while it has no work, if there is more to say than that.
    fn standing(&self) -> Option<String> {
        None
    }
    /// The node's heartbeat, which also joins if that is needed. Gives what the source calls the node.
    async fn announce(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<String>;
    async fn claim(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<Option<Self::Ticket>>;
    /// Answers what the source's clients ask of this node, for as long as it has joined.
    async fn answer_requests(&self, _: &(dyn Fn() -> NodeSnapshot + Sync)) -> Infallible {
        std::future::pending().await
    }
    /// Fetches what the source's next work needs while the node cannot take it, for as long as it has joined.
    async fn fetch_ahead(&self, _: &(dyn Fn() -> NodeSnapshot + Sync)) -> Infallible {
        std::future::pending().await
    }
    /// Waits until there may be something to claim.
    async fn news(&self) {
        std::future::pending().await
    }
    /// Waits until a lease should be renewed.
    async fn renewal_due(&self, ticket: &Self::Ticket) {
        tokio::time::sleep(ticket.renewal()).await;
    }
    /// Renews a lease.
    /// It runs on a task of its own, so it must use nothing that other work can hold up, such as the database.
    async fn renew(&self, ticket: &Self::Ticket) -> Result<Renewal>;
    /// Fetches the work's inputs, and makes its job. The error is the outcome of work that cannot run.
    async fn request(&self, ticket: &Self::Ticket, attempt: &Attempt) -> Result<JobRequest, Self::Outcome>;
    /// Keeps the source informed while the job runs. After a daemon's restart it is called again for the same job.
    async fn report(&self, ticket: &Self::Ticket, job: &ActiveJob, attempt: &Attempt) -> Infallible;
    /// The outcome of a job that has ended, or that the manager has refused.
    async fn outcome(
        &self,
        ticket: &Self::Ticket,
        ended: Result<JobSnapshot, Diagnostic>,
        attempt: &Attempt,
    ) -> Self::Outcome;
    /// Sends the work's output files, and may note in `outcome` where they are. It comes before [`Self::settle`], as a
    /// step of the job's delivery if the request has `has_courier`. It may be called again, by this process or a later one.
    async fn deliver(&self, _: &Self::Ticket, _outcome: &mut Self::Outcome, _: &Attempt) -> Result<()> {
        Ok(())
    }
    /// Gives the source the outcome. It may be called again, by this process or a later one, until it has given a settlement.
    async fn settle(&self, ticket: &Self::Ticket, outcome: &Self::Outcome, attempt: &Attempt) -> Result<Settlement>;
    /// Gives back work that has no outcome. `has_crashed` says whether that is because an earlier process died.
    async fn hand_back(&self, ticket: &Self::Ticket, has_crashed: bool, attempt: &Attempt) -> Result<()>;
    /// Has the source hand the node no more work, if it does so unasked. Gives any that has come before that.
    /// It is called at the end of a drain, until it gives `None`. If the drain is then cancelled, claims begin again.
    async fn withdraw(&self, _: &NodeSnapshot) -> Result<Option<Self::Ticket>> {
        Ok(None)
    }
    async fn leave(&self) {}
}
