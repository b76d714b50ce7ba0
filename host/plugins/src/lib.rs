//! A node's plugins: what they see of the world, and how they are added and removed.

mod change;
mod choices;
mod compile;
mod edit;
mod fetch;
mod grants;
mod install;
mod keys;
mod previous;
mod proposal;
mod report;
mod restore;
mod succession;

use std::sync::{Arc, OnceLock};

pub use self::choices::Choices;
use async_trait::async_trait;
use berth_config::{Config, in_config_file};
use berth_job::Diagnostic;
use berth_net::{BodyStream, Client, NetError, Policy, Request, Response};
use berth_sandbox::{HostServices, Plugins, Sandbox};
use berth_store::{Home, Store, StoreError, secret_in_environment};
use secrecy::{ExposeSecret, SecretString};

pub use self::change::Change;
pub use self::compile::compile;
pub use self::fetch::{Fetched, fetch, is_remote};
pub use self::install::{keep_copy, remove};
pub use self::keys::KeyChoice;
pub use self::proposal::{Proposal, entry_named};
pub use self::report::{Grant, PluginReport};
pub use self::succession::Succession;

/// Loads the plugins that `config` names. A daemon that reloads passes its `sandbox`, which has the compiled ones.
pub async fn load(
    home: &Home,
    config: &Config,
    client: Arc<Client>,
    sandbox: Option<Arc<Sandbox>>,
) -> Result<Plugins, Diagnostic> {
    let loading = async {
        let sandbox = sandbox.map_or_else(|| Sandbox::new(&home.compiled_plugins()), Ok)?;
        let node_keys = config.trust.plugin_keys.as_deref();
        Plugins::load(&config.plugins, node_keys, home.path(), sandbox, NodeServices::new(home, client)).await
    };
    loading.await.map_err(|error| in_config_file(home, error))
}

/// The real network and the operator's secrets. The database is opened only if a plugin asks for a secret.
pub struct NodeServices {
    home: Home,
    client: Arc<Client>,
    store: OnceLock<Store>,
}

impl NodeServices {
    pub fn new(home: &Home, client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self { home: home.clone(), client, store: OnceLock::new() })
    }

    fn find_secret(&self, name: &str) -> Result<Option<SecretString>, StoreError> {
        let store = match self.store.get() {
            Some(store) => Some(store),
            None => Store::open_existing(&self.home)?.map(|store| self.store.get_or_init(|| store)),
        };
        store.map_or_else(|| Ok(secret_in_environment(name)), |store| store.secret(name))
    }
}

#[async_trait]
impl HostServices for NodeServices {
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        self.client.send_once(policy, request).await
    }

    async fn upload(&self, policy: &Policy, request: Request, body: BodyStream) -> Result<Response, NetError> {
        self.client.upload(policy, request, Some(body.length), body.pieces).await
    }

    fn secret(&self, name: &str) -> Result<Option<String>, String> {
        let found = self.find_secret(name).map_err(|error| format!("{error}; {}", error.help()));
        // The plugin may go on without it, and say nothing.
        let found = found.inspect_err(|cause| tracing::warn!("cannot read the secret {name}: {cause}"))?;
        Ok(found.map(|secret| secret.expose_secret().into()))
    }
}
