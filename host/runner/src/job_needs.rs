//! What a whole job needs of a machine in order to start.

use std::collections::BTreeMap;

use berth_job::Capacity;
use berth_job::requirements::Requirements;
use serde::{Deserialize, Serialize};

use crate::{GpuDemand, Job};

/// A job's needs. They are stored with the job, so the scheduler never has to read a definition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobNeeds {
    pub gpus: GpuNeeds,
    /// The CPUs and memory of the ops that may run together, and the disk of all ops.
    pub capacity: Capacity,
    /// The most that any one op states.
    pub largest_op: Capacity,
    /// The most ops with containers that may run together.
    pub parallel_ops: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuNeeds {
    /// What the ops ask, without repeats. It is empty for a job that uses no GPU.
    pub of_ops: Vec<GpuDemand>,
    pub of_job: Requirements,
}

impl JobNeeds {
    pub fn of(job: &Job) -> Self {
        let mut needs = Self::default();
        // Stages run one at a time, and all ops of a stage may run together.
        let mut stages = BTreeMap::<usize, (Capacity, u64)>::new();
        for (op, planned) in job.ops.iter().zip(&job.plan.ops) {
            let (capacity, count) = stages.entry(planned.stage).or_default();
            *capacity = capacity.plus(op.capacity);
            *count += u64::from(op.has_image || op.has_literals);
            needs.largest_op = needs.largest_op.max(op.capacity);
            needs.gpus.of_ops.extend(op.gpus);
        }
        for (capacity, count) in stages.values() {
            needs.capacity = needs.capacity.max(*capacity);
            needs.parallel_ops = needs.parallel_ops.max(*count);
        }
        // Volumes and logs stay until the job ends.
        needs.capacity.disk = job.ops.iter().map(|op| op.capacity.disk).fold(0, u64::saturating_add);
        needs.gpus.of_ops.sort_unstable();
        needs.gpus.of_ops.dedup();
        needs.gpus.of_job = job.definition.requirements;
        needs
    }
}
