//! Decides, from what ops report, which to start and stop.
//!
//! Invariants: every op is started or skipped exactly once; it starts only when all of its dependencies have been up;
//! and no op starts while one of an earlier stage runs.

use crate::plan::{Plan, Planned};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Start(usize),
    /// `stop_if_dependent_stops` or fail-fast ends a running op.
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
    /// This op failed, and the job fails fast.
    FailedFast(usize),
    /// The whole job was ended.
    Halted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    Running,
    Stopping,
    Over,
}

#[derive(Debug)]
struct Slot {
    planned: Planned,
    phase: Phase,
    was_up: bool,
}

#[derive(Debug)]
pub struct Schedule {
    slots: Vec<Slot>,
    fail_fast: bool,
    halt: Option<Skipped>,
}

impl Schedule {
    pub fn new(plan: &Plan, fail_fast: bool) -> Self {
        let slot = |planned: &Planned| Slot { planned: planned.clone(), phase: Phase::Waiting, was_up: false };
        Self { slots: plan.ops.iter().map(slot).collect(), fail_fast, halt: None }
    }

    pub fn up(&mut self, op: usize) {
        if let Some(slot) = self.slots.get_mut(op) {
            slot.was_up = true;
        }
    }

    pub fn ended(&mut self, op: usize, failed: bool) {
        if let Some(slot) = self.slots.get_mut(op) {
            slot.phase = Phase::Over;
        }
        if failed && self.fail_fast {
            self.halt.get_or_insert(Skipped::FailedFast(op));
        }
    }

    /// Skips all that waits. The caller stops what runs.
    pub fn halt(&mut self) {
        self.halt.get_or_insert(Skipped::Halted);
    }

    pub fn is_done(&self) -> bool {
        self.slots.iter().all(|slot| slot.phase == Phase::Over)
    }

    /// The waiting ops that wait only for ops that have started: those of the present stage, or else of the next.
    pub fn next_in_turn(&self) -> impl Iterator<Item = usize> {
        let waiting = || self.slots.iter().enumerate().filter(|(_, slot)| slot.phase == Phase::Waiting);
        let stage = waiting().map(|(_, slot)| slot.planned.stage).min().filter(|_| self.halt.is_none());
        let has_started = |op: &usize| self.slots.get(*op).is_some_and(|slot| slot.phase != Phase::Waiting);
        let is_next =
            move |slot: &Slot| Some(slot.planned.stage) == stage && slot.planned.depends_on.iter().all(has_started);
        waiting().filter(move |(_, slot)| is_next(slot)).map(|(op, _)| op)
    }

    /// The next thing to do, or `None` until an op reports again.
    pub fn next_step(&mut self) -> Option<Step> {
        let stage = self.slots.iter().filter(|slot| slot.phase != Phase::Over).map(|slot| slot.planned.stage).min()?;
        let step = self.slots.iter().enumerate().find_map(|(op, slot)| self.step_for(op, slot, stage))?;
        let (op, phase) = match step {
            Step::Start(op) => (op, Phase::Running),
            Step::Stop(op) => (op, Phase::Stopping),
            Step::Skip(op, _) => (op, Phase::Over),
        };
        self.slots.get_mut(op)?.phase = phase;
        Some(step)
    }

