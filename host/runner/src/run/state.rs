//! A running job's state: its flow, its ops, their schedule and their containers, under one lock.
//!
//! Invariants: changes reach the database in the order in which they were made; reading never waits for the database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::LocalImage;
use berth_job::event::Event;
use berth_job::history::HistoryKind;
use berth_job::mask::Masker;
use berth_job::output::OutputStatus;
use berth_job::schedule::Schedule;
use berth_job::state::{EarlyEnd, FlowState, JobPhase, OpState, Outcome};
use berth_job::units::now_ms;
use berth_store::results::Results;
use berth_store::{Store, StoreError, blocking};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::{Events, Result};

/// A job's state at one time. The ops' results are in their files.
#[derive(Clone)]
pub struct JobSnapshot {
    pub flow: FlowState,
    pub ops: Vec<OpState>,
}

/// What an op's present attempt has had, so that resuming it needs no registry or server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ResumeState {
    /// The attempt's images, by reference.
    pub images: BTreeMap<String, LocalImage>,
    /// Each resource's tree, by the resource's key.
    pub trees: BTreeMap<String, String>,
    pub was_up: bool,
    /// The digest of the needs that its literals have led to, once the admission plugins have allowed those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    /// The results that its plugin has set.
    #[serde(default, skip_serializing_if = "Results::is_empty")]
    pub results: Results,
}

/// The engine's id of an image that an op of a job has used.
pub fn image_id_of(store: &Store, job: &str, op: usize) -> Result<Option<String>> {
    let state: Option<ResumeState> = store.resume_state(job, op)?;
    Ok(state.and_then(|state| state.images.into_values().next()).map(|image| image.id))
}

pub(super) struct StateData {
    pub flow: FlowState,
    pub ops: Vec<OpState>,
    pub schedule: Schedule,
    /// The ids of the containers that run now, by op.
    pub containers: BTreeMap<usize, Vec<String>>,
    /// The ops that have changed since they were last stored.
    unstored_ops: BTreeSet<usize>,
    /// The messages that have been masked. Masking one again could make it grow, since a secret may be part of the mask.
    masked: BTreeSet<String>,
}

fn messages(op: &mut OpState) -> impl Iterator<Item = &mut String> {
    op.errors.iter_mut().map(|error| &mut error.message).chain(&mut op.warnings)
}

impl StateData {
    /// An op's state, with the job's secrets masked in its messages. They may quote a plugin, a server or the engine.
    fn masked_op(&mut self, op: usize, masker: &Masker) -> Option<OpState> {
        let state = self.ops.get_mut(op)?;
        for message in messages(state) {
            if !self.masked.contains(message) {
                masker.mask_text(message);
                self.masked.insert(message.clone());
            }
        }
        Some(state.clone())
    }

    /// An op's state, for a change within [`JobState::commit`].
    pub fn op_mut(&mut self, op: usize) -> Option<&mut OpState> {
        self.unstored_ops.insert(op);
        self.ops.get_mut(op)
    }
}

pub(super) struct JobState {
    id: String,
    store: Arc<Store>,
    events: Events,
    data: Mutex<StateData>,
    /// Held from a change until it is stored, which may take as long as another process has the database.
    storing: Mutex<()>,
}

impl JobState {
    /// Reads what is stored of the job, which is all that a resumed job knows.
    pub fn load(store: Arc<Store>, flow: FlowState, mut schedule: Schedule, events: Events) -> Result<Self> {
        let id = flow.id.clone();
        for (op, turn) in store.turns(&id)? {
            schedule.restore(op, turn);
        }
        let mut ops = store.ops(&id)?;
        let masked = ops.iter_mut().flat_map(messages).map(|message| message.clone()).collect();
        let data =
            StateData { flow, ops, schedule, containers: BTreeMap::new(), unstored_ops: BTreeSet::new(), masked };
        Ok(Self { id, store, events, data: Mutex::new(data), storing: Mutex::default() })
    }

