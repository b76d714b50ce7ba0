//! What a node serves: the ingress, which routes `<id>.<domain>` to a job's container, and published ports.
//!
//! Invariants: a request reaches only an address that a running job's route names; no body is held in memory; the
//! operator's token never reaches a job.

mod doors;
mod ingress;
mod publish;
mod workers;

pub use doors::Doors;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OpenError {
    pub message: String,
    pub help: String,
}

impl OpenError {
    fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }
}
