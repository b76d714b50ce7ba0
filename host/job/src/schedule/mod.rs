//! Decides, from what ops report and what the job's owner orders, which to start and stop.
//!
//! Invariants: unless it is restarted, every op is started or skipped exactly once; it starts only when the latest run
//! of each dependency has been up, or has ended if the op always runs; ops of different stages never run together; all state is in the turns, which can be stored.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::plan::{Plan, Planned};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Start(usize),
    /// An order, `stop_if_dependent_stops` or fail-fast ends a running op.
    Stop(usize),
    Skip(usize, Skipped),
}

/// Why an op never started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skipped {
    /// This dependency ended, or was skipped, without having been up.
    NeverUp(usize),
    /// `stop_if_dependent_stops` applied before the op could start.
    DependencyEnded,
    /// It was ordered to stop.
    Asked,
    /// This op failed, and the job fails fast.
    FailedFast(usize),
    /// The whole job was ended.
    Halted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnPhase {
    #[default]
    Waiting,
    /// The op is ordered to start, once what it depends on in its stage is up.
    Due,
    Running,
    Stopping,
    Over,
}

/// Where one op stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub phase: TurnPhase,
    /// How often it has been started.
    pub attempts: u32,
    /// It starts again once it has stopped.
    pub again: bool,
    was_up: bool,
    is_asked_to_stop: bool,
    /// It has `stop_if_dependent_stops`, and a run of a dependency has ended.
    has_lost_dependency: bool,
}

impl Turn {
    pub fn is_in_flight(self) -> bool {
        matches!(self.phase, TurnPhase::Running | TurnPhase::Stopping)
    }
}

#[derive(Debug)]
struct Slot {
    planned: Planned,
    turn: Turn,
    /// The turn as [`Schedule::take_changes`] last gave it.
    told: Turn,
}

#[derive(Debug)]
pub struct Schedule {
    slots: Vec<Slot>,
    fail_fast: bool,
    halt: Option<Skipped>,
    /// Whether the halt holds for the ops that always run, too.
    is_final: bool,
}

impl Schedule {
    pub fn new(plan: &Plan, fail_fast: bool) -> Self {
        let slot = |planned: &Planned| Slot { planned: planned.clone(), turn: Turn::default(), told: Turn::default() };
        Self { slots: plan.ops.iter().map(slot).collect(), fail_fast, halt: None, is_final: false }
    }

    pub fn restore(&mut self, op: usize, turn: Turn) {
        if let Some(slot) = self.slots.get_mut(op) {
            slot.turn = turn;
            slot.told = turn;
        }
    }

    pub fn turn(&self, op: usize) -> Turn {
        self.slots.get(op).map(|slot| slot.turn).unwrap_or_default()
    }

    /// The turns that have changed since the last call, each with whether it has begun another attempt.
    pub fn take_changes(&mut self) -> Vec<(usize, Turn, bool)> {
        let changed = self.slots.iter_mut().enumerate().filter(|(_, slot)| slot.turn != slot.told);
        let tell = |(op, slot): (usize, &mut Slot)| {
            (op, slot.turn, std::mem::replace(&mut slot.told, slot.turn).attempts != slot.turn.attempts)
        };
        changed.map(tell).collect()
    }

    fn change(&mut self, op: usize, change: impl FnOnce(&mut Turn)) {
        if let Some(slot) = self.slots.get_mut(op) {
            change(&mut slot.turn);
        }
    }

    pub fn up(&mut self, op: usize) {
        self.change(op, |turn| turn.was_up = true);
    }

    pub fn ended(&mut self, op: usize, failed: bool) {
        let again = self.turn(op).again;
        let phase = if again { TurnPhase::Due } else { TurnPhase::Over };
        self.change(op, |turn| {
            *turn = Turn { phase, attempts: turn.attempts, was_up: turn.was_up && !again, ..Turn::default() }
        });
        let stops_with_it =
            |slot: &&mut Slot| slot.planned.stops_with_dependencies && slot.planned.depends_on.contains(&op);
        for Slot { turn, planned, .. } in self.slots.iter_mut().filter(stops_with_it) {
            let is_waiting = turn.phase == TurnPhase::Waiting && !planned.always;
            turn.has_lost_dependency |= is_waiting || turn.phase == TurnPhase::Running;
        }
        if failed && !again {
            self.failed(op);
        }
    }

    /// Notes that an op has failed, for fail-fast.
    /// [`Schedule::ended`] does this too. A restored schedule must be told again.
    pub fn failed(&mut self, op: usize) {
        if self.fail_fast {
            self.halt.get_or_insert(Skipped::FailedFast(op));
        }
    }

    /// Orders an op to stop. It does nothing to an op that is over.
    pub fn stop(&mut self, op: usize) {
        self.change(op, |turn| (turn.is_asked_to_stop, turn.again) = (turn.phase != TurnPhase::Over, false));
    }

