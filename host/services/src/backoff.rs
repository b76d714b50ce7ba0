//! Spaces out the replacements of replicas that fail. Nothing here does I/O.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// A replica that was healthy for this long ends a streak of failures.
const STABLE_TIME: Duration = Duration::from_secs(60);
/// After this many starts in a row that never got healthy, requests are not held through the pauses.
const MAX_FAILED_STARTS: u32 = 3;

#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// How many replicas in a row have failed.
    pub streak: u32,
    failed_starts: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// Counts a replica that has failed, after it had been healthy for `healthy_for` if it ever was.
    pub fn count_failure(&mut self, healthy_for: Option<Duration>, now: Instant) {
        if healthy_for.is_some_and(|time| time >= STABLE_TIME) {
            self.streak = 0;
        }
        self.failed_starts = if healthy_for.is_some() { 0 } else { self.failed_starts.saturating_add(1) };
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.streak)).min(MAX_PAUSE);
        self.streak = self.streak.saturating_add(1);
        self.until = Some(now + pause);
    }

    /// When the next replica may start, if that is later than `now`.
    pub fn pause_end(&self, now: Instant) -> Option<Instant> {
        self.until.filter(|until| *until > now)
    }

    /// Whether a request would wait in vain.
    pub fn is_hopeless(&self, now: Instant) -> bool {
        self.failed_starts >= MAX_FAILED_STARTS && self.pause_end(now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit_and_a_stable_replica_resets_it() {
        let now = Instant::now();
        let mut backoff = Backoff::default();
        let mut fail = |healthy_for| {
            backoff.count_failure(healthy_for, now);
            ((backoff.pause_end(now).unwrap() - now).as_millis(), backoff.is_hopeless(now))
        };
        assert_eq!([None; 3].map(&mut fail), [(500, false), (1000, false), (2000, true)]);
        assert_eq!(fail(Some(Duration::from_secs(1))), (4000, false));
        assert_eq!([None; 100].map(&mut fail).last(), Some(&(300_000, true)));
        assert_eq!(fail(Some(STABLE_TIME)), (500, false));
    }
}
