//! Sees one lease through: renews it, has the work done, and answers for it.

use std::convert::Infallible;
use std::time::Duration;

use berth_job::units::now_ms;

use crate::attempt::Attempt;
use crate::shift::Backoff;
use crate::source::{Ending, Ticket};
use crate::{Shift, Source, SourceError, Stoppage};

/// From the order to hand work back to giving up on the source.
const TIME_TO_HAND_BACK: Duration = Duration::from_secs(10);
const RENEWAL_RETRY: Duration = Duration::from_secs(1);

pub(crate) enum Past<T> {
    Claimed,
    /// By an earlier process, with or without an outcome.
    Left(Option<T>),
}

impl Shift {
    pub(crate) async fn attend<S: Source>(&self, source: &S, ticket: &S::Ticket, past: Past<S::Outcome>) -> Ending {
        let (control, lost) = Default::default();
        let attempt = Attempt { node: self.node(), control, lost, background: self.background.clone() };
        let killing = async {
            tokio::select! { () = attempt.lost.cancelled() => {}, () = self.hand_back.cancelled() => {} }
            attempt.control.stop.cancel();
            attempt.control.kill.cancel();
            self.hand_back.cancelled().await;
            tokio::time::sleep(TIME_TO_HAND_BACK).await;
        };
        let ending = tokio::select! {
            ending = self.see_through(source, ticket, past, &attempt) => ending,
            () = killing => Ending::Kept,
            never = keep_lease(source, ticket, &attempt) => match never {},
        };
        if ending != Ending::Kept {
            let (node, job) = (&attempt.node, ticket.job());
            // In this order, or a crash could leave a result without its files.
            let settled = node.store.settle_assignment(job, now_ms()).map_err(std::io::Error::other);
            let removed = tokio::task::block_in_place(|| {
                settled.and_then(|()| berth_cache::remove_tree(&node.stock.cache.task_of(job)))
            });
            removed.unwrap_or_else(|cause| tracing::warn!(job, "cannot clean up: {cause}"));
        }
        ending
    }

    async fn see_through<S: Source>(
        &self,
        source: &S,
        ticket: &S::Ticket,
        past: Past<S::Outcome>,
        attempt: &Attempt,
    ) -> Ending {
        let (store, job, has_crashed) = (&attempt.node.store, ticket.job(), matches!(past, Past::Left(_)));
        let outcome = match past {
            Past::Left(outcome) => outcome,
            Past::Claimed => match store.add_assignment(job, source.name(), ticket) {
                Ok(()) => {
                    let outcome = Some(source.perform(ticket, attempt).await);
                    let outcome = outcome.filter(|_| !attempt.lost.is_cancelled() && !self.hand_back.is_cancelled());
                    let saved = store.save_assignment_result(job, &outcome);
                    saved.unwrap_or_else(|cause| tracing::warn!(job, "the result is not stored: {cause}"));
                    outcome
                }
                Err(cause) => {
                    source.hand_back(ticket, false, attempt).await.ok();
                    return Ending::Failed(cause.to_string());
                }
            },
        };
        let mut backoff = Backoff::after_errors();
        loop {
            let answer = match &outcome {
                Some(outcome) => source.deliver(ticket, outcome, attempt).await,
                None if attempt.lost.is_cancelled() => Err(SourceError::Lost),
                None => source.hand_back(ticket, has_crashed, attempt).await.map(|()| Ending::HandedBack),
            };
            match answer {
                Ok(ending) => return ending,
                Err(SourceError::Lost) => return Ending::Lost,
                Err(SourceError::Rejected(reason)) => return Ending::Failed(reason),
                Err(SourceError::Unreachable(cause)) => {
                    tracing::warn!(job, "the result is kept for another try: {cause}")
                }
                Err(denied @ SourceError::Denied { .. }) => {
                    self.stop_for(Stoppage::Source(denied));
                    return Ending::Kept;
                }
            }
            // A lease may be short, so this does not back off as far as a claim does.
            tokio::time::sleep(backoff.next().min(ticket.renewal())).await;
        }
    }
}

/// A source that cannot be reached may still hold the lease, so the work goes on.
async fn keep_lease<S: Source>(source: &S, ticket: &S::Ticket, attempt: &Attempt) -> Infallible {
    let mut is_failing = false;
    while !attempt.lost.is_cancelled() {
        tokio::time::sleep(if is_failing { RENEWAL_RETRY.min(ticket.renewal()) } else { ticket.renewal() }).await;
        let renewed = source.renew(ticket).await;
        match &renewed {
            Err(SourceError::Lost) => attempt.lost.cancel(),
            Err(cause) if !is_failing => tracing::warn!(job = ticket.job(), "cannot renew the lease: {cause}"),
            _ => {}
        }
        is_failing = renewed.is_err();
    }
    std::future::pending().await
}
