//! Decides which of a service's replicas stay, and which are to be submitted. Nothing here does I/O.
//!
//! Invariant: an update never retires a ready replica unless as many as are wanted stay ready.

use std::cmp::Reverse;

/// How far a replica has come. Later is more useful.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Fetching,
    /// It is in line.
    Waiting,
    /// It has been ready, and its checks fail now.
    Unhealthy,
    Starting,
    Ready,
}

/// Why a replica is wanted, which decides whom it may displace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It may take over from a running replica of another revision.
    Replacement,
    Needed,
    /// A second or later replica of a service that may sleep. It gets only what nobody else is waiting for.
    Spare,
}

/// A replica that has not been told to stop.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Known {
    pub revision: u32,
    pub phase: Phase,
}

/// What a service needs now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    pub current: Option<u32>,
    pub on_trial: Option<u32>,
    /// How many replicas should take requests.
    pub count: usize,
    pub may_sleep: bool,
    /// Whether a replica of the current revision may be submitted. One of the revision on trial always may.
    pub may_submit: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The role of each known replica. One that has none is to stop once its requests have ended.
    pub roles: Vec<Option<Role>>,
    /// The revision and role of each replica to submit.
    pub new: Vec<(u32, Role)>,
}

impl Phase {
    /// Whether the replica holds its GPUs.
    pub fn is_admitted(self) -> bool {
        self > Self::Waiting
    }
}

/// The positions and values of the replicas that `is_chosen` chooses, the most useful first.
fn ranked(replicas: &[Known], is_chosen: impl Fn(&Known) -> bool) -> Vec<(usize, Known)> {
    let mut chosen = Vec::from_iter(replicas.iter().copied().enumerate().filter(|(_, replica)| is_chosen(replica)));
    chosen.sort_by_key(|(_, replica)| Reverse(replica.phase));
    chosen
}

impl Plan {
    pub fn new(demand: Demand, replicas: &[Known]) -> Self {
        let mut plan = Self { roles: vec![None; replicas.len()], new: Vec::new() };
        let of_current = ranked(replicas, |it| Some(it.revision) == demand.current);
        let is_outdated = |it: &Known| ![demand.current, demand.on_trial].contains(&Some(it.revision));

        let ready = of_current.iter().filter(|(_, it)| it.phase == Phase::Ready).count();
        let mut outdated = ranked(replicas, |it| is_outdated(it) && it.phase == Phase::Ready);
        outdated.truncate(demand.count.saturating_sub(ready));
        outdated.iter().for_each(|(position, _)| plan.keep(*position, Role::Needed));

        if let Some(revision) = demand.on_trial {
            plan.fill(ranked(replicas, |it| it.revision == revision).first(), revision, Role::Replacement, true);
        }

        let Some(revision) = demand.current else { return plan };
        let admitted = of_current.iter().filter(|(_, it)| it.phase.is_admitted()).count();
        for place in 0..demand.count {
            let role = match place {
                _ if place == admitted && !outdated.is_empty() => Role::Replacement,
                1.. if demand.may_sleep => Role::Spare,
                _ => Role::Needed,
            };
            plan.fill(of_current.get(place), revision, role, demand.may_submit);
        }
        plan
    }

    fn keep(&mut self, position: usize, role: Role) {
        if let Some(slot) = self.roles.get_mut(position) {
            *slot = Some(role);
        }
    }

    /// Gives a role to `known`, or else to a new replica.
    fn fill(&mut self, known: Option<&(usize, Known)>, revision: u32, role: Role, may_submit: bool) {
        match known {
            Some((position, _)) => self.keep(*position, role),
            None => self.new.extend(may_submit.then_some((revision, role))),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const PHASES: &[Phase] = &[Phase::Fetching, Phase::Waiting, Phase::Unhealthy, Phase::Starting, Phase::Ready];

    fn known() -> impl Strategy<Value = Known> {
        (1..4_u32, select(PHASES)).prop_map(|(revision, phase)| Known { revision, phase })
    }

    /// The replicas once a plan has been carried out, with each new one in line.
    fn carry_out(demand: Demand, replicas: &[Known]) -> Vec<Known> {
        let plan = Plan::new(demand, replicas);
        let kept = replicas.iter().zip(&plan.roles).filter_map(|(replica, role)| role.and(Some(*replica)));
        let new = plan.new.iter().map(|(revision, _)| Known { revision: *revision, phase: Phase::Waiting });
        kept.chain(new).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, cases: 2000, ..Config::default() })]

        #[test]
        fn a_plan_meets_the_demand_loses_no_capacity_and_comes_to_rest(
            replicas in prop::collection::vec(known(), 0..8),
            count in 0..5_usize,
            has_trial: bool,
            may_sleep: bool,
        ) {
            let demand = Demand { current: Some(2), on_trial: has_trial.then_some(3), count, may_sleep, may_submit: true };
            let of = |all: &[Known], revision| all.iter().filter(|it| it.revision == revision).count();
            let serving = |all: &[Known]| {
                all.iter().filter(|it| it.phase == Phase::Ready && Some(it.revision) != demand.on_trial).count()
            };
            let after = carry_out(demand, &replicas);
            prop_assert_eq!(of(&after, 2), count);
            prop_assert!(!has_trial || of(&after, 3) == 1);
            prop_assert_eq!(serving(&after), serving(&replicas).min(count));

            let plan = Plan::new(demand, &after);
            prop_assert!(plan.new.is_empty() && plan.roles.iter().all(Option::is_some), "{plan:?} for {after:?}");
        }
    }
}
