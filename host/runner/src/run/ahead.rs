//! Creates a waiting op's first container while other ops run, so that its turn costs only a start.
//!
//! The plugin's `run` is rehearsed, with no grants, to learn what it will ask for. The container is used only if the
//! real `run` asks for exactly that. Invariant: nothing is started, printed or recorded for an op before its turn.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_engine::Launch;
use berth_job::container::ContainerSpec;
use berth_job::state::Stream;
use berth_sandbox::{Container, Failure, FailureKind, JobHost, Started};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::context::{Ahead, Made, Run};

/// The most containers that may be created ahead and waiting at one time.
const MAX_AHEAD: usize = 8;

/// Ends a rehearsal at its first container.
#[derive(Default)]
struct Rehearsal {
    spec: Mutex<Option<ContainerSpec>>,
    over: CancellationToken,
}

impl Rehearsal {
    fn end(&self) -> Failure {
        self.over.cancel();
        Failure::new(FailureKind::Denied, "this is a rehearsal")
    }
}

#[async_trait]
impl JobHost for Rehearsal {
    async fn create_volume(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn start(&self, _: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure> {
        self.spec.lock().get_or_insert(spec);
        Err(self.end())
    }

    fn print(&self, _: Stream, _: &str) {}

    async fn wait_any(&self, _: &[Started], _: Option<Duration>) -> Result<Option<usize>, Failure> {
        Err(self.end())
    }

    async fn read_file(&self, _: &str, _: &str) -> Result<Option<Vec<u8>>, Failure> {
        Err(self.end())
    }

    async fn write_file(&self, _: &str, _: &str, _: Vec<u8>) -> Result<(), Failure> {
        Err(self.end())
    }

    fn set_result(&self, _: &str, _: Map<String, Value>) {}
}

impl Run {
    /// Begins to create containers for `ops`, which are next in turn. Ops that are known already are passed over.
    pub(super) fn create_ahead(self: &Arc<Self>, ops: impl Iterator<Item = usize>) {
        let mut all = self.ahead.lock();
        let room = MAX_AHEAD.saturating_sub(all.values().filter(|it| matches!(it, Ahead::Begun { .. })).count());
        let has_image = |op: &usize| self.job.ops.get(*op).is_some_and(|op| op.has_image);
        let new: Vec<usize> = ops.filter(|op| !all.contains_key(op)).filter(has_image).take(room).collect();
        for op in new {
            let run = self.clone();
            let too_late = CancellationToken::new();
            let given_up = too_late.clone();
            let made = self.background.share(async move {
                let Some((spec, image_id)) = given_up.run_until_cancelled(run.rehearse(op)).await.flatten() else {
                    return Ok(None);
                };
                Ok(Some(Made { id: run.create_plain(op, &spec, &image_id).await, spec, image_id }))
            });
            all.insert(op, Ahead::Begun { too_late, made });
        }
    }

    /// Rehearses an op to learn its first container's spec and image id.
    /// Returns `None` if the container takes more than its spec, which only the op's turn can give.
    async fn rehearse(&self, index: usize) -> Option<(ContainerSpec, String)> {
        let (op, checked) = self.job.definition.ops.get(index).zip(self.job.ops.get(index))?;
        let (input, _) = self.input_of(op).ok()?;
        let needs = checked.plugin.check_op(input.clone()).await.ok()?;
        let is_published = self.options.published.iter().any(|published| published.op == index);
        // An engine fills an empty volume from the image when it creates a container, so that must not come early.
        let is_plain = needs.volumes.is_empty()
            && needs.folders.is_empty()
            && needs.exposed.is_empty()
            && needs.resources.is_empty()
            && !is_published;
        if !is_plain
            || !self.launcher.uploads.is_empty()
            || needs.gpus.is_some()
            || needs.trusted_execution.is_some()
            || needs.problems.iter().any(|it| it.is_error())
        {
            return None;
        }
        let rehearsal = Arc::new(Rehearsal::default());
        rehearsal.over.run_until_cancelled(checked.plugin.rehearse_op(input, &needs, rehearsal.clone())).await;
        let spec = rehearsal.spec.lock().take()?;
        let wanted = spec.image.parse().ok()?;
        // Use only an image that is being fetched ahead anyway.
        let (image, login) = checked.images.iter().find(|(image, _)| *image == wanted)?;
        let image = self.images.get(index, image, login.as_ref()).await.ok()?;
        Some((spec, image.id))
    }

    async fn create_plain(&self, op: usize, spec: &ContainerSpec, image_id: &str) -> Option<String> {
        let network = self.network.get().await.ok()?;
        let name = self.host_name(op);
        let policy = self.policy(op);
        let mounts = self.volumes.warm_mounts(op, image_id, spec, &[]).await;
        let launch =
            Launch { mounts: &mounts, ..self.launcher.launch(&name, image_id, network.as_ref(), spec, &policy) };
        self.node.engine.create_container(&launch).await.ok()
    }

    async fn settle_ahead(&self, op: usize) -> Option<Made> {
        let Ahead::Begun { too_late, made } = self.ahead.lock().insert(op, Ahead::Settled)? else { return None };
        too_late.cancel();
        made.await.ok()?
    }

    /// The id of the container that was made ahead, if it is the one `wanted`. Any other is removed, to free its name.
    pub(super) async fn take_ahead(&self, op: usize, wanted: Option<(&ContainerSpec, &str)>) -> Option<String> {
        let Made { spec, image_id, id } = self.settle_ahead(op).await?;
        let mut id = id.filter(|_| wanted == Some((&spec, &image_id)));
        // `docker container prune` takes a waiting container for a stopped one.
        if let Some(made) = &id
            && matches!(self.node.engine.find_container(made).await, Ok(None))
        {
            id = None;
        }
        if id.is_none() {
            self.launcher.remove(&self.host_name(op)).await;
        }
        id
    }

    /// Removes the container that was made ahead for an op that has ended, or will never start.
    pub(super) fn discard_ahead(self: &Arc<Self>, op: usize) {
        let run = self.clone();
        self.background.spawn(async move { run.take_ahead(op, None).await });
    }
}
