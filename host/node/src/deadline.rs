//! Timeouts that count from a stored start, so that they outlast the daemon and a change of the time of day.
//!
//! All times here are Unix milliseconds.

use std::time::Duration;

use berth_job::units::now_ms;

use crate::Node;

/// What ended in time while the daemon was down is not overdue, so a resumed job has this long to collect it.
const TIME_TO_COLLECT: Duration = Duration::from_secs(3);

impl Node {
    /// Ends `timeout` after `start`.
    pub(crate) async fn expiry(&self, timeout: Option<Duration>, start: i64, is_resumed: bool) {
        let Some(timeout) = timeout else { return std::future::pending().await };
        let left = timeout.saturating_sub(self.time_between(start, now_ms()));
        tokio::time::sleep(if is_resumed { left.max(TIME_TO_COLLECT) } else { left }).await;
    }

    /// Whether `time` is more than `timeout` after `start`.
    pub(crate) fn is_late(&self, timeout: Option<Duration>, start: i64, time: i64) -> bool {
        timeout.is_some_and(|timeout| self.time_between(start, time) > timeout)
    }

    fn time_between(&self, start: i64, end: i64) -> Duration {
        match self.store.clock() {
            Ok(clock) => clock.age_of(start).saturating_sub(clock.age_of(end)),
            // A timeout must act even when the database has failed.
            Err(_) => Duration::from_millis(end.saturating_sub(start).try_into().unwrap_or(0)),
        }
    }
}
