//! Removes what jobs leave on the engine, and sweeps up after processes that died.
//!
//! Invariant: a job is touched only while its lock is held, so never one whose process lives; and a daemon's job
//! is never touched before it has ended.

use std::collections::BTreeSet;

use berth_cache::Keep;
use berth_engine::Engine;
use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;
use berth_store::{Home, JobRecord, Store, StoreError};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::stock::{Evicted, Goal};
use crate::{Node, NodeError, Stock};

#[derive(Debug, Serialize)]
pub struct Pruned {
    /// The ids of jobs whose processes had died.
    pub jobs: Vec<String>,
    pub networks: Vec<String>,
    #[serde(flatten)]
    pub evicted: Evicted,
}

impl Stock {
    /// Evicts all that nothing uses.
    pub async fn prune(&self, engine: Option<&Engine>, is_dry_run: bool) -> Result<Pruned, NodeError> {
        let evicted = self.evict(engine, &Goal::everything(is_dry_run), &Keep::default()).await?;
        Ok(Pruned { jobs: Vec::new(), networks: Vec::new(), evicted })
    }
}

/// A job that goes on, or will, when the daemon is next there.
pub fn awaits_daemon(record: &JobRecord) -> bool {
    record.is_daemons && record.flow.outcome.is_none()
}

/// Ends the state of a job whose process died, and tells whether that changed it.
pub fn abandon(flow: &mut FlowState, ops: &mut [OpState], now: i64) -> bool {
    if flow.outcome.is_some() {
        return false;
    }
    ops.iter_mut().filter(|op| op.outcome.is_none()).for_each(|op| op.cut_short(EarlyEnd::Quit, now));
    flow.errors.push("the process that ran this job died before the job ended".into());
    flow.finish(ops, Some(EarlyEnd::Quit), now);
    true
}

impl Node {
    pub(crate) async fn remove_containers(&self, job: &str) -> Result<(), NodeError> {
        let containers = self.engine.owned_containers(Some(job)).await?;
        try_join_all(containers.iter().map(|container| self.engine.remove_container(&container.id))).await?;
        Ok(())
    }

    /// For a job whose containers are gone.
    pub(crate) async fn release(&self, job: &str) -> Result<(), NodeError> {
        let volumes = self.store.journalled_volumes(job)?;
        try_join_all(volumes.iter().map(|volume| self.engine.remove_volume(volume))).await?;
        // Files that cannot be removed must not keep the network leased.
        let removed = self.remove_writable_copies(job).await;
        self.store.mark_cleaned(job)?;
        removed
    }

    async fn remove_writable_copies(&self, job: &str) -> Result<(), NodeError> {
        let cache = &self.stock.cache;
        let remove = || tokio::task::block_in_place(|| cache.remove_work_of(job));
        if remove().is_ok() {
            return Ok(());
        }
        // Only root can remove all that a container made there.
        self.engine.empty_folder(job, &cache.as_engine_sees(&cache.work_of(job))).await?;
        Ok(remove()?)
    }

