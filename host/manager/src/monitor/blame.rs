//! Picks the job that is to blame for a low disk.

use std::time::{Duration, Instant};

use berth_engine::Footprint;

use crate::disks::DiskState;

/// The least that a job must have written to be stopped for a low disk. Stopping one with less would free nothing.
const MIN_BLAMED: Footprint = Footprint { bytes: 16 << 20, inodes: 100 };
/// How long the space of files that are gone may take to come back.
const RELEASE_TIME: Duration = Duration::from_secs(10);

/// A job, and what it takes on one disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct DiskUser {
    pub job: String,
    pub used: Footprint,
    /// The bytes that the job's ops state.
    pub stated: u64,
}

/// What a disk is short of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lack {
    Bytes,
    Inodes,
}

/// Remembers what is being freed on one disk, for as long as that disk stays low.
///
/// Files go out of sight before their space is back: the kernel takes time over a killed job's, and a reader may hold
/// an evicted log open. Without this memory, a job that is not to blame would be stopped in that moment.
#[derive(Default)]
pub(super) struct Blame {
    last_culprit: Option<DiskUser>,
    /// When the last culprit was first found to have less. Checks may be far apart, so its time runs only from then.
    shrunk_at: Option<Instant>,
    /// The bytes of evicted logs that were not free at once, and when they were evicted.
    held_logs: Option<(u64, Instant)>,
}

impl Blame {
    /// Counts `bytes` of evicted logs as free for a while, though the disk does not have them yet.
    pub fn expect_back(&mut self, bytes: u64, now: Instant) {
        if bytes > 0 {
            self.held_logs = Some((bytes, now));
        }
    }

    /// The job to stop, if there is one.
    pub fn culprit(&mut self, users: &[DiskUser], mut disk: DiskState, now: Instant) -> Option<(DiskUser, Lack)> {
        let is_recent = |time: Instant| now.duration_since(time) < RELEASE_TIME;
        if let Some((bytes, _)) = self.held_logs.filter(|(_, time)| is_recent(*time)) {
            disk.free.bytes = disk.free.bytes.saturating_add(bytes);
        }
        let remembered = self.last_culprit.as_ref().filter(|_| self.shrunk_at.is_none_or(is_recent));
        let (heaviest, lack) = heaviest(users.iter().chain(remembered), disk)?;
        let Some(culprit) = users.iter().find(|user| *user == heaviest) else {
            self.shrunk_at.get_or_insert(now);
            return None;
        };
        self.last_culprit = Some(culprit.clone());
        self.shrunk_at = None;
        Some((culprit.clone(), lack))
    }
}

/// Whether a job's use is why a disk is low: it is much of what is missing, or more than all that is left.
fn explains(used: u64, minimum: u64, shortfall: u64, free: u64) -> bool {
    shortfall > 0 && used >= minimum && (used >= shortfall / 2 || used >= free)
}

/// The job that uses most, among those whose use explains the shortfall. One that keeps to what it states comes last.
fn heaviest<'a>(users: impl Iterator<Item = &'a DiskUser> + Clone, disk: DiskState) -> Option<(&'a DiskUser, Lack)> {
    let shortfall = disk.shortfall();
    let of_bytes = users
        .clone()
        .filter(|user| explains(user.used.bytes, MIN_BLAMED.bytes, shortfall.bytes, disk.free.bytes))
        .max_by_key(|user| (user.used.bytes > user.stated, user.used.bytes));
    let of_inodes = users
        .filter(|user| explains(user.used.inodes, MIN_BLAMED.inodes, shortfall.inodes, disk.free.inodes))
        .max_by_key(|user| user.used.inodes);
    of_bytes.map(|user| (user, Lack::Bytes)).or(of_inodes.map(|user| (user, Lack::Inodes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOW: DiskState =
        DiskState { free: Footprint { bytes: 20 << 20, inodes: 0 }, floor: Footprint { bytes: 32 << 20, inodes: 0 } };

    /// The job that is blamed at `time`, among jobs with so many MiB each.
    fn blamed(blame: &mut Blame, time: Instant, jobs: &[(&str, u64)]) -> Option<String> {
        let user = |(job, mebibytes): &(&str, u64)| DiskUser {
            job: (*job).into(),
            used: Footprint { bytes: mebibytes << 20, inodes: 1 },
            stated: 0,
        };
        blame.culprit(&Vec::from_iter(jobs.iter().map(user)), LOW, time).map(|(user, _)| user.job)
    }

    #[test]
    fn no_other_job_is_blamed_while_the_culprits_space_is_on_its_way_back() {
        let mut blame = Blame::default();
        let start = Instant::now();
        assert_eq!(blamed(&mut blame, start, &[("greedy", 100), ("modest", 30)]).unwrap(), "greedy");
        let next_check = start + RELEASE_TIME * 2;
        assert_eq!(blamed(&mut blame, next_check, &[("greedy", 0), ("modest", 30)]), None);
        assert_eq!(blamed(&mut blame, next_check + RELEASE_TIME / 2, &[("modest", 30)]), None);
        assert_eq!(blamed(&mut blame, next_check + RELEASE_TIME, &[("modest", 30)]).unwrap(), "modest");
    }

    #[test]
    fn an_evicted_log_that_is_still_open_counts_as_free_for_a_while() {
        let mut blame = Blame::default();
        let start = Instant::now();
        blame.expect_back(50 << 20, start);
        assert_eq!(blamed(&mut blame, start, &[("modest", 30)]), None);
        assert_eq!(blamed(&mut blame, start + RELEASE_TIME, &[("modest", 30)]).unwrap(), "modest");
    }

    #[test]
    fn a_job_that_has_written_more_than_the_last_culprit_is_blamed_at_once() {
        let mut blame = Blame::default();
        let start = Instant::now();
        assert_eq!(blamed(&mut blame, start, &[("first", 100), ("second", 90)]).unwrap(), "first");
        assert_eq!(blamed(&mut blame, start, &[("second", 110)]).unwrap(), "second");
    }
}
