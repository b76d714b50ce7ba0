//! When work ends: at a drain, at a hand-back, or after a set number of results.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// Ends the work of one loop, or of several together.
pub struct WorkControl {
    /// Claim no more, and finish. Unlike the manager's drain, this cannot be taken back.
    pub drain: CancellationToken,
    /// Comes after `drain`: kill what runs, and give it back.
    pub hand_back: CancellationToken,
    /// Has a permit for each result that is still wanted and that no task is working on.
    wanted: Arc<Semaphore>,
    results_left: AtomicU64,
    /// Whether the loop is `berth serve`'s, which starts it again after it has stopped for a fault.
    pub(crate) is_daemons: bool,
}

impl WorkControl {
    /// Makes the control. With `max_tasks`, the work drains once the sources have taken that many results.
    pub fn new(max_tasks: Option<NonZeroU64>) -> Self {
        let max_tasks = max_tasks.map_or(u64::MAX, NonZeroU64::get);
        let permits = usize::try_from(max_tasks).unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        Self {
            drain: CancellationToken::new(),
            hand_back: CancellationToken::new(),
            wanted: Semaphore::new(permits).into(),
            results_left: max_tasks.into(),
            is_daemons: false,
        }
    }

    pub(crate) fn for_daemon() -> Self {
        Self { is_daemons: true, ..Self::new(None) }
    }

    pub(crate) fn count_result(&self, permit: OwnedSemaphorePermit) {
        permit.forget();
        if self.results_left.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.drain.cancel();
        }
    }

    pub(crate) fn permit(&self) -> Option<OwnedSemaphorePermit> {
        self.wanted.clone().try_acquire_owned().ok()
    }
}
