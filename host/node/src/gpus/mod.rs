//! Decides whether a job fits this node's GPUs, and leases them to it.
//!
//! Invariants: a job takes all its GPUs at once, so two jobs never wait for each other; a lease is stored before a
//! container gets the GPU and ends after that container is gone, so a crash never gives one GPU to two jobs.

mod fit;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use berth_engine::gpu::{Gpu, Inventory};
use berth_job::quote;
use berth_job::requirements::Requirements;
use berth_job::units::Size;
use berth_store::GpuLease;

pub use self::fit::Demand;
use self::settings::Assign;
pub use self::settings::{GpuSelection, GpuSettings};
use crate::cleanup::awaits_daemon;
use crate::{Node, NodeError};

/// A lease ends in another process's transaction, which wakes nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const OVERRIDE: &str = "run it on a node that has that, or try it here with --ignore-gpu-requirements";

/// What a job is to lease. It fits the node when nothing else runs.
#[derive(Debug, Clone)]
pub struct Claim {
    /// Sorted by size.
    allowed: Vec<Gpu>,
    demands: Vec<Demand>,
    sizes: RangeInclusive<usize>,
    /// The requirement that the operator has set aside.
    pub ignored: Option<String>,
}

fn count(gpus: usize) -> String {
    format!("{gpus} GPU{}", if gpus == 1 { "" } else { "s" })
}

fn refused(message: impl std::fmt::Display, help: &str) -> NodeError {
    NodeError::Refused(format!("{message}\nhelp: {help}"))
}

impl GpuSettings {
    pub fn are_shared(&self) -> bool {
        self.assign == Assign::Shared
    }

    /// Sorted by size, and never empty.
    pub(crate) fn allowed(&self, inventory: &Inventory) -> Result<Vec<Gpu>, NodeError> {
        if inventory.gpus.is_empty() {
            let why: String = inventory.problems.iter().map(|problem| format!(" ({problem})")).collect();
            let help = "run it on a node with an NVIDIA GPU, or try it on the CPU with --gpu none";
            return Err(refused(format!("the job needs a GPU, and this node has none{why}"), help));
        }
        if let Some(name) = self.allow.stray(&inventory.gpus) {
            let help = "correct --gpu or `gpus.allow`; `berth gpus` lists what there is";
            return Err(refused(format!("this node has no GPU {}", quote(name)), help));
        }
        Ok(fit::by_size(inventory.gpus.iter().filter(|gpu| self.allow.admits(gpu)).cloned().collect()))
    }

    /// `of_ops` is not empty.
    fn claim(&self, inventory: &Inventory, of_ops: &[Demand], of_job: Requirements) -> Result<Claim, NodeError> {
        let allowed = self.allowed(inventory)?;
        let (all, named) = (allowed.len(), of_ops.iter().filter_map(|demand| demand.count).max().unwrap_or(1));
        let sizes = match self.assign {
            _ if of_ops.iter().all(|demand| demand.count.is_some()) => named.min(all)..=named.min(all),
            Assign::Fewest => named.min(all)..=all,
            Assign::All | Assign::Shared => all..=all,
        };
        let mut demands = [of_ops, &[Demand { count: None, mebibytes: of_job.mebibytes }]].concat();
        let best = Demand { count: Some(*sizes.end()), mebibytes: 0 }.share(&allowed);
        let short = demands.iter().find(|demand| !demand.is_met_by(best)).map(|demand| match demand.share(best) {
            _ if named > all => format!("the job needs {}, and may use {all} here", count(named)),
            share => {
                let [needed, had] =
                    [demand.mebibytes, fit::total_mebibytes(share)].map(|it| Size(it.saturating_mul(1 << 20)));
                format!("the job needs {needed} of GPU memory, and would get {had} here, on {}", count(share.len()))
            }
        });
        let too_old = of_job.least_cuda.filter(|least| Some(*least) > inventory.cuda_version).map(|least| {
            let had = inventory.cuda_version.map_or("an unknown version".into(), |version| version.to_string());
            format!("the job needs CUDA {least} or newer, and this node's driver runs {had}")
        });
        if let Some(lack) = short.as_ref().or(too_old.as_ref()).filter(|_| !self.ignore_requirements) {
            return Err(refused(lack, OVERRIDE));
        }
        if short.is_some() {
            // The next best thing is the best that there is.
            demands = vec![Demand { count: Some(best.len()), mebibytes: fit::total_mebibytes(best) }];
        }
        Ok(Claim { allowed, demands, sizes, ignored: short.or(too_old) })
    }
}

