//! Reads the machine's GPUs through NVML. A machine without the driver has none.

use std::path::Path;

use berth_job::requirements::CudaVersion;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::Serialize;

const MIG_ENABLED: u32 = 1;
const NO_DRIVER: &str = "found no NVIDIA driver";

/// What can be given to a container: a whole GPU, or one MIG instance of a GPU that is cut up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    /// The index that `nvidia-smi` shows: `0`, or `0:1` for a MIG instance. It may change at a reboot.
    pub index: String,
    pub uuid: String,
    pub name: String,
    #[serde(rename = "memoryMiB")]
    pub mebibytes: u64,
    pub compute_capability: Option<String>,
    /// The UUID of the GPU that a MIG instance is part of.
    pub mig_of: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub driver_version: Option<String>,
    /// The newest CUDA version that the driver can run.
    pub cuda_version: Option<CudaVersion>,
    pub gpus: Vec<Gpu>,
    /// Why the driver, or a GPU that it counts, cannot be used.
    pub problems: Vec<String>,
}

impl Inventory {
    /// Asks the driver for the GPUs. Blocks, for seconds if the driver has to wake up.
    pub fn read(library: &Path) -> Self {
        let mut inventory = Self::default();
        let read = Nvml::builder().lib_path(library.as_os_str()).init().and_then(|nvml| inventory.fill(&nvml));
        inventory.problems.extend(read.err().map(|cause| match cause {
            NvmlError::LibloadingError(_) => format!("{NO_DRIVER}: cannot load {}", library.display()),
            other => format!("the NVIDIA driver does not work: {other}"),
        }));
        inventory
    }

    pub fn lacks_driver(&self) -> bool {
        self.problems.iter().any(|problem| problem.starts_with(NO_DRIVER))
    }

    fn fill(&mut self, nvml: &Nvml) -> Result<(), NvmlError> {
        self.driver_version = nvml.sys_driver_version().ok();
        self.cuda_version = nvml.sys_cuda_driver_version().ok().and_then(|number| {
            let number = u32::try_from(number).ok()?;
            Some(CudaVersion { major: number / 1000, minor: number % 1000 / 10 })
        });
        for index in 0..nvml.device_count()? {
            // A GPU that has fallen off the bus does not hide the others.
            match nvml.device_by_index(index).and_then(|device| units_of(&device, index)) {
                Ok(units) if units.is_empty() => {
                    self.problems.push(format!("GPU {index} is in MIG mode, with no instances"))
                }
                Ok(units) => self.gpus.extend(units),
                Err(cause) => self.problems.push(format!("GPU {index} cannot be read: {cause}")),
            }
        }
        Ok(())
    }
}

fn units_of(device: &Device<'_>, index: u32) -> Result<Vec<Gpu>, NvmlError> {
    let compute_capability = device.cuda_compute_capability().ok().map(|it| format!("{}.{}", it.major, it.minor));
    let describe = |unit: &Device<'_>, index: String, mig_of: Option<String>| {
        let mebibytes = match unit.memory_info() {
            // This GPU shares the machine's memory, as a GB10 does.
            Err(NvmlError::NotSupported) => machine_mebibytes(),
            other => other?.total >> 20,
        };
        let compute_capability = compute_capability.clone();
        Ok(Gpu { index, uuid: unit.uuid()?, name: unit.name()?, mebibytes, compute_capability, mig_of })
    };
    if !device.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED) {
        return Ok(vec![describe(device, index.to_string(), None)?]);
    }
    let instance = |place| match device.mig_device_by_index(place) {
        Err(NvmlError::NotFound) => None,
        found => Some(found.and_then(|unit| describe(&unit, format!("{index}:{place}"), Some(device.uuid()?)))),
    };
    (0..device.mig_device_count()?).filter_map(instance).collect()
}

pub fn machine_mebibytes() -> u64 {
    crate::Machine::local().map_or(0, |machine| machine.memory >> 20)
}
