//! Draining: no job starts, and the process exits once those that run have ended.
//!
//! Invariant: a drain can be cancelled until it is final. It becomes so when the last job ends or its deadline passes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_job::state::EarlyEnd;
use berth_job::{Code, Diagnostic};
use berth_store::JobOrigin;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::roster::Roster;
use crate::{ActiveJob, JobManager, Result};

const OVERDUE: &str = "the node was drained, and the job had not ended by the drain's deadline";

/// One drain. Cancelling it puts a new one in its place, which has not begun.
#[derive(Default)]
pub(crate) struct Drain {
    begun: CancellationToken,
    deadline: Option<Instant>,
    is_final: bool,
    is_overdue: bool,
}

impl Roster {
    pub fn is_draining(&self) -> bool {
        self.drain.lock().begun.is_cancelled()
    }

    /// Whether no job runs or is being delivered. The queue's other jobs can wait for the next start just as well.
    fn is_idle(&self) -> bool {
        let can_wait =
            |job: &Arc<ActiveJob>| job.origin == JobOrigin::Api && job.is_in_line() && !job.control.stop.is_cancelled();
        self.all().iter().all(can_wait)
    }
}

/// Stops the queue's running jobs and the replicas at `deadline`, if that is still the drain's. A source hands its own work back.
async fn enforce(roster: Arc<Roster>, deadline: Instant) {
    let has_changed = roster.until(|| roster.drain.lock().deadline != Some(deadline));
    if tokio::time::timeout_at(deadline, has_changed).await.is_ok() {
        return;
    }
    {
        let mut drain = roster.drain.lock();
        if drain.deadline != Some(deadline) {
            return;
        }
        drain.is_final = true;
        drain.is_overdue = true;
    }
    tracing::warn!("the drain's deadline has passed; stopping what still runs");
    roster.notify();
    for job in roster.unfinished().iter().filter(|job| job.origin.is_from_token_holder()) {
        job.control.hurry();
        job.control.end_for(EarlyEnd::Stopped, OVERDUE.into());
    }
}

impl JobManager {
    /// Starts no more jobs of the queue, and tells the sources to claim no more. A `deadline` replaces any earlier one.
    pub fn drain(&self, deadline: Option<Duration>) {
        let deadline = deadline.and_then(|time| Instant::now().checked_add(time));
        {
            let mut drain = self.roster.drain.lock();
            drain.begun.cancel();
            drain.deadline = deadline.or(drain.deadline);
        }
        self.roster.notify();
        if let Some(deadline) = deadline {
            tokio::spawn(enforce(self.roster.clone(), deadline));
        }
    }

    /// Drains for a process that must exit, so that nobody can cancel it.
    pub fn drain_for_good(&self) {
        self.roster.drain.lock().is_final = true;
        self.drain(None);
    }

    /// Lets jobs start again.
    pub fn cancel_drain(&self) -> Result<()> {
        {
            let mut drain = self.roster.drain.lock();
            if drain.is_final {
                let error = Diagnostic::new(Code::Conflict, "the node is exiting, so the drain cannot be cancelled");
                return Err(error.with_help("start it again once it has exited"));
            }
            if drain.begun.is_cancelled() {
                *drain = Drain::default();
            }
        }
        self.roster.notify();
        Ok(())
    }

    pub fn is_draining(&self) -> bool {
        self.roster.is_draining()
    }

    /// A token that is cancelled once the manager is draining. It stays so if the drain is cancelled.
    pub fn draining(&self) -> CancellationToken {
        self.roster.drain.lock().begun.child_token()
    }

    /// Whether a drain's deadline has passed.
    pub fn is_overdue(&self) -> bool {
        self.roster.drain.lock().is_overdue
    }

    pub async fn until_overdue(&self) {
        self.roster.until(|| self.is_overdue()).await;
    }

    pub async fn until_not_draining(&self) {
        self.roster.until(|| !self.is_draining()).await;
    }

    /// How many jobs a drain waits for: those that run, and those whose sources have yet to get their results.
    pub fn count_unfinished(&self) -> Result<usize> {
        let mut jobs = BTreeSet::from_iter(self.node().store.unsettled_jobs()?);
        jobs.extend(self.roster.unfinished().iter().map(|job| job.id.clone()));
        Ok(jobs.len())
    }

    /// Waits until no job runs or is being delivered.
    pub async fn until_idle(&self) {
        self.roster.until(|| self.roster.is_idle()).await;
    }

    /// Waits for the drain's last job, and makes the drain final. Gives `false` as soon as there is no drain.
    pub async fn finish_drain(&self) -> bool {
        self.roster.until(|| !self.is_draining() || self.roster.is_idle()).await;
        let is_idle = self.roster.is_idle();
        let mut drain = self.roster.drain.lock();
        let is_finished = is_idle && drain.begun.is_cancelled();
        drain.is_final |= is_finished;
        is_finished
    }

    /// Waits for a drain that comes to its end.
    pub async fn until_drained(&self) {
        loop {
            self.draining().cancelled().await;
            if self.finish_drain().await {
                return;
            }
        }
    }
}
