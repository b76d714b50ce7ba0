//! Removes what jobs leave on the engine, and sweeps up after processes that died.
//!
//! Invariant: a job is touched only while its lock is held, so never one whose process lives; and a daemon's job
//! is never touched before it has ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_cache::Keep;
use berth_data::Volumes;
use berth_engine::{Engine, Footprint, OwnedContainer};
use berth_job::{Code, Diagnostic};
use berth_store::{Home, Recovery, Store, StoreError};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::artifacts::Evicted;
use crate::{ArtifactStore, EvictionGoal, NetworkPool, salvage};

/// What a prune removed, or would.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Pruned {
    /// The ids of jobs whose processes had died.
    pub jobs: Vec<String>,
    /// The idle networks.
    pub networks: Vec<String>,
    #[serde(flatten)]
    pub evicted: Evicted,
}

impl ArtifactStore {
    /// Evicts all that nothing uses.
    pub async fn prune(&self, engine: Option<&Engine>, is_dry_run: bool) -> Result<Pruned, Diagnostic> {
        let evicted = self.evict(engine, &EvictionGoal::everything(is_dry_run), &Keep::default()).await?;
        Ok(Pruned { jobs: Vec::new(), networks: Vec::new(), evicted })
    }
}

/// Removes what jobs have made on one engine.
#[derive(Clone)]
pub struct Cleaner {
    home: Home,
    store: Arc<Store>,
    artifacts: Arc<ArtifactStore>,
    networks: NetworkPool,
    pub(crate) engine: Engine,
}

impl Cleaner {
    pub(crate) fn new(artifacts: Arc<ArtifactStore>, networks: NetworkPool, engine: Engine) -> Self {
        let store = artifacts.store.clone();
        Self { home: store.home().clone(), store, artifacts, networks, engine }
    }

