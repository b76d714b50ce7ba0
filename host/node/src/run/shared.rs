//! What the ops of a running job share: its state, its network, its images, its volumes and its GPUs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use berth_cache::Fetched;
use berth_engine::gpu::Gpu;
use berth_engine::{Launch, LocalImage, Mount, Network};
use berth_job::container::{ContainerSpec, RegistryLogin, VolumeMount};
use berth_job::image::ImageRef;
use berth_job::state::{ErrorEvent, FlowState, OpError, OpState};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ahead::Ahead;
use super::{Control, RunOptions};
use crate::images::Fetch;
use crate::{Events, Job, Node, NodeError, locked, random_text};

/// Work that goes on whether or not anyone still waits for it.
pub(super) type Pending<T> = Shared<BoxFuture<'static, Result<T, OpError>>>;

pub(super) struct JobNetwork {
    /// Enough to create a container.
    pub leased: Pending<Network>,
    /// Needed to start one.
    pub guarded: Pending<()>,
}

pub(super) struct Run {
    pub node: Arc<Node>,
    pub id: String,
    pub job: Job,
    pub options: RunOptions,
    pub control: Control,
    pub events: Events,
    /// Taken before `flow` by whoever needs both.
    pub ops: Mutex<Vec<OpState>>,
    pub flow: Mutex<FlowState>,
    /// What private URLs are derived from.
    pub secret: String,
    /// Cleanup waits for these, so nothing is created after it.
    pub background: TaskTracker,
    /// Set when a container may be left on the engine.
    pub has_strays: AtomicBool,
    /// The user's, or the node's own when a disk is about to fill.
    pub kill: CancellationToken,
    pub resources: Mutex<HashMap<String, Arc<OnceCell<Fetched>>>>,
    /// Sorted by size.
    pub gpus: OnceCell<Vec<Gpu>>,
    pub ahead: Mutex<HashMap<usize, Ahead>>,
    network: OnceLock<JobNetwork>,
    images: Mutex<HashMap<ImageRef, Arc<OnceCell<LocalImage>>>>,
    volumes: Mutex<HashMap<String, Pending<String>>>,
}

impl Run {
    pub fn new(
        node: Arc<Node>,
        job: Job,
        flow: FlowState,
        ops: Vec<OpState>,
        options: RunOptions,
        control: Control,
        events: Events,
    ) -> Result<Self, NodeError> {
        let (background, has_strays, resources, gpus, ahead, network, images, volumes) = Default::default();
        let kill = control.kill.child_token();
        let (id, secret, flow, ops) = (flow.id.clone(), random_text(32, 36)?, Mutex::new(flow), Mutex::new(ops));
        Ok(Self {
            node,
            id,
            job,
            options,
            control,
            events,
            ops,
            flow,
            secret,
            background,
            has_strays,
            kill,
            resources,
            gpus,
            ahead,
            network,
            images,
            volumes,
        })
    }

    /// Changes an op's state and stores it. A job whose state cannot be stored goes on, and counts as failed.
    pub fn update(&self, index: usize, change: impl FnOnce(&mut OpState)) {
        let mut ops = locked(&self.ops);
        let Some(state) = ops.get_mut(index) else { return };
        change(state);
        if let Err(cause) = self.node.store.save_op(&self.id, index, state) {
            let errors = &mut locked(&self.flow).errors;
            if errors.is_empty() {
                errors.push(format!("an op's state was not recorded: {cause}"));
            }
        }
    }

    /// Changes the flow's state and stores it. The job's end is stored too, and reports a store that fails.
    pub fn update_flow(&self, change: impl FnOnce(&mut FlowState)) {
        let mut flow = locked(&self.flow);
        change(&mut flow);
        if let Err(cause) = self.node.store.save_flow(&flow) {
            tracing::warn!("the job's state was not recorded: {cause}");
        }
    }

    /// By name, since a create can succeed while its call fails; and beside the next op, which need not wait.
    pub fn remove_container(self: &Arc<Self>, name: String) {
        let run = self.clone();
        self.background.spawn(async move {
            if run.node.engine.remove_container(&name).await.is_err() {
                run.has_strays.store(true, Ordering::SeqCst);
            }
        });
    }

    /// A container with nothing but its spec and the node's policy.
    pub fn launch<'a>(
        &'a self,
        name: &'a str,
        image_id: &'a str,
        network: &'a Network,
        spec: &'a ContainerSpec,
    ) -> Launch<'a> {
        let (job, network, policy) = (&self.id, &network.name, &self.node.config.containers);
        Launch { name, job, image_id, network, mounts: &[], spec, policy, published: &[], gpus: None, runtime: None }
    }

    pub async fn volume_mounts(&self, spec: &ContainerSpec) -> Result<Vec<Mount>, OpError> {
        let mut mounts = Vec::new();
        for VolumeMount { name, path, read_only } in &spec.volumes {
            mounts.push(Mount { source: self.volume(name).await?, target: path.clone(), read_only: *read_only });
        }
        Ok(mounts)
    }

    pub fn in_background<T>(&self, work: impl Future<Output = Result<T, OpError>> + Send + 'static) -> Pending<T>
    where
        T: Clone + Send + 'static,
    {
        let lost = |cause: tokio::task::JoinError| Err(OpError::new(ErrorEvent::Resource, cause.to_string()));
        self.background.spawn(work).map(move |joined| joined.unwrap_or_else(lost)).boxed().shared()
    }

    pub fn prepare_network(&self) -> &JobNetwork {
        self.network.get_or_init(|| {
            let failed = |cause: NodeError| cause.during(ErrorEvent::Resource, "set up the job's network");
            let (node, id) = (self.node.clone(), self.id.clone());
            let leased = self.in_background(async move { node.lease_network(&id).await.map_err(failed) });
            let (node, events, network) = (self.node.clone(), self.events.clone(), leased.clone());
            let guarded =
                self.in_background(async move { node.guard_network(&network.await?, &events).await.map_err(failed) });
            JobNetwork { leased, guarded }
        })
    }

    /// Once for the whole job, so one op's login serves the others.
    pub async fn image(
        &self,
        op: usize,
        image: &ImageRef,
        login: Option<&RegistryLogin>,
    ) -> Result<LocalImage, OpError> {
        let cell = locked(&self.images).entry(image.clone()).or_default().clone();
        let fetch = Fetch { node: &self.node, image, events: &self.events, op: Some(op) };
        let pinned = || async {
            self.node.store.pin_image(&self.id, &image.to_string())?;
            fetch.obtain(login).await
        };
        let obtained = cell.get_or_try_init(pinned).await.cloned();
        obtained.map_err(|cause: NodeError| {
            cause.during(ErrorEvent::ImagePull, format_args!("get the image {}", image.short()))
        })
    }

    /// Creates the volume if this is its first use, and gives its name on the engine.
    pub fn volume(&self, name: &str) -> Pending<String> {
        let (node, job, volume) = (self.node.clone(), self.id.clone(), format!("{}-{name}", self.id));
        let doing = format!("create the volume `{name}`");
        let create = async move {
            node.store.journal_volume(&job, &volume)?;
            node.engine.create_volume(&volume, &job).await?;
            Ok(volume)
        };
        let create = create
            .map(|created: Result<_, NodeError>| created.map_err(|cause| cause.during(ErrorEvent::Resource, doing)));
        locked(&self.volumes).entry(name.into()).or_insert_with(|| self.in_background(create)).clone()
    }
}
