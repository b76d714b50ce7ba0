//! Sees one lease through: it renews the lease, has the manager run the job, and settles the result.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_job::state::{EarlyEnd, Outcome};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};
use berth_manager::{ActiveJob, JobManager};
use berth_runner::JobSnapshot;
use berth_store::StoreError;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::SourceError;
use crate::courier::{PendingOutcome, SourceCourier};
use crate::source::{Attempt, JobSource, Renewal, Settlement, Ticket};

/// The time from the order to hand work back to giving up on the source.
pub(crate) const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(10);
const RENEWAL_RETRY: Duration = Duration::from_secs(1);
/// The error of a job whose delivery is left to the next process.
const KEPT: &str = "the node was told to exit before its source had the outputs; the next start sends them";

/// How this process came by a lease.
#[derive(Clone, Copy)]
pub(crate) enum History {
    Claimed,
    /// An earlier daemon left the lease with a job, which the manager has resumed.
    Adopted,
    /// An earlier process left the lease, with or without an outcome.
    Left,
}

pub(crate) struct Attendant<S: JobSource> {
    source: Arc<S>,
    ticket: Arc<S::Ticket>,
    attempt: Attempt,
    courier: Arc<SourceCourier<S>>,
    /// Is cancelled when the work is to be killed and given back.
    hand_back: CancellationToken,
}

type Pending<S> = Option<PendingOutcome<<S as JobSource>::Outcome>>;

/// A lease, with the outcome that an earlier process has stored for it, if any.
pub(crate) type Assignment<S> = (<S as JobSource>::Ticket, Option<<S as JobSource>::Outcome>);

impl<S: JobSource> Attendant<S> {
    pub fn new(
        source: Arc<S>,
        (ticket, stored): Assignment<S>,
        attempt: Attempt,
        hand_back: CancellationToken,
    ) -> Self {
        let ticket = Arc::new(ticket);
        let courier = Arc::new(SourceCourier::new(source.clone(), ticket.clone(), attempt.clone(), stored));
        Self { source, ticket, attempt, courier, hand_back }
    }

    /// Sees the lease through to its settlement.
    /// An error says that the source refuses this node. The result is then kept.
    pub async fn attend(&self, history: History) -> Result<Settlement, Diagnostic> {
        let is_fresh = matches!(history, History::Claimed);
        let renewing = keep_lease(
            self.source.clone(),
            self.ticket.clone(),
            self.attempt.manager.clone(),
            self.attempt.lost.clone(),
            is_fresh,
        );
        let _renewing = AbortOnDropHandle::new(tokio::spawn(renewing));
        let giving_up = async {
            self.hand_back.cancelled().await;
            tokio::time::sleep(HAND_BACK_TIMEOUT).await;
        };
        let settlement = tokio::select! {
            settlement = self.run_and_settle(history) => settlement?,
            () = giving_up => {
                if let Some(job) = self.attempt.manager.active(self.ticket.job()) {
                    job.control.disown(EarlyEnd::Stopped, KEPT.into());
                }
                Settlement::Kept
            }
        };
        if settlement == Settlement::Accepted && S::ACCEPTS_ONLY_SUCCESS && self.courier.has_outcome() {
            self.correct_outcome().unwrap_or_else(|cause| tracing::warn!("its success was not recorded: {cause}"));
        }
        if settlement != Settlement::Kept {
            let node = &self.attempt.node;
            let job = self.ticket.job();
            // In this order, or a crash could leave a result without its files.
            let settled = node.store.settle_assignment(job, now_ms()).map_err(std::io::Error::other);
            let removed = tokio::task::block_in_place(|| {
                settled.and_then(|()| berth_cache::remove_tree(&node.artifacts.cache.task_of(job)))
            });
            removed.unwrap_or_else(|cause| tracing::warn!(job, "cannot clean up: {cause}"));
            // Outputs that were sent after their job's end may have left a container that holds nothing.
            if node.store.is_partly_cleaned(job, &node.engine.key()).unwrap_or(false) {
                node.cleaner.sweep_job(job).await.ok();
            }
        }
        Ok(settlement)
    }

