//! The disk monitor. It keeps each disk above its floor of bytes and inodes, and each job within its own limit.
//!
//! Invariant: it evicts before it stops anything, and then stops only a job whose own use explains the shortfall.

use std::path::Path;
use std::sync::Arc;

use berth_cache::Keep;
use berth_engine::Footprint;
use berth_job::state::EarlyEnd;
use berth_job::units::Size;
use berth_runner::{EvictionGoal, Node, device_of};

use super::{footprint, old_logs};
use crate::Result;
use crate::active::DiskLimit;
use crate::disks::DiskState;
use crate::roster::Roster;

/// The least that a job must have written to be stopped for a low disk. Stopping one with less would free nothing.
const MIN_BLAMED: Footprint = Footprint { bytes: 16 << 20, inodes: 100 };
/// What an empty file counts as against a limit, since a disk has only so many inodes.
const BYTES_PER_INODE: u64 = 4096;

/// Checks the disks of the node's folder, of the cache and, with `asks_engine`, of the engine.
pub(super) async fn guard_floors(roster: Arc<Roster>, asks_engine: bool) -> Result<()> {
    let node = roster.node();
    let of_engine = if asks_engine { node.engine.storage_root().await } else { None };
    let mut seen = Vec::new();
    for disk in [node.home.path(), node.artifacts.cache.root()].into_iter().chain(of_engine) {
        if !DiskState::read(&node, disk).is_low() || seen.contains(&device_of(disk)) {
            continue;
        }
        seen.push(device_of(disk));
        // A job must be stopped even if eviction fails.
        if let Err(cause) = evict(&node, disk).await {
            tracing::warn!("cannot evict: {cause}");
        }
        stop_the_cause(&roster, &node, disk).await?;
    }
    Ok(())
}

/// Frees space on a low disk. The cache goes before old logs, since it can be fetched again.
async fn evict(node: &Node, disk: &Path) -> Result<()> {
    let shortfall = || DiskState::read(node, disk).shortfall();
    let engine = Some(&node.engine);
    let of_cache = node.artifacts.make_room(engine, disk, shortfall().bytes, &Keep::default()).await;
    if shortfall().bytes > 0 && device_of(disk) == device_of(node.home.path()) {
        tokio::task::block_in_place(|| old_logs::evict(&node.store, || shortfall().bytes > 0))?;
    }
    // Nothing tells how many inodes an item has, so they go one at a time.
    while shortfall().inodes > 0 {
        let evicted = node.artifacts.evict(engine, &EvictionGoal::room(disk, 1), &Keep::default()).await?;
        if evicted.resources.is_empty() && evicted.images.is_empty() {
            break;
        }
    }
    of_cache
}

/// Whether a job's use is why a disk is low: it is much of what is missing, or more than all that is left.
fn explains(used: u64, minimum: u64, shortfall: u64, free: u64) -> bool {
    shortfall > 0 && used >= minimum && (used >= shortfall / 2 || used >= free)
}

async fn stop_the_cause(roster: &Roster, node: &Node, disk: &Path) -> Result<()> {
    let mut writers = Vec::new();
    for job in node.store.uncleaned_jobs(&node.engine.key())? {
        if DiskState::read(node, disk).is_low() && node.store.is_active(&job)? {
            let used = footprint::of_job(node, &job, Some(disk)).await?;
            let stated = node.store.reservation_of(&job)?.unwrap_or_default().capacity.disk;
            writers.push((job, used, stated));
        }
    }
    // Such a job cannot be stopped, but no other may be stopped in its place. Its logs are evicted once they are sent.
    for job in node.store.jobs_in_delivery()?.into_iter().filter(|_| device_of(disk) == device_of(node.home.path())) {
        let used = footprint::of_folders(vec![node.home.job(&job)]).await;
        writers.push((job, used, 0));
    }
    let state = DiskState::read(node, disk);
    let shortfall = state.shortfall();
    // Among the jobs that explain it, one that keeps to what it has stated comes last.
    let of_bytes = writers
        .iter()
        .filter(|(_, used, _)| explains(used.bytes, MIN_BLAMED.bytes, shortfall.bytes, state.free.bytes))
        .max_by_key(|(_, used, stated)| (used.bytes > *stated, used.bytes));
    let of_inodes = writers
        .iter()
        .filter(|(_, used, _)| explains(used.inodes, MIN_BLAMED.inodes, shortfall.inodes, state.free.inodes))
        .max_by_key(|(_, used, _)| used.inodes);
    let place = disk.display();
    let (job, cause) = match (of_bytes, of_inodes) {
        (Some((job, used, _)), _) => {
            let floor = Size(state.floor.bytes);
            (
                job,
                format!(
                    "less than {floor} is free for {place} (`cache.min-free`), and it has written most, {}",
                    Size(used.bytes)
                ),
            )
        }
        (None, Some((job, used, _))) => {
            let floor = state.floor.inodes;
            (
                job,
                format!("fewer than {floor} inodes are free for {place}, and it has made most files, {}", used.inodes),
            )
        }
        (None, None) => return Ok(()),
    };
    if let Some(active) = roster.get(job).filter(|active| active.is_running()) {
        active.control.fail(EarlyEnd::OutOfSpace, format!("the job was stopped: {cause}"));
    }
    Ok(())
}

/// Stops each job that has written more than its own limit.
pub(super) async fn enforce_limits(roster: Arc<Roster>) -> Result<()> {
    let size = |used: Footprint| used.bytes.max(used.inodes.saturating_mul(BYTES_PER_INODE));
    for active in roster.running() {
        let node = &active.node;
        let error = match active.disk_limit.get().copied() {
            None => continue,
            Some(DiskLimit::Stated(limit)) => {
                let used = size(footprint::of_job(node, &active.id, None).await?);
                (used > limit).then(|| {
                    format!(
                        "the job was stopped: it has written {}, and its ops state a `disk` of {}",
                        Size(used),
                        Size(limit)
                    )
                })
            }
            Some(DiskLimit::TaskFolder(limit)) => {
                let used = size(footprint::of_folders(vec![node.artifacts.cache.task_of(&active.id)]).await);
                (used > limit)
                    .then(|| format!("the work folder passed this node's `flashml.max-disk` of {}", Size(limit)))
            }
        };
        if let Some(error) = error {
            active.control.fail(EarlyEnd::OutOfSpace, error);
        }
    }
    Ok(())
}