    fn step_for(&self, op: usize, slot: &Slot, stage: usize) -> Option<Step> {
        let dependencies =
            || slot.planned.depends_on.iter().filter_map(|other| Some((*other, self.slots.get(*other)?)));
        let must_stop =
            || slot.planned.stops_with_dependencies && dependencies().any(|(_, it)| it.phase == Phase::Over);
        match (slot.phase, self.halt) {
            (Phase::Running, Some(Skipped::FailedFast(_))) => Some(Step::Stop(op)),
            (Phase::Running, None) => must_stop().then_some(Step::Stop(op)),
            (Phase::Waiting, Some(cause)) => Some(Step::Skip(op, cause)),
            (Phase::Waiting, None) if slot.planned.stage == stage => {
                if let Some((other, _)) = dependencies().find(|(_, it)| it.phase == Phase::Over && !it.was_up) {
                    Some(Step::Skip(op, Skipped::NeverUp(other)))
                } else if must_stop() {
                    Some(Step::Skip(op, Skipped::DependencyEnded))
                } else {
                    dependencies().all(|(_, it)| it.was_up).then_some(Step::Start(op))
                }
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn plan(ops: &[(usize, &[usize], bool)]) -> Plan {
        let planned = |&(stage, on, stops): &(usize, &[usize], bool)| Planned {
            stage,
            depends_on: on.into(),
            stops_with_dependencies: stops,
        };
        Plan { ops: ops.iter().map(planned).collect() }
    }

    fn steps(schedule: &mut Schedule) -> Vec<Step> {
        std::iter::from_fn(|| schedule.next_step()).collect()
    }

    #[test]
    fn a_dependent_waits_for_all_and_stops_with_any() {
        let mut schedule = Schedule::new(&plan(&[(0, &[], false), (0, &[], false), (0, &[0, 1], true)]), false);
        assert_eq!(steps(&mut schedule), [Step::Start(0), Step::Start(1)]);
        assert_eq!(Vec::from_iter(schedule.next_in_turn()), [2]);
        schedule.up(0);
        assert_eq!(steps(&mut schedule), []);
        schedule.up(1);
        assert_eq!(steps(&mut schedule), [Step::Start(2)]);
        schedule.up(1);
        schedule.ended(0, false);
        assert_eq!(steps(&mut schedule), [Step::Stop(2)]);
    }

    #[test]
    fn a_failure_skips_dependents_and_later_stages_only_when_failing_fast() {
        let plan = plan(&[(0, &[], false), (0, &[0], false), (2, &[], false)]);
        let after_failure = |fail_fast| {
            let mut schedule = Schedule::new(&plan, fail_fast);
            steps(&mut schedule);
            schedule.ended(0, true);
            steps(&mut schedule)
        };
        assert_eq!(after_failure(false), [Step::Skip(1, Skipped::NeverUp(0)), Step::Start(2)]);
        assert_eq!(after_failure(true), [Step::Skip(1, Skipped::FailedFast(0)), Step::Skip(2, Skipped::FailedFast(0))]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_invariants_hold_in_any_order_of_events(
            ops in prop::collection::vec((0..3_usize, any::<u8>(), any::<bool>()), 1..8),
            events in prop::collection::vec((any::<usize>(), 0..4), 64),
            fail_fast: bool,
        ) {
            let planned = ops.iter().enumerate().map(|(op, &(stage, mask, stops))| Planned {
                stage,
                depends_on: (0..op).filter(|other| mask >> other & 1 == 1 && ops[*other].0 <= stage).collect(),
                stops_with_dependencies: stops,
            });
            let plan = Plan { ops: planned.collect() };
            let mut schedule = Schedule::new(&plan, fail_fast);
            let (mut decided, mut running, mut up) = (Vec::new(), Vec::<usize>::new(), Vec::new());
            for (pick, event) in events.into_iter().chain([(0, 2); 8]) {
                for step in steps(&mut schedule) {
                    match step {
                        Step::Start(op) => {
                            prop_assert!(plan.ops[op].depends_on.iter().all(|other| up.contains(other)));
                            prop_assert!(running.iter().all(|other| plan.stage_of(*other) == plan.stage_of(op)));
                            running.push(op);
                            decided.push(op);
                        }
                        Step::Stop(op) => prop_assert!(running.contains(&op)),
                        Step::Skip(op, _) => decided.push(op),
                    }
                }
                prop_assert_eq!(running.is_empty(), schedule.is_done());
                let Some(&op) = running.get(pick % running.len().max(1)) else { break };
                if event < 2 {
                    schedule.up(op);
                    up.push(op);
                } else {
                    schedule.ended(op, event == 3);
                    running.retain(|other| *other != op);
                }
            }
            decided.sort_unstable();
            prop_assert_eq!(decided, (0..ops.len()).collect::<Vec<_>>());
        }
    }
}
