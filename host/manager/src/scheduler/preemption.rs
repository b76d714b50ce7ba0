//! Works out what would start if other jobs had ended. Nothing here stops or starts a job.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_job::{Capacity, Diagnostic};
use berth_runner::{JobNeeds, MachineLimits, Node};
use berth_store::UserLimits;

use super::pass::{LOOK_AHEAD, Pass, read_line};
use super::plan::{Decision, Plan, Shortage};
use super::user_limits::{Holdings, limit_in_the_way};
use crate::Result;
use crate::active::Stage;
use crate::roster::Roster;

/// The jobs that should make way.
#[derive(Debug, Default)]
pub struct Preemption {
    /// Each job that should stop, with the job that then starts.
    pub victims: BTreeMap<String, String>,
    /// Whether any job is in line.
    pub has_waiters: bool,
}

/// The cheapest of `allowed` that are enough, or `None` if all of them are not. `allowed` has the cheapest first.
fn cheapest_enough<'a>(mut allowed: Vec<&'a str>, is_enough: impl Fn(&[&'a str]) -> bool) -> Option<Vec<&'a str>> {
    if allowed.is_empty() || !is_enough(&allowed) {
        return None;
    }
    for position in (0..allowed.len()).rev() {
        let spared = allowed.remove(position);
        if !is_enough(&allowed) {
            allowed.insert(position, spared);
        }
    }
    Some(allowed)
}

/// Goes through the line in its order, and finds victims for each job that they are enough for.
pub(crate) async fn plan_preemption<C: Ord>(
    roster: &Arc<Roster>,
    leaving: &[String],
    cost: impl Fn(&str, &str) -> Option<C>,
) -> Result<Preemption> {
    let line = read_line(roster, &roster.node(), LOOK_AHEAD).await?;
    if line.is_empty() {
        return Ok(Preemption::default());
    }
    let pass = Pass::new(roster, line.iter().any(|job| job.needs.capacity.disk > 0)).await?;
    // A job that has started since the line was read must not be counted twice.
    let line = Vec::from_iter(line.into_iter().filter(|job| !pass.holders.contains(&job.entry.id)));
    let mut ending = roster.running();
    ending.retain(|job| job.control.stop.is_cancelled() || job.stage() == Stage::CleaningUp);
    let mut ended = Vec::from_iter(ending.iter().map(|job| &job.id).chain(leaving).map(String::as_str));
    let mut victims = BTreeMap::new();
    for waiter in line.iter().map(|job| job.entry.id.as_str()) {
        let ahead = line.iter().map(|job| job.entry.id.as_str()).take_while(|job| *job != waiter);
        let in_the_way = pass.holders.iter().map(String::as_str).chain(ahead).filter(|job| !ended.contains(job));
        let mut allowed = Vec::from_iter(in_the_way.filter_map(|job| Some((cost(waiter, job)?, job))));
        allowed.sort();
        let is_enough = |more: &[&str]| pass.would_start(&line, &[&ended, more].concat()).contains(waiter);
        for victim in cheapest_enough(allowed.into_iter().map(|(_, job)| job).collect(), is_enough).unwrap_or_default()
        {
            ended.push(victim);
            victims.insert(victim.into(), waiter.into());
        }
    }
    Ok(Preemption { victims, has_waiters: true })
}

/// Fails unless `count` jobs with these needs fit on the machine together, and within their user's limits.
pub(crate) async fn check_copies(node: &Node, needs: &JobNeeds, limits: UserLimits, count: usize) -> Result<()> {
    let claim = node.gpus.claim(&needs.gpus).await?;
    let room = MachineLimits(node.engine.machine().await?).allocatable();
    let mut plan = Plan::new(Capacity { disk: u64::MAX, ..room }, Vec::new());
    let mut held = Holdings::default();
    for fitting in 0..count {
        let refuse = |lack: &str, help| Err(Diagnostic::invalid(format!("{count} replicas need {lack}"), help));
        let lacking = |thing| format!("more {thing} than this node has: {fitting} would fit");
        let grant = match plan.decide(claim.as_ref(), needs.capacity) {
            Decision::Start(grant) => grant,
            Decision::Wait { shortage: Shortage::Gpus, .. } => {
                return refuse(&lacking("GPUs"), "ask for fewer, or give each fewer GPUs, as with `gpu: 1` in the job");
            }
            Decision::Wait { .. } => {
                return refuse(&lacking("CPUs or memory"), "ask for fewer, or state less for each");
            }
        };
        let wanted = Holdings { jobs: 1, gpus: grant.gpus.len(), disk: needs.capacity.disk };
        if let Some(limit) = limit_in_the_way(limits, held, wanted) {
            return refuse(&format!("more {limit}"), "ask for fewer, or have an admin raise it with `berth user set`");
        }
        held = held.plus(wanted);
        plan.take("", "", &grant, needs.capacity);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_victims_are_enough_and_none_is_needless_or_dearer_than_it_must_be(
            sizes in prop::collection::vec(0..5_usize, 0..8),
            needed in 1..12_usize,
        ) {
            let names = Vec::from_iter((0..sizes.len()).map(|position| position.to_string()));
            let all = Vec::from_iter(names.iter().map(String::as_str));
            let freed = |jobs: &[&str]| jobs.iter().map(|job| sizes[job.parse::<usize>().unwrap()]).sum::<usize>();
            let Some(victims) = cheapest_enough(all.clone(), |jobs| freed(jobs) >= needed) else {
                prop_assert!(freed(&all) < needed);
                return Ok(());
            };
            prop_assert!(freed(&victims) >= needed);
            prop_assert!(victims.iter().all(|victim| freed(&victims) - freed(&[victim]) < needed));
            let dearest: usize = victims.last().unwrap().parse().unwrap();
            prop_assert!(freed(&all[..dearest]) < needed);
        }
    }
}
