//! How busy the GPUs are, and which container's processes make them so.

use std::path::Path;

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

/// How far back to read utilization samples. NVML keeps those of the last seconds only, and a newer one tells more.
const RECENT_MICROSECONDS: u64 = 2_000_000;

pub struct Meter(Nvml);

#[derive(Debug, Clone, Copy, Default)]
pub struct GpuUse {
    pub percent: u32,
    /// The memory in use, in bytes.
    pub memory: u64,
    pub memory_limit: u64,
}

/// Whether a process is in a container. NVML gives the host's process ids, and each one's cgroup names its container.
fn is_in(container: &str, process: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/cgroup")).is_ok_and(|groups| groups.contains(container))
}

impl Meter {
    /// Loads NVML, or returns `None` without a driver. Blocks, as every call here does.
    pub fn open(library: &Path) -> Option<Self> {
        Nvml::builder().lib_path(library.as_os_str()).init().ok().map(Self)
    }

    /// The use of a GPU by all processes.
    pub fn whole(&self, uuid: &str) -> Option<GpuUse> {
        let device = self.0.device_by_uuid(uuid).ok()?;
        let memory = device.memory_info().ok()?;
        let percent = device.utilization_rates().map_or(0, |rates| rates.gpu);
        Some(GpuUse { percent, memory: memory.used, memory_limit: memory.total })
    }

    /// The use of a GPU by the processes of these containers, given by their full ids.
    pub fn share(&self, uuid: &str, containers: &[String]) -> Option<GpuUse> {
        let device = self.0.device_by_uuid(uuid).ok()?;
        let mut own = device.running_compute_processes().ok()?;
        own.retain(|process| containers.iter().any(|container| is_in(container, process.pid)));
        let now = u64::try_from(berth_job::units::since_epoch().as_micros()).unwrap_or(0);
        // NVML also returns an error when no process has been busy.
        let samples = device.process_utilization_stats(now.saturating_sub(RECENT_MICROSECONDS)).unwrap_or_default();
        let busy =
            |pid| samples.iter().filter(|it| it.pid == pid).max_by_key(|it| it.timestamp).map_or(0, |it| it.sm_util);
        let held = |memory: &UsedGpuMemory| if let UsedGpuMemory::Used(bytes) = memory { *bytes } else { 0 };
        Some(GpuUse {
            percent: own.iter().map(|process| busy(process.pid)).sum::<u32>().min(100),
            memory: own.iter().map(|process| held(&process.used_gpu_memory)).sum(),
            memory_limit: device.memory_info().map_or(0, |memory| memory.total),
        })
    }
}