    /// Records the success of a job that failed only in its delivery, now that its source has accepted all of it.
    fn correct_outcome(&self) -> Result<(), StoreError> {
        let store = &self.attempt.node.store;
        let job = self.ticket.job();
        let flow = store.job(job)?.map(|record| record.flow);
        let Some(mut flow) = flow.filter(|flow| flow.outcome != Some(Outcome::Succeeded)) else { return Ok(()) };
        flow.errors.clear();
        flow.finish(&store.ops(job)?, None, now_ms());
        store.save_flow(&flow)
    }

    async fn run_and_settle(&self, history: History) -> Result<Settlement, Diagnostic> {
        let store = &self.attempt.node.store;
        let job = self.ticket.job();
        let pending = match history {
            History::Left => return self.settle(self.courier.take_outcome().await, true).await,
            History::Adopted => self.see_out(self.attempt.manager.active(job)).await,
            History::Claimed => match store.add_assignment(job, self.source.name(), &*self.ticket) {
                Ok(()) => self.submit().await,
                Err(cause) => {
                    self.source.hand_back(&self.ticket, false, &self.attempt).await.ok();
                    return Ok(Settlement::Failed(cause.to_string()));
                }
            },
        };
        let pending = pending.filter(|_| !self.attempt.lost.is_cancelled());
        self.courier.store(pending.as_ref().map(|pending| &pending.outcome));
        self.settle(pending, false).await
    }

    /// Waits until the work is no longer this node's to do.
    async fn given_up(&self) {
        self.hand_back.run_until_cancelled(self.attempt.lost.cancelled()).await;
    }

    /// Drops an outcome that the order to hand back may have caused.
    fn unless_handed_back(&self, outcome: S::Outcome) -> Pending<S> {
        (!self.hand_back.is_cancelled()).then(|| PendingOutcome::new(outcome))
    }

    /// Submits the work as a job, and waits for its outcome. `None` if the work was given up.
    async fn submit(&self) -> Pending<S> {
        let request = tokio::select! {
            request = self.source.request(&self.ticket, &self.attempt) => request,
            () = self.given_up() => return None,
        };
        self.unless_handed_back(match request {
            Ok(request) => match self.attempt.manager.submit(request).await {
                Ok(job) => return self.see_out(job).await,
                Err(refusal) => self.source.outcome(&self.ticket, Err(refusal), &self.attempt).await,
            },
            Err(outcome) => outcome,
        })
    }

    /// Waits for the job's end. `job` is `None` if the manager is done with it already.
    async fn see_out(&self, job: Option<Arc<ActiveJob>>) -> Pending<S> {
        if let Some(job) = &job {
            job.courier.fill(self.courier.clone());
            let killing = async {
                self.given_up().await;
                // Work that is done is never handed back.
                if self.courier.has_outcome() {
                    self.attempt.lost.cancelled().await;
                }
                let reason = if self.attempt.lost.is_cancelled() { S::LOST } else { S::HANDED_BACK };
                job.control.disown(EarlyEnd::Stopped, reason.into());
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = job.ended() => {}
                never = killing => never,
                never = self.source.report(&self.ticket, job, &self.attempt) => match never {},
            }
        }
        let was_stopped = job.as_ref().is_some_and(|job| job.control.is_told_to_end());
        if let Some(pending) = self.courier.take_outcome().await.filter(|pending| pending.is_sent || !was_stopped) {
            return Some(pending);
        }
        let state = self.last_state(job.as_deref()).await;
        self.unless_handed_back(self.source.outcome(&self.ticket, state, &self.attempt).await)
    }

