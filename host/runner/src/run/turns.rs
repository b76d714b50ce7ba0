//! Starts and stops a job's ops as its schedule says.
//!
//! Invariant: an op's turn is stored before anything is done about it.

use std::collections::HashMap;
use std::sync::Arc;

use super::report::OpReport;
use berth_job::quote;
use berth_job::schedule::{Skipped, Step, TurnPhase};
use berth_job::state::{EarlyEnd, ErrorEvent, JobPhase, OpError, OpState, Outcome, Status};
use berth_job::units::now_ms;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::context::Run;
use super::op::{self, Stop, StopCause};
use super::state::StateData;

/// Runs until every op has ended. Gives the cause if the job ended early.
pub(super) async fn run_schedule(run: &Arc<Run>) -> Option<EarlyEnd> {
    let (reporter, mut reports) = mpsc::unbounded_channel();
    let mut running = HashMap::<usize, Stop>::new();
    let mut early_end = std::pin::pin!(early_end(run));
    let mut early = run.control.ended().now_or_never();
    if early.is_some() {
        halt(run);
    }
    for (index, is_stopping) in left_in_flight(run) {
        let stop = running.entry(index).or_default();
        let of_job = early.filter(|_| !is_spared(run, index)).map(StopCause::Job);
        if let Some(cause) = of_job.or(is_stopping.then_some(StopCause::Asked)) {
            stop.request(cause);
        }
        op::spawn(run.clone(), index, stop.clone(), reporter.clone());
    }
    let mut grace = AlwaysGrace::NotBegun;
    loop {
        // A resumed job has a moment past its deadline, to collect ops but not to start any.
        let overdue = (run.options.is_resumed && run.deadline().is_overdue()).then_some(EarlyEnd::Expired);
        if overdue.is_some() {
            run.state.lock().schedule.halt();
        }
        for step in next_steps(run, early.or(overdue)) {
            match step {
                Step::Start(index) => {
                    op::spawn(run.clone(), index, running.entry(index).or_default().clone(), reporter.clone())
                }
                Step::Stop(index) => running.get(&index).into_iter().for_each(|stop| stop.request(StopCause::Asked)),
                Step::Skip(index, _) => op::announce_end(run, index),
            }
        }
        {
            let mut data = run.state.lock();
            if data.schedule.is_done() {
                // No order is taken after this.
                data.schedule.halt();
                let is_cut_short = |op: &OpState| {
                    matches!(op.outcome, Some(Outcome::Expired | Outcome::Skipped)) && op.errors.is_empty()
                };
                return early.or(overdue.filter(|_| data.ops.iter().any(is_cut_short)));
            }
        }
        if early.is_some() && running.keys().any(|index| is_spared(run, *index)) {
            grace.begin(run);
        }
        tokio::select! {
            biased;
            cause = &mut early_end, if early.is_none() => {
                early = Some(cause);
                let stopped = running.iter().filter(|(index, _)| !is_spared(run, **index));
                stopped.for_each(|(_, stop)| stop.request(StopCause::Job(cause)));
                halt(run);
            }
            () = grace.ended(run), if early.is_some() => {
                grace = AlwaysGrace::Over;
                run.state.lock().schedule.halt_for_good();
                running.values().for_each(|stop| stop.request(StopCause::Job(early.unwrap_or(EarlyEnd::Stopped))));
            }
            Some(report) = reports.recv() => match report {
                OpReport::Started => note_start(run),
                OpReport::Up(index) => run.state.lock().schedule.up(index),
                OpReport::Ended { index, failed } => {
                    running.remove(&index);
                    run.state.lock().schedule.ended(index, failed);
                }
            },
            () = run.steered.notified() => {}
        }
    }
}

/// The time that the ops with `execution.always` have together, once their job has been told to end.
enum AlwaysGrace {
    /// None of them has run since.
    NotBegun,
    Until(Instant),
    Over,
}

impl AlwaysGrace {
    fn begin(&mut self, run: &Run) {
        if matches!(self, Self::NotBegun) {
            *self = Self::Until(Instant::now() + run.node.config.data.always_grace.0);
        }
    }

    /// Waits until the time is up, or the job is killed.
    async fn ended(&self, run: &Run) {
        match self {
            Self::NotBegun => run.control.grace_ended().await,
            Self::Until(end) => drop(tokio::time::timeout_at(*end, run.control.grace_ended()).await),
            Self::Over => std::future::pending().await,
        }
    }
}

