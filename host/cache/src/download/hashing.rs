//! Hashes a file while its ranges arrive, by reading back what was just written and is still in memory.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use berth_store::Blob;
use tokio_util::sync::CancellationToken;

use super::ranged::{MAX_RANGE, Ranges};
use crate::digest::Hasher;
use crate::{FetchError, Result};

const READ_BYTES: u64 = 256 << 10;
/// How far beyond a busy hasher a range may begin.
const MAX_LEAD: u64 = 6 * MAX_RANGE;

impl Ranges {
    /// The end of the part of the file that has no gap.
    fn whole_up_to(&self) -> u64 {
        self.first_missing().map_or(self.size, |(_, start)| start)
    }

    pub(super) async fn hash(self: &Arc<Self>) -> Result<Blob> {
        let mut hasher = Hasher::new(self.download.requester.remote.digest.as_ref(), Some(self.size));
        let abandoned = CancellationToken::new();
        let _when_dropped = abandoned.clone().drop_guard();
        while hasher.bytes < self.size {
            if self.whole_up_to() == hasher.bytes {
                self.grew.notified().await;
            } else if self.size <= READ_BYTES {
                hasher = self.catch_up(hasher, &abandoned)?;
            } else {
                // Hash on a thread: as one task among the connections it would fall behind, and finish long after them.
                let this = self.clone();
                let abandoned = abandoned.clone();
                hasher = tokio::task::spawn_blocking(move || this.catch_up(hasher, &abandoned)).await??;
            }
        }
        hasher.finish()
    }

    /// Hashes until the next byte is missing. Blocks.
    fn catch_up(&self, mut hasher: Hasher, abandoned: &CancellationToken) -> Result<Hasher> {
        let download = &self.download;
        let mut buffer = Vec::new();
        while !abandoned.is_cancelled()
            && let length @ 1.. = (self.whole_up_to() - hasher.bytes).min(READ_BYTES)
        {
            buffer.resize(usize::try_from(length).unwrap_or(0), 0);
            download.file.read_exact_at(&mut buffer, hasher.bytes).map_err(FetchError::io(&download.path))?;
            hasher.update(&buffer);
            // Those that wait are woken once for each range's worth.
            self.hashed.send_if_modified(|hashed| {
                let before = std::mem::replace(hashed, hasher.bytes);
                before / MAX_RANGE != hasher.bytes / MAX_RANGE
            });
        }
        Ok(hasher)
    }

    /// Holds back the range that begins at `start` while the hasher is what the download waits for. On a fast line the
    /// connections would otherwise take its CPU, and leave it most of the file to do alone at the end.
    pub(super) async fn give_way_to_hasher(&self, start: u64) {
        let may_begin = |hashed: &u64| {
            // What an earlier download has left is hashed beside this one's ranges.
            *hashed < self.resumed_up_to || start <= hashed + MAX_LEAD || self.whole_up_to() <= hashed + 2 * MAX_RANGE
        };
        self.hashed.subscribe().wait_for(may_begin).await.ok();
    }
}
