//! A node's GPUs, with the jobs that hold them.

use berth_config::GpuSettings;
use berth_engine::gpu::{Gpu, Inventory};
use berth_store::Store;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Result;

/// A node's GPUs.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuReport {
    /// The version of NVIDIA's driver.
    pub driver_version: Option<String>,
    /// The newest CUDA version that the driver can run.
    pub cuda_version: Option<String>,
    /// Each GPU, or each MIG instance of one that is cut up.
    pub gpus: Vec<ListedGpu>,
    /// Why the driver, or a GPU, cannot be used.
    pub problems: Vec<String>,
}

/// A GPU, or a MIG instance.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedGpu {
    /// The index that `nvidia-smi` shows.
    pub index: String,
    /// Its UUID.
    pub uuid: String,
    /// Its model.
    pub name: String,
    /// Its memory.
    #[serde(rename = "memoryMiB")]
    pub mebibytes: u64,
    /// Its compute capability, such as `8.9`.
    pub compute_capability: Option<String>,
    /// The UUID of the GPU that a MIG instance is part of.
    pub mig_of: Option<String>,
    /// Whether jobs may use it.
    pub allowed: bool,
    /// The ids of the jobs that hold it. A user sees `another job` in place of one that is not theirs.
    pub held_by: Vec<String>,
    /// Those of the jobs whose process has died.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead: Vec<String>,
}

impl GpuReport {
    /// Asks the driver, and `store` if there is one. Blocks, for seconds if the driver has to wake up.
    pub fn read(settings: &GpuSettings, store: Option<&Store>) -> Result<Self> {
        let Inventory { driver_version, cuda_version, gpus, mut problems } = Inventory::read(&settings.library);
        problems.extend(
            settings.allow.stray(&gpus).map(|name| format!("--gpu or `gpus.allow` names {name}, which is not here")),
        );
        let leases = store.map(Store::gpu_leases).transpose()?.unwrap_or_default();
        let is_dead = |job: &&String| store.is_some_and(|store| !store.home().is_job_alive(job));
        let list = |gpu: Gpu| {
            let allowed = settings.allow.admits(&gpu);
            let Gpu { index, uuid, name, mebibytes, compute_capability, mig_of } = gpu;
            let held_by =
                Vec::from_iter(leases.iter().filter(|lease| lease.uuid == uuid).map(|lease| lease.job.clone()));
            let dead = held_by.iter().filter(is_dead).cloned().collect();
            ListedGpu { index, uuid, name, mebibytes, compute_capability, mig_of, allowed, held_by, dead }
        };
        let cuda_version = cuda_version.map(|version| version.to_string());
        Ok(Self { driver_version, cuda_version, gpus: gpus.into_iter().map(list).collect(), problems })
    }
}
