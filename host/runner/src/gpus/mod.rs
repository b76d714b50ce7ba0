//! Decides whether a job fits this node's GPUs, and leases them to it.
//!
//! Invariants: a job takes all its GPUs at once, so two jobs never wait for each other; a lease is stored before a
//! container gets the GPU and ends after that container is gone, so a crash never gives one GPU to two jobs.

mod claim;
mod fit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_config::{Config, GpuSelection};
use berth_engine::gpu::{Gpu, Inventory};
use berth_store::{GpuLease, Store};
use tokio::sync::OnceCell;

pub use self::claim::{GpuClaim, allowed_gpus};
pub use self::fit::GpuDemand;
use crate::{Cleaner, GpuNeeds, Result};

/// How often a waiting job checks the leases. One may end in another process's transaction, which wakes nobody.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The node's GPUs, and who holds them.
#[derive(Clone)]
pub struct GpuPool {
    config: Arc<Config>,
    store: Arc<Store>,
    cleaner: Cleaner,
    inventory: Arc<OnceCell<Inventory>>,
}

impl GpuPool {
    pub(crate) fn new(config: Arc<Config>, store: Arc<Store>, cleaner: Cleaner) -> Self {
        Self { config, store, cleaner, inventory: Arc::default() }
    }

    /// What the driver reports. It is read when it is first needed, and once for each configuration.
    pub async fn inventory(&self) -> &Inventory {
        let read = || async { tokio::task::block_in_place(|| Inventory::read(&self.config.gpus.library)) };
        self.inventory.get_or_init(read).await
    }

    /// Refuses needs that can never be met here. Gives `None` for a job that needs no GPU, or is to run without.
    pub async fn claim(&self, needs: &GpuNeeds) -> Result<Option<GpuClaim>> {
        let settings = &self.config.gpus;
        if needs.of_ops.is_empty() || settings.allow == GpuSelection::None {
            return Ok(None);
        }
        GpuClaim::new(settings, self.inventory().await, needs).map(Some)
    }

    /// Says which jobs keep a claim from being met, such as "GPU 0 held by job ID".
    pub fn describe_holders(&self, claim: &GpuClaim, held: &[GpuLease]) -> String {
        let mut by_job = BTreeMap::<_, Vec<_>>::new();
        for (gpu, lease) in claim.obstacles(held) {
            by_job.entry((&lease.job, &lease.engine)).or_default().push(gpu.index.as_str());
        }
        let describe = |((job, engine), mut indices): ((&String, &String), Vec<&str>)| {
            indices.sort_unstable();
            let holder = format!("GPU {} held by job {job}", indices.join(","));
            match *engine != self.cleaner.engine.key() && self.is_dead(job) {
                true => format!("{holder}, which died; `berth prune --docker {engine}` frees it"),
                false => holder,
            }
        };
        let mut holders = Vec::from_iter(by_job.into_iter().map(describe));
        holders.sort_unstable();
        holders.join("; ")
    }

    fn is_dead(&self, job: &str) -> bool {
        self.store.is_active(job).is_ok_and(|is_active| !is_active)
    }

    /// The GPUs that a job holds, smallest first.
    pub(crate) async fn held_by(&self, job: &str) -> Result<Vec<Gpu>> {
        let leases = self.store.gpu_leases()?;
        let is_held = |gpu: &&Gpu| leases.iter().any(|lease| lease.job == job && lease.uuid == gpu.uuid);
        Ok(fit::by_size(self.inventory().await.gpus.iter().filter(is_held).cloned().collect()))
    }

    /// Gives the GPUs that a job got when it started. If only a literal has revealed that it needs some, this waits for
    /// them, and tells `waiting` whenever the jobs in the way change.
    pub(crate) async fn lease(
        &self,
        job: &str,
        owner: &str,
        claim: &GpuClaim,
        waiting: impl Fn(String),
    ) -> Result<Vec<Gpu>> {
        let mut told = String::new();
        loop {
            let own = self.held_by(job).await?;
            if !own.is_empty() {
                return Ok(own);
            }
            let limits = self.store.limits_of(owner)?;
            claim.check_limit(limits)?;
            let owners_jobs = BTreeSet::from_iter(self.store.open_jobs_of(owner)?.into_iter().map(|(job, _)| job));
            let choose = |held: &[GpuLease]| {
                let grant = claim.choose(held, &BTreeSet::new())?;
                let count = grant.gpus.len() + held.iter().filter(|lease| owners_jobs.contains(&lease.job)).count();
                limits.gpus.is_none_or(|limit| count <= limit as usize).then_some(grant)
            };
            if self.store.lease_gpus(job, choose)? {
                continue;
            }
            let held = self.store.gpu_leases()?;
            for lease in held.iter().filter(|lease| lease.engine == self.cleaner.engine.key()) {
                if self.is_dead(&lease.job) {
                    self.cleaner.sweep_job(&lease.job).await?;
                }
            }
            let holders = self.describe_holders(claim, &self.store.gpu_leases()?);
            if !holders.is_empty() && told != holders {
                told = holders;
                waiting(told.clone());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
