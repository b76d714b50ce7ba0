//! Removes the blobs that no job and no transfer needs, least recently used first.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::time::{SystemTime, UNIX_EPOCH};

use berth_job::Diagnostic;

use super::slots::Reservation;
use super::{Allowance, OwnerStore, UploadStore};
use crate::{Blob, Digest, Result, diagnostic_of, manifest};

const MAX_BLOBS_OF_OWNER: u64 = 500_000;

/// Blobs of one store that were last used together, and that nothing needs.
pub struct IdleBlobs {
    store: OwnerStore,
    used_at: SystemTime,
    blobs: Vec<Blob>,
}

/// What some blobs count as against a store's limits.
#[derive(Clone, Copy, Default)]
struct Load {
    bytes: u64,
    blobs: u64,
}

impl Load {
    fn with(self, bytes: u64, blobs: u64) -> Self {
        Self { bytes: self.bytes.saturating_add(bytes), blobs: self.blobs.saturating_add(blobs) }
    }

    fn with_all<'a>(self, blobs: impl IntoIterator<Item = &'a Blob>) -> Self {
        blobs.into_iter().fold(self, |load, blob| load.with(blob.counted_bytes(), 1))
    }

    fn fits(self, allowance: &Allowance) -> bool {
        self.bytes <= allowance.limit && self.blobs <= MAX_BLOBS_OF_OWNER
    }
}

impl IdleBlobs {
    /// What to call them in a list of what was evicted.
    pub fn name(&self) -> String {
        format!("files that {} uploaded", self.store.name.split('@').next().unwrap_or_default())
    }

    /// Their last use, in Unix milliseconds.
    pub fn used_at(&self) -> i64 {
        self.used_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
    }

    pub fn bytes(&self) -> u64 {
        self.blobs.iter().map(|blob| blob.size).sum()
    }

    /// Removes those that nothing has used since they were listed, and gives their size. Blocks.
    pub fn remove(&self) -> Result<u64> {
        let _lock = self.store.lock().map_err(diagnostic_of)?;
        let mut freed = 0;
        for blob in &self.blobs {
            let path = self.store.path_of(blob.sha256);
            if path.metadata().and_then(|found| found.modified()).is_ok_and(|time| time == self.used_at) {
                fs::remove_file(path).map_err(diagnostic_of)?;
                freed += blob.size;
            }
        }
        Ok(freed)
    }
}

impl UploadStore {
    /// The size of all that may be evicted. Blocks.
    pub fn idle_bytes(&self) -> Result<u64> {
        Ok(self.idle_blobs()?.iter().map(IdleBlobs::bytes).sum())
    }

    /// All that may be evicted. Blocks.
    pub fn idle_blobs(&self) -> Result<Vec<IdleBlobs>> {
        let mut idle = Vec::new();
        for folder in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let store = self.named(folder.file_name().to_string_lossy().into());
            if !store.blobs().is_dir() {
                continue;
            }
            let _lock = store.lock().map_err(diagnostic_of)?;
            let needed = store.needed(&store.reservations())?;
            let mut by_use = BTreeMap::<SystemTime, Vec<Blob>>::new();
            for (used_at, blob) in store.list().map_err(diagnostic_of)? {
                if !needed.contains(&blob.sha256) {
                    by_use.entry(used_at).or_default().push(blob);
                }
            }
            idle.extend(by_use.into_iter().map(|(used_at, blobs)| IdleBlobs { store: store.clone(), used_at, blobs }));
        }
        Ok(idle)
    }
}

impl OwnerStore {
    /// The blobs in the store, each with its last use.
    fn list(&self) -> io::Result<Vec<(SystemTime, Blob)>> {
        let describe = |file: fs::DirEntry| {
            let found = file.metadata().ok()?;
            Some((found.modified().ok()?, Blob { sha256: file.file_name().to_str()?.parse().ok()?, size: found.len() }))
        };
        Ok(fs::read_dir(self.blobs())?.flatten().filter_map(describe).collect())
    }

    /// The blobs that jobs and transfers need.
    fn needed(&self, transfers: &[Reservation]) -> Result<HashSet<Digest>> {
        let of_jobs = self.store.uploads_in_use(&self.name)?.into_iter().filter_map(|id| id.parse().ok());
        let mut needed = HashSet::new();
        for id in of_jobs.chain(transfers.iter().map(|transfer| transfer.upload)) {
            let manifest = match File::open(self.path_of(id)) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                other => BufReader::new(other.map_err(diagnostic_of)?),
            };
            let files = manifest::entries(manifest).map_while(Result::ok).filter_map(|entry| entry.file);
            needed.extend(files.map(|blob| blob.sha256).chain([id]));
        }
        Ok(needed)
    }

    /// Evicts from this store until `more` fits in it, and never one of `spared`. If it cannot fit, nothing is evicted.
    /// The caller has the lock.
    pub(super) fn make_fit(&self, more: Reservation, spared: &[Blob], allowance: &Allowance) -> Result<()> {
        if more.blobs == 0 {
            return Ok(());
        }
        let transfers = self.reservations();
        let incoming = transfers.iter().chain([&more]).fold(Load::default(), |load, it| load.with(it.bytes, it.blobs));
        let stored = self.list().map_err(diagnostic_of)?;
        if incoming.with_all(stored.iter().map(|(_, blob)| blob)).fits(allowance) {
            return Ok(());
        }
        let mut needed = self.needed(&transfers)?;
        needed.extend(spared.iter().map(|blob| blob.sha256));
        let (kept, mut idle): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|(_, blob)| needed.contains(&blob.sha256));
        let mut load = incoming.with_all(kept.iter().map(|(_, blob)| blob));
        if load.blobs > MAX_BLOBS_OF_OWNER {
            let message = "with those of the owner's jobs that have not ended, the uploads have over 500,000 files";
            return Err(Diagnostic::invalid(message, "wait for those jobs, or pack the files in an archive"));
        }
        if !load.fits(allowance) {
            return Err(allowance.refusal("with those of jobs that have not ended, the uploads have", load.bytes));
        }
        idle.sort_unstable();
        for (_, blob) in idle.iter().rev() {
            load = load.with_all([blob]);
            if !load.fits(allowance) {
                fs::remove_file(self.path_of(blob.sha256)).map_err(diagnostic_of)?;
            }
        }
        Ok(())
    }
}
