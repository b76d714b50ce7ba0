//! Creates and removes a running job's containers, with the policy and the limits that each op gets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_engine::{ContainerPolicy, EngineError, Launch, Mount, Network};
use berth_job::Capacity;
use berth_job::container::ContainerSpec;
use berth_job::units::Size;

use super::scope::JobScope;
use super::uploads::JobUploads;
use crate::limits::DefaultLimits;
use crate::{Dataset, Overrides, PlannedResource, Result};

/// How to retry a create whose name is taken.
/// A name may stay taken for a while, since the engine may still be creating a container for a process that has died.
const NAME_CLASH_RETRY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(100);
const MIN_ENGINE_LOG_BYTES: u64 = 32 << 20;

pub(super) struct Launcher {
    scope: JobScope,
    is_resumable: bool,
    policy: ContainerPolicy,
    /// The containers' default limits.
    /// They are set when the job starts, since its share of processes is known only then.
    pub limits: OnceLock<DefaultLimits>,
    /// The spec that the host puts in place of any plugin's.
    forced_spec: Option<ContainerSpec>,
    /// The mounts and resources that the host gives each container.
    pub host_mounts: Vec<Mount>,
    pub host_resources: Vec<PlannedResource>,
    pub uploads: JobUploads,
    /// Whether a container may be left on the engine that the job does not know by its id.
    has_strays: Arc<AtomicBool>,
}

impl Launcher {
    pub fn new(scope: JobScope, overrides: Option<&Overrides>, is_resumable: bool) -> Result<Self> {
        let node = &scope.node;
        let datasets = overrides.map_or(&[][..], |overrides| &overrides.datasets);
        Ok(Self {
            is_resumable,
            policy: match overrides {
                Some(overrides) => node.config.containers.hardened(overrides.cpus, Size(overrides.memory)),
                None => node.config.containers.clone(),
            },
            limits: OnceLock::new(),
            forced_spec: overrides.map(|overrides| overrides.spec.clone()),
            host_mounts: overrides.map(|overrides| overrides.mounts.clone()).unwrap_or_default(),
            host_resources: Dataset::plan_all(datasets, &node.config.flashml, &node.client)?,
            uploads: JobUploads::new(scope.clone())?,
            has_strays: Arc::default(),
            scope,
        })
    }

    /// The policy for a container whose op states `stated`.
    pub fn policy(&self, stated: Capacity) -> ContainerPolicy {
        self.limits.get().copied().unwrap_or_default().apply(&self.policy, stated)
    }

    /// How much of a container's output the engine keeps for a node that is away.
    pub fn engine_log_bytes(&self) -> u64 {
        self.scope.node.config.logs.cap.0.max(MIN_ENGINE_LOG_BYTES)
    }

    /// A container with nothing but its spec and its policy.
    pub fn launch<'a>(
        &'a self,
        name: &'a str,
        image_id: &'a str,
        network: Option<&'a Network>,
        spec: &'a ContainerSpec,
        policy: &'a ContainerPolicy,
    ) -> Launch<'a> {
        Launch {
            name,
            job: Some(&self.scope.id),
            image_id,
            network: network.map(|network| &*network.name),
            mounts: &[],
            spec: self.forced_spec.as_ref().unwrap_or(spec),
            policy,
            published: &[],
            gpus: None,
            runtime: None,
            engine_log: self.is_resumable.then(|| self.engine_log_bytes()),
            wants_gate: self.is_resumable,
        }
    }

    /// Creates a container that has never run in this attempt. One of that name from an earlier attempt or process goes.
    pub async fn create(&self, launch: &Launch<'_>) -> Result<String, EngineError> {
        let engine = &self.scope.node.engine;
        let create = || async {
            let created = engine.create_container(launch).await;
            match &created {
                Err(error) if error.is_name_taken() => drop(self.free_name(launch.name).await),
                // The call may have made another container beside the one of that name.
                Err(_) => self.note_strays(),
                Ok(_) => {}
            }
            created
        };
        let created = self.scope.retry.call(|| create.retry(NAME_CLASH_RETRY).when(EngineError::is_name_taken)).await;
        created.inspect(|id| self.uploads.note_id(launch.name, id))
    }

    /// Removes the container that has this name, or sets it aside if it holds an output.
    async fn free_name(&self, name: &str) -> Result<()> {
        let JobScope { id: job, node, .. } = &self.scope;
        let held = node.store.held_containers(Some(job))?;
        match node.engine.find_container(name).await?.filter(|found| held.contains(&found.id)) {
            Some(found) => Ok(node.engine.set_aside(job, &found.id).await?),
            None => Ok(node.engine.remove_container(name).await?),
        }
    }

    /// Removes a container by its id or its name. If that fails, the job's clean-up looks for it.
    pub fn remove(&self, name: &str) -> impl Future<Output = ()> + use<> {
        let engine = self.scope.node.engine.clone();
        let removing_copies = self.uploads.remove_copies(name);
        let name = name.to_owned();
        let has_strays = self.has_strays.clone();
        async move {
            if engine.remove_container(&name).await.is_err() {
                has_strays.store(true, Ordering::SeqCst);
            }
            removing_copies.await;
        }
    }

    pub fn note_strays(&self) {
        self.has_strays.store(true, Ordering::SeqCst);
    }

    /// Whether the job may have containers that it does not know of.
    /// An outage may have cut short a call that makes a container of its own, such as the firewall's.
    pub fn may_have_strays(&self) -> bool {
        self.has_strays.load(Ordering::SeqCst) || self.scope.retry.has_waited()
    }
}
