//! Records what a plugin's `run` learns, and tells it the same again when it is called after a crash.
//!
//! An answer is found by its call and by how often that call has been made, not by its place among all calls. So a `run`
//! that takes another way the second time never gets an answer that belongs to another question.
//!
//! Invariant: an answer is recorded before the plugin has it.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::{Failure, FailureKind};
use berth_store::StoreError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::host::OpHost;

/// The most that the answers of all of a job's ops may take.
const MAX_JOB_BYTES: u64 = 64 << 20;

type Fingerprint = [u8; 32];

/// What is known of each call that an op's plugin has made in this process.
pub(super) type Calls = HashMap<Fingerprint, CallHistory>;

#[derive(Clone, Copy, Default)]
pub(super) struct CallHistory {
    /// How often the call has been answered.
    count: u64,
    /// The last answer that this process has recorded for it, and the time at which it was first given.
    repeating: Option<(Fingerprint, u64)>,
}

fn fingerprint(text: &str) -> Fingerprint {
    Sha256::digest(text).into()
}

fn stop_of(container: &str) -> Value {
    json!(["stop", container])
}

impl OpHost {
    /// The answer that `call` had at this point before the crash, or else the one that `live` gives.
    pub(super) async fn answer<T: Serialize + DeserializeOwned>(
        &self,
        call: Value,
        live: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if !self.run.options.is_resumable {
            return live.await;
        }
        let call = fingerprint(&call.to_string());
        if let Some(answer) = self.recall(&call)? {
            return serde_json::from_str(&answer)
                .map_err(|_| Failure::new(FailureKind::Invalid, "a recorded answer is damaged"))?;
        }
        if self.run.answer_bytes.load(Ordering::SeqCst) > MAX_JOB_BYTES {
            let failure = Failure::new(
                FailureKind::Denied,
                "the job's plugins have read and waited for more than 64 MiB of answers",
            );
            return Err(failure.with_help("the plugin's author must have it read fewer files, or look less often"));
        }
        let answer = live.await;
        self.record(&call, &json!(answer).to_string()).map_err(|cause| self.unrecorded(cause))?;
        answer
    }

    /// Records that the plugin stops a container, so that after a crash its exit does not pass for a stop from outside.
    pub(super) fn record_stop(&self, container: &str) {
        let call = fingerprint(&stop_of(container).to_string());
        if self.run.options.is_resumable && !self.has_stopped(container) {
            // The container must stop in any case.
            self.record(&call, "")
                .unwrap_or_else(|cause| tracing::warn!("a container's stop was not recorded: {cause}"));
        }
    }

    /// Whether the plugin has stopped a container, in this process or an earlier one.
    pub(super) fn has_stopped(&self, container: &str) -> bool {
        let call = fingerprint(&stop_of(container).to_string());
        self.run.node.store.answer(self.attempt(), &call, 0).is_ok_and(|answer| answer.is_some())
    }

    fn history_of(&self, call: &Fingerprint) -> CallHistory {
        self.calls.lock().get(call).copied().unwrap_or_default()
    }

    fn recall(&self, call: &Fingerprint) -> Result<Option<String>, Failure> {
        let CallHistory { count, repeating } = self.history_of(call);
        if !self.run.options.is_resumed || repeating.is_some() {
            return Ok(None);
        }
        let answer = self.run.node.store.answer(self.attempt(), call, count).map_err(|cause| self.unrecorded(cause))?;
        if answer.is_some() {
            self.calls.lock().insert(*call, CallHistory { count: count + 1, repeating: None });
        }
        Ok(answer)
    }

    fn record(&self, call: &Fingerprint, answer: &str) -> Result<(), StoreError> {
        let store = &self.run.node.store;
        let CallHistory { count, repeating } = self.history_of(call);
        let digest = fingerprint(answer);
        let first = match repeating.filter(|(last, _)| *last == digest) {
            Some((_, first)) => store.repeat_answer(self.attempt(), call, first, count).map(|()| first)?,
            None => {
                let bytes = store.add_answer(self.attempt(), call, count, answer)?;
                self.run.answer_bytes.fetch_add(bytes, Ordering::SeqCst);
                count
            }
        };
        self.calls.lock().insert(*call, CallHistory { count: count + 1, repeating: Some((digest, first)) });
        Ok(())
    }

    fn unrecorded(&self, cause: StoreError) -> Failure {
        self.hand_to_plugin(OpError::during(ErrorEvent::Operation, "keep the record of its plugin's calls", cause))
    }
}
