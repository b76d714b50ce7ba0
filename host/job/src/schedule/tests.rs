use proptest::prelude::*;

use super::*;

fn plan(ops: &[(usize, &[usize], bool)]) -> Plan {
    let planned = |&(stage, on, stops): &(usize, &[usize], bool)| Planned {
        stage,
        depends_on: on.into(),
        stops_with_dependencies: stops,
        always: false,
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
            always: false,
        });
        let plan = Plan { ops: planned.collect() };
        let mut schedule = Schedule::new(&plan, fail_fast);
let mut decided = Vec::new();
let mut running = Vec::<usize>::new();
let mut up = Vec::new();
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

    #[test]
    fn an_op_that_always_runs_is_started_once_whatever_fails_or_halts(
        ops in prop::collection::vec((0..3_usize, any::<u8>(), any::<bool>(), any::<bool>()), 1..8),
        events in prop::collection::vec((any::<usize>(), 0..5), 32),
        fail_fast: bool,
    ) {
        let planned = ops.iter().enumerate().map(|(op, &(stage, mask, stops, always))| Planned {
            stage,
            depends_on: (0..op).filter(|other| mask >> other & 1 == 1 && ops[*other].0 <= stage).collect(),
            stops_with_dependencies: stops,
            always,
        });
        let plan = Plan { ops: planned.collect() };
        let mut schedule = Schedule::new(&plan, fail_fast);
        let mut started = Vec::new();
        let mut running = Vec::<usize>::new();
        for (pick, event) in events.into_iter().chain([(0, 2); 9]) {
            for step in steps(&mut schedule) {
                let Step::Start(op) = step else { continue };
                if schedule.is_halted() {
                    prop_assert!(running.iter().chain([&op]).all(|op| plan.ops[*op].always));
                }
                running.push(op);
                started.push(op);
            }
            let Some(&op) = running.get(pick % running.len().max(1)) else { break };
            match event {
                0 | 1 => schedule.up(op),
                4 => schedule.halt(),
                _ => {
                    schedule.ended(op, event == 3);
                    running.retain(|other| *other != op);
                }
            }
        }
        prop_assert!(schedule.is_done());
        started.retain(|op| plan.ops[*op].always);
        started.sort_unstable();
        prop_assert_eq!(started, Vec::from_iter((0..ops.len()).filter(|op| plan.ops[*op].always)));
    }
}

#[test]
fn a_restart_holds_the_stage_open_and_stops_those_that_stop_with_it() {
    let mut schedule = Schedule::new(&plan(&[(0, &[], false), (0, &[0], true), (2, &[], false)]), false);
    steps(&mut schedule);
    schedule.up(0);
    assert_eq!(steps(&mut schedule), [Step::Start(1)]);
    schedule.restart(0);
    assert_eq!(steps(&mut schedule), [Step::Stop(0)]);
    schedule.ended(0, false);
    assert_eq!(steps(&mut schedule), [Step::Start(0), Step::Stop(1)]);
    schedule.ended(1, false);
    assert_eq!((steps(&mut schedule), schedule.turn(0).attempts), (vec![], 2));

    // Restarted together, the dependent outlasts the old run of its dependency.
    [0, 1].into_iter().for_each(|op| schedule.restart(op));
    assert_eq!(steps(&mut schedule), [Step::Stop(0)]);
    schedule.ended(0, false);
    assert_eq!(steps(&mut schedule), [Step::Start(0)]);
    schedule.up(0);
    assert_eq!(steps(&mut schedule), [Step::Start(1)]);
}

#[test]
fn a_restarted_op_waits_for_the_new_run_of_its_dependency() {
    let mut schedule = Schedule::new(&plan(&[(0, &[], false), (0, &[0], false)]), false);
    assert_eq!(steps(&mut schedule), [Step::Start(0)]);
    schedule.restart(1);
    assert_eq!(steps(&mut schedule), []);
    // The old run comes up after the order, which does not count.
    schedule.restart(0);
    schedule.up(0);
    assert_eq!(steps(&mut schedule), [Step::Stop(0)]);
    schedule.ended(0, false);
    assert_eq!(steps(&mut schedule), [Step::Start(0)]);
    schedule.ended(0, true);
    assert_eq!(steps(&mut schedule), [Step::Skip(1, Skipped::NeverUp(0))]);
}

#[test]
fn a_move_past_a_stage_starts_what_the_op_depends_on_in_its_own() {
    let mut schedule =
        Schedule::new(&plan(&[(0, &[], false), (1, &[], false), (2, &[1], false), (2, &[2], false)]), false);
    steps(&mut schedule);
    schedule.stop(0);
    schedule.restart(3);
    assert_eq!(steps(&mut schedule), [Step::Stop(0)]);
    schedule.ended(0, false);
    assert_eq!(steps(&mut schedule), [Step::Start(2)]);
    schedule.up(2);
    assert_eq!(steps(&mut schedule), [Step::Start(3)]);
}

#[test]
fn after_a_move_back_the_plan_goes_on_past_the_stage_that_was_left() {
    let mut schedule =
        Schedule::new(&plan(&[(0, &[], false), (1, &[], false), (1, &[1], false), (3, &[], false)]), false);
    steps(&mut schedule);
    schedule.ended(0, false);
    assert_eq!(steps(&mut schedule), [Step::Start(1)]);
    [1, 2].into_iter().for_each(|op| schedule.stop(op));
    schedule.restart(0);
    assert_eq!(steps(&mut schedule), [Step::Stop(1), Step::Skip(2, Skipped::Asked)]);
    schedule.ended(1, false);
    assert_eq!(steps(&mut schedule), [Step::Start(0)]);
    schedule.ended(0, false);
    assert_eq!(steps(&mut schedule), [Step::Start(3)]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_is_ordered_no_op_runs_twice_at_once_and_a_restored_schedule_agrees(
        stages in prop::collection::vec(0..3_usize, 1..6),
        events in prop::collection::vec((any::<usize>(), 0..4), 40),
    ) {
        let planned = |(op, &stage): (usize, &usize)| Planned {
            stage,
            depends_on: (0..op).rev().filter(|other| stages[*other] <= stage).take(1).collect(),
            stops_with_dependencies: op % 2 == 1,
            always: false,
        };
        let plan = Plan { ops: stages.iter().enumerate().map(planned).collect() };
let mut schedule = Schedule::new(&plan, false);
let mut running = Vec::new();
        for (pick, event) in events.into_iter().chain([(0, 1); 12]) {
            let mut restored = Schedule::new(&plan, false);
            (0..stages.len()).for_each(|op| restored.restore(op, schedule.turn(op)));
            let due = steps(&mut schedule);
            prop_assert_eq!(&steps(&mut restored), &due);
            for step in due {
                if let Step::Start(op) = step {
                    prop_assert!(running.iter().all(|other: &usize| *other != op && stages[*other] == stages[op]));
                    let mut of_stage = plan.ops[op].depends_on.iter().filter(|other| stages[**other] == stages[op]);
                    prop_assert!(of_stage.all(|other| schedule.turn(*other).was_up));
                    running.push(op);
                }
            }
            prop_assert_eq!(running.is_empty(), schedule.is_done());
            match event {
                _ if running.is_empty() => break,
                0 => schedule.up(running[pick % running.len()]),
                1 => schedule.ended(running.remove(pick % running.len()), false),
                2 => schedule.stop(pick % stages.len()),
                _ => schedule.restart(pick % stages.len()),
            }
        }
    }
}
