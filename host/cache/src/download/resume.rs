//! The record, beside a partial file, of the ranges that it lacks. It never counts a byte that is not yet on disk.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Download;
use super::ranged::Ranges;
use crate::{FetchError, Result};

/// How often a partial file is synced and recorded. Syncing as bytes come also leaves little to wait for at the end.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct State {
    /// The partial file's inode, which ties the record to that one file.
    inode: u64,
    gaps: Vec<Range<u64>>,
}

impl Download {
    fn state_path(&self) -> PathBuf {
        self.path.with_extension("state")
    }

    pub(crate) fn forget_state(&self) {
        if self.is_resumable {
            fs::remove_file(self.state_path()).ok();
        }
    }

    /// The ranges to fetch. A record that is missing or makes no sense means all of them.
    pub(super) fn resume(&self, size: u64) -> Result<Vec<Range<u64>>> {
        if self.is_resumable {
            if let Some(gaps) = self.recorded_gaps(size) {
                return Ok(gaps);
            }
            self.start_over()?;
            match fallocate(&self.file, FallocateFlags::empty(), 0, size) {
                Err(Errno::OPNOTSUPP) => self.file.set_len(size),
                reserved => reserved.map_err(Into::into),
            }
            .map_err(FetchError::io(&self.path))?;
        }
        Ok(std::iter::once(0..size).collect())
    }

    fn recorded_gaps(&self, size: u64) -> Option<Vec<Range<u64>>> {
        let file = self.file.metadata().ok()?;
        let record = fs::read(self.state_path()).ok()?;
        let State { inode, gaps } = serde_json::from_slice(&record).ok()?;
        let is_ordered = gaps.iter().flat_map(|gap| [gap.start, gap.end]).chain([size]).is_sorted();
        (inode == file.ino() && file.len() == size && is_ordered && gaps.iter().all(|gap| !gap.is_empty()))
            .then_some(gaps)
    }
}

impl Ranges {
    pub(super) fn checkpoint(&self) -> Result<()> {
        let mut gaps: Vec<Range<u64>> = Vec::new();
        for (&end, &start) in self.missing.lock().iter() {
            match gaps.last_mut().filter(|last| last.end == start) {
                Some(last) => last.end = end,
                None => gaps.push(start..end),
            }
        }
        let download = &self.download;
        let save = || {
            download.file.sync_data()?;
            if !self.may_record {
                return Ok(());
            }
            let draft = download.path.with_extension("draft");
            fs::write(&draft, serde_json::to_vec(&State { inode: download.file.metadata()?.ino(), gaps })?)?;
            fs::rename(draft, download.state_path())
        };
        save().map_err(FetchError::io(&download.path))
    }

    /// Writes checkpoints until `done` is cancelled, and returns with none still under way.
    pub(super) async fn keep_checkpointing(self: &Arc<Self>, done: &CancellationToken) -> Result<()> {
        let mut due = Instant::now() + CHECKPOINT_INTERVAL / 4;
        while self.download.is_resumable && done.run_until_cancelled(tokio::time::sleep_until(due)).await.is_some() {
            // The time counts from a sync's start, so a disk that is slower than the line is never left idle.
            due = Instant::now() + CHECKPOINT_INTERVAL;
            let this = self.clone();
            tokio::task::spawn_blocking(move || this.checkpoint()).await??;
        }
        Ok(())
    }
}
