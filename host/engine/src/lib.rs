//! Docker and Podman: containers, images, volumes, networks and their firewall, and GPUs.
//!
//! Invariants: the operator's policy is applied to every container, beneath any plugin; everything made here carries
//! the node's label, and nothing without it is removed.

mod address;
mod archive;
mod connect;
mod container;
mod create;
mod deleted_files;
mod docker_settings;
mod error;
mod exec;
mod exec_relay;
mod files;
mod fill;
pub mod firewall;
mod gate;
pub mod gpu;
mod held;
mod helper;
mod home;
mod image;
mod launch;
mod layers;
mod log;
mod machine;
mod netns;
mod network;
mod network_settings;
mod oom;
mod ownership;
mod policy;
mod reach;
mod restarts;
mod sftp;
mod space;
mod start_failure;
mod storage;
mod ulimits;
mod usage;
mod volume;
mod volume_files;

use std::collections::HashMap;

pub use address::{Address, Kind};
pub use archive::{FileRules, Located, MountPoint};
pub use container::{ContainerRecord, Exit, Life, Output, OwnedContainer};
pub use exec::{Exec, Process, TerminalSize, hang_up};
pub use gate::Gate;
pub use image::LocalImage;
pub use launch::{Launch, Mount};
pub use layers::{ImageParts, PullReport};
pub use log::Logged;
pub use machine::{Machine, MachineLoad};
pub use network::Network;
pub use network_settings::{Allowed, Mode, NetworkSettings, Reach, host_routes};
pub use oom::OomKillCount;
pub use policy::{ContainerPolicy, MAX_DEFAULT_PIDS, User};
pub use restarts::LostExit;
pub use sftp::{ContainerFiles, FileFacts};
pub use space::{Footprint, JobFootprint};
pub use start_failure::StartFailure;
pub use storage::{SNAP_HELP, Storage};
pub use usage::Usage;
pub use volume::HELD_AT;
pub use volume_files::VolumeFileFault;

pub use self::error::{EngineError, Result};

const NODE_LABEL: &str = "berth.node";
const JOB_LABEL: &str = "berth.job";

#[derive(Debug, Clone)]
pub struct Engine {
    docker: bollard::Docker,
    address: Address,
    kind: Kind,
    /// The version of Podman, or of Docker's API.
    version: [u32; 2],
    /// The process at the other end of the socket, where that can be known.
    peer: Option<tokio::net::unix::UCred>,
    node: String,
    storage: std::sync::Arc<tokio::sync::OnceCell<Storage>>,
    machine: std::sync::Arc<tokio::sync::OnceCell<Machine>>,
    has_same_processor: std::sync::Arc<tokio::sync::OnceCell<bool>>,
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
