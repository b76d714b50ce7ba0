//! What a job needs of a node, in a form that another machine can judge.

use std::collections::BTreeSet;

use berth_job::Capacity;
use berth_job::requirements::{CudaVersion, Requirements};
use berth_runner::{GpuDemand, GpuNeeds, Job, JobNeeds, Node};
use berth_sandbox::Kind;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FleetNeeds {
    types: BTreeSet<(Kind, String)>,
    /// The registry and path of each image. Tags are left out, or there would be a class for each.
    repositories: BTreeSet<(String, String)>,
    gpus: BTreeSet<GpuDemand>,
    gpu_mebibytes: u64,
    least_cuda: Option<(u32, u32)>,
    trusted_execution: bool,
    #[serde(default, skip_serializing_if = "Capacity::is_empty")]
    capacity: Capacity,
    #[serde(default, skip_serializing_if = "Capacity::is_empty")]
    largest_op: Capacity,
}

impl FleetNeeds {
    pub fn of(job: &Job) -> Self {
        let JobNeeds { gpus, capacity, largest_op, .. } = JobNeeds::of(job);
        Self {
            types: job.types().cloned().collect(),
            repositories: job.images().map(|image| (image.registry.clone(), image.path.clone())).collect(),
            gpus: gpus.of_ops.into_iter().collect(),
            gpu_mebibytes: gpus.of_job.mebibytes,
            least_cuda: gpus.of_job.least_cuda.map(|version| (version.major, version.minor)),
            trusted_execution: job.wants_trusted_execution(),
            capacity,
            largest_op,
        }
    }

    pub fn has_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }

    /// What such a job needs to be free when it starts.
    pub fn needs(&self) -> JobNeeds {
        let least_cuda = self.least_cuda.map(|(major, minor)| CudaVersion { major, minor });
        let of_job = Requirements { mebibytes: self.gpu_mebibytes, least_cuda };
        let gpus = GpuNeeds { of_ops: self.gpus.iter().copied().collect(), of_job };
        JobNeeds { gpus, capacity: self.capacity, largest_op: self.largest_op, parallel_ops: 1 }
    }

    /// Says which plugin, repository or runtime a node lacks for such a job. `is_withdrawn` tells of a plugin that has
    /// failed the node's checks.
    pub fn unmet_by(&self, node: &Node, is_withdrawn: impl Fn(&str) -> bool) -> Option<String> {
        let has_type = |(kind, name): &(Kind, String)| {
            node.plugins.require(*kind, name).is_ok_and(|plugin| !is_withdrawn(&plugin.name))
        };
        let may_allow = |(registry, path): &(String, String)| {
            node.config.images.allow.as_ref().is_none_or(|all| all.iter().any(|pattern| pattern.covers(registry, path)))
        };
        if let Some((kind, name)) = self.types.iter().find(|it| !has_type(it)) {
            return Some(format!("the job needs the {kind} type {name}, and this node has no working plugin for it"));
        }
        if let Some((registry, path)) = self.repositories.iter().find(|it| !may_allow(it)) {
            return Some(format!("the job needs the image {registry}/{path}, and `images.allow` does not list it"));
        }
        let lacks_runtime = self.trusted_execution && node.config.containers.trusted_execution_runtime.is_none();
        lacks_runtime.then(|| "the job needs a trusted execution environment, and this node has none".into())
    }
}
