//! Rented machines. The provider plugins know the vendors; nothing here does.
//!
//! Invariants: a row with the machine's mark is on the disk before any request that could make it; a create whose
//! outcome is unknown is never repeated; a row is terminated only on the vendor's word that nothing has its mark; every
//! passing state can be taken up by any process; nothing without this node's mark is touched; no limit is
//! enforced on a clock that the vendor contradicts.

mod clock;
mod clouds;
mod control;
mod error;
mod launch;
mod link;
mod locked;
mod offers;
mod profile;
mod provision;
mod reap;
mod reconcile;
mod registry;
mod steps;
mod worker;

use std::sync::Arc;

pub use self::registry::WorkerRegistry;
use berth_config::{Config, WorkerSettings};
use berth_sandbox::Plugins;
pub use berth_sandbox::provider::{Cuda, Offer, Query};
pub use berth_store::WorkerState;
use berth_store::{Home, Store};
use tokio_util::sync::CancellationToken;

pub use self::clouds::CloudReport;
pub use self::error::{Result, WorkerError};
pub use self::offers::{Market, Quote};
pub use self::profile::{NODE_PORT, Profile};
pub use self::reap::{needs_reaper, reap_for_daemon};
pub use self::reconcile::{ReapFinding, ReapReport, ReapTopic};
pub use self::worker::{Worker, WorkerSummary};

/// Hears a worker's name, and what is being awaited or done.
pub type Listener = Box<dyn Fn(&str, &str) + Send + Sync>;

pub struct WorkerManager {
    pub registry: WorkerRegistry,
    /// Undoes a rent or a resume that is under way.
    pub cancel: CancellationToken,
    pub listener: Listener,
    home: Home,
    plugins: Plugins,
    settings: WorkerSettings,
    http: berth_net::Settings,
}

impl WorkerManager {
    pub fn new(home: &Home, config: &Config, store: Arc<Store>, plugins: Plugins) -> Self {
        Self {
            registry: WorkerRegistry(store),
            cancel: CancellationToken::new(),
            listener: Box::new(|worker, news| tracing::debug!(worker, "{news}")),
            home: home.clone(),
            plugins,
            settings: config.workers.clone(),
            http: config.http.clone(),
        }
    }

    fn store(&self) -> &Store {
        &self.registry.0
    }

    /// What every mark of this node starts with.
    fn mark_prefix(&self) -> String {
        format!("berth-{}-", self.store().node_id())
    }
}
