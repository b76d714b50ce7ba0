//! The parts of a node that jobs use, wired together for one configuration.

use std::sync::Arc;

use berth_config::Config;
use berth_engine::Engine;
use berth_net::Client;
use berth_sandbox::Plugins;
use berth_store::{Home, NodeKey, Store};

use crate::results::Matchers;
use crate::{ArtifactStore, Cleaner, GpuPool, ImageStore, NetworkPool, Routes};

/// A node as one `berth.toml` describes it. It has no behaviour of its own, and each part holds only what it needs.
///
/// A reload makes a new one, so a job keeps the configuration that it began with.
#[derive(Clone)]
pub struct Node {
    pub home: Home,
    pub config: Arc<Config>,
    pub store: Arc<Store>,
    pub engine: Engine,
    pub key: NodeKey,
    pub client: Arc<Client>,
    pub plugins: Plugins,
    pub artifacts: Arc<ArtifactStore>,
    pub images: ImageStore,
    pub networks: NetworkPool,
    pub gpus: GpuPool,
    pub cleaner: Cleaner,
    pub routes: Arc<Routes>,
    pub matchers: Arc<Matchers>,
}

/// What a [`Node`] is made from.
pub struct NodeParts {
    pub config: Config,
    pub engine: Engine,
    pub key: NodeKey,
    pub client: Arc<Client>,
    pub plugins: Plugins,
    pub artifacts: Arc<ArtifactStore>,
    /// The routes, which outlast a reload, as `matchers` does.
    pub routes: Arc<Routes>,
    pub matchers: Arc<Matchers>,
}

impl Node {
    pub fn new(NodeParts { config, engine, key, client, plugins, artifacts, routes, matchers }: NodeParts) -> Self {
        let config = Arc::new(config);
        let store = artifacts.store.clone();
        let engine = engine.with_timeout(config.containers.engine_timeout.0);
        let networks = NetworkPool::new(config.clone(), store.clone(), engine.clone());
        let cleaner = Cleaner::new(artifacts.clone(), networks.clone(), engine.clone());
        Self {
            home: store.home().clone(),
            images: ImageStore::new(config.clone(), &artifacts, engine.clone(), client.clone()),
            gpus: GpuPool::new(config.clone(), store.clone(), cleaner.clone()),
            networks,
            cleaner,
            config,
            store,
            engine,
            key,
            client,
            plugins,
            artifacts,
            routes,
            matchers,
        }
    }
}
