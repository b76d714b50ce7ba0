//! Measures what one job takes on disk.

use std::path::{Path, PathBuf};

use berth_engine::Footprint;
use berth_runner::{Node, device_of};

use crate::Result;

pub(super) async fn of_folders(folders: Vec<PathBuf>) -> Footprint {
    let measure =
        move || folders.iter().map(|folder| Footprint::of(folder)).fold(Footprint::default(), Footprint::plus);
    tokio::task::spawn_blocking(measure).await.unwrap_or_default()
}

/// The job's logs, results, writable copies, task folder, containers, volumes and deleted open files. With `disk`, only
/// those on the same disk as that path.
pub(crate) async fn of_job(node: &Node, job: &str, disk: Option<&Path>) -> Result<Footprint> {
    let is_on_disk = |path: &Path| disk.is_none_or(|disk| device_of(path) == device_of(disk));
    let cache = &node.artifacts.cache;
    let mut folders = vec![node.home.job(job), cache.work_of(job), cache.task_of(job)];
    folders.retain(|folder| is_on_disk(folder));
    let in_folders = of_folders(folders).await;
    let own_disks = Vec::from_iter([node.home.path(), cache.root()].into_iter().filter_map(device_of));
    let on_engine = node.engine.footprint_of(job, &node.store.journalled_volumes(job)?, &own_disks).await?;
    let is_engines_disk = disk.is_none() || node.engine.storage_root().await.is_some_and(is_on_disk);
    // A deleted file is in a folder of the cache if the job has one mounted, and else on the engine's disk.
    let is_counted = |device: &u64| match own_disks.contains(device) {
        true => disk.is_none_or(|disk| device_of(disk) == Some(*device)),
        false => is_engines_disk,
    };
    let deleted =
        on_engine.deleted.into_iter().filter(|(device, _)| is_counted(device)).map(|(_, footprint)| footprint);
    Ok(deleted.chain(is_engines_disk.then_some(on_engine.stored)).fold(in_folders, Footprint::plus))
}
