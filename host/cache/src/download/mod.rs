//! Fetches one file: from peers if they have it, in parallel ranges where its version can be pinned, and otherwise in one
//! stream.

mod etag;
mod hashing;
mod peers;
mod presigned;
mod ranged;
mod request;
mod resume;
mod retry;
mod stream;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use berth_store::Blob;

pub(crate) use self::request::RangeRequester;
pub(crate) use self::retry::Tries;
use crate::error::Hint;
use crate::peers::{Offer, Swarm};
use crate::progress::DownloadProgress;
use crate::{FetchError, FetchErrorKind, Result};

/// A file's part in the fleet's download of its resource, if it has one.
pub(crate) type Shared = Option<(Arc<Swarm>, Arc<Offer>)>;

pub(crate) struct Download {
    pub requester: RangeRequester,
    pub file: File,
    pub path: PathBuf,
    /// Whether another process may take up what this one leaves.
    pub is_resumable: bool,
    pub progress: Arc<DownloadProgress>,
    pub shared: Shared,
    /// What this download has added to `progress.done`.
    pub counted: AtomicU64,
}

impl Download {
    pub async fn run(self: &Arc<Self>) -> Result<Blob> {
        if let Some(blob) = self.via_peers().await? {
            return Ok(blob);
        }
        let first = self.attempt().await;
        if !first.as_ref().is_err_and(|error| error.kind == FetchErrorKind::Corrupt) {
            return first;
        }
        // The fault may have been in transit, or in what an earlier process left.
        self.attempt().await
    }

    async fn attempt(self: &Arc<Self>) -> Result<Blob> {
        let remote = &self.requester.remote;
        let is_pinned = remote.digest.is_some() || remote.etag.is_some();
        let in_ranges = match remote.size.filter(|size| *size > 0 && is_pinned && remote.method == "GET") {
            Some(size) => self.in_ranges(size, None).await.transpose(),
            None => None,
        };
        let outcome = match in_ranges {
            Some(outcome) => outcome,
            None => self.in_one_stream().await,
        };
        let outcome = match outcome {
            Err(mismatch) if mismatch.hint == Hint::OtherSize => self.in_another_form(mismatch).await,
            other => other,
        };
        if outcome.as_ref().is_err_and(|error| matches!(error.kind, FetchErrorKind::Corrupt | FetchErrorKind::Changed))
        {
            self.start_over()?;
        }
        outcome
    }

    /// Takes these bytes of the file as done.
    fn count(&self, range: Range<u64>) {
        self.counted.fetch_add(range.end - range.start, Relaxed);
        self.progress.done.fetch_add(range.end - range.start, Relaxed);
        if let Some((_, offer)) = &self.shared {
            offer.add(range);
        }
    }

    fn forget_count(&self) {
        self.progress.done.fetch_sub(self.counted.swap(0, Relaxed), Relaxed);
        if let Some((_, offer)) = &self.shared {
            offer.begin(&self.path);
        }
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(FetchError::io(&self.path))?;
        self.count(offset..offset + bytes.len() as u64);
        self.progress.received.fetch_add(bytes.len() as u64, Relaxed);
        Ok(())
    }

    fn start_over(&self) -> Result<()> {
        self.forget_count();
        self.forget_state();
        self.file.set_len(0).map_err(FetchError::io(&self.path))
    }
}
