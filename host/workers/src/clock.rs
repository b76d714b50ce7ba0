//! Keeps a worker's times true when this machine's clock is set.
//!
//! A row's times are on this machine's clock, and the row also says how far the vendor's was from that. When the
//! distance changes, this machine's clock has jumped, and the times are moved with it. So an age is always the one that
//! the vendor bills for, and a clock that is steadily wrong does no harm.

use berth_job::units::{Span, now_ms};

use crate::clouds::Cloud;
use crate::locked::LockedWorker;
use crate::worker::Facts;
use crate::{Result, Worker, WorkerError, WorkerManager};

/// The largest difference that is no jump of the clock. A `Date` header has whole seconds, and takes a while to arrive.
const TOLERANCE_MS: u64 = 30_000;

impl Facts {
    /// By how many milliseconds this machine's clock has been set forward, if the vendor's is now `offset` ahead of it.
    pub(crate) fn clock_jump(&self, offset: i64) -> Option<i64> {
        // With no earlier reading, assume whatever makes the worker younger.
        let before = self.clock_offset.unwrap_or(offset.max(0));
        Some(before.saturating_sub(offset)).filter(|jump| jump.unsigned_abs() > TOLERANCE_MS)
    }

    /// Moves the times by the jump, if there was one, and gives that.
    pub(crate) fn follow_clock(&mut self, offset: i64, now: i64) -> Option<i64> {
        let jump = self.clock_jump(offset);
        self.clock_offset.get_or_insert(offset);
        let jump = jump?;
        let moved = |time: i64| time.saturating_add(jump).min(now);
        self.created_at = moved(self.created_at);
        self.changed_at = moved(self.changed_at);
        self.unanswered_since = self.unanswered_since.map(moved);
        self.clock_offset = Some(offset);
        Some(jump)
    }
}

impl WorkerManager {
    /// Makes a call for the sake of its reply's `Date`, and gives the offset. `None` if the vendor answers without one.
    pub(crate) async fn ask_for_time(&self, Cloud { provider, .. }: &Cloud, worker: &Worker) -> Result<Option<i64>> {
        self.patiently(|| async {
            let is_read = match worker.facts.handle(&worker.id) {
                Some(machine) => provider.read(&machine).await.is_ok(),
                None => false,
            };
            // A machine that the vendor fails to show must still be ended at its limit.
            let answer = if is_read { Ok(()) } else { provider.page(None).await.map(drop) };
            match provider.clock_offset() {
                Some(offset) => Ok(Some(offset)),
                None => answer.map(|()| None).map_err(WorkerError::from),
            }
        })
        .await
    }
}

impl LockedWorker<'_> {
    /// Corrects the row for a vendor's clock that is `offset` ahead. Says what was wrong, if anything was.
    pub fn follow_clock(&mut self, offset: i64) -> Result<Option<String>> {
        let now = now_ms();
        let is_first_reading = self.row.facts.clock_offset.is_none();
        let Some(jump) = self.row.facts.follow_clock(offset, now) else {
            return if is_first_reading { self.save().map(|()| None) } else { Ok(None) };
        };
        // A state that this process entered may have been stamped after the jump.
        if let Some(elapsed) = self.entered_at.and_then(|at| i64::try_from(at.elapsed().as_millis()).ok()) {
            self.row.facts.changed_at = now.saturating_sub(elapsed);
        }
        // Nothing tells on which side of the jump it was last touched, so its idle time starts anew.
        self.row.last_activity_at = now;
        self.manager.store().touch_worker(&self.row.id, now)?;
        self.save()?;
        let direction = if jump > 0 { "forward" } else { "back" };
        let amount = Span::seconds(jump.unsigned_abs().saturating_add(30_000) / 60_000 * 60);
        let cloud = &self.cloud.name;
        Ok(Some(format!("this machine's clock was set {direction} by about {amount}; its limits go by {cloud}'s")))
    }

    /// Corrects the row by the `Date` of the vendor's latest reply.
    pub fn follow_latest_reply(&mut self) -> Result<()> {
        if let Some(offset) = self.cloud.provider.clock_offset()
            && let Some(news) = self.follow_clock(offset)?
        {
            self.tell(&news);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;
    const DAY: i64 = 24 * HOUR;
    const RENTED: i64 = 1000 * DAY;

    /// A worker's age after an hour, if this machine's clock was ahead by `then` at the rent and is by `now`.
    fn age(then: i64, now: i64, is_offset_stored: bool) -> i64 {
        let clock_offset = is_offset_stored.then_some(-then);
        let mut facts = Facts { created_at: RENTED + then, clock_offset, ..Facts::default() };
        let time = RENTED + HOUR + now;
        facts.follow_clock(-now, time);
        assert_eq!(facts.follow_clock(-now, time), None, "it was moved twice");
        time - facts.created_at
    }

    #[test]
    fn an_age_is_the_vendors_however_the_clock_was_set() {
        for then in [-DAY, 0, DAY] {
            for now in [-DAY, 0, DAY] {
                assert_eq!(age(then, now, true), HOUR, "{then} {now}");
            }
        }
        assert_eq!(age(0, 2000, true), HOUR + 2000);
    }

    #[test]
    fn a_row_with_no_reading_is_never_made_older() {
        assert_eq!([age(0, 0, false), age(0, DAY, false), age(-DAY, -DAY, false)], [HOUR; 3]);
        assert_eq!(age(DAY, DAY, false), 0);
    }
}
