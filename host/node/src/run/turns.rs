//! Starts and stops a job's ops as its schedule says.
//!
//! Invariant: a daemon's job has an op's turn stored before anything is done about it.

use std::collections::HashMap;
use std::sync::Arc;

use berth_job::event::Event;
use berth_job::quote;
use berth_job::schedule::{Phase, Schedule, Skipped, Step};
use berth_job::state::{EarlyEnd, ErrorEvent, OpError, OpState, Outcome, Status};
use berth_job::units::now_ms;
use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::op::{self, Report, Stop, StopCause};
use super::shared::Run;
use crate::locked;

impl Run {
    pub(super) async fn take_turns(self: &Arc<Self>) -> Option<EarlyEnd> {
        let (reporter, mut reports) = mpsc::unbounded_channel();
        let mut running = HashMap::<usize, Stop>::new();
        let mut early_end = std::pin::pin!(self.early_end());
        let mut early = self.control.ended().now_or_never();
        early.inspect(|_| locked(&self.schedule).halt());
        for (index, is_stopping) in self.left_in_flight() {
            let stop = running.entry(index).or_default();
            early.map(StopCause::Job).or(is_stopping.then_some(StopCause::Asked)).inspect(|cause| stop.request(*cause));
            op::spawn(self.clone(), index, stop.clone(), reporter.clone());
        }
        loop {
            // A resumed job has a moment past its deadline, to collect ops but not to start any.
            let is_overdue = self.is_resumed() && self.node.is_overdue(self.options.timeout, self.start_time());
            let overdue = is_overdue.then_some(EarlyEnd::Expired);
            overdue.inspect(|_| locked(&self.schedule).halt());
            for step in self.next_steps(early.or(overdue)) {
                match step {
                    Step::Start(index) => {
                        op::spawn(self.clone(), index, running.entry(index).or_default().clone(), reporter.clone());
                    }
                    Step::Stop(index) => {
                        running.get(&index).into_iter().for_each(|stop| stop.request(StopCause::Asked))
                    }
                    Step::Skip(..) => {}
                }
            }
            {
                let mut schedule = locked(&self.schedule);
                if schedule.is_done() {
                    // No order is taken after this.
                    schedule.halt();
                    let is_cut_short = |op: &OpState| {
                        matches!(op.outcome, Some(Outcome::Expired | Outcome::Skipped)) && op.errors.is_empty()
                    };
                    return early.or(overdue.filter(|_| locked(&self.ops).iter().any(is_cut_short)));
                }
            }
            tokio::select! {
                biased;
                cause = &mut early_end, if early.is_none() => {
                    early = Some(cause);
                    locked(&self.schedule).halt();
                    running.values().for_each(|stop| stop.request(StopCause::Job(cause)));
                }
                Some(report) = reports.recv() => match report {
                    Report::Started => {
                        let next: Vec<usize> = locked(&self.schedule).next_in_turn().collect();
                        self.create_ahead(next.into_iter());
                    }
                    Report::Up(index) => locked(&self.schedule).up(index),
                    Report::Ended { index, failed } => {
                        running.remove(&index);
                        locked(&self.schedule).ended(index, failed);
                    }
                },
                () = self.steered.notified() => {}
            }
        }
    }

    async fn early_end(&self) -> EarlyEnd {
        let start = self.start_time();
        let cause = tokio::select! {
            cause = self.control.ended() => cause,
            () = self.node.expiry(self.options.timeout, start, self.is_resumed()) => EarlyEnd::Expired,
            reason = self.node.until_out_of_space(&self.id) => {
                self.update_flow(|flow| flow.errors.push(reason));
                self.kill.cancel();
                EarlyEnd::OutOfSpace
            }
        };
        if self.is_durable()
            && let Err(error) = self.node.store.end_order(&self.id, cause)
        {
            tracing::warn!("the job's end was not recorded: {error}");
        }
        cause
    }

    /// Tells the schedule what the last process heard and had not stored. Gives the ops that were running, each with
    /// whether it was being stopped.
    fn left_in_flight(&self) -> Vec<(usize, bool)> {
        let (ops, mut left) = (locked(&self.ops).clone(), Vec::new());
        let mut schedule = locked(&self.schedule);
        for (index, state) in ops.iter().enumerate() {
            let turn = schedule.turn(index);
            if turn.is_in_flight() && self.kept(index).was_up {
                schedule.up(index);
            }
            match turn.phase {
                Phase::Over if state.is_failure() && turn.attempts > 0 => schedule.failed(index),
                _ if !turn.is_in_flight() => {}
                _ if state.outcome.is_some() => schedule.ended(index, state.is_failure()),
                phase => left.push((index, phase == Phase::Stopping)),
            }
        }
        left
    }

    fn next_steps(self: &Arc<Self>, early: Option<EarlyEnd>) -> Vec<Step> {
        let mut schedule = locked(&self.schedule);
        let steps: Vec<Step> = std::iter::from_fn(|| schedule.next_step()).collect();
        for step in &steps {
            if let Step::Skip(index, why) = *step {
                self.skip(index, why, early);
            }
        }
        self.store_turns(&mut schedule);
        steps
    }

    pub(super) fn store_turns(&self, schedule: &mut Schedule) {
        let changes = if self.is_durable() { schedule.take_changes() } else { Vec::new() };
        if changes.is_empty() {
            return;
        }
        let mut ops = locked(&self.ops);
        let mut fresh = |op: usize| {
            let state = ops.get_mut(op)?;
            *state = OpState::waiting(self.job.definition.ops.get(op)?);
            Some(state.clone())
        };
        let turns = changes.into_iter().map(|(op, turn, is_new)| (op, turn, is_new.then(|| fresh(op)).flatten()));
        self.note_unrecorded(self.node.store.save_turns(&self.id, &Vec::from_iter(turns)));
        self.events.send(Event::State);
    }

    /// An op that has had a run keeps the state of that.
    fn skip(self: &Arc<Self>, index: usize, why: Skipped, early: Option<EarlyEnd>) {
        let name = |other: usize| self.job.definition.ops.get(other).map(|op| quote(&op.id)).unwrap_or_default();
        let not_started = |state: &mut OpState, cause: String| {
            state.outcome = Some(Outcome::Skipped);
            state.errors.push(OpError::new(ErrorEvent::Operation, format!("not started: {cause}")));
        };
        self.update(index, |state| match why {
            _ if state.outcome.is_some() => {}
            Skipped::NeverUp(other) => {
                not_started(state, format!("it depends on {}, which never came up", name(other)))
            }
            Skipped::FailedFast(other) => not_started(state, format!("{} failed, and the job fails fast", name(other))),
            Skipped::DependencyEnded | Skipped::Asked => {
                (state.status, state.outcome) = (Status::Stopped, Some(Outcome::Stopped));
                (state.end_time, state.exit_code) = (Some(now_ms()), Some(0));
                state.warnings.push(op::STOPPED_EARLY.into());
            }
            Skipped::Halted => state.cut_short(early.unwrap_or(EarlyEnd::Stopped), now_ms()),
        });
        self.announce_end(index);
    }
}
