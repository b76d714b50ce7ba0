//! What a node keeps for later jobs: resources, and the images that it pulled. All but the images needs no engine.

mod eviction;
mod floor;
mod full_disk;
mod plan;
mod required;

use std::sync::Arc;

use async_trait::async_trait;
use berth_cache::{Cache, CacheSettings, FetchError, Fetched, Keep, Owner};
use berth_engine::Engine;
use berth_job::event::{Event, Transfer};
use berth_sandbox::Plugins;
use berth_store::{Home, Store};
use serde::Serialize;

pub use self::eviction::{Evicted, Goal};
pub use self::plan::{Planned, plan, plan_from_text};
use self::required::Required;
pub use self::required::RequiredSettings;
use crate::{Config, ConfigError, Events, NodeError};

#[derive(Clone)]
pub struct Stock {
    pub store: Arc<Store>,
    pub plugins: Plugins,
    pub cache: Arc<Cache>,
    pub(crate) required: Required,
    pub(crate) settings: CacheSettings,
}

/// A cached resource, as `berth resource list` shows it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub path: std::path::PathBuf,
    pub files: u64,
    pub bytes: u64,
    pub last_used: i64,
    pub public: bool,
    pub in_use: bool,
    pub required: bool,
}

impl Stock {
    pub async fn open(
        home: &Home,
        config: &Config,
        store: Arc<Store>,
        plugins: Plugins,
    ) -> Result<Arc<Self>, ConfigError> {
        let required = Required::plan(&config.required, &plugins).await;
        let required = required.map_err(|(message, help)| ConfigError::new(home, message, help))?;
        let settings = config.cache.clone();
        Ok(Arc::new(Self {
            cache: Cache::new(home, store.clone(), settings.clone()),
            store,
            plugins,
            required,
            settings,
        }))
    }

    /// For no job, so nothing is pinned.
    pub async fn pull(
        self: &Arc<Self>,
        resource: &Planned,
        engine: Option<&Engine>,
        events: &Events,
    ) -> Result<Fetched, FetchError> {
        let wanter =
            Wanter { stock: self.clone(), engine: engine.cloned(), events: events.clone(), job: None, op: None };
        let fetched = self.cache.fetch(resource.want.clone(), Arc::new(wanter)).await?;
        fetched.warning.iter().for_each(|warning| events.warn(None, warning));
        Ok(fetched)
    }

    pub fn path_of(&self, fetched: &Fetched) -> std::path::PathBuf {
        self.cache.path_of(&fetched.tree)
    }

    pub fn list(&self) -> Result<Vec<Listed>, NodeError> {
        let trees: std::collections::HashMap<_, _> =
            self.store.trees()?.into_iter().map(|it| (it.0.id.clone(), it)).collect();
        let (required, mut resources) = (self.required_trees()?, self.store.resources()?);
        // Specs that differ only in their credentials are one entry.
        resources.sort_by(|a, b| (&a.name, &a.tree).cmp(&(&b.name, &b.tree)));
        resources.dedup_by(|a, b| (&a.name, &a.tree) == (&b.name, &b.tree));
        let listed = resources.into_iter().filter_map(|resource| {
            let (tree, in_use) = trees.get(&resource.tree)?;
            Some(Listed {
                name: resource.name,
                type_name: resource.type_name,
                path: self.cache.path_of(tree),
                files: tree.files,
                bytes: tree.bytes,
                last_used: tree.used_at,
                public: resource.is_public,
                in_use: *in_use,
                required: required.contains(&tree.id),
            })
        });
        Ok(listed.collect())
    }
}

/// An op, or the node itself, as the cache sees it.
pub(crate) struct Wanter {
    pub stock: Arc<Stock>,
    pub engine: Option<Engine>,
    pub events: Events,
    pub job: Option<String>,
    pub op: Option<usize>,
}

#[async_trait]
impl Owner for Wanter {
    fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    fn report(&self, transfer: Transfer) {
        self.events.send(Event::Transfer { op: self.op, transfer });
    }

    async fn make_room(&self, bytes: u64, keep: &Keep) {
        if let Err(cause) = self.stock.make_room(self.engine.as_ref(), self.stock.cache.root(), bytes, keep).await {
            self.events.warn(self.op, format!("cannot make room: {cause}"));
        }
    }
}
