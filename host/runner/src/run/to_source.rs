//! Has a job's courier take the outputs to the job's source, once the publishers are done.

use std::sync::Arc;
use std::time::Duration;

use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};

use super::context::Run;
use super::delivery_terms::FailedTry;
use crate::{Courier, CourierSlot, Result};

/// How long a resumed job waits for its source to adopt it. A daemon starts its sources at once.
const COURIER_TIMEOUT: Duration = Duration::from_secs(60);

impl Run {
    /// Whether the job has yet to deliver to its source. One that is no longer this node's delivers nothing.
    pub(super) fn awaits_courier(&self) -> bool {
        self.options.courier.is_some() && !self.control.no_delivery.is_cancelled()
    }

    /// Delivers to the job's source, if that takes the outputs. A failure becomes one of the job's errors.
    pub(super) async fn deliver_to_source(&self) {
        let Some(slot) = &self.options.courier else { return };
        let Err(error) = self.send_by(slot).await else { return };
        let disowned = self.control.error().filter(|_| self.control.no_delivery.is_cancelled());
        let mut error = disowned.unwrap_or_else(|| error.context("its source did not get its outputs").to_string());
        self.masker.mask_text(&mut error);
        let errors = &mut self.state.lock().flow.errors;
        if !errors.contains(&error) {
            errors.push(error);
        }
    }

    async fn send_by(&self, slot: &CourierSlot) -> Result<()> {
        let courier = self.wait_for_courier(slot).await;
        let courier = courier.ok_or_else(|| Diagnostic::new(Code::Failed, "the node no longer works for it"))?;
        let mut state = self.state.snapshot();
        state.flow.finish(&state.ops, self.early_end.get().copied().flatten(), now_ms());
        let try_once = || async {
            let tried = courier.deliver(state.clone()).await;
            tried.map_err(|error| FailedTry { may_pass: error.code == Code::Unreachable, error })
        };
        let mut has_warned = false;
        let note_failure = |error: &Diagnostic| {
            let mut reason = format!("its source to take its outputs: {}", error.message);
            self.masker.mask_text(&mut reason);
            self.state.update_flow(|flow| flow.waiting_for = Some(reason));
            if !std::mem::replace(&mut has_warned, true) {
                self.events.warn(None, format!("the result is kept for another try: {}", error.message));
            }
        };
        self.keep_trying(now_ms(), try_once, note_failure).await
    }

    async fn wait_for_courier(&self, slot: &CourierSlot) -> Option<Arc<dyn Courier>> {
        tokio::select! {
            biased;
            courier = slot.filled() => courier,
            () = self.control.last_try.cancelled() => None,
            () = self.control.no_delivery.cancelled() => None,
            () = tokio::time::sleep(COURIER_TIMEOUT) => None,
        }
    }
}
