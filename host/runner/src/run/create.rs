//! Gets the container that an op's plugin asks for: it creates one, or finds the one that an earlier process started.

use berth_engine::{EngineError, Launch, LocalImage, Mount, Reach};
use berth_job::Diagnostic;
use berth_job::container::ContainerSpec;
use berth_job::state::{ErrorEvent, OpError};
use berth_job::units::Size;
use berth_store::JournalEntry;
use tokio_util::sync::CancellationToken;

use super::host::OpHost;
use super::service::Service;
use super::start::{explain, failed, stopped_early};
use super::uploads::Recipient;

/// A container that exists on the engine.
pub(super) struct Created {
    pub id: String,
    /// How its ports are reached, if any are.
    pub reach: Option<Reach>,
}

pub(super) struct Creator<'a> {
    pub host: &'a OpHost,
    /// Whether this is the op's first container, which is the one behind its endpoints.
    pub is_first: bool,
    pub stop: &'a CancellationToken,
}

impl Creator<'_> {
    /// Finds a container that the last process started. One that has gone may have done anything, so it is not run again.
    pub async fn adopt(&self, entry: &JournalEntry) -> Result<Created, OpError> {
        let run = &self.host.run;
        let found = run.retry.call(|| run.node.engine.find_container(&entry.container)).await;
        let gone = || OpError::new(ErrorEvent::ContainerRuntime, "the container was removed while the node was down");
        let container = found.map_err(failed("find the container"))?.ok_or_else(gone)?;
        Ok(Created { id: container.id, reach: self.reach_ports().await? })
    }

    pub async fn create(&self, name: &str, spec: &ContainerSpec, image: &LocalImage) -> Result<Created, OpError> {
        let run = &self.host.run;
        let limit = run.policy(self.host.index).memory;
        if let Some((asked, limit)) = spec.shared_memory.map(Size).zip(limit).filter(|(asked, limit)| asked > limit) {
            let warning = format!("it asks for {asked} of shared memory, and gets {limit}, which is all of its memory");
            run.state.warn(self.host.index, warning);
        }
        let created = self.create_on_engine(name, spec, image).await?;
        run.state.update_op(self.host.index, |state| {
            state.provider_id = Some(Some(created.id.clone()));
            state.image_digest = Some(image.digest.clone());
        });
        Ok(created)
    }

    fn ports(&self) -> Vec<u16> {
        self.host.service().filter(|_| self.is_first).map(Service::ports).unwrap_or_default()
    }

    async fn reach_ports(&self) -> Result<Option<Reach>, OpError> {
        let run = &self.host.run;
        if self.ports().is_empty() {
            return Ok(None);
        }
        let reach = run.network.get().await?.map(|network| run.node.engine.reach(&network, &run.node.config.network));
        reach.transpose().map_err(failed("reach the container's ports"))
    }

    async fn create_on_engine(&self, name: &str, spec: &ContainerSpec, image: &LocalImage) -> Result<Created, OpError> {
        let run = &self.host.run;
        let provisions = self.host.provisions.get();
        let ports = self.ports();
        let resources = self.host.resources.lock().clone();
        let mut mounts = run.volumes.mounts(spec).await?;
        mounts.extend(run.launcher.host_mounts.clone());
        mounts.extend(provisions.into_iter().flat_map(|provisions| provisions.folders.clone()));
        let recipient = Recipient { name, image_id: &image.id, stop: self.stop };
        mounts.extend(run.launcher.uploads.mounts(&recipient, &mounts).await?);
        if spec.mounts_resources || !run.launcher.host_resources.is_empty() {
            let mounting = self.stop.run_until_cancelled(run.resources.mounts(self.host.index, &resources, &mounts));
            mounts.extend(mounting.await.unwrap_or_else(|| Err(stopped_early()))?);
        }
        mounts.extend(run.volumes.warm_mounts(self.host.index, &image.id, spec, &mounts).await);
        let network = run.network.get().await?;
        let reach = self.reach_ports().await?;
        let policy = run.policy(self.host.index);
        let launch = Launch {
            mounts: &mounts,
            published: if reach == Some(Reach::Published) { &ports } else { &[] },
            gpus: provisions.and_then(|provisions| provisions.gpus.as_ref()),
            runtime: provisions.and_then(|provisions| provisions.runtime.as_deref()),
            ..run.launcher.launch(name, &image.id, network.as_ref(), spec, &policy)
        };
        let created = run.launcher.create(&launch).await;
        created.map(|id| Created { id, reach }).map_err(|cause| self.explain(cause, &mounts))
    }

    fn explain(&self, cause: EngineError, mounts: &[Mount]) -> OpError {
        const DOING: &str = "create the container";
        if !cause.is_about_a_path_of(mounts) {
            return explain(self.host, DOING, cause);
        }
        let help = match self.host.provisions.get().is_some_and(|it| cause.is_about_a_path_of(&it.folders)) {
            true => "the operator should check that folder's path under `[data.folders]` in berth.toml",
            false => "if the engine sees other paths than Berth does, set `cache.engine-folder` in berth.toml",
        };
        OpError::during(ErrorEvent::ContainerRuntime, DOING, Diagnostic::from(cause).with_help(help))
    }
}