    /// The last state of a job that has ended.
    /// The result goes out while the job is still being cleaned up after, unless its end could not be stored.
    async fn last_state(&self, job: Option<&ActiveJob>) -> Result<JobSnapshot, Diagnostic> {
        let store = &self.attempt.node.store;
        let id = self.ticket.job();
        let flow = store.job(id)?.map(|record| record.flow).filter(|flow| flow.outcome.is_some());
        let state = match (flow, job) {
            (Some(flow), _) => Some(JobSnapshot { flow, ops: store.ops(id)? }),
            (None, Some(job)) => Some(self.attempt.manager.last_state(job).await?),
            (None, None) => None,
        };
        state
            .filter(|state| state.flow.outcome.is_some())
            .ok_or_else(|| Diagnostic::new(Code::Failed, "the node could not run the job to its end"))
    }

    /// Sends the outcome, and tries until the source has answered. Work with no outcome is handed back.
    async fn settle(&self, mut pending: Pending<S>, has_crashed: bool) -> Result<Settlement, Diagnostic> {
        let Self { source, ticket, attempt, .. } = self;
        // A lease may be short, so this does not back off as far as a claim does.
        let longest = ticket.renewal().min(Duration::from_secs(30));
        let pauses = ExponentialBuilder::new()
            .with_min_delay(RENEWAL_RETRY.min(longest))
            .with_max_delay(longest)
            .without_max_times();
        for pause in pauses.build() {
            let answer = match &mut pending {
                Some(pending) => self.hand_in(pending).await,
                None if attempt.lost.is_cancelled() => Err(SourceError::Lost),
                None => source.hand_back(ticket, has_crashed, attempt).await.map(|()| Settlement::HandedBack),
            };
            match answer {
                Ok(settlement) => return Ok(settlement),
                Err(SourceError::Lost) => return Ok(Settlement::Lost(S::LOST)),
                Err(SourceError::Rejected(reason)) => return Ok(Settlement::Failed(reason)),
                Err(SourceError::Denied(refusal)) => return Err(refusal),
                Err(SourceError::Unreachable(cause)) => {
                    tracing::warn!(job = ticket.job(), "the result is kept for another try: {cause}");
                }
            }
            tokio::time::sleep(pause).await;
        }
        Ok(Settlement::Kept)
    }

    /// Makes one try to give the source the outcome. Its outputs go first if the job has ended without sending them.
    async fn hand_in(&self, pending: &mut PendingOutcome<S::Outcome>) -> Result<Settlement, SourceError> {
        if !pending.is_sent
            && let Err(error) = self.courier.send(pending).await
            && !pending.is_sent
        {
            return Err(error);
        }
        self.source.settle(&self.ticket, &pending.outcome, &self.attempt).await
    }
}

/// Renews a lease until it is lost. A source that cannot be reached may still hold it, so the work goes on meanwhile.
/// One that is not `is_fresh` may be about to run out, and is renewed at once.
async fn keep_lease<S: JobSource>(
    source: Arc<S>,
    ticket: Arc<S::Ticket>,
    manager: Arc<JobManager>,
    lost: CancellationToken,
    is_fresh: bool,
) -> Infallible {
    let mut is_failing = false;
    let mut passed_on = Renewal::GoOn;
    if is_fresh {
        source.renewal_due(&ticket).await;
    }
    while !lost.is_cancelled() {
        let renewed = source.renew(&ticket).await;
        match &renewed {
            // Each renewal repeats the order, and a second one would cut the job's delivery short.
            Ok(order @ Renewal::Stop { kill }) if *order != passed_on => {
                if let Some(job) = manager.active(ticket.job()) {
                    passed_on = *order;
                    if *kill { job.control.end_now(EarlyEnd::Stopped) } else { job.control.end(EarlyEnd::Stopped) }
                }
            }
            Err(SourceError::Lost) => lost.cancel(),
            Err(cause) if !is_failing => tracing::warn!(job = ticket.job(), "cannot {}: {cause}", S::RENEWING),
            Ok(_) | Err(_) => {}
        }
        is_failing = renewed.is_err();
        if is_failing {
            tokio::time::sleep(RENEWAL_RETRY.min(ticket.renewal())).await;
        } else {
            source.renewal_due(&ticket).await;
        }
    }
    std::future::pending().await
}