impl Claim {
    fn obstacles<'a>(&self, held: &'a [GpuLease], is_shared: bool) -> impl Iterator<Item = (&Gpu, &'a GpuLease)> {
        let exclusive = held.iter().filter(move |lease| !(is_shared && lease.is_shared));
        exclusive.filter_map(|lease| Some((self.allowed.iter().find(|gpu| gpu.uuid == lease.uuid)?, lease)))
    }

    fn choose(&self, held: &[GpuLease], is_shared: bool) -> Option<Vec<String>> {
        let busy: BTreeSet<&str> = self.obstacles(held, is_shared).map(|(gpu, _)| gpu.uuid.as_str()).collect();
        let mut free: Vec<Gpu> = self.allowed.iter().filter(|gpu| !busy.contains(&*gpu.uuid)).cloned().collect();
        // Once no GPU is idle, jobs that share still spread out.
        free.sort_by_key(|gpu| held.iter().filter(|lease| lease.uuid == gpu.uuid).count());
        let free = fit::by_size(free);
        Some(fit::choose(&free, &self.demands, self.sizes.clone())?.iter().map(|gpu| gpu.uuid.clone()).collect())
    }
}

impl Node {
    /// Read once for each configuration.
    pub async fn gpus(&self) -> &Inventory {
        self.inventory
            .get_or_init(|| async { tokio::task::block_in_place(|| Inventory::read(&self.config.gpus.library)) })
            .await
    }

    /// Refuses a job that can never fit. `None` if it needs no GPU, or is to run without.
    pub(crate) async fn claim_gpus(&self, of_ops: &[Demand], of_job: Requirements) -> Result<Option<Claim>, NodeError> {
        let settings = &self.config.gpus;
        if of_ops.is_empty() || settings.allow == GpuSelection::None {
            return Ok(None);
        }
        settings.claim(self.gpus().await, of_ops, of_job).map(Some)
    }

    pub(crate) async fn has_free_gpus(&self, of_ops: &[Demand], of_job: Requirements) -> bool {
        let (Ok(Some(claim)), Ok(mut held)) = (self.claim_gpus(of_ops, of_job).await, self.store.gpu_leases()) else {
            return false;
        };
        // A dead job is swept by whoever waits for its GPUs.
        held.retain(|lease| lease.engine != self.engine_key() || self.is_at_work(&lease.job));
        claim.choose(&held, self.config.gpus.are_shared()).is_some()
    }

    fn is_at_work(&self, job: &str) -> bool {
        self.home.is_job_alive(job) || self.store.job(job).map_or(true, |it| it.is_some_and(|it| awaits_daemon(&it)))
    }

    /// Waits until the claim can be met, and tells `waiting` whenever those in the way change. Sorted by size.
    pub(crate) async fn lease_gpus(
        &self,
        job: &str,
        claim: &Claim,
        waiting: impl Fn(String),
    ) -> Result<Vec<Gpu>, NodeError> {
        let (is_shared, mut told) = (self.config.gpus.are_shared(), String::new());
        loop {
            if let Some(uuids) = self.store.lease_gpus(job, is_shared, |held| {
                claim.choose(held, false).or_else(|| claim.choose(held, is_shared))
            })? {
                return Ok(claim.allowed.iter().filter(|gpu| uuids.contains(&gpu.uuid)).cloned().collect());
            }
            let (held, mut by_job, mut holders) = (self.store.gpu_leases()?, BTreeMap::<_, Vec<_>>::new(), Vec::new());
            for (gpu, lease) in claim.obstacles(&held, is_shared) {
                by_job.entry((&lease.job, &lease.engine)).or_default().push(gpu.index.as_str());
            }
            for ((job, engine), mut indices) in by_job {
                indices.sort_unstable();
                let holder = format!("GPU {} held by job {job}", indices.join(","));
                if self.is_at_work(job) {
                    holders.push(holder);
                } else if *engine == self.engine_key() {
                    self.sweep_job(job).await?;
                } else {
                    holders.push(format!("{holder}, which died; `berth prune --docker {engine}` frees it"));
                }
            }
            holders.sort_unstable();
            if !holders.is_empty() && told != holders.join("; ") {
                told = holders.join("; ");
                waiting(told.clone());
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }
}