    /// Orders an op to run again. It starts once no other stage runs, and is not up again until it says so.
    pub fn restart(&mut self, op: usize) {
        self.change(op, |turn| match turn.is_in_flight() {
            true => (turn.is_asked_to_stop, turn.again) = (true, true),
            false => *turn = Turn { phase: TurnPhase::Due, attempts: turn.attempts, ..Turn::default() },
        });
        // After a move past a stage, an op that waits for that stage would hold this one up for ever.
        let Some(Planned { stage, depends_on, .. }) = self.slots.get(op).map(|slot| slot.planned.clone()) else {
            return;
        };
        let is_waiting = |slot: &Slot| slot.turn.phase == TurnPhase::Waiting;
        if self.slots.iter().any(|slot| is_waiting(slot) && slot.planned.stage < stage) {
            for other in depends_on {
                if self.slots.get(other).is_some_and(|slot| is_waiting(slot) && slot.planned.stage == stage) {
                    self.restart(other);
                }
            }
        }
    }

    /// Skips all that waits, with the ops that always run. The caller stops what runs.
    pub fn halt_for_good(&mut self) {
        self.halt();
        self.is_final = true;
    }

    /// Skips all that waits, but for the ops that always run. The caller stops the others that run.
    pub fn halt(&mut self) {
        self.halt.get_or_insert(Skipped::Halted);
    }

    pub fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.slots.iter().all(|slot| slot.turn.phase == TurnPhase::Over)
    }

    /// The stage that runs, or is about to.
    pub fn stage(&self) -> Option<usize> {
        let rank = |slot: &Slot| match slot.turn.phase {
            TurnPhase::Running | TurnPhase::Stopping => Some((0, slot.planned.stage)),
            TurnPhase::Due => Some((1, slot.planned.stage)),
            TurnPhase::Waiting => Some((2, slot.planned.stage)),
            TurnPhase::Over => None,
        };
        self.slots.iter().filter_map(rank).min().map(|(_, stage)| stage)
    }

    /// The next thing to do, or `None` until an op reports again.
    pub fn next_step(&mut self) -> Option<Step> {
        let stage = self.stage()?;
        // Restarts are noted so that the old run of a dependency does not stop the new run of its dependent.
        let is_restarting = self.slots.iter().any(|slot| slot.turn.again);
        let step =
            self.slots.iter().enumerate().find_map(|(op, slot)| self.step_for(op, slot, stage, is_restarting))?;
        match step {
            Step::Start(op) => self
                .change(op, |turn| (turn.phase, turn.attempts) = (TurnPhase::Running, turn.attempts.saturating_add(1))),
            Step::Stop(op) => self.change(op, |turn| turn.phase = TurnPhase::Stopping),
            Step::Skip(op, _) => self.ended(op, false),
        }
        Some(step)
    }

    fn step_for(
        &self,
        op: usize,
        Slot { planned, turn, .. }: &Slot,
        stage: usize,
        is_restarting: bool,
    ) -> Option<Step> {
        // An order may move to a stage past one that has not run, and that one cannot be waited for.
        let is_awaited = |other: &&usize| {
            turn.phase != TurnPhase::Due
                || self.slots.get(**other).is_some_and(|slot| slot.planned.stage == planned.stage)
        };
        let dependencies = || planned.depends_on.iter().filter(is_awaited).map(|other| (*other, self.turn(*other)));
        let is_spared = planned.always && !self.is_final;
        let is_waiting = matches!(turn.phase, TurnPhase::Waiting | TurnPhase::Due);
        let is_winding_down = || self.slots.iter().any(|slot| !slot.planned.always && slot.turn.is_in_flight());
        match (turn.phase, self.halt.filter(|_| !is_spared)) {
            // After a halt, an op that always runs finds the others' files as they have left them.
            _ if is_spared && is_waiting && self.halt.is_some() && is_winding_down() => None,
            (TurnPhase::Running, Some(Skipped::FailedFast(_))) => Some(Step::Stop(op)),
            (TurnPhase::Running, None) => (turn.is_asked_to_stop || turn.has_lost_dependency).then_some(Step::Stop(op)),
            (TurnPhase::Waiting | TurnPhase::Due, Some(cause)) => Some(Step::Skip(op, cause)),
            (TurnPhase::Waiting | TurnPhase::Due, None) if turn.is_asked_to_stop => {
                Some(Step::Skip(op, Skipped::Asked))
            }
            (TurnPhase::Due, None) if is_restarting => None,
            (TurnPhase::Waiting | TurnPhase::Due, None) if planned.stage == stage => {
                if planned.always {
                    let is_settled = |it: Turn| it.phase == TurnPhase::Over || (it.was_up && !it.again);
                    dependencies().all(|(_, it)| is_settled(it)).then_some(Step::Start(op))
                } else if let Some((other, _)) =
                    dependencies().find(|(_, it)| it.phase == TurnPhase::Over && !it.was_up)
                {
                    Some(Step::Skip(op, Skipped::NeverUp(other)))
                } else if turn.has_lost_dependency {
                    Some(Step::Skip(op, Skipped::DependencyEnded))
                } else {
                    dependencies().all(|(_, it)| it.was_up && !it.again).then_some(Step::Start(op))
                }
            }
            _ => None,
        }
    }
}
