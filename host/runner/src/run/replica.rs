//! A replica's part of a run: it fetches before it waits, and always has a check on the port that is served.

use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::{Exposed, HealthCheck};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio_util::sync::DropGuard;

use super::Runner;
use super::context::Run;
use crate::health::{self, PlannedCheck};
use crate::{Artifacts, page_cache};

impl Runner {
    /// Gets the images and resources of all ops, but for those that an op must look up when it starts.
    pub async fn fetch_artifacts(&self) -> Result<Artifacts, OpError> {
        let run = &self.0;
        let mut images = Vec::new();
        let mut trees = Vec::new();
        for (index, op) in run.job.ops.iter().enumerate() {
            images.extend(op.images.iter().map(|(image, login)| async move {
                Ok::<_, OpError>((image.to_string(), run.images.get(index, image, login.as_ref()).await?))
            }));
            let resources = op.resources.iter().filter(|resource| !resource.want.source.is_optional());
            trees.extend(resources.map(|resource| async move {
                Ok((resource.want.key.clone(), run.resources.get(index, resource).await?.tree.id))
            }));
        }
        let (images, trees) = tokio::try_join!(try_join_all(images), try_join_all(trees))?;
        Ok(Artifacts { images: images.into_iter().collect(), trees: trees.into_iter().collect() })
    }

    /// Starts to read the resources that have been fetched into the page cache, until the guard is dropped.
    pub fn read_ahead(&self) -> DropGuard {
        let run = &self.0;
        let trees = run.resources.fetched_trees();
        page_cache::read_ahead(trees.iter().map(|tree| run.node.artifacts.cache.path_of(tree)).collect())
    }
}

impl Run {
    /// Gives a replica's served port a TCP check if it has no other, so that no request comes before it listens.
    pub(super) async fn with_check_of_served_port(
        &self,
        op: usize,
        exposed: impl Iterator<Item = Exposed>,
        mut checks: Vec<PlannedCheck>,
    ) -> Result<Vec<PlannedCheck>, OpError> {
        let served = self.options.replica.as_ref().map(|link| link.spec.port);
        let Some(served) = served.filter(|served| served.op == op) else { return Ok(checks) };
        let failed = |cause: String| OpError::new(ErrorEvent::Operation, cause);
        let mut ports = exposed.map(|exposed| exposed.ports.first).enumerate();
        let port = ports.find_map(|(position, port)| served.is(op, position, port).then_some(port));
        let port = port.ok_or_else(|| failed("the op turns out not to expose the port that is served".into()))?;
        if checks.iter().all(|check| check.port != port) {
            let check = HealthCheck { port, spec: json!({"type": "tcp", "continuous": true}).to_string() };
            let (planned, _) = health::plan(&self.node.plugins, &check, Vec::new()).await;
            let lack = || failed(format!("port {port} has no health check, and no plugin here checks `tcp`"));
            checks.push(planned.ok_or_else(lack)?);
        }
        Ok(checks)
    }
}
