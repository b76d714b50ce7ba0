//! The files that this process is downloading, as far as peers can have them already.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use berth_store::Blob;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::spans::Spans;
use crate::progress::DownloadProgress;

/// What the offers of one download of a resource have in common.
pub(super) struct Standing {
    /// It is 0 until the fleet has answered. Only a later download can have found this one by then.
    pub rank: AtomicU64,
    pub progress: Arc<DownloadProgress>,
}

#[derive(Default)]
pub(super) enum OfferState {
    /// Its turn has not come.
    #[default]
    Expected,
    Arriving(PathBuf, Spans),
    Whole(PathBuf, Blob),
}

/// One file of a download.
pub(crate) struct Offer {
    pub key: String,
    pub(super) size: u64,
    pub(super) standing: Arc<Standing>,
    pub(super) state: Mutex<OfferState>,
    pub(super) changed: Notify,
}

impl Offer {
    pub(super) fn new(key: String, size: u64, standing: Arc<Standing>) -> Self {
        Self { key, size, standing, state: Mutex::default(), changed: Notify::new() }
    }

    /// Says that the file is written at `path`, and that nothing of it counts yet.
    pub fn begin(&self, path: &Path) {
        *self.state.lock() = OfferState::Arriving(path.into(), Spans::default());
    }

    pub fn add(&self, range: Range<u64>) {
        if let OfferState::Arriving(_, spans) = &mut *self.state.lock() {
            spans.add(range);
        }
        self.changed.notify_waiters();
    }

    /// Says that the file has been checked, and is at `path` now.
    pub fn finish(&self, path: &Path, blob: &Blob) {
        *self.state.lock() = OfferState::Whole(path.into(), blob.clone());
        self.changed.notify_waiters();
    }

    /// Orders the offers of one file. Of two downloads in one process, only one writes it.
    pub(super) fn stage(&self) -> u8 {
        match *self.state.lock() {
            OfferState::Expected => 0,
            OfferState::Arriving(..) => 1,
            OfferState::Whole(..) => 2,
        }
    }

    /// Whether the download with this rank may have the file, or wait for it.
    pub(super) fn is_open_to(&self, rank: u64) -> bool {
        matches!(*self.state.lock(), OfferState::Whole(..)) || self.standing.rank.load(Relaxed) < rank
    }
}
