//! The ports that a node listens on, and the ingress, which routes `<id>.<domain>` to a job's container and
//! `<name>.<domain>` to a service's replicas.
//!
//! Invariants: a request reaches only an address that a running job's route names; no body is held in memory,
//! but for one that is routed by its model; neither the operator's token nor a service's key reaches a job; no one can
//! take all of a port's connections.

mod listeners;
mod proxy;
mod publish;
pub mod services;
mod shares;
mod threads;
pub mod tls;

pub use listeners::{Connection, Listeners, bind, dial};
pub use proxy::{ForDaemon, ServicePort};
pub use shares::{Seat, client_network};
