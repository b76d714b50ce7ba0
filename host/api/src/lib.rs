//! What a node serves: its API, its SSH gateway, published ports, and the ingress, which routes `<id>.<domain>` to a
//! job's container.
//!
//! Invariants: a request reaches only an address that a running job's route names; no body is held in memory; the
//! operator's token never reaches a job; nothing of a job is shown to anyone but its owner and the operator.

mod doors;
mod ingress;
mod link;
mod node;
mod publish;
mod shell;
mod ssh;
mod threads;
mod tls;

pub use doors::Doors;
pub use ingress::ForDaemon;
pub use link::call_daemon;
pub use node::{Entrances, openapi};
pub use ssh::Gateway;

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