/// Whether an op goes on, or still starts, when its job is told to end.
fn is_spared(run: &Run, op: usize) -> bool {
    !run.control.has_no_grace() && run.job.plan.ops.get(op).is_some_and(|op| op.always)
}

/// Starts no more ops but those that always run, and records the node's reason for that, if it gave one.
fn halt(run: &Run) {
    match run.control.has_no_grace() {
        true => run.state.lock().schedule.halt_for_good(),
        false => run.state.lock().schedule.halt(),
    }
    if let Some(error) = run.control.error() {
        run.state.update_flow(|flow| flow.errors.push(error));
    }
}

/// Marks the job as running, once its first container has started.
fn note_start(run: &Run) {
    let is_preparing = run.state.lock().flow.phase == Some(JobPhase::Preparing);
    if is_preparing {
        run.state.update_flow(|flow| flow.enter(JobPhase::Running));
    }
}

/// Waits until the job is told to end or runs out of time, and stores that.
async fn early_end(run: &Run) -> EarlyEnd {
    let cause = tokio::select! {
        cause = run.control.ended() => cause,
        () = run.deadline().passed(run.options.is_resumed) => EarlyEnd::Expired,
    };
    if run.options.is_resumable
        && let Err(error) = run.node.store.request_end(&run.id, cause)
    {
        tracing::warn!("the job's end was not recorded: {error}");
    }
    cause
}

/// Tells the schedule what the last process heard and had not stored. Gives the ops that were running, each with
/// whether it was being stopped.
fn left_in_flight(run: &Run) -> Vec<(usize, bool)> {
    let mut left = Vec::new();
    for (index, state) in run.state.snapshot().ops.iter().enumerate() {
        let turn = run.state.lock().schedule.turn(index);
        // If this read fails, the op's own fails too, and reports that.
        let was_up = turn.is_in_flight() && run.state.resume_state(index).is_ok_and(|state| state.was_up);
        let schedule = &mut run.state.lock().schedule;
        if was_up {
            schedule.up(index);
        }
        match turn.phase {
            TurnPhase::Over if state.is_failure() && turn.attempts > 0 => schedule.failed(index),
            _ if !turn.is_in_flight() => {}
            _ if state.outcome.is_some() => schedule.ended(index, state.is_failure()),
            phase => left.push((index, phase == TurnPhase::Stopping)),
        }
    }
    left
}

/// What the schedule wants done now. The turns, and the ends of the ops that it skips, are stored by then.
fn next_steps(run: &Run, early: Option<EarlyEnd>) -> Vec<Step> {
    run.state.commit(|data| {
        let steps: Vec<Step> = std::iter::from_fn(|| data.schedule.next_step()).collect();
        for step in &steps {
            if let Step::Skip(index, why) = *step {
                skip(data, index, why, early);
            }
        }
        steps
    })
}

/// Ends the state of an op that the schedule skips. An op that has had a run keeps the state of that run.
fn skip(data: &mut StateData, index: usize, why: Skipped, early: Option<EarlyEnd>) {
    let name = |other: usize| data.ops.get(other).map(|op| quote(&op.operation_id)).unwrap_or_default();
    let failure = match why {
        Skipped::NeverUp(other) => Some(format!("it depends on {}, which never came up", name(other))),
        Skipped::FailedFast(other) => Some(format!("{} failed, and the job fails fast", name(other))),
        Skipped::DependencyEnded | Skipped::Asked | Skipped::Halted => None,
    };
    let Some(state) = data.op_mut(index).filter(|state| state.outcome.is_none()) else { return };
    if let Some(cause) = failure {
        state.outcome = Some(Outcome::Skipped);
        state.errors.push(OpError::new(ErrorEvent::Operation, format!("not started: {cause}")));
    } else if matches!(why, Skipped::Halted) {
        state.cut_short(early.unwrap_or(EarlyEnd::Stopped), now_ms());
    } else {
        state.status = Status::Stopped;
        state.outcome = Some(Outcome::Stopped);
        state.end_time = Some(now_ms());
        state.exit_code = Some(0);
        state.warnings.push(op::STOPPED_EARLY.into());
    }
}
