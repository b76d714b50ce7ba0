//! Whether a job is waiting for a download. One that nobody waits for gives way to those that are waited for.
//!
//! A download that began ahead of time becomes urgent once a job waits for it, in this process, in another or on a peer.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// How long a download stays urgent after the last sign that someone waits for it.
const WANTED_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Urgency {
    is_urgent: AtomicBool,
    /// When a peer last asked for a job that waits.
    wanted_at: Mutex<Option<Instant>>,
    /// The lock files that the download holds. A waiter marks one with a modification time in the future.
    pub locks: Mutex<Vec<PathBuf>>,
}

/// Tells whoever holds the lock at `path` that a job waits for it.
pub(crate) fn mark_wanted(path: &Path) {
    File::open(path).and_then(|lock| lock.set_modified(SystemTime::now() + WANTED_TIME)).ok();
}

fn is_marked(path: &Path) -> bool {
    path.metadata().and_then(|found| found.modified()).is_ok_and(|time| time > SystemTime::now())
}

impl Urgency {
    pub fn is_urgent(&self) -> bool {
        self.is_urgent.load(Relaxed)
    }

    pub fn note_waiting_peer(&self) {
        *self.wanted_at.lock() = Some(Instant::now());
    }

    /// Looks again at who waits. `is_own_job_waiting` is what the download's owner says.
    pub fn refresh(&self, is_own_job_waiting: bool) {
        let is_peer_waiting = || self.wanted_at.lock().is_some_and(|time| time.elapsed() < WANTED_TIME);
        let is_urgent = is_own_job_waiting || is_peer_waiting() || self.locks.lock().iter().any(|path| is_marked(path));
        self.is_urgent.store(is_urgent, Relaxed);
    }
}
