//! What a source of work decides for a job, beneath its plugins.

use berth_engine::{ContainerPolicy, Mount};
use berth_job::container::ContainerSpec;

use crate::Planned;

/// The source sweeps and fetches what is required, so its jobs do not.
pub struct Commission {
    /// No other job on this node may have it.
    pub id: String,
    pub confinement: Option<Confinement>,
}

/// The job's containers get this, and no network.
pub struct Confinement {
    pub policy: ContainerPolicy,
    /// Stands in for the plugin's, but for the image. So no literal is expanded in it, and no variable is added.
    pub spec: ContainerSpec,
    pub mounts: Vec<Mount>,
    pub resources: Vec<Planned>,
}
