//! What an operation's `check` found and declared.

use berth_job::Problem;
use berth_job::container::{PortRange, RegistryLogin};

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
    /// JSON.
    pub spec: String,
}

/// Has no `Debug`, since specs hold credentials.
#[derive(Clone, Default)]
pub struct Needs {
    pub problems: Vec<Problem>,
    pub images: Vec<Declared<Image>>,
    pub volumes: Vec<Declared<String>>,
    pub gpus: Option<Declared<Gpus>>,
    /// In MiB.
    pub gpu_memory: Option<Declared<u64>>,
    pub exposed: Vec<Declared<Exposed>>,
    pub health_checks: Vec<Declared<HealthCheck>>,
    /// JSON.
    pub resources: Vec<Declared<String>>,
    pub trusted_execution: Option<Declared<String>>,
}
