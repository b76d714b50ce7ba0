//! How much of the machine jobs may have, and what that makes each container's limits.

use berth_engine::{ContainerPolicy, MAX_DEFAULT_PIDS, Machine};
use berth_job::Capacity;
use berth_job::units::Size;

const MIN_MEMORY_RESERVE: u64 = 512 << 20;
const MAX_MEMORY_RESERVE: u64 = 4 << 30;
/// A job gets this many processes even when the other jobs hold all that there are. The host's reserve covers that.
const MIN_JOB_PROCESSES: u64 = 256;
/// The fewest processes that a container gets, however many ops share the job's.
/// It is enough for an init, a shell and a short pipeline.
const MIN_CONTAINER_PROCESSES: u64 = 16;

/// The machine, divided between the host and all jobs together.
#[derive(Debug, Clone, Copy)]
pub struct MachineLimits(pub Machine);

impl MachineLimits {
    /// The bytes of memory that are kept for the host.
    pub fn memory_reserve(self) -> u64 {
        (self.0.memory / 20).clamp(MIN_MEMORY_RESERVE, MAX_MEMORY_RESERVE).min(self.0.memory / 4)
    }

    /// The processes that are kept for the host.
    pub fn process_reserve(self) -> u64 {
        self.0.processes / 4
    }

    /// The CPUs and memory that jobs may reserve. Disk space is not the machine's to give, and is left at 0.
    pub fn allocatable(self) -> Capacity {
        Capacity { millicpus: self.0.cpus * 1000, memory: self.0.memory - self.memory_reserve(), disk: 0 }
    }

    /// The processes for a job that starts now, while other jobs hold `held`. An equal share stays for each of the
    /// `free_slots`, of which this job takes one, and one more for the jobs of other processes.
    pub fn process_share(self, parallel_ops: u64, held: u64, free_slots: u64) -> u64 {
        let left = (self.0.processes - self.process_reserve()).saturating_sub(held);
        let share = (left / free_slots.max(1).saturating_add(1)).max(MIN_JOB_PROCESSES);
        share.min(parallel_ops.max(1).saturating_mul(MAX_DEFAULT_PIDS.into()))
    }
}

/// The limits that one job's containers get unless the op or the operator sets others.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct DefaultLimits {
    memory: Option<Size>,
    pids: Option<u32>,
}

impl DefaultLimits {
    /// Works out the limits from the machine and from `processes`, the job's share. One that is unknown sets no limit.
    pub fn new(machine: Option<MachineLimits>, processes: Option<u64>, parallel_ops: u64) -> Self {
        let of_each_op = |processes: u64| (processes / parallel_ops.max(1)).max(MIN_CONTAINER_PROCESSES);
        Self {
            memory: machine.map(|machine| Size(machine.allocatable().memory)),
            pids: processes.and_then(|processes| of_each_op(processes).try_into().ok()),
        }
    }

    /// The policy for a container whose op states `stated`, which has been checked against the operator's limits.
    pub fn apply(self, policy: &ContainerPolicy, stated: Capacity) -> ContainerPolicy {
        let mut policy = policy.clone();
        policy.cpus = (stated.millicpus > 0).then(|| stated.cpus()).or(policy.cpus);
        policy.memory = (stated.memory > 0).then_some(Size(stated.memory)).or(policy.memory).or(self.memory);
        policy.pids = policy.pids.or(self.pids);
        policy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: MachineLimits = MachineLimits(Machine { cpus: 2, memory: 8 << 30, processes: 32_768 });

    #[test]
    fn full_slots_of_wide_jobs_leave_the_host_its_processes() {
        let mut held = 0;
        for free_slots in (1..=4).rev() {
            let share = SMALL.process_share(12, held, free_slots);
            assert_eq!(DefaultLimits::new(None, Some(share), 12).pids, Some(409));
            held += share;
        }
        assert_eq!(held, 19_660);
    }

    #[test]
    fn a_machine_with_many_processes_gives_each_container_the_usual_limit() {
        let large = MachineLimits(Machine { processes: 4 << 20, ..SMALL.0 });
        assert_eq!(DefaultLimits::new(None, Some(large.process_share(3, 0, 4)), 3).pids, Some(16_384));
    }

    #[test]
    fn the_memory_reserve_grows_with_the_machine_within_bounds() {
        let reserve =
            |gibibytes: u64| MachineLimits(Machine { memory: gibibytes << 30, ..SMALL.0 }).memory_reserve() >> 20;
        assert_eq!([1, 8, 20, 1024].map(reserve), [256, 512, 1024, 4096]);
    }
}
