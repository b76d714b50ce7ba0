//! A running job's resources: fetched once for the whole job, and mounted at their targets.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_cache::{FetchError, Fetched};
use berth_engine::Mount;
use berth_job::history::What;
use berth_job::state::{ErrorEvent, OpError};
use berth_store::Tree;
use futures_util::future::join_all;

use super::shared::Run;
use crate::stock::{Planned, Wanter};
use crate::{CheckedOp, locked};

fn failure(doing: String, error: &FetchError) -> OpError {
    OpError { event: ErrorEvent::Resource, message: format!("cannot {doing}: {error}"), code: error.status }
}

impl Run {
    fn wanter(&self, op: usize) -> Arc<Wanter> {
        let (stock, engine) = (self.node.stock.clone(), Some(self.node.engine.clone()));
        Arc::new(Wanter { stock, engine, events: self.events.clone(), job: Some(self.id.clone()), op: Some(op) })
    }

    pub(super) async fn resource(&self, op: usize, Planned { want, .. }: &Planned) -> Result<Fetched, OpError> {
        let cell = locked(&self.resources).entry(want.key.clone()).or_default().clone();
        let fetch = || async {
            self.events.mark(Some(op), What::Fetching, &want.name);
            let fetched = self.node.stock.cache.fetch(want.clone(), self.wanter(op)).await;
            fetched.inspect(|_| self.events.mark(Some(op), What::Fetched, &want.name))
        };
        let fetched = cell.get_or_try_init(fetch).await.cloned();
        fetched.map_err(|error| failure(format!("get the resource {}", want.name), &error))
    }

    /// Gets what the ops that must wait will need. A failure is left for its op to meet, and report.
    pub(super) async fn prefetch(&self) {
        let of_op = async |(index, op): (usize, &CheckedOp)| {
            let images = join_all(op.images.iter().map(|(image, login)| self.image(index, image, login.as_ref())));
            tokio::join!(images, join_all(op.resources.iter().map(|resource| self.resource(index, resource))));
        };
        let starts_at_once =
            |index: &usize| self.job.plan.ops.get(*index).is_some_and(|op| op.stage == 0 && op.depends_on.is_empty());
        let has_runtime = self.node.config.containers.trusted_execution_runtime.is_some();
        let can_run = self.job.ops.iter().enumerate().filter(|(_, op)| has_runtime || !op.wants_trusted_execution);
        let has_begun: Vec<bool> = locked(&self.ops).iter().map(|op| op.start_time.or(op.end_time).is_some()).collect();
        let must_wait = |index: &usize| !starts_at_once(index) && has_begun.get(*index) == Some(&false);
        join_all(can_run.filter(|(index, _)| must_wait(index)).map(of_op)).await;
    }

    /// One mount for each target. `beside` are the container's other mounts.
    pub(super) async fn mounts(
        &self,
        op: usize,
        resources: &[(Planned, Tree)],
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
            let failed = |error: FetchError| failure(format!("mount resources at {target}"), &error);
            if beside.iter().any(|mount| mount.target == target) {
                return Err(failed(FetchError::refused("a volume is mounted there")));
            }
            let within = all
                .iter()
                .filter_map(|other| Some(other.strip_prefix(target)?.strip_prefix('/')?.to_owned()))
                .collect();
            let folder =
                self.node.stock.cache.mountable(trees, within, is_writable, self.wanter(op)).await.map_err(failed)?;
            mounts.push(Mount {
                source: folder.to_string_lossy().into(),
                target: target.into(),
                read_only: !is_writable,
            });
        }
        Ok(mounts)
    }
}
