//! Counts a resource's bytes, and turns them into events with a rate and the time left.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use berth_job::event::Transfer;

use crate::Owner;
use crate::urgency::Urgency;

const INTERVAL: Duration = Duration::from_millis(100);
/// How many intervals the download rate is averaged over.
const WINDOW: usize = 50;

#[derive(Default)]
pub(crate) struct DownloadProgress {
    /// The resource's name.
    pub name: String,
    /// The bytes that need no more work.
    pub done: AtomicU64,
    /// The bytes that came over the network.
    pub received: AtomicU64,
    /// How many of those came from peers.
    pub from_peers: AtomicU64,
    /// The resource's size in bytes, or 0 if it is unknown.
    pub total: AtomicU64,
    /// Whether this waits for another download. Each report clears it, so the waiter keeps setting it.
    pub is_waiting: AtomicBool,
    /// Each report brings this up to date.
    pub urgency: Urgency,
}

impl DownloadProgress {
    pub async fn report_for_ever(&self, owner: &dyn Owner) -> std::convert::Infallible {
        let mut samples = VecDeque::from([(Instant::now(), 0)]);
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.urgency.refresh(owner.is_waiting());
            let done_bytes = self.done.load(Relaxed);
            let received = self.received.load(Relaxed);
            let (since, before) = samples.front().copied().unwrap_or((Instant::now(), 0));
            samples.push_back((Instant::now(), received));
            samples.drain(..samples.len().saturating_sub(WINDOW));
            let rate = per_second(received - before, since.elapsed());
            let total_bytes = Some(self.total.load(Relaxed)).filter(|total| *total > 0);
            let activity = match (self.is_waiting.swap(false, Relaxed), rate) {
                (true, 0) => "Sharing a download",
                _ if received == 0 => "Resolving",
                _ => "Downloading",
            };
            owner.report(Transfer {
                name: self.name.clone(),
                activity: activity.into(),
                is_downloading: received > 0,
                done_bytes,
                total_bytes,
                bytes_per_second: Some(rate).filter(|_| received > 0),
                seconds_left: total_bytes.and_then(|total| total.saturating_sub(done_bytes).checked_div(rate)),
                finished: false,
            });
        }
    }
}

pub(crate) fn per_second(bytes: u64, time: Duration) -> u64 {
    u64::try_from(u128::from(bytes) * 1_000_000 / time.as_micros().max(1)).unwrap_or(u64::MAX)
}
