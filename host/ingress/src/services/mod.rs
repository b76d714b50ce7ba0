//! Services as the ingress sees them: who may reach each, and which replicas take its requests.
//!
//! Nothing here starts or stops a replica. Whoever does fills the [`Directory`], and watches each [`Pool`].

mod directory;
pub mod keys;
mod pool;

pub(crate) use self::directory::Table;
pub use self::directory::{Directory, Listing};
pub use self::pool::{Load, MAX_HELD, Pool, ReplicaLoad, Traffic};
pub(crate) use self::pool::{NotAdmitted, Ticket};

/// The first label of the host that serves every model, where the bare domain does not do. No service has this name.
pub const MODELS_LABEL: &str = "openai";