    /// Gives the ids of the jobs that it swept.
    pub async fn sweep(&self) -> Result<Vec<String>, NodeError> {
        let mut suspects: BTreeSet<String> = self.store.uncleaned_jobs(&self.engine_key())?.into_iter().collect();
        // The engine may finish a create after the process that asked for it has died and been swept.
        suspects.extend(self.engine.owned_containers(None).await?.into_iter().map(|container| container.job));
        let (mut swept, mut first_error) = (Vec::new(), None);
        for job in suspects {
            match self.sweep_job(&job).await {
                Ok(was_dead) => swept.extend(was_dead.then_some(job)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(swept), Err)
    }

    /// Removes the volumes of jobs that are cleaned up or unknown.
    pub(crate) async fn sweep_volumes(&self) -> Result<(), NodeError> {
        // In this order, since a job is recorded before its volume is made.
        let (volumes, busy) = (self.engine.owned_volumes().await?, self.store.uncleaned_jobs(&self.engine_key())?);
        for (volume, _) in volumes.iter().filter(|(_, job)| !busy.contains(job)) {
            self.engine.remove_volume(volume).await?;
        }
        Ok(())
    }

    pub(crate) async fn sweep_job(&self, job: &str) -> Result<bool, NodeError> {
        let Some(record) = self.store.job(job)? else {
            // A job is recorded before anything is made for it, so nothing is waiting for these.
            return self.remove_containers(job).await.map(|()| false);
        };
        let lock = (!awaits_daemon(&record)).then(|| self.home.lock_job(job)).transpose()?;
        let Some(_lock) = lock.flatten() else { return Ok(false) };
        // With its lock held the job looks alive, and its addresses may be another's by now.
        self.store.remove_routes(job)?;
        // Read again, since the job may have ended while its lock was being taken.
        let Some(mut flow) = self.store.job(job)?.map(|record| record.flow) else { return Ok(false) };
        let mut ops = self.store.ops(job)?;
        let was_dead = abandon(&mut flow, &mut ops, now_ms());
        let record_end = || {
            ops.iter().enumerate().try_for_each(|(position, op)| self.store.save_op(job, position, op))?;
            self.store.save_flow(&flow)
        };
        // On a full disk, what the job has left may have to go before its end can be recorded.
        let is_unrecorded = was_dead && record_end().is_err();
        self.remove_containers(job).await?;
        let released = self.release(job).await;
        if is_unrecorded {
            record_end()?;
        }
        released.map(|()| was_dead)
    }

    /// Removes a job that no process holds, with its logs. One that is unknown is no error.
    pub async fn forget(&self, job: &str) -> Result<(), NodeError> {
        if self.home.is_job_alive(job) || self.store.job(job)?.is_some_and(|record| record.is_daemons) {
            return Err(NodeError::Refused(format!("job {job} is another process's")));
        }
        if self.store.uncleaned_jobs(&self.engine_key())?.iter().any(|other| other == job) {
            self.sweep_job(job).await?;
        }
        let removed = berth_cache::remove_tree(&self.home.job(job));
        removed.map_err(|cause| NodeError::Refused(format!("cannot remove the logs of job {job}: {cause}")))?;
        Ok(self.store.forget_jobs(&[job.into()])?)
    }

    /// Sweeps, removes the pool's idle networks with their firewall rules, and evicts all that nothing uses.
    pub async fn prune(&self, is_dry_run: bool) -> Result<Pruned, NodeError> {
        if is_dry_run {
            let (mut jobs, networks) =
                (self.store.uncleaned_jobs(&self.engine_key())?, self.store.idle_networks(&self.engine_key())?);
            jobs.retain(|job| {
                !self.home.is_job_alive(job)
                    && !self.store.job(job).is_ok_and(|it| it.is_some_and(|it| awaits_daemon(&it)))
            });
            return Ok(Pruned { jobs, networks, ..self.stock.prune(Some(&self.engine), true).await? });
        }
        let evicted_first = self.stock.make_room_to_record(&self.engine).await?;
        let (jobs, mut networks) = (self.sweep().await?, Vec::new());
        self.sweep_volumes().await?;
        // Taking it out of the pool first keeps a job that starts now from leasing it.
        while let Some(idle) = self.store.take_idle_network(&self.engine_key())? {
            if let Err(error) = self.retire_network(&idle.name).await {
                self.store.return_network(&self.engine_key(), &idle)?;
                return Err(error);
            }
            networks.push(idle.name);
        }
        // The engine may finish a create whose reply was lost after that network has been given up.
        for name in self.engine.owned_networks().await? {
            if !self.store.has_network(&name)? {
                self.retire_network(&name).await?;
                networks.push(name);
            }
        }
        self.engine.remove_helper_image().await?;
        let evicted = evicted_first.and(self.stock.prune(Some(&self.engine), false).await?.evicted);
        Ok(Pruned { jobs, networks, evicted })
    }
}

/// A job whose process has died is not shown as running, though nothing has swept it yet.
pub fn as_it_is(home: &Home, store: &Store, record: JobRecord) -> Result<(FlowState, Vec<OpState>), StoreError> {
    let mut flow = record.flow;
    let is_ownerless = flow.outcome.is_none() && !record.is_daemons && !home.is_job_alive(&flow.id);
    if is_ownerless {
        // It may have ended in good order just now.
        flow = store.job(&flow.id)?.map_or(flow, |record| record.flow);
    }
    let mut ops = store.ops(&flow.id)?;
    if is_ownerless {
        abandon(&mut flow, &mut ops, now_ms());
    }
    Ok((flow, ops))
}

/// [`as_it_is`] for a list, where most jobs have ended and their ops need not be read.
pub fn flow_as_it_is(home: &Home, store: &Store, record: JobRecord) -> Result<FlowState, StoreError> {
    if record.flow.outcome.is_some() { Ok(record.flow) } else { Ok(as_it_is(home, store, record)?.0) }
}
