//! Evicts the logs of jobs that have ended. The owner whose logs take most loses the oldest of them first.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use berth_job::state::Stream;
use berth_job::units::since_epoch;
use berth_store::Store;
use berth_store::log::{LogWriter, Origin};

use crate::Result;

/// The smallest log that is evicted. A smaller one would free next to nothing.
const MIN_EVICTED_BYTES: u64 = 1 << 20;
const NOTE: &str = "[berth: this log was removed, because the node's disk was nearly full]\n";

/// One owner's logs, oldest first.
#[derive(Default)]
struct OwnersLogs {
    files: VecDeque<(PathBuf, u64)>,
    bytes: u64,
}

/// Evicts for as long as `is_low` holds, and gives the bytes removed. A job keeps its state and its results. Blocks.
pub(super) fn evict(store: &Store, is_low: impl Fn() -> bool) -> Result<u64> {
    let mut by_owner = BTreeMap::<Option<String>, OwnersLogs>::new();
    for (job, owner) in store.jobs_with_evictable_logs()? {
        let logs = by_owner.entry(owner).or_default();
        for file in store.home().job(&job).read_dir().into_iter().flatten().flatten() {
            let bytes = file.metadata().map_or(0, |metadata| metadata.len());
            if bytes >= MIN_EVICTED_BYTES && file.path().extension().is_some_and(|extension| extension == "log") {
                logs.files.push_back((file.path(), bytes));
                logs.bytes += bytes;
            }
        }
    }
    let mut removed = 0;
    while is_low()
        && let Some(logs) = by_owner.values_mut().max_by_key(|logs| logs.bytes)
        && let Some((path, bytes)) = logs.files.pop_front()
    {
        logs.bytes -= bytes;
        match replace_with_note(&path) {
            Ok(()) => {
                tracing::warn!("removed {}, because the disk is nearly full", path.display());
                removed += bytes;
            }
            Err(cause) => tracing::warn!("cannot remove {}: {cause}", path.display()),
        }
    }
    Ok(removed)
}

/// Replaces a log with a note that it was evicted. A reader that has the log open keeps all of it.
fn replace_with_note(path: &Path) -> std::io::Result<()> {
    std::fs::remove_file(path)?;
    let mut log = LogWriter::append_to(path)?;
    log.write(Origin::default(), Stream::Nodeerr, since_epoch(), NOTE.as_bytes())?;
    log.flush()
}
