//! What a job needs of a node, in a form that another machine can judge.

use std::collections::BTreeSet;

use berth_job::requirements::{CudaVersion, Requirements};
use berth_sandbox::Kind;
use serde::{Deserialize, Serialize};

use crate::doctor::Report;
use crate::gpus::Demand;
use crate::{Job, Node};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Wants {
    types: BTreeSet<(Kind, String)>,
    /// Of its images. Tags are left out, or there would be a kind of job for each.
    repositories: BTreeSet<(String, String)>,
    gpus: BTreeSet<Demand>,
    gpu_mebibytes: u64,
    least_cuda: Option<(u32, u32)>,
    trusted_execution: bool,
}

impl Wants {
    pub fn of(job: &Job) -> Self {
        let Requirements { mebibytes, least_cuda } = job.definition.requirements;
        Self {
            types: job.ops.iter().flat_map(|op| op.types.clone()).collect(),
            repositories: job
                .ops
                .iter()
                .flat_map(|op| &op.images)
                .map(|(it, _)| (it.registry.clone(), it.path.clone()))
                .collect(),
            gpus: job.gpu_demands().into_iter().collect(),
            gpu_mebibytes: mebibytes,
            least_cuda: least_cuda.map(|version| (version.major, version.minor)),
            trusted_execution: job.ops.iter().any(|op| op.wants_trusted_execution),
        }
    }

    pub fn operation(type_name: &str) -> Self {
        Self { types: [(Kind::Operation, type_name.into())].into(), ..Self::default() }
    }

    pub fn has_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }
}

impl Node {
    /// Whether such a job could start now, without what the doctor has withdrawn.
    pub async fn has_room_for(&self, wants: &Wants, report: &Report) -> bool {
        let has_type = |(kind, name): &(Kind, String)| {
            self.stock.plugins.require(*kind, name).is_ok_and(|plugin| !report.has_withdrawn(&plugin.name))
        };
        let may_allow = |(registry, path): &(String, String)| {
            self.config.images.allow.as_ref().is_none_or(|all| all.iter().any(|pattern| pattern.covers(registry, path)))
        };
        let has_runtime = !wants.trusted_execution || self.config.containers.trusted_execution_runtime.is_some();
        let least_cuda = wants.least_cuda.map(|(major, minor)| CudaVersion { major, minor });
        let (of_ops, of_job) =
            (Vec::from_iter(wants.gpus.clone()), Requirements { mebibytes: wants.gpu_mebibytes, least_cuda });
        wants.types.iter().all(has_type)
            && wants.repositories.iter().all(may_allow)
            && has_runtime
            && (of_ops.is_empty() || (!report.gpus.is_empty() && self.has_free_gpus(&of_ops, of_job).await))
    }
}
