//! Guards the free-space floor while a job runs: first by evicting, then by stopping the job that has written most.
//!
//! Each process measures all of the node's jobs and stops only its own, so they need not talk to each other.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_cache::{Keep, disk_usage, free_bytes};
use berth_job::units::Size;

use super::eviction::device;
use crate::{Node, NodeError};

/// No event tells of a disk filling up.
const INTERVAL: Duration = Duration::from_millis(250);
const INTERVAL_WHILE_LOW: Duration = Duration::from_secs(2);
/// Asking an engine where its data lies costs as much as a short job.
const BEFORE_ASKING_ENGINE: Duration = Duration::from_secs(1);
/// Stopping a job that has written less would free nothing.
const LEAST_BLAMED_BYTES: u64 = 16 << 20;

impl Node {
    /// Ends, with the reason, when `job` must stop.
    pub(crate) async fn until_out_of_space(&self, job: &str) -> String {
        let (started, floor, mut pause) = (Instant::now(), self.stock.settings.min_free, INTERVAL);
        loop {
            tokio::time::sleep(std::mem::replace(&mut pause, INTERVAL)).await;
            let of_engine =
                if started.elapsed() > BEFORE_ASKING_ENGINE { self.engine.storage_root().await } else { None };
            for disk in [self.home.path(), self.stock.cache.root()].into_iter().chain(of_engine) {
                if self.shortfall(disk) == 0 {
                    continue;
                }
                pause = INTERVAL_WHILE_LOW;
                match self.blame(disk, job).await {
                    Ok(Some(bytes)) => {
                        let cause = format!("less than {floor} is free for {} (`cache.min-free`)", disk.display());
                        return format!("the job was stopped: {cause}, and it has written most, {}", Size(bytes));
                    }
                    Ok(None) => {}
                    Err(cause) => tracing::warn!("cannot guard the free space of {}: {cause}", disk.display()),
                }
            }
        }
    }

    fn shortfall(&self, disk: &Path) -> u64 {
        free_bytes(disk).map_or(0, |free| self.stock.settings.min_free.0.saturating_sub(free))
    }

    /// What `job` has written, if eviction was not enough and no job has written more.
    async fn blame(&self, disk: &Path, job: &str) -> Result<Option<u64>, NodeError> {
        // The job must be stopped even if eviction fails.
        if let Err(cause) = self.stock.make_room(Some(&self.engine), disk, self.shortfall(disk), &Keep::default()).await
        {
            tracing::warn!("cannot evict: {cause}");
        }
        let mut writers = Vec::new();
        for other in self.stock.store.uncleaned_jobs(&self.engine_key())? {
            if self.shortfall(disk) > 0 && self.home.is_job_alive(&other) {
                writers.push((self.written_by(&other, disk).await?, other));
            }
        }
        let most = writers.into_iter().max().filter(|(bytes, writer)| writer == job && *bytes >= LEAST_BLAMED_BYTES);
        Ok(most.map(|(bytes, _)| bytes).filter(|_| self.shortfall(disk) > 0))
    }

    async fn written_by(&self, job: &str, disk: &Path) -> Result<u64, NodeError> {
        let is_on_disk = |path: &Path| device(path) == device(disk);
        let (mut folders, mut bytes): (Vec<PathBuf>, _) =
            (vec![self.home.job(job), self.stock.cache.work_of(job), self.stock.cache.task_of(job)], 0);
        if self.engine.storage_root().await.is_some_and(is_on_disk) {
            let (in_containers, volumes) =
                self.engine.writes_of(job, &self.stock.store.journalled_volumes(job)?).await?;
            bytes += in_containers;
            folders.extend(volumes);
        }
        folders.retain(|folder| is_on_disk(folder));
        let measured =
            tokio::task::spawn_blocking(move || folders.iter().map(|folder| disk_usage(folder)).sum::<u64>());
        Ok(bytes + measured.await.unwrap_or(0))
    }
}
