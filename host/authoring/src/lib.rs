//! Tools for a plugin's author: start one, build it, and test it alone.
//!
//! Invariants: a test calls the built component through the node's own sandbox, under the grants and limits that a
//! node would enforce; only a recording or `--fetch` reaches a network, an engine or a real secret.

mod build;
pub mod cases;
mod claims;
mod contract;
mod files;
mod inputs;
mod plugin_file;
mod project;
mod scaffold;

pub use build::{build, forget_last_build};
pub use contract::write_wit;
pub use inputs::{BuildInputs, Sources, changed_source};
pub use project::{C_TOOLCHAIN, COMPONENT, Language, Project, UNCHECKED_COMPONENT};
pub use scaffold::scaffold;
