//! Tools for a plugin's author: start one, build it, and test it alone.
//!
//! Invariants: a test calls the built component through the node's own sandbox, under the grants and limits that a
//! node would enforce; only a recording reaches a network, an engine or a real secret.

mod build;
pub mod cases;
mod files;
mod project;
mod scaffold;

pub use build::build;
pub use project::{COMPONENT, Language, Project};
pub use scaffold::scaffold;