    /// The state, for a look or for a change that is not stored. Do no I/O while it is held.
    pub fn lock(&self) -> MutexGuard<'_, StateData> {
        self.data.lock()
    }

    pub fn op(&self, op: usize) -> Option<OpState> {
        self.lock().ops.get(op).cloned()
    }

    pub fn snapshot(&self) -> JobSnapshot {
        let data = self.lock();
        JobSnapshot { flow: data.flow.clone(), ops: data.ops.clone() }
    }

    fn in_order<T>(&self, work: impl FnOnce() -> T) -> T {
        blocking(|| {
            let _turn = self.storing.lock();
            work()
        })
    }

    /// Makes a change, and then stores the ops and the turns that have changed. An op that begins another attempt
    /// starts from a fresh state.
    pub fn commit<T>(&self, change: impl FnOnce(&mut StateData) -> T) -> T {
        self.in_order(|| {
            let mut data = self.lock();
            let outcome = change(&mut data);
            let changed = std::mem::take(&mut data.unstored_ops).into_iter();
            let ops = Vec::from_iter(changed.filter_map(|op| Some((op, data.masked_op(op, &self.events.masker)?))));
            let mut turns = Vec::new();
            for (op, turn, is_new_attempt) in data.schedule.take_changes() {
                let fresh = data.ops.get_mut(op).filter(|_| is_new_attempt).map(|state| {
                    *state = OpState::fresh(&state.operation_id, &state.group);
                    state.clone()
                });
                turns.push((op, turn, fresh));
            }
            drop(data);
            for (op, state) in &ops {
                self.note_unrecorded(self.store.save_op(&self.id, *op, state));
            }
            if !turns.is_empty() {
                self.note_unrecorded(self.store.save_turns(&self.id, &turns));
            }
            for (op, ..) in turns.iter().filter(|(.., fresh)| fresh.is_some()) {
                std::fs::remove_file(self.store.home().results(&self.id, *op)).ok();
            }
            if !ops.is_empty() || !turns.is_empty() {
                self.events.send(Event::State);
            }
            outcome
        })
    }

    pub fn update_op(&self, op: usize, change: impl FnOnce(&mut OpState)) {
        self.commit(|data| data.op_mut(op).map(change));
    }

    /// Adds a warning to an op, once. A resumed op comes upon the same things again.
    pub fn warn(&self, op: usize, mut warning: String) {
        self.events.masker.mask_text(&mut warning);
        if self.op(op).is_some_and(|state| !state.warnings.contains(&warning)) {
            self.events.warn(Some(op), &warning);
            self.lock().masked.insert(warning.clone());
            self.update_op(op, |state| state.warnings.push(warning));
        }
    }

    /// Records a failure to store the state. The job goes on, and counts as failed.
    fn note_unrecorded(&self, stored: Result<(), StoreError>) {
        if let Err(cause) = stored {
            let errors = &mut self.lock().flow.errors;
            if errors.is_empty() {
                errors.push(format!("an op's state was not recorded: {cause}"));
            }
        }
    }

    /// Changes the flow and stores it. If that fails, the job's end stores it again.
    pub fn update_flow(&self, change: impl FnOnce(&mut FlowState)) {
        self.in_order(|| {
            let mut data = self.lock();
            change(&mut data.flow);
            let flow = data.flow.clone();
            drop(data);
            if let Err(cause) = self.store.save_flow(&flow) {
                tracing::warn!("the job's state was not recorded: {cause}");
            }
        });
        self.events.send(Event::State);
    }

    pub fn resume_state(&self, op: usize) -> Result<ResumeState, StoreError> {
        Ok(self.store.resume_state(&self.id, op)?.unwrap_or_default())
    }

    pub fn update_resume_state(&self, op: usize, change: impl FnOnce(&mut ResumeState)) {
        self.note_unrecorded(self.in_order(|| {
            let mut state = self.resume_state(op)?;
            change(&mut state);
            self.store.save_resume_state(&self.id, op, &state)
        }));
    }

    /// Gives the job its outcome, and moves it to `next_phase`.
    pub fn finish(&self, early: Option<EarlyEnd>, end_time: i64, next_phase: JobPhase) {
        self.in_order(|| {
            let JobSnapshot { mut flow, ops } = self.snapshot();
            if ops.iter().any(|op| op.has_output(OutputStatus::Sending)) {
                flow.errors.push("a bug in Berth ended the delivery of an output; its files stay on the node".into());
            }
            flow.finish(&ops, early, end_time);
            flow.enter(next_phase);
            // This comes first, so that one who finds the job ended has all of its history.
            self.events.mark(None, HistoryKind::Ended, flow.outcome.map_or("", Outcome::name));
            if let Err(cause) = self.store.save_flow(&flow) {
                flow.errors.push(format!("the job's end was not recorded: {cause}"));
                flow.finish(&ops, early, now_ms());
            }
            self.lock().flow = flow;
        });
        self.events.send(Event::State);
    }
}
