//! A running job's resources: fetched once for the whole job unless they are optional, and mounted at their targets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_cache::{FetchError, Fetched};
use berth_engine::Mount;
use berth_job::history::HistoryKind;
use berth_job::state::{ErrorEvent, OpError};
use berth_store::{Tree, blocking};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::scope::JobScope;
use crate::artifacts::{FetchOwner, PlannedResource};

pub(super) struct JobResources {
    scope: JobScope,
    /// The ids of the trees that the job is to use if the cache still has them, by key.
    known: BTreeMap<String, String>,
    /// The fetched resources, by key.
    fetched: Mutex<HashMap<String, Arc<OnceCell<Fetched>>>>,
}

impl JobResources {
    pub fn new(scope: JobScope, known: BTreeMap<String, String>) -> Self {
        Self { scope, known, fetched: Mutex::default() }
    }

    pub fn fetched_trees(&self) -> Vec<Tree> {
        self.fetched.lock().values().filter_map(|cell| Some(cell.get()?.tree.clone())).collect()
    }

    fn owner(&self, op: usize) -> Arc<FetchOwner> {
        let JobScope { id, node, events, .. } = self.scope.clone();
        let artifacts = node.artifacts.clone();
        Arc::new(FetchOwner { artifacts, engine: Some(node.engine.clone()), events, job: Some(id), op: Some(op) })
    }

    pub async fn get(&self, op: usize, PlannedResource { want, .. }: &PlannedResource) -> Result<Fetched, OpError> {
        let JobScope { id, node, events, .. } = &self.scope;
        // Each op looks afresh for an optional resource, which an earlier op may have stored.
        let cell = match want.source.is_optional() {
            true => Arc::default(),
            false => self.fetched.lock().entry(want.key.clone()).or_default().clone(),
        };
        let fetch = || async {
            if let Some(known) = self.known.get(&want.key)
                && let Some(tree) = blocking(|| node.artifacts.cache.use_tree(known, Some(id)))?
            {
                return Ok(Fetched { tree, downloaded_bytes: 0, warning: None });
            }
            events.mark(Some(op), HistoryKind::Fetching, &want.name);
            let fetched = node.artifacts.cache.fetch(want.clone(), self.owner(op)).await?;
            events.mark(Some(op), HistoryKind::Fetched, &want.name);
            Ok(fetched)
        };
        let failed = |error: FetchError| {
            OpError::during(ErrorEvent::Resource, format_args!("get the resource {}", want.name), error)
        };
        cell.get_or_try_init(fetch).await.cloned().map_err(failed)
    }

    /// Makes one mount for each target. `beside` are the container's other mounts.
    pub(super) async fn mounts(
        &self,
        op: usize,
        resources: &[(PlannedResource, Tree)],
        beside: &[Mount],
    ) -> Result<Vec<Mount>, OpError> {
        let mut targets: BTreeMap<&str, (Vec<Tree>, bool)> = BTreeMap::new();
        for (planned, tree) in resources {
            let (trees, is_writable) = targets.entry(planned.target.as_deref().unwrap_or_default()).or_default();
            trees.push(tree.clone());
            *is_writable |= planned.is_writable;
        }
        let all: Vec<&str> = targets.keys().copied().chain(beside.iter().map(|mount| mount.target.as_str())).collect();
        let mut mounts = Vec::new();
        for (target, (trees, is_writable)) in targets {
            let failed = |error: FetchError| {
                OpError::during(ErrorEvent::Resource, format_args!("mount resources at {target}"), error)
            };
            if beside.iter().any(|mount| mount.target == target) {
                return Err(failed(FetchError::refused("a volume is mounted there")));
            }
            let within = all
                .iter()
                .filter_map(|other| Some(other.strip_prefix(target)?.strip_prefix('/')?.to_owned()))
                .collect();
            let folder = self
                .scope
                .node
                .artifacts
                .cache
                .mountable(trees, within, is_writable, self.owner(op))
                .await
                .map_err(failed)?;
            mounts.push(Mount {
                source: folder.to_string_lossy().into(),
                target: target.into(),
                read_only: !is_writable,
            });
        }
        Ok(mounts)
    }
}
