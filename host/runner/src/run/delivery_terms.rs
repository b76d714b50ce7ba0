//! When a delivery is tried again, and when it is given up. Publishers and couriers have the same terms.

use std::num::NonZeroU64;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use berth_job::{Code, Diagnostic};

use super::context::Run;
use crate::{Deadline, Result};

const RETRY_DELAYS: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(60)).without_max_times();

/// How hard a job tries to deliver its outputs.
#[derive(Clone, Copy, Default)]
pub struct DeliveryTerms {
    /// How long after its op's end an output is tried again.
    pub retry_for: Duration,
    /// Whether a store's refusal is tried again too, since someone may make the bucket or grant the right meanwhile.
    pub retries_refusals: bool,
    /// The fewest bytes a second that a store must take, beyond `retry_for`. Without it, a try may take any time.
    pub min_rate: Option<NonZeroU64>,
}

pub(super) struct FailedTry {
    pub error: Diagnostic,
    /// Whether a later try may succeed.
    pub may_pass: bool,
}

impl Run {
    /// Tries until a try succeeds, or the terms or an order end it. The terms count from `start`, in Unix milliseconds.
    /// `before_retry` is told of each failure that is not the last.
    pub(super) async fn keep_trying<F: Future<Output = Result<(), FailedTry>>>(
        &self,
        start: i64,
        try_once: impl Fn() -> F,
        mut before_retry: impl FnMut(&Diagnostic),
    ) -> Result<()> {
        let control = &self.control;
        // An op may have ended long before its daemon came back, so each process tries once whatever the deadline.
        let deadline = Deadline { store: &self.node.store, timeout: Some(self.options.delivery.retry_for), start };
        let mut last_try = String::new();
        for delay in RETRY_DELAYS.build() {
            let is_last = control.last_try.is_cancelled();
            let Some(tried) = control.no_delivery.run_until_cancelled(try_once()).await else { break };
            let Err(FailedTry { error, may_pass }) = tried else { return Ok(()) };
            if is_last || !may_pass || deadline.is_overdue() {
                return Err(error);
            }
            before_retry(&error);
            last_try = format!("; the last try: {}", error.message);
            let pause = control.last_try.run_until_cancelled(tokio::time::sleep(delay));
            control.no_delivery.run_until_cancelled(pause).await;
        }
        Err(Diagnostic::new(Code::Failed, format!("the job was killed before it was delivered{last_try}")))
    }
}
