//! What an operation's `check` found and declared.

use berth_job::container::{PortRange, RegistryLogin};
use berth_job::{Capacity, Problem};

/// A need, with the place in `args` that asked for it.
#[derive(Debug, Clone)]
pub struct Declared<T> {
    pub at: String,
    pub need: T,
}

#[derive(Debug, Clone)]
pub struct Image {
    pub reference: String,
    pub login: Option<RegistryLogin>,
}

#[derive(Debug, Clone, Copy)]
pub enum Gpus {
    All,
    Count(u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Exposed {
    pub ports: PortRange,
    pub private: bool,
}

#[derive(Clone)]
pub struct HealthCheck {
    pub port: u16,
    /// The check's spec, as JSON.
    pub spec: String,
}

/// What an op declares that it needs. It has no `Debug`, since specs hold credentials.
#[derive(Clone, Default)]
pub struct Needs {
    pub problems: Vec<Problem>,
    pub images: Vec<Declared<Image>>,
    pub volumes: Vec<Declared<String>>,
    /// Those of the volumes that outlive the job.
    pub kept_volumes: Vec<Declared<String>>,
    pub folders: Vec<Declared<FolderMount>>,
    /// The outputs' specs, as JSON.
    pub outputs: Vec<Declared<String>>,
    /// The names of the results that its plugin may set.
    pub results: Vec<Declared<String>>,
    pub gpus: Option<Declared<Gpus>>,
    /// The GPU memory, in MiB.
    pub gpu_memory: Option<Declared<u64>>,
    /// The CPUs, in thousandths.
    pub cpus: Option<Declared<u64>>,
    /// The memory, in bytes.
    pub memory: Option<Declared<u64>>,
    /// The disk space, in bytes.
    pub disk: Option<Declared<u64>>,
    pub exposed: Vec<Declared<Exposed>>,
    pub health_checks: Vec<Declared<HealthCheck>>,
    /// The resources' specs, as JSON.
    pub resources: Vec<Declared<String>>,
    pub trusted_execution: Option<Declared<String>>,
}

/// One of the operator's named folders, and where an op wants it.
#[derive(Debug, Clone)]
pub struct FolderMount {
    pub name: String,
    pub path: String,
}

impl Needs {
    /// The CPUs, memory and disk that the op states.
    pub fn capacity(&self) -> Capacity {
        let amount = |declared: &Option<Declared<u64>>| declared.as_ref().map_or(0, |declared| declared.need);
        Capacity { millicpus: amount(&self.cpus), memory: amount(&self.memory), disk: amount(&self.disk) }
    }
}
