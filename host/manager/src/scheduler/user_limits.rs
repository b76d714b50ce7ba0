//! Keeps a user's running jobs within that user's limits. Nothing here does I/O.

use berth_job::units::Size;
use berth_store::UserLimits;

/// What some of a user's jobs hold, or would. A GPU that two of them share counts twice.
#[derive(Clone, Copy, Default)]
pub(super) struct Holdings {
    pub jobs: usize,
    pub gpus: usize,
    /// The bytes of disk that the jobs state.
    pub disk: u64,
}

impl Holdings {
    pub fn plus(self, other: Self) -> Self {
        Self { jobs: self.jobs + other.jobs, gpus: self.gpus + other.gpus, disk: self.disk.saturating_add(other.disk) }
    }
}

/// The limit that keeps a job which needs `wanted` from starting beside those that hold `held`, in words.
pub(super) fn limit_in_the_way(limits: UserLimits, held: Holdings, wanted: Holdings) -> Option<String> {
    let all = held.plus(wanted);
    let counted = |limit: u32, noun| format!("{limit} {noun}{}", if limit == 1 { "" } else { "s" });
    let jobs = limits.jobs.filter(|limit| all.jobs > *limit as usize).map(|limit| counted(limit, "running job"));
    let gpus = limits.gpus.filter(|limit| wanted.gpus > 0 && all.gpus > *limit as usize);
    let disk = limits.disk.filter(|limit| wanted.disk > 0 && all.disk > *limit);
    let limit =
        jobs.or(gpus.map(|limit| counted(limit, "GPU"))).or(disk.map(|limit| format!("{} of disk", Size(limit))));
    limit.map(|limit| format!("room in its user's limit of {limit}"))
}
