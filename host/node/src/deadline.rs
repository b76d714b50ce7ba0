//! Timeouts that count from a stored start, so that they outlast the daemon and a change of the time of day.
//!
//! All times here are Unix milliseconds.

use std::time::Duration;

use berth_job::units::now_ms;

use crate::Node;

/// What ended in time while the daemon was down is not overdue, so a resumed job has this long to collect it.
const TIME_TO_COLLECT: Duration = Duration::from_secs(3);

/// For a node whose database has failed, since a timeout must act all the same.
fn by_time_of_day(start: i64, end: i64) -> Duration {
    Duration::from_millis(end.saturating_sub(start).try_into().unwrap_or(0))
}

impl Node {
    /// Ends `timeout` after `start`.
    pub(crate) async fn expiry(&self, timeout: Option<Duration>, start: i64, is_resumed: bool) {
        let Some(timeout) = timeout else { return std::future::pending().await };
        let left = timeout.saturating_sub(self.time_since(start));
        tokio::time::sleep(if is_resumed { left.max(TIME_TO_COLLECT) } else { left }).await;
    }

    /// Whether more than `timeout` has passed since `start`.
    pub(crate) fn is_overdue(&self, timeout: Option<Duration>, start: i64) -> bool {
        timeout.is_some_and(|timeout| self.time_since(start) > timeout)
    }

    /// Whether what ran from `start` to `end` took longer than `timeout`.
    pub(crate) fn has_overrun(&self, timeout: Option<Duration>, start: i64, end: i64) -> bool {
        let took = || self.store.clock().map_or(by_time_of_day(start, end), |clock| clock.time_between(start, end));
        timeout.is_some_and(|timeout| took() > timeout)
    }

    fn time_since(&self, start: i64) -> Duration {
        self.store.clock().map_or(by_time_of_day(start, now_ms()), |clock| clock.age_of(start))
    }
}
