//! Docker and Podman: containers, images, volumes, networks and their firewall, and GPUs.
//!
//! Invariants: the operator's policy is applied to every container, beneath any plugin; everything made here carries
//! the node's label, and nothing without it is removed.

mod connect;
mod container;
mod create;
mod deleted_files;
mod exec;
mod files;
pub mod firewall;
mod gate;
pub mod gpu;
mod helper;
mod image;
mod launch;
mod layers;
mod log;
mod machine;
mod network;
mod network_settings;
mod ownership;
mod policy;
mod reach;
mod restarts;
mod space;
mod start_failure;
mod usage;
mod volume;

use std::collections::HashMap;

use berth_job::{Code, Diagnostic};
pub use connect::{Address, Kind};
pub use container::{ContainerRecord, Exit, Life, Output, OwnedContainer};
pub use exec::{Exec, Process, TerminalSize};
pub use gate::Gate;
pub use image::LocalImage;
pub use launch::{Launch, Mount};
pub use layers::{ImageParts, PullReport};
pub use log::Logged;
pub use machine::{Machine, MachineLoad};
pub use network::Network;
pub use network_settings::{Allowed, Mode, NetworkSettings, Reach, host_routes};
pub use policy::{ContainerPolicy, MAX_DEFAULT_PIDS, User};
pub use restarts::LostExit;
pub use space::{Footprint, JobFootprint};
pub use start_failure::StartFailure;
pub use usage::Usage;

const NODE_LABEL: &str = "berth.node";
const JOB_LABEL: &str = "berth.job";

#[derive(Debug, Clone)]
pub struct Engine {
    docker: bollard::Docker,
    address: Address,
    kind: Kind,
    /// The process at the other end of the socket, where that can be known.
    peer: Option<tokio::net::unix::UCred>,
    node: String,
    storage_root: std::sync::Arc<tokio::sync::OnceCell<Option<std::path::PathBuf>>>,
    machine: std::sync::Arc<tokio::sync::OnceCell<Machine>>,
    has_same_processor: std::sync::Arc<tokio::sync::OnceCell<bool>>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    #[error("found no Docker or Podman socket (tried {tried})")]
    NoSocket { tried: String },
    /// The engine did not answer. The request may or may not have taken effect.
    #[error("cannot reach the container engine at {address}: {cause}")]
    Unreachable { address: String, cause: String, is_forbidden: bool },
    #[error("{message}")]
    Refused { status: Option<u16>, message: String },
    /// The engine works, but not as this call needs.
    #[error(transparent)]
    Unsuitable(Diagnostic),
}

impl From<EngineError> for Diagnostic {
    fn from(error: EngineError) -> Self {
        let unreachable = |help| Self::new(Code::EngineUnreachable, &error).with_help(help);
        match &error {
            EngineError::Unsuitable(diagnostic) => diagnostic.clone(),
            EngineError::Refused { status, .. } => Self { status: *status, ..Self::new(Code::EngineRefused, &error) },
            EngineError::Unreachable { is_forbidden: true, .. } => {
                unreachable("run Berth as root, or as a member of the socket's group")
            }
            _ => unreachable("start Docker or `podman system service`, or name its socket with --docker or --podman"),
        }
    }
}

impl EngineError {
    /// Whether the name is already in use. Neither engine has one code for this, so the message is matched.
    pub fn is_name_taken(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains("already in use"))
    }

    /// Whether the thing asked for does not exist. Podman gives no 404 for a container that goes while it is being
    /// looked at.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Refused { status, message } if *status == Some(404) || message.ends_with("no such container"))
    }

    /// Whether the engine could not give a GPU, for which neither has a code.
    pub fn is_about_gpus(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if ["GPU", "CDI", "cdi", "nvidia"].iter().any(|word| message.contains(word)))
    }

    /// Whether the engine names the folder of one of these mounts in its refusal.
    pub fn is_about_a_path_of(&self, mounts: &[Mount]) -> bool {
        matches!(self, Self::Refused { message, .. } if mounts.iter().any(|mount| mount.is_bind() && message.contains(&mount.source)))
    }

    /// Whether Podman's init is not installed. It has no code for this, so the message is matched.
    fn is_init_missing(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains("init binary"))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { *status } else { None }
    }
}

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

/// Turns "no such thing" into `None`.
fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_gone() => Ok(None),
        other => other.map(Some),
    }
}

fn query(pairs: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

impl Engine {
    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The engine's address as text, by which the database names it.
    pub fn key(&self) -> String {
        self.address.to_string()
    }

    fn labels(&self, job: Option<&str>) -> HashMap<String, String> {
        let labels = [(NODE_LABEL, self.node.as_str())].into_iter().chain(job.map(|job| (JOB_LABEL, job)));
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// The query that lists only what has this node's label, and the job's if one is given.
    fn label_query(&self, job: Option<&str>) -> String {
        query(&[("filters", &serde_json::json!(self.label_filter(job)).to_string())])
    }

    fn label_filter(&self, job: Option<&str>) -> HashMap<String, Vec<String>> {
        [("label".to_owned(), self.labels(job).iter().map(|(key, value)| format!("{key}={value}")).collect())].into()
    }

    /// A client with no practical timeout, for calls that take as long as a job does.
    fn patient(&self) -> bollard::Docker {
        self.docker.clone().with_timeout(std::time::Duration::from_secs(u32::MAX.into()))
    }

    fn error(&self, cause: bollard::errors::Error) -> EngineError {
        use bollard::errors::Error;
        match cause {
            Error::DockerResponseServerError { status_code, message } => {
                EngineError::Refused { status: Some(status_code), message: message.trim().into() }
            }
            Error::DockerStreamError { error } => EngineError::Refused { status: None, message: error },
            Error::RequestTimeoutError => self.address.unreachable(&std::io::Error::other("it does not answer")),
            other => self.address.unreachable(&other),
        }
    }
}
