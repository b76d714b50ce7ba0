//! Takes a job's outputs to its source, and keeps the outcome that goes with them.
//!
//! Invariant: the outcome is stored before the first file is sent, so a later process can finish what a dead one began.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_job::state::Outcome;
use berth_job::{Code, Diagnostic};
use berth_runner::{Courier, JobSnapshot};
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::SourceError;
use crate::error::Result;
use crate::source::{Attempt, JobSource, Ticket};

/// The outcome of a piece of work, before its source has been told of it.
pub(crate) struct PendingOutcome<T> {
    pub outcome: T,
    /// Whether its outputs have been sent, or never will be.
    pub is_sent: bool,
}

impl<T> PendingOutcome<T> {
    pub fn new(outcome: T) -> Self {
        Self { outcome, is_sent: false }
    }
}

pub(crate) struct SourceCourier<S: JobSource> {
    source: Arc<S>,
    ticket: Arc<S::Ticket>,
    attempt: Attempt,
    pending: Mutex<Option<PendingOutcome<S::Outcome>>>,
    has_outcome: AtomicBool,
}

impl<S: JobSource> SourceCourier<S> {
    /// `stored` is the outcome that an earlier process has left.
    pub fn new(source: Arc<S>, ticket: Arc<S::Ticket>, attempt: Attempt, stored: Option<S::Outcome>) -> Self {
        let has_outcome = stored.is_some().into();
        Self { source, ticket, attempt, pending: Mutex::new(stored.map(PendingOutcome::new)), has_outcome }
    }

    /// Whether the work is done, and only its delivery is left.
    pub fn has_outcome(&self) -> bool {
        self.has_outcome.load(Ordering::SeqCst)
    }

    pub async fn take_outcome(&self) -> Option<PendingOutcome<S::Outcome>> {
        self.pending.lock().await.take()
    }

    pub fn store(&self, outcome: Option<&S::Outcome>) {
        let job = self.ticket.job();
        let saved = self.attempt.node.store.save_assignment_result(job, &outcome);
        saved.unwrap_or_else(|cause| tracing::warn!(job, "the result is not stored: {cause}"));
    }

    /// Makes one try to send the outputs. If the source rejects them, that becomes the outcome.
    pub async fn send(&self, pending: &mut PendingOutcome<S::Outcome>) -> Result<()> {
        let Self { source, ticket, attempt, .. } = self;
        let sent = source.deliver(ticket, &mut pending.outcome, attempt).await;
        match &sent {
            Ok(()) => {}
            Err(SourceError::Lost) => attempt.lost.cancel(),
            Err(SourceError::Rejected(reason)) => {
                pending.outcome = source.outcome(ticket, Err(Diagnostic::new(Code::Failed, reason)), attempt).await;
            }
            Err(SourceError::Unreachable(_) | SourceError::Denied(_)) => return sent,
        }
        pending.is_sent = true;
        sent
    }

    async fn deliver_for(&self, state: JobSnapshot) -> Result<(), Diagnostic> {
        let has_succeeded = state.flow.outcome == Some(Outcome::Succeeded);
        let mut slot = self.pending.lock().await;
        let pending = match &mut *slot {
            Some(pending) => pending,
            empty => {
                let outcome = self.source.outcome(&self.ticket, Ok(state), &self.attempt).await;
                self.store(Some(&outcome));
                self.has_outcome.store(true, Ordering::SeqCst);
                empty.insert(PendingOutcome::new(outcome))
            }
        };
        match self.send(pending).await {
            // The job has its own reason already.
            Err(SourceError::Rejected(_)) if !has_succeeded => Ok(()),
            sent => Ok(sent?),
        }
    }
}

impl<S: JobSource> Courier for SourceCourier<S> {
    fn deliver(&self, state: JobSnapshot) -> BoxFuture<'_, Result<(), Diagnostic>> {
        Box::pin(self.deliver_for(state))
    }
}
