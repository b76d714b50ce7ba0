//! What is particular to a job that is a service's replica: what it is told, and what it reports.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use berth_engine::LocalImage;
use berth_job::Diagnostic;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Job, Result};

/// The exposed port to which a service's address leads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServedPort {
    /// The position of the op that exposes it.
    pub op: usize,
    /// `None` is the op's first, whose number only a literal reveals.
    pub port: Option<u16>,
}

/// The images and resources that a job got. Given to a later job, they spare it every question to a source.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifacts {
    /// The images, by reference.
    pub(crate) images: BTreeMap<String, LocalImage>,
    /// The ids of the trees, by the keys of their resources.
    pub(crate) trees: BTreeMap<String, String>,
}

/// What a replica is told.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplicaSpec {
    pub port: ServedPort,
    /// What earlier replicas of its revision got. Whatever of that has left the node is fetched anew.
    pub artifacts: Artifacts,
}

/// What a replica reports.
#[derive(Debug, Clone, Default)]
pub struct ReplicaReport {
    /// What it has fetched. It joins the line once this is set.
    pub artifacts: Option<Artifacts>,
    /// How each op that has ended did so.
    pub ended_ops: BTreeMap<usize, String>,
    /// How the first op that failed did so. That is the cause when an op that depends on it never starts.
    pub first_failure: Option<String>,
    /// The address of the served port, while its checks pass.
    pub(crate) address: Option<SocketAddr>,
    /// Why each port that keeps requests away does so, by its op and number.
    pub(crate) faults: BTreeMap<(usize, u16), String>,
}

/// A replica's side of its service.
pub struct ReplicaLink {
    pub spec: ReplicaSpec,
    pub report: watch::Sender<ReplicaReport>,
}

impl Artifacts {
    /// The ids of the images and trees.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.images.values().map(|image| &image.id).chain(self.trees.values()).map(String::as_str)
    }
}

impl ServedPort {
    /// Whether it is the entry of an op's `expose` that has this position and this first port.
    pub(crate) fn is(self, op: usize, position: usize, port: u16) -> bool {
        self.op == op && self.port.map_or(position == 0, |own| own == port)
    }
}

impl ReplicaReport {
    /// Where requests go, or else why the replica takes none.
    pub fn health(&self) -> Result<SocketAddr, String> {
        match (self.faults.iter().next(), self.address) {
            (Some(((_, port), reason)), _) => Err(format!("port {port}: {reason}")),
            (None, Some(address)) => Ok(address),
            (None, None) => Err("the op that has the served port does not run".into()),
        }
    }
}

impl Job {
    /// The ports that the definition writes out, each with its op. A range counts as its first port.
    pub fn exposed_ports(&self) -> Vec<(usize, u16)> {
        let ops = self.ops.iter().enumerate();
        ops.flat_map(|(op, checked)| checked.exposed.iter().map(move |exposed| (op, exposed.ports.first))).collect()
    }

    /// The port for a service's address: the first that is exposed, or the first whose number is `wanted`.
    pub fn served_port(&self, wanted: Option<u16>) -> Result<ServedPort> {
        let exposed = self.exposed_ports();
        if let Some(&(op, port)) = exposed.iter().find(|(_, port)| wanted.is_none_or(|wanted| wanted == *port)) {
            return Ok(ServedPort { op, port: Some(port) });
        }
        let has_expose = |op: &berth_job::definition::Op| op.args.get("expose").is_some_and(|it| !it.is_null());
        let mut ops = self.ops.iter().zip(&self.definition.ops);
        if let Some(op) =
            ops.position(|(checked, op)| checked.has_literals && checked.exposed.is_empty() && has_expose(op))
        {
            return Ok(ServedPort { op, port: wanted });
        }
        let ports = Vec::from_iter(exposed.iter().map(|(_, port)| port.to_string()));
        Err(match wanted.filter(|_| !ports.is_empty()) {
            Some(port) => Diagnostic::invalid(
                format!("the job does not expose port {port}"),
                format!("give --port one of {}", ports.join(", ")),
            ),
            None => Diagnostic::invalid(
                "the job exposes no port, so it cannot be a service",
                "add `expose: PORT` to the op that listens, or queue the job with `berth submit`",
            ),
        })
    }
}
