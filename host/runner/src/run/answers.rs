//! Records what a plugin's `run` learns, and tells it the same again when it is called after a crash.
//!
//! An answer is found by its call and by how often that call has been made, not by its place among all calls. So a `run`
//! that takes another way the second time never gets an answer that belongs to another question.
//!
//! Invariant: an answer is recorded before the plugin has it.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use berth_job::Diagnostic;
use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::{Failure, FailureKind};
use berth_store::{ANSWER_ROW_BYTES, StoreError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call_history::{CallHistory, Change, Fingerprint, answer_in, fingerprint};
use super::host::OpHost;

/// The most that the answers of all of a job's ops may take.
const MAX_JOB_BYTES: u64 = 64 << 20;

/// What is known of each call that an op's plugin has made in this process.
pub(super) type Calls = HashMap<Fingerprint, CallHistory>;

/// An answer as it is recorded. No call's value is an object, so one needs no tag.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Answer<T> {
    Given(T),
    Failed(Failure),
}

impl<T> From<Answer<T>> for Result<T, Failure> {
    fn from(answer: Answer<T>) -> Self {
        match answer {
            Answer::Given(value) => Ok(value),
            Answer::Failed(failure) => Err(failure),
        }
    }
}

fn stop_of(container: &str) -> Fingerprint {
    fingerprint(&json!(["stop", container]))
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
        let call = fingerprint(&call);
        if let Some(answer) = self.recall::<T>(&call).map_err(|cause| self.unrecorded(cause))? {
            return answer.into();
        }
        if !self.has_room_for_answers().map_err(|cause| self.unrecorded(cause))? {
            let failure = Failure::new(FailureKind::Denied, "the job's plugins have read more than 64 MiB of answers");
            return Err(failure.with_help("the plugin's author must have it read fewer files, or look less often"));
        }
        let answer = live.await.map_or_else(Answer::Failed, Answer::Given);
        self.record(&call, &json!(answer)).map_err(|cause| self.unrecorded(cause))?;
        answer.into()
    }

    /// Records that the plugin stops a container, so that after a crash its exit does not pass for a stop from outside.
    pub(super) fn record_stop(&self, container: &str) {
        if self.run.options.is_resumable
            && !self.has_stopped(container)
            && let Err(cause) = self.record(&stop_of(container), &Value::Null)
        {
            tracing::warn!("a container's stop was not recorded: {cause}");
        }
    }

    /// Whether the plugin has stopped a container, in this process or an earlier one.
    pub(super) fn has_stopped(&self, container: &str) -> bool {
        self.run.node.store.answers_at(self.attempt(), &stop_of(container), 0).is_ok_and(|row| row.is_some())
    }

    /// Whether the job is within its limit, if need be without the answers of this op's earlier attempts.
    fn has_room_for_answers(&self) -> Result<bool, StoreError> {
        let run = &self.run;
        let has_room = || run.answer_bytes.load(Ordering::SeqCst) <= MAX_JOB_BYTES;
        if !has_room() && self.attempt > 0 {
            run.node.store.forget_earlier_answers(self.attempt())?;
            run.answer_bytes.store(run.node.store.answer_bytes(&run.id)?, Ordering::SeqCst);
        }
        Ok(has_room())
    }

    fn history_of(&self, call: &Fingerprint) -> CallHistory {
        self.calls.lock().get(call).cloned().unwrap_or_default()
    }

    fn recall<T: DeserializeOwned>(&self, call: &Fingerprint) -> Result<Option<Answer<T>>, Diagnostic> {
        let history = self.history_of(call);
        if !self.run.options.is_resumed || history.is_live() {
            return Ok(None);
        }
        let Some(row) = self.run.node.store.answers_at(self.attempt(), call, history.count)? else { return Ok(None) };
        self.calls.lock().entry(*call).or_default().count += 1;
        let answer = answer_in(&row, history.count).and_then(|answer| serde_json::from_value(answer).ok());
        answer.map(Some).ok_or_else(|| Diagnostic::failed("an answer is damaged", "run the job again"))
    }

    fn record(&self, call: &Fingerprint, answer: &Value) -> Result<(), StoreError> {
        let store = &self.run.node.store;
        let mut history = self.history_of(call);
        match history.add(answer) {
            Change::Repeat { first, last } => store.repeat_answer(self.attempt(), call, first, last)?,
            Change::Save { row, old_bytes } => {
                store.save_answers(self.attempt(), call, &row)?;
                let before = old_bytes.map_or(0, |bytes| ANSWER_ROW_BYTES + bytes as u64);
                self.run.answer_bytes.fetch_add(ANSWER_ROW_BYTES + row.text.len() as u64 - before, Ordering::SeqCst);
            }
        }
        self.calls.lock().insert(*call, history);
        Ok(())
    }

    fn unrecorded(&self, cause: impl Into<Diagnostic>) -> Failure {
        self.hand_to_plugin(OpError::during(ErrorEvent::Operation, "keep the record of its plugin's calls", cause))
    }
}
