//! The signals that end a job early.
//!
//! Invariant: the cause is set before any signal is given, so whatever a signal wakes finds the cause.

use std::sync::{Arc, OnceLock};

use berth_job::state::EarlyEnd;
use tokio_util::sync::CancellationToken;

/// Stops a job. Every clone controls the same job.
#[derive(Clone, Default)]
pub struct Control {
    /// Asks the job's containers to end.
    pub stop: CancellationToken,
    /// Tells the job to wait no longer for its containers and the engine. It comes after `stop`.
    pub kill: CancellationToken,
    /// Ends the containers' grace, while the job still waits for an engine that is away. `kill` implies it.
    no_grace: CancellationToken,
    /// Lets each output that is not delivered have one more try.
    pub(crate) last_try: CancellationToken,
    /// Ends the delivery of outputs at once.
    pub(crate) no_delivery: CancellationToken,
    /// Cancelled once the job's ops have ended, after which an order is about the delivery.
    pub(crate) is_delivering: CancellationToken,
    cause: Arc<OnceLock<(EarlyEnd, Option<String>)>>,
}

impl Control {
    /// Stops the job, and gives its containers their grace. The first cause stands.
    pub fn end(&self, cause: EarlyEnd) {
        self.cause.get_or_init(|| (cause, None));
        if self.is_delivering.is_cancelled() {
            self.hurry();
        }
        self.stop.cancel();
    }

    /// The same for a reason of the node's. `error` becomes one of the job's errors.
    pub fn end_for(&self, cause: EarlyEnd, error: String) {
        self.cause.get_or_init(|| (cause, Some(error)));
        self.stop.cancel();
    }

    /// Keeps the job from waiting for a store that does not take its outputs.
    pub fn hurry(&self) {
        self.last_try.cancel();
    }

    /// Kills a job that is no longer this node's, and publishes nothing more. Its next attempt may be writing there.
    pub fn disown(&self, cause: EarlyEnd, error: String) {
        self.cause.get_or_init(|| (cause, Some(error)));
        self.no_delivery.cancel();
        self.no_grace.cancel();
        self.stop.cancel();
        self.kill.cancel();
    }

    /// Stops the job at once. Its outputs get one try, unless they are all that it was waiting for.
    pub fn end_now(&self, cause: EarlyEnd) {
        self.cause.get_or_init(|| (cause, None));
        if self.is_delivering.is_cancelled() {
            self.no_delivery.cancel();
        }
        self.hurry();
        self.no_grace.cancel();
        self.end(cause);
        self.kill.cancel();
    }

    /// Kills the job's containers for a reason of the node's, such as a limit. `error` becomes one of the job's errors.
    pub fn fail(&self, cause: EarlyEnd, error: String) {
        self.cause.get_or_init(|| (cause, Some(error)));
        self.no_grace.cancel();
        self.stop.cancel();
    }

    /// Waits until the job is told to end, and gives the cause.
    pub async fn ended(&self) -> EarlyEnd {
        self.stop.cancelled().await;
        self.cause.get().map_or(EarlyEnd::Stopped, |(cause, _)| *cause)
    }

    /// Waits until the job's ops have ended, and it has outputs to deliver.
    pub async fn delivery_begun(&self) {
        self.is_delivering.cancelled().await;
    }

    pub fn is_told_to_end(&self) -> bool {
        self.cause.get().is_some()
    }

    /// The error that came with the cause.
    pub fn error(&self) -> Option<String> {
        self.cause.get()?.1.clone()
    }

    /// Whether the job's containers are to be killed without being asked to end first.
    pub(crate) fn has_no_grace(&self) -> bool {
        self.no_grace.is_cancelled()
    }

    /// Waits until the job's containers are to be killed.
    pub(crate) async fn grace_ended(&self) {
        self.kill.run_until_cancelled(self.no_grace.cancelled()).await;
    }
}
