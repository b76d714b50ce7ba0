//! What the host decides for a job's containers in place of its plugins, as a FlashML task needs.

use berth_engine::Mount;
use berth_job::container::ContainerSpec;
use serde::{Deserialize, Serialize};

use crate::Dataset;

/// The host's settings for a job whose containers are hardened and have no network.
/// Each container gets all of them. They are stored with the job's request, so a resumed job has the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Overrides {
    /// Stands in for the plugin's spec, but for the image. So no literal is expanded in it, and no variable is added.
    pub spec: ContainerSpec,
    pub cpus: f64,
    /// The memory limit, in bytes.
    pub memory: u64,
    /// The most bytes in the job's task folder, which is among the mounts.
    pub max_disk: u64,
    pub mounts: Vec<Mount>,
    pub datasets: Vec<Dataset>,
}
