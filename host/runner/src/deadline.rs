//! Timeouts that count from a stored start, so that they outlast the daemon and a change of the time of day.
//!
//! All times here are Unix milliseconds.

use std::time::Duration;

use berth_job::units::now_ms;
use berth_store::Store;

/// How long a resumed job has to collect ops that ended in time while the daemon was down, and so are not overdue.
const TIME_TO_COLLECT: Duration = Duration::from_secs(3);

/// The time between two readings of the time of day. It is used if the database fails, since timeouts must still act.
fn by_time_of_day(start: i64, end: i64) -> Duration {
    Duration::from_millis(end.saturating_sub(start).try_into().unwrap_or(0))
}

/// A timeout with the time from which it counts.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub store: &'a Store,
    /// The time limit, or `None` for no limit.
    pub timeout: Option<Duration>,
    pub start: i64,
}

impl Deadline<'_> {
    /// Waits until the deadline has passed.
    pub async fn passed(self, is_resumed: bool) {
        let Some(timeout) = self.timeout else { return std::future::pending().await };
        let left = timeout.saturating_sub(self.elapsed());
        tokio::time::sleep(if is_resumed { left.max(TIME_TO_COLLECT) } else { left }).await;
    }

    pub(crate) fn is_overdue(self) -> bool {
        self.timeout.is_some_and(|timeout| self.elapsed() > timeout)
    }

    /// Whether work that ended at `end` took too long.
    pub(crate) fn was_missed_at(self, end: i64) -> bool {
        let start = self.start;
        let took = || self.store.clock().map_or(by_time_of_day(start, end), |clock| clock.time_between(start, end));
        self.timeout.is_some_and(|timeout| took() > timeout)
    }

    fn elapsed(self) -> Duration {
        self.store.clock().map_or(by_time_of_day(self.start, now_ms()), |clock| clock.age_of(self.start))
    }
}
