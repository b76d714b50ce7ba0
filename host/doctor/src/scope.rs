//! What is checked, and for what kind of work.

use berth_config::Config;
use berth_engine::Engine;
use berth_job::image::ImageRef;
use berth_runner::Node;
use berth_sandbox::Plugins;
use berth_store::{Home, Store};

use crate::Finding;

/// What the node is checked for.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// All kinds of work, including the slow checks.
    Everything(Pull<'a>),
    /// Tasks, which have local datasets and no network.
    Tasks,
    Jobs,
}

#[derive(Clone, Copy)]
pub enum Pull<'a> {
    Nothing,
    /// A small public image. A node may be offline on purpose, so a failed pull does not fail the check.
    Any,
    Named(&'a ImageRef),
}

/// As much of a node as could be opened.
pub struct Parts<'a> {
    pub home: &'a Home,
    pub config: &'a Config,
    pub plugins: &'a Plugins,
    pub store: Result<&'a Store, Finding>,
    pub engine: Result<&'a Engine, Finding>,
    /// The whole node, if both the store and the engine could be opened.
    pub node: Option<&'a Node>,
}
