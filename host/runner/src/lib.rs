//! Runs one job: checks it with its plugins, starts its ops in their order, and cleans up after it.
//!
//! Invariants: the runner does not know which door a job came through; what is about to be made on the engine is
//! recorded first; the host cleans up, never a plugin; a slow watcher holds no job up.

mod admission;
mod artifacts;
mod cleanup;
mod control;
mod courier;
mod data_needs;
mod deadline;
mod engine_retry;
mod events;
mod gpus;
mod health;
mod images;
mod job_needs;
mod limits;
mod logs;
mod networks;
mod node;
mod op_needs;
mod output_plan;
mod overrides;
mod page_cache;
mod prefetch;
mod replica;
pub mod results;
mod routes;
mod run;
mod salvage;
mod tunnel;
mod uploads;
mod validate;
mod wanted;

pub use admission::Admission;
pub use artifacts::{
    ArtifactStore, CachedItem, Dataset, EvictionGoal, PlannedResource, Required, device_of, plan_from_text,
};
pub use cleanup::{Cleaner, Pruned};
pub use control::Control;
pub use courier::{Courier, CourierSlot};
pub use deadline::Deadline;
pub use engine_retry::EngineRetry;
pub use events::Events;
pub use gpus::{GpuClaim, GpuDemand, GpuPool, GpuSurvey, OthersUse, Withdrawal, allowed_gpus};
pub use images::ImageStore;
pub use job_needs::{GpuNeeds, JobNeeds};
pub use limits::MachineLimits;
pub use networks::{NetworkPool, firewall_help};
pub use node::{Node, NodeParts};
pub use op_needs::{problems_of_needs, problems_of_specs};
pub use overrides::Overrides;
pub use prefetch::{prefetch_for_market, prefetch_required};
pub use replica::{Artifacts, ReplicaLink, ReplicaReport, ReplicaSpec, ServedPort};
pub use routes::{Destination, RoutedReplica, Routes};
pub use run::{
    DeliveryTerms, JobSnapshot, OpProgress, Operations, Published, RunHandle, RunOptions, Runner, RunningOp, Steer,
    SteerError, image_id_of,
};
pub use tunnel::ApiTunnel;
pub use validate::{Job, Purpose, check_definition, check_stored, check_submission};
pub use wanted::{Lack, Wanted};

type Result<T, E = berth_job::Diagnostic> = std::result::Result<T, E>;
