//! A running job's resources: fetched once for the whole job unless they are optional, and mounted at their targets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use berth_cache::{FetchError, FetchErrorKind, FetchRequest, Fetched};
use berth_engine::Mount;
use berth_job::history::HistoryKind;
use berth_job::state::{ErrorEvent, OpError};
use berth_store::{Tree, blocking};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::scope::JobScope;
use crate::artifacts::{Demand, FetchOwner, PlannedResource};

pub(super) struct JobResources {
    scope: JobScope,
    /// The ids of the trees that the job is to use if the cache still has them, by key.
    known: BTreeMap<String, String>,
    /// The fetched resources, by key.
    fetched: Mutex<HashMap<String, Arc<Slot>>>,
}

#[derive(Default)]
struct Slot {
    /// What was fetched before the job started. It is locked while that goes on.
    early: tokio::sync::Mutex<Option<Fetched>>,
    fetched: OnceCell<Fetched>,
    /// Whether an op waits for it. Until then it is fetched ahead.
    is_needed: Arc<AtomicBool>,
}

/// Whether the source may have refused because the credentials have expired.
/// Some stores answer an expired presigned URL with 400 rather than 403.
fn may_have_expired(error: &FetchError) -> bool {
    error.kind == FetchErrorKind::Forbidden || error.status == Some(400)
}

impl JobResources {
    pub fn new(scope: JobScope, known: BTreeMap<String, String>) -> Self {
        Self { scope, known, fetched: Mutex::default() }
    }

    pub fn fetched_trees(&self) -> Vec<Tree> {
        self.fetched.lock().values().filter_map(|slot| Some(slot.fetched.get()?.tree.clone())).collect()
    }

    fn owner(&self, op: usize, demand: Demand) -> Arc<FetchOwner> {
        let JobScope { id, node, events, .. } = self.scope.clone();
        let artifacts = node.artifacts.clone();
        Arc::new(FetchOwner {
            artifacts,
            engine: Some(node.engine.clone()),
            events,
            job: Some(id),
            op: Some(op),
            demand,
            admitted_bytes: 0.into(),
        })
    }

    fn slot(&self, want: &FetchRequest) -> Arc<Slot> {
        // Each op looks afresh for an optional resource, which an earlier op may have stored.
        match want.source.is_optional() {
            true => Arc::default(),
            false => self.fetched.lock().entry(want.key.clone()).or_default().clone(),
        }
    }

    async fn fetch(&self, op: usize, want: &FetchRequest, slot: &Slot) -> Result<Fetched, FetchError> {
        let JobScope { id, node, events, .. } = &self.scope;
        if let Some(known) = self.known.get(&want.key)
            && let Some(tree) = blocking(|| node.artifacts.cache.use_tree(known, Some(id)))?
        {
            return Ok(Fetched { tree, downloaded_bytes: 0, peer_bytes: 0, warning: None });
        }
        events.mark(Some(op), HistoryKind::Fetching, &want.name);
        let owner = self.owner(op, Demand::Ahead(slot.is_needed.clone()));
        let fetched = node.artifacts.cache.fetch(want.clone(), owner).await?;
        events.mark(Some(op), HistoryKind::Fetched, &want.name);
        Ok(fetched)
    }

    /// Gets the version that the job uses. The source is asked again for what was fetched while the job waited, since an
    /// earlier job may have changed it.
    async fn settle(&self, op: usize, want: &FetchRequest, slot: &Slot) -> Result<Fetched, FetchError> {
        let fetch = || async {
            let early = slot.early.lock().await;
            match (self.fetch(op, want, slot).await, early.clone()) {
                // The source has accepted this job's credentials once, and they may have expired since.
                (Err(error), Some(early)) if error.kind == FetchErrorKind::Down || may_have_expired(&error) => {
                    let warning = format!("using {} as it was while the job waited: {}", want.name, error.message);
                    Ok(Fetched { warning: Some(warning), ..early })
                }
                (outcome, _) => outcome,
            }
        };
        slot.fetched.get_or_try_init(fetch).await.cloned()
    }

    /// Gets a resource that an op waits for.
    pub async fn get(&self, op: usize, PlannedResource { want, .. }: &PlannedResource) -> Result<Fetched, OpError> {
        let slot = self.slot(want);
        slot.is_needed.store(true, Relaxed);
        let failed =
            |error| OpError::during(ErrorEvent::Resource, format_args!("get the resource {}", want.name), error);
        self.settle(op, want, &slot).await.map_err(failed)
    }

    /// Gets a resource before its op's turn. A failure is left for that op to meet.
    pub async fn get_ahead(&self, op: usize, PlannedResource { want, .. }: &PlannedResource, has_job_started: bool) {
        let slot = self.slot(want);
        if has_job_started {
            self.settle(op, want, &slot).await.ok();
            return;
        }
        let mut early = slot.early.lock().await;
        if early.is_none() && !slot.fetched.initialized() {
            *early = self.fetch(op, want, &slot).await.ok();
        }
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
                .mountable(trees, within, is_writable, self.owner(op, Demand::Now))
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
