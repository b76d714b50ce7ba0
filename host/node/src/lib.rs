//! Runs jobs: checks them with their plugins, schedules their ops, and cleans up after them and after dead processes.
//!
//! Invariants: there is one runner, whatever door a job came through; what is about to be made on the engine is written
//! down first; the host cleans up, never a plugin; a slow watcher holds no job up.

mod allow_list;
mod cleanup;
mod config;
pub mod daemon;
mod deadline;
pub mod doctor;
mod events;
mod exposure;
mod gpus;
mod health;
mod images;
mod logs;
mod needs;
mod networks;
mod patience;
pub mod plugins;
pub mod results;
mod routes;
mod run;
mod stock;
pub mod stop_pipe;
mod validate;
mod verdict;
mod wants;
mod work_settings;
mod worker_settings;

use std::ffi::OsString;
use std::sync::Arc;

use berth_engine::gpu::Inventory;
use berth_engine::{Engine, EngineError};
use berth_job::state::{ErrorEvent, OpError};
use berth_store::{Home, NodeKey, Store, StoreError};

pub use allow_list::ImagePattern;
pub use cleanup::{Pruned, abandon, as_it_is, awaits_daemon, flow_as_it_is};
pub use config::{Config, ConfigError};
pub use events::Events;
pub use exposure::{IngressSettings, Published, listen_address};
pub use gpus::GpuSelection;
pub use routes::Routes;
pub use run::{
    Admitted, Commission, Confinement, Control, Finished, Inside, Operations, Progress, RunHandle, RunOptions, Steer,
    SteerError,
};
pub use stock::{Planned, Stock, plan_from_text};
use validate::CheckedOp;
pub use validate::{Job, Purpose, validate};
pub use verdict::{Placed, Verdict};
pub use wants::Wants;
pub use work_settings::{FlashMlSettings, NatsSettings, WorkSettings, is_label};
pub use worker_settings::WorkerSettings;

#[derive(Clone)]
pub struct Node {
    pub home: Home,
    pub config: Config,
    pub store: Arc<Store>,
    pub stock: Arc<Stock>,
    pub engine: Engine,
    pub key: NodeKey,
    pub client: Arc<berth_net::Client>,
    /// A command that runs [`results::serve`].
    pub results_helper: Vec<OsString>,
    pub routes: Arc<Routes>,
    /// Read when a job first needs a GPU.
    pub inventory: tokio::sync::OnceCell<Inventory>,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Cache(#[from] berth_cache::FetchError),
    #[error("{0}")]
    Refused(String),
}

impl NodeError {
    fn during(self, event: ErrorEvent, doing: impl std::fmt::Display) -> OpError {
        let code = if let Self::Engine(error) = &self { error.status() } else { None };
        OpError { event, message: format!("cannot {doing}: {self}"), code }
    }
}

impl Node {
    /// How the database names this node's engine.
    fn engine_key(&self) -> String {
        self.engine.address().to_string()
    }
}

/// From `[0-9a-z]`, or the first `radix` of those.
pub fn random_text(length: usize, radix: u32) -> Result<String, NodeError> {
    let digit = |_| getrandom::u32().map(|number| char::from_digit(number % radix, radix).unwrap_or('0'));
    let text: Result<String, _> = (0..length).map(digit).collect();
    text.map_err(|cause| NodeError::Refused(format!("the system gave no random bytes: {cause}")))
}

pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
