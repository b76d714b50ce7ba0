//! What an op uses at one time, in the shape of Nosana's stats.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What an op's containers use at one time.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    /// The op's id.
    pub op_id: String,
    /// When it was read, in Unix milliseconds.
    pub timestamp: i64,
    /// Its use of CPUs.
    pub cpu: CpuFigures,
    /// Its use of memory.
    pub memory: MemoryFigures,
    /// Its use of disks.
    pub disk: DiskFigures,
    /// Its use of the network.
    pub network: NetworkFigures,
    /// Its use of GPUs, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuFigures>,
}

/// The use of CPUs.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CpuFigures {
    /// 100 for each core that is busy.
    pub cpu_percent: f64,
}

/// The use of memory.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MemoryFigures {
    /// What is in use, in MiB.
    pub memory_usage: f64,
    /// What may be used, in GiB.
    pub memory_limit: f64,
    /// The first as a part of the second.
    pub memory_percent: f64,
}

/// The use of disks since the container's start.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DiskFigures {
    /// The MiB that were read.
    pub read: f64,
    /// The MiB that were written.
    pub write: f64,
}

/// The use of the network since the container's start.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NetworkFigures {
    /// The MiB that came in.
    pub received: f64,
    /// The MiB that went out.
    pub sent: f64,
}

/// The use of one GPU, or of several.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct GpuLoad {
    /// How busy a GPU is, from 0 to 100.
    pub gpu_percent: u32,
    #[serde(flatten)]
    pub memory: MemoryFigures,
}

/// The use of all of an op's GPUs.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct GpuFigures {
    #[serde(flatten)]
    pub load: GpuLoad,
    /// The same for each of them.
    pub devices: Vec<DeviceFigures>,
}

/// The use of one GPU.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeviceFigures {
    #[serde(flatten)]
    pub load: GpuLoad,
    /// Its number, as `nvidia-smi` shows it.
    pub index: Option<u32>,
}
