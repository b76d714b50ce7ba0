//! A job as an admission plugin is told of it. `wit/admission.wit` defines each key.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct AdmissionRequest {
    version: u32,
    #[serde(flatten)]
    pub submitter: Submitter,
    pub ops: Vec<OpSummary>,
}

/// Whose job it is, how it came, and what it pays.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Submitter {
    pub owner: OwnerSummary,
    pub origin: Door,
    pub price: Option<Price>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct OwnerSummary {
    pub kind: OwnerKind,
    pub name: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OwnerKind {
    #[default]
    Operator,
    User,
    Stranger,
}

/// The way by which a job has come to a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Door {
    #[default]
    Run,
    Api,
    Service,
    Nats,
    Flashml,
    Market,
}

/// What a market pays for a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Price {
    pub per_hour: f64,
    pub currency: String,
}

/// What one op has declared, without anything that could be a credential.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct OpSummary {
    pub id: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub images: Vec<String>,
    pub gpus: GpuCount,
    pub gpu_memory: u64,
    pub cpus: u64,
    pub memory: u64,
    pub disk: u64,
    pub ports: Vec<PortSummary>,
    pub resources: Vec<Named>,
    pub outputs: Vec<Named>,
    pub volumes: Vec<String>,
    pub kept_volumes: Vec<String>,
    pub folders: Vec<String>,
    pub trusted_execution: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuCount {
    All,
    #[serde(untagged)]
    Exactly(u32),
}

impl Default for GpuCount {
    fn default() -> Self {
        Self::Exactly(0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct PortSummary {
    pub first: u16,
    pub last: u16,
    pub private: bool,
}

/// A resource or a destination, as its plugin names it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Named {
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub name: Option<String>,
}

impl AdmissionRequest {
    pub fn new(submitter: Submitter, ops: Vec<OpSummary>) -> Self {
        Self { version: 1, submitter, ops }
    }
}

impl Named {
    pub fn new(type_name: &str, name: &str) -> Self {
        Self { type_name: Some(type_name.into()), name: Some(name.into()) }
    }
}
