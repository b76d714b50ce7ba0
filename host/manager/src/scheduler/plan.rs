//! Decides, for each job of the line in turn, whether it may start. Nothing here does I/O.
//!
//! Invariant: a job starts before an earlier one that waits only with what that one can do without. So the earlier job
//! waits only for jobs that started before it was in line.

use std::collections::BTreeSet;

use berth_job::Capacity;
use berth_runner::GpuClaim;
use berth_store::{GpuGrant, GpuLease};

/// What a job may have to wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortage {
    Gpus,
    Cpus,
    Memory,
    Disk,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Start(GpuGrant),
    Wait {
        shortage: Shortage,
        /// Whether an earlier job that waits needs the same thing.
        is_behind: bool,
    },
}

/// What is free, and what is kept for the jobs that have been found to wait so far.
#[derive(Clone)]
pub(super) struct Plan {
    free: Capacity,
    pub leases: Vec<GpuLease>,
    /// The most of each that one waiting job needs. They start one after another, so their needs do not add up.
    kept: Capacity,
    kept_gpus: BTreeSet<String>,
}

impl Plan {
    pub fn new(free: Capacity, leases: Vec<GpuLease>) -> Self {
        Self { free, leases, kept: Capacity::default(), kept_gpus: BTreeSet::new() }
    }

    /// Decides for the next job of the line. What a waiting job needs is kept from all later ones.
    pub fn decide(&mut self, gpus: Option<&GpuClaim>, capacity: Capacity) -> Decision {
        let grant = gpus.map_or(Some(GpuGrant::default()), |claim| claim.choose(&self.leases, &self.kept_gpus));
        let lack = capacity.minus(self.free.minus(self.kept));
        let (shortage, is_behind) = match grant {
            None => {
                (Shortage::Gpus, gpus.into_iter().flat_map(GpuClaim::usable).any(|uuid| self.kept_gpus.contains(&uuid)))
            }
            Some(_) if lack.memory > 0 => (Shortage::Memory, self.kept.memory > 0),
            Some(_) if lack.millicpus > 0 => (Shortage::Cpus, self.kept.millicpus > 0),
            Some(_) if lack.disk > 0 => (Shortage::Disk, self.kept.disk > 0),
            Some(grant) => return Decision::Start(grant),
        };
        self.kept = self.kept.max(capacity);
        self.kept_gpus.extend(gpus.into_iter().flat_map(GpuClaim::usable));
        Decision::Wait { shortage, is_behind }
    }

    /// Counts a job as ended, which had reserved `capacity`.
    pub fn release(&mut self, job: &str, capacity: Capacity) {
        self.free = self.free.plus(capacity);
        self.leases.retain(|lease| lease.job != job);
    }

    /// Counts a job that starts.
    pub fn take(&mut self, job: &str, engine: &str, grant: &GpuGrant, capacity: Capacity) {
        self.free = self.free.minus(capacity);
        self.leases.extend(grant.gpus.iter().map(|(uuid, mebibytes)| GpuLease {
            uuid: uuid.clone(),
            job: job.into(),
            is_shared: grant.is_shared,
            mebibytes: *mebibytes,
            engine: engine.into(),
        }));
    }
}

#[cfg(test)]
mod tests {
    use berth_config::{Assign, GpuSettings};
    use berth_engine::gpu::{Gpu, Inventory};
    use berth_runner::{GpuDemand, GpuNeeds};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// A claim on a machine with cards of these sizes, all in GiB.
    fn claim(cards: &[u64], assign: Assign, count: usize, gibibytes: u64) -> GpuClaim {
        let gpu =
            |(index, size): (usize, &u64)| Gpu { uuid: index.to_string(), mebibytes: size << 10, ..Gpu::default() };
        let inventory = Inventory { gpus: cards.iter().enumerate().map(gpu).collect(), ..Inventory::default() };
        let demand = GpuDemand { count: Some(count), mebibytes: gibibytes << 10 };
        let needs = GpuNeeds { of_ops: vec![demand], ..GpuNeeds::default() };
        GpuClaim::new(&GpuSettings { assign, ..GpuSettings::default() }, &inventory, &needs).unwrap()
    }

    fn memory(memory: u64) -> Capacity {
        Capacity { memory, ..Capacity::default() }
    }

    fn starts(plan: &mut Plan, gpus: Option<&GpuClaim>, capacity: Capacity) -> bool {
        let Decision::Start(grant) = plan.decide(gpus, capacity) else { return false };
        plan.take("job", "engine", &grant, capacity);
        true
    }

    #[test]
    fn a_later_job_takes_only_a_gpu_that_cannot_help_the_one_that_waits() {
        let cards = [8, 80];
        let large = claim(&cards, Assign::All, 1, 40);
        let any = claim(&cards, Assign::All, 1, 0);
        let both = claim(&cards, Assign::All, 2, 0);
        for (waiter, may_pass) in [(&large, true), (&both, false)] {
            let mut plan = Plan::new(Capacity::default(), Vec::new());
            let line = [Some(&large), Some(waiter), Some(&any), None];
            assert_eq!(line.map(|gpus| starts(&mut plan, gpus, Capacity::default())), [true, false, may_pass, true]);
        }
    }

    #[test]
    fn jobs_that_share_a_card_fit_in_its_memory_and_keep_their_order() {
        let mut plan = Plan::new(Capacity::default(), Vec::new());
        let started = [22, 22, 2, 0]
            .map(|size| starts(&mut plan, Some(&claim(&[24], Assign::Shared, 1, size)), Capacity::default()));
        assert_eq!(started, [true, false, false, true]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Config::default() })]

        /// The jobs that pass the first waiter never end, and those that started before it do.
        #[test]
        fn jobs_that_pass_never_keep_the_first_waiter_from_starting(
            line in prop::collection::vec((0..=4_usize, 0..=100_u64), 1..12),
        ) {
            let needs = |(count, size): (usize, u64)| ((count > 0).then(|| claim(&[24; 4], Assign::All, count, 0)), memory(size));
            let mut plan = Plan::new(memory(100), Vec::new());
            let mut later = Plan::new(memory(100), Vec::new());
            let mut first_waiter = None;
            let mut held = 0;
            for (gpus, capacity) in line.into_iter().map(needs) {
                let Decision::Start(grant) = plan.decide(gpus.as_ref(), capacity) else {
                    first_waiter.get_or_insert((gpus, capacity));
                    continue;
                };
                plan.take("job", "engine", &grant, capacity);
                held += capacity.memory;
                if first_waiter.is_some() {
                    later.take("job", "engine", &grant, capacity);
                }
            }
            let leased = BTreeSet::from_iter(plan.leases.iter().map(|lease| &lease.uuid));
            prop_assert!(held <= 100 && leased.len() == plan.leases.len());
            if let Some((gpus, capacity)) = first_waiter {
                prop_assert!(starts(&mut later, gpus.as_ref(), capacity));
            }
        }
    }
}
