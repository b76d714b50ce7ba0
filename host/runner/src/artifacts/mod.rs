//! What a node keeps for later jobs: resources, and the images that it pulled. All but the images needs no engine.

mod datasets;
mod eviction;
mod full_disk;
mod owner;
mod plan;
mod required;

use std::collections::HashSet;
use std::sync::Arc;

use berth_cache::{Cache, CacheSettings, FetchError, Fetched};
use berth_config::{Config, in_config_file};
use berth_engine::Engine;
use berth_job::Diagnostic;
use berth_sandbox::Plugins;
use berth_store::{Home, Store};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::datasets::Dataset;
pub use self::eviction::{Evicted, EvictionGoal, device_of};
pub(crate) use self::owner::{Demand, FetchOwner};
pub use self::plan::{PlannedResource, plan, plan_from_text};
pub use self::required::Required;
use crate::Events;

/// The cache of resources, with the rules for what it and the engine's images may keep.
pub struct ArtifactStore {
    pub store: Arc<Store>,
    pub cache: Arc<Cache>,
    pub(crate) required: Required,
    /// What the node's market requires, which only this process knows.
    pub(crate) required_by_market: Mutex<Arc<Required>>,
    pub(crate) settings: CacheSettings,
    /// The size of the downloads that are under way for jobs that do not need them yet.
    early_bytes: Mutex<u64>,
}

/// A cached resource, as `berth resource list` shows it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CachedItem {
    /// Its name, such as `hf://OWNER/REPO`.
    pub name: String,
    /// Its resource type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Its folder on the node.
    #[schema(value_type = String)]
    pub path: std::path::PathBuf,
    /// How many files it has.
    pub files: u64,
    /// The size of those.
    pub bytes: u64,
    /// When a job last used it, in Unix milliseconds.
    pub last_used: i64,
    /// Whether it can be had without credentials.
    pub public: bool,
    /// Whether a job has it mounted.
    pub in_use: bool,
    /// Whether `[required]` names it.
    pub required: bool,
}

impl ArtifactStore {
    pub async fn open(
        home: &Home,
        config: &Config,
        store: Arc<Store>,
        plugins: &Plugins,
    ) -> Result<Arc<Self>, Diagnostic> {
        Self::around(Cache::new(home, store.clone(), config.cache.clone()), config, store, plugins).await
    }

    /// Makes the store for a new configuration. Its cache goes on sharing with the same peers.
    pub async fn reloaded(&self, config: &Config, plugins: &Plugins) -> Result<Arc<Self>, Diagnostic> {
        Self::around(self.cache.reloaded(config.cache.clone()), config, self.store.clone(), plugins).await
    }

    async fn around(
        cache: Arc<Cache>,
        config: &Config,
        store: Arc<Store>,
        plugins: &Plugins,
    ) -> Result<Arc<Self>, Diagnostic> {
        let required = Required::plan(&config.required, plugins).await;
        let required = required.map_err(|error| in_config_file(store.home(), error))?;
        let settings = config.cache.clone();
        Ok(Arc::new(Self {
            cache,
            store,
            required,
            required_by_market: Mutex::default(),
            settings,
            early_bytes: Mutex::new(0),
        }))
    }

    pub fn required_resources(&self) -> &[PlannedResource] {
        &self.required.resources
    }

    /// Takes something from what the operator requires, and from what the market does.
    fn of_all_required<T>(&self, take: impl Fn(&Required) -> Vec<T>) -> Vec<T> {
        let by_market = self.required_by_market.lock().clone();
        [&self.required, &by_market].into_iter().flat_map(take).collect()
    }

    pub fn required_images(&self) -> Vec<String> {
        self.of_all_required(|required| required.images.iter().map(ToString::to_string).collect())
    }

    pub fn required_resource_names(&self) -> Vec<String> {
        self.of_all_required(|required| required.resources.iter().map(|it| it.want.name.clone()).collect())
    }

    fn required_trees(&self) -> Result<HashSet<String>, Diagnostic> {
        let keys = self.of_all_required(|required| required.resources.iter().map(|it| it.want.key.clone()).collect());
        let known = keys.iter().filter_map(|key| self.store.resource(key).transpose());
        Ok(known.map(|resource| resource.map(|it| it.tree)).collect::<Result<_, _>>()?)
    }

    /// Fetches a resource into the cache. No job asks for it, so nothing is pinned.
    pub async fn pull(
        self: &Arc<Self>,
        resource: &PlannedResource,
        engine: Option<&Engine>,
        events: &Events,
    ) -> Result<Fetched, FetchError> {
        let owner = FetchOwner::of_no_job(self.clone(), engine.cloned(), events, Demand::Pull);
        let fetched = self.cache.fetch(resource.want.clone(), owner).await?;
        fetched.warning.iter().for_each(|warning| events.warn(None, warning));
        Ok(fetched)
    }

    pub fn path_of(&self, fetched: &Fetched) -> std::path::PathBuf {
        self.cache.path_of(&fetched.tree)
    }

    pub fn list(&self) -> Result<Vec<CachedItem>, Diagnostic> {
        let trees: std::collections::HashMap<_, _> =
            self.store.trees()?.into_iter().map(|it| (it.0.id.clone(), it)).collect();
        let required = self.required_trees()?;
        let mut resources = self.store.resources()?;
        // Specs that differ only in their credentials are one entry.
        resources.sort_by(|a, b| (&a.name, &a.tree).cmp(&(&b.name, &b.tree)));
        resources.dedup_by(|a, b| (&a.name, &a.tree) == (&b.name, &b.tree));
        let listed = resources.into_iter().filter_map(|resource| {
            let (tree, in_use) = trees.get(&resource.tree)?;
            Some(CachedItem {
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
