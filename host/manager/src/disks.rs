//! The disks that jobs write to, and how much room they have.

use std::path::{Path, PathBuf};

use berth_engine::Footprint;
use berth_runner::{Node, device_of};

use crate::Result;

/// The inodes that are kept free, unless that is more than a twentieth of the disk's.
const MIN_FREE_INODES: u64 = 50_000;

/// One disk's figures at one time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct DiskState {
    pub free: Footprint,
    /// What must stay free.
    pub floor: Footprint,
}

impl DiskState {
    /// Reads the figures of the disk that holds `path`.
    /// A disk that cannot be read lacks nothing. One that makes inodes as it needs them reports none in all.
    pub fn read(node: &Node, path: &Path) -> Self {
        let Some(disk) = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok()) else {
            return Self::default();
        };
        Self {
            free: Footprint { bytes: disk.f_bavail.saturating_mul(disk.f_frsize), inodes: disk.f_favail },
            floor: Footprint { bytes: node.config.cache.min_free.0, inodes: MIN_FREE_INODES.min(disk.f_files / 20) },
        }
    }

    /// How far the disk is below its floor.
    pub fn shortfall(self) -> Footprint {
        Footprint {
            bytes: self.floor.bytes.saturating_sub(self.free.bytes),
            inodes: self.floor.inodes.saturating_sub(self.free.inodes),
        }
    }

    pub fn is_low(self) -> bool {
        self.shortfall() != Footprint::default()
    }
}

/// The bytes that jobs could write to their containers and volumes now, if the cache gave way.
pub(crate) async fn room_for_jobs(node: &Node) -> Result<u64> {
    let disk: PathBuf = node.engine.storage_root().await.unwrap_or(node.home.path()).into();
    let mut evictable = 0;
    if device_of(&disk) == device_of(node.artifacts.cache.root()) {
        evictable = node.store.trees()?.iter().filter(|(_, is_pinned)| !is_pinned).map(|(tree, _)| tree.bytes).sum();
        evictable += berth_store::blocking(|| node.artifacts.uploads().idle_bytes())?;
    }
    let state = DiskState::read(node, &disk);
    Ok(state.free.bytes.saturating_add(evictable).saturating_sub(state.floor.bytes))
}