    fn volumes(&self) -> Volumes<'_> {
        Volumes { store: &self.store, engine: &self.engine }
    }

    /// Removes all that is left of a job that has ended. The caller holds the job's lock.
    ///
    /// A container that holds an output stays, and so do the job's volumes and writable copies, which it may mount.
    pub async fn remove_all(&self, job: &str) -> Result<(), Diagnostic> {
        let is_holding = self.remove_containers(job).await?;
        self.finish_cleaning(job, is_holding).await
    }

    /// Removes the job's containers that hold no output. Gives whether any stays.
    pub(crate) async fn remove_containers(&self, job: &str) -> Result<bool, Diagnostic> {
        salvage::collect_outputs(&self.artifacts, &self.engine, job).await?;
        let held = self.store.held_containers(Some(job))?;
        let containers = self.engine.owned_containers(Some(job)).await?;
        // Something may be reading a held output through a file holder.
        let stays = |it: &OwnedContainer| held.contains(&it.id) || (it.is_file_holder() && !held.is_empty());
        let spare = containers.iter().filter(|container| !stays(container));
        try_join_all(spare.map(|container| self.engine.remove_container(&container.id))).await?;
        for container in containers.iter().filter(|it| held.contains(&it.id) && !it.is_set_aside()) {
            if let Err(cause) = self.engine.set_aside(job, &container.id).await {
                tracing::warn!(job, "cannot rename a container that holds an output: {cause}");
            }
        }
        Ok(!held.is_empty())
    }

    /// Removes the volumes and writable copies of a job whose containers are gone, and marks the job as cleaned.
    pub(crate) async fn release(&self, job: &str) -> Result<(), Diagnostic> {
        let volumes = self.store.journalled_volumes(job)?;
        try_join_all(volumes.iter().map(|volume| self.engine.remove_volume(volume))).await?;
        self.measure_kept_volumes(job).await;
        // Files that cannot be removed must not keep the network leased.
        let removed = self.remove_writable_copies(job).await;
        self.store.mark_cleaned(job)?;
        removed
    }

    /// Releases a job whose spare containers are gone. If a container `is_holding` one of its outputs, the job keeps its
    /// volumes and copies, and is only partly cleaned.
    async fn finish_cleaning(&self, job: &str, is_holding: bool) -> Result<(), Diagnostic> {
        if !is_holding {
            return self.release(job).await;
        }
        self.measure_kept_volumes(job).await;
        if let Err(cause) = self.measure_held(job).await {
            tracing::warn!(job, "cannot measure the containers that hold its outputs: {cause}");
        }
        Ok(self.store.mark_partly_cleaned(job)?)
    }

    async fn measure_kept_volumes(&self, job: &str) {
        if let Err(cause) = self.volumes().measure_after(job).await {
            tracing::warn!(job, "cannot measure its kept volumes: {cause}");
        }
    }

    /// Counts all that stays with a job's held outputs as the first one's size, so that its owner answers for it.
    async fn measure_held(&self, job: &str) -> Result<(), Diagnostic> {
        let kept = Vec::from_iter(self.store.volumes_of_job(job)?.into_iter().map(|kept| kept.volume));
        let on_engine = self.engine.footprint_of(job, &self.store.journalled_volumes(job)?, &kept, &[]).await?;
        let copies = tokio::task::block_in_place(|| Footprint::of(&self.artifacts.cache.work_of(job)));
        let mut held = self.store.outputs_of_job(job)?.into_iter().filter(|output| output.container.is_some());
        let Some(first) = held.next() else { return Ok(()) };
        let in_all = on_engine.stored.plus(copies).bytes.saturating_add(self.store.pinned_bytes(job)?);
        let bytes = held.fold(in_all, |left, other| left.saturating_sub(other.bytes));
        Ok(self.store.resize_output(&first.id, bytes).or_else(StoreError::unless_full)?)
    }

    async fn remove_writable_copies(&self, job: &str) -> Result<(), Diagnostic> {
        let cache = &self.artifacts.cache;
        let remove = || tokio::task::block_in_place(|| cache.remove_work_of(job));
        if remove().is_ok() {
            return Ok(());
        }
        // Only root can remove all that a container made there.
        self.engine.empty_folder(job, &cache.as_engine_sees(&cache.work_of(job))).await?;
        Ok(remove()?)
    }

    /// Sweeps every job that may have left something on the engine. Returns the ids of those whose process had died.
    pub async fn sweep(&self) -> Result<Vec<String>, Diagnostic> {
        let mut suspects: BTreeSet<String> = self.store.uncleaned_jobs(&self.engine.key())?.into_iter().collect();
        suspects.extend(self.store.foreground_jobs_in_delivery()?);
        // The engine may finish a create after the process that asked for it has died and been swept.
        let containers = self.engine.owned_containers(None).await?;
        let held = self.store.held_containers(None)?;
        suspects.extend(containers.into_iter().filter(|it| !held.contains(&it.id)).map(|container| container.job));
        for job in self.store.partly_cleaned_jobs(&self.engine.key())? {
            if self.store.held_containers(Some(&job))?.is_empty() {
                suspects.insert(job);
            }
        }
        let mut swept = Vec::new();
        let mut first_error = None;
        for job in suspects {
            match self.sweep_job(&job).await {
                Ok(was_dead) => swept.extend(was_dead.then_some(job)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(swept), Err)
    }

    /// Removes the volumes of jobs that are cleaned up or unknown, and kept ones whose removal was cut short.
    pub async fn sweep_volumes(&self) -> Result<(), Diagnostic> {
        // The volumes are listed first, since a job is recorded before its volume is made.
        let volumes = self.engine.owned_volumes().await?;
        let mut busy = self.store.uncleaned_jobs(&self.engine.key())?;
        busy.extend(self.store.partly_cleaned_jobs(&self.engine.key())?);
        for (volume, _) in volumes.iter().filter(|(_, job)| !busy.contains(job)) {
            self.engine.remove_volume(volume).await?;
        }
        self.volumes().sweep().await
    }

    /// Removes what is left of a job, unless it goes on. Gives whether its process had died.
    pub async fn sweep_job(&self, job: &str) -> Result<bool, Diagnostic> {
        let Some(record) = self.store.job(job)? else {
            // A job is recorded before anything is made for it, so nothing is waiting for these.
            return self.remove_containers(job).await.map(|_| false);
        };
        let lock = (!record.awaits_daemon()).then(|| self.home.lock_job(job)).transpose()?;
        let Some(_lock) = lock.flatten() else { return Ok(false) };
        // With its lock held the job looks alive, and its addresses may be another's by now.
        self.store.remove_routes(job)?;
        // The job may have ended while its lock was being taken.
        let was_dead = self.store.job(job)?.is_some_and(|record| record.flow.outcome.is_none());
        let record_end = || self.store.change_job(job, berth_store::abandon);
        // On a full disk, what the job has left may have to go before its end can be recorded.
        let is_unrecorded = was_dead && record_end().is_err();
        let is_holding = self.remove_containers(job).await?;
        let released = self.finish_cleaning(job, is_holding).await;
        if is_unrecorded {
            record_end()?;
        }
        released.map(|()| was_dead)
    }

    /// Removes the containers that hold an ended job's outputs, if it has any, with all that they mount.
    pub async fn remove_held_outputs(&self, job: &str) -> Result<(), Diagnostic> {
        if self.store.is_partly_cleaned(job, &self.engine.key())? {
            berth_data::remove_outputs_of(&self.store, job).await?;
            self.sweep_job(job).await?;
        }
        Ok(())
    }

    /// Removes a job that no process holds, with its logs. One that is unknown is no error.
    pub async fn forget(&self, job: &str) -> Result<(), Diagnostic> {
        if self.home.is_job_alive(job) || self.store.job(job)?.is_some_and(|record| record.recovery == Recovery::Resume)
        {
            return Err(Diagnostic::new(Code::Conflict, format!("job {job} is another process's")));
        }
        if self.store.uncleaned_jobs(&self.engine.key())?.iter().any(|other| other == job) {
            self.sweep_job(job).await?;
        }
        let removed =
            [self.home.outputs(job), self.home.job(job)].iter().try_for_each(|it| berth_cache::remove_tree(it));
        removed.map_err(|cause| {
            Diagnostic::new(Code::Storage, format!("cannot remove the files of job {job}: {cause}"))
        })?;
        Ok(self.store.forget_jobs(&[job.into()])?)
    }

    /// Sweeps, removes the pool's idle networks with their firewall rules, and evicts all that nothing uses.
    pub async fn prune(&self, is_dry_run: bool) -> Result<Pruned, Diagnostic> {
        if is_dry_run {
            let mut jobs = self.store.uncleaned_jobs(&self.engine.key())?;
            let networks = self.store.idle_networks(&self.engine.key())?;
            jobs.retain(|job| !self.store.is_active(job).unwrap_or(true));
            return Ok(Pruned { jobs, networks, ..self.artifacts.prune(Some(&self.engine), true).await? });
        }
        let evicted_first = self.artifacts.make_room_to_record(&self.engine).await?;
        let jobs = self.sweep().await?;
        self.sweep_volumes().await?;
        let networks = self.networks.prune().await?;
        self.engine.remove_helper_image().await?;
        let evicted = evicted_first.and(self.artifacts.prune(Some(&self.engine), false).await?.evicted);
        Ok(Pruned { jobs, networks, evicted })
    }
}
