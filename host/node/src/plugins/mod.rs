//! A node's plugins: what they see of the world, and how they are added and removed.

mod edit;
mod fetch;
mod grants;
mod install;
mod proposal;
mod report;
mod succession;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use berth_net::{Client, NetError, Policy, Request, Response};
use berth_sandbox::Outside;
use berth_store::{Home, Store, StoreError, secret_in_environment};
use secrecy::{ExposeSecret, SecretString};

pub use self::fetch::{Fetched, fetch, is_remote};
pub use self::install::{keep_copy, remove};
pub use self::proposal::{Choices, Proposal};
pub use self::report::{Grant, Report};
pub use self::succession::Succession;

/// Why a plugin cannot be added or removed. Nothing has been changed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct InstallError {
    pub message: String,
    pub help: String,
}

impl InstallError {
    fn new(message: impl ToString, help: impl ToString) -> Self {
        Self { message: message.to_string(), help: help.to_string() }
    }
}

impl From<crate::ConfigError> for InstallError {
    fn from(error: crate::ConfigError) -> Self {
        Self::new(&error, &error.help)
    }
}

/// The real network and the operator's secrets. The database is opened only if a plugin asks for a secret.
pub struct Surroundings {
    home: Home,
    client: Arc<Client>,
    store: OnceLock<Store>,
}

impl Surroundings {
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
impl Outside for Surroundings {
    async fn send_once(&self, policy: &Policy, request: Request) -> Result<Response, NetError> {
        self.client.send_once(policy, request).await
    }

    fn secret(&self, name: &str) -> Result<Option<String>, String> {
        let found = self.find_secret(name).map_err(|error| format!("{error}; {}", error.help()));
        // The plugin may go on without it, and say nothing.
        let found = found.inspect_err(|cause| tracing::warn!("cannot read the secret {name}: {cause}"))?;
        Ok(found.map(|secret| secret.expose_secret().into()))
    }
}
