//! The ports that a node listens on, and the ingress, which routes `<id>.<domain>` to a job's container.
//!
//! Invariants: a request reaches only an address that a running job's route names; no body is held in memory; the
//! operator's token never reaches a job; no one can take all of a port's connections.

mod listeners;
mod proxy;
mod publish;
mod shares;
mod threads;
pub mod tls;

pub use listeners::{Connection, Listeners, bind, dial};
pub use proxy::ForDaemon;
pub use shares::{Seat, client_network};
