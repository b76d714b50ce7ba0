//! What the ops of a running job share: its state, its network, its images, its volumes and its GPUs.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use berth_cache::Fetched;
use berth_engine::firewall::Guarded;
use berth_engine::gpu::Gpu;
use berth_engine::{EngineError, Launch, LocalImage, Mount, Network};
use berth_job::container::{ContainerSpec, RegistryLogin, VolumeMount};
use berth_job::event::Event;
use berth_job::image::ImageRef;
use berth_job::schedule::Schedule;
use berth_job::state::{ErrorEvent, FlowState, OpError, OpState};
use berth_store::StoreError;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OnceCell};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ahead::Ahead;
use super::{Confinement, Control, Durable, Finished, RunOptions};
use crate::images::{Fetch, Requester};
use crate::patience::Patience;
use crate::{Events, Job, Node, NodeError, locked, random_text};

/// Work that goes on whether or not anyone still waits for it.
pub(super) type Pending<T> = Shared<BoxFuture<'static, Result<T, OpError>>>;

pub(super) struct JobNetwork {
    /// Enough to create a container.
    pub leased: Pending<Network>,
    /// Needed to start one.
    pub guarded: Pending<()>,
}

/// What an attempt of a daemon's op has had, so that resuming it needs no registry or server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Kept {
    /// By reference.
    pub images: BTreeMap<String, LocalImage>,
    /// Each resource's tree, by its key.
    pub trees: BTreeMap<String, String>,
    pub was_up: bool,
}

/// A request to create it may still be at work for a process that has died.
const MOST_NAME_CLASHES: usize = 100;
const LEAST_ENGINE_LOG_BYTES: u64 = 32 << 20;

pub(super) struct Run {
    pub node: Arc<Node>,
    pub id: String,
    pub job: Job,
    pub options: RunOptions,
    pub control: Control,
    pub events: Events,
    durable: Option<Durable>,
    pub patience: Patience,
    /// Taken before `ops`.
    pub schedule: Mutex<Schedule>,
    /// The job's owner has changed the schedule.
    pub steered: Notify,
    /// The ids of those that run now, by op.
    pub containers: Mutex<BTreeMap<usize, Vec<String>>>,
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
    pub images: Mutex<HashMap<ImageRef, Arc<OnceCell<LocalImage>>>>,
    volumes: Mutex<HashMap<String, Pending<String>>>,
}

fn network_failure(cause: NodeError) -> OpError {
    cause.during(ErrorEvent::Resource, "set up the job's network")
}

impl Run {
    pub fn new(
        node: Arc<Node>,
        job: Job,
        Finished { flow, ops }: Finished,
        options: RunOptions,
        (control, events): (Control, Events),
        durable: Option<Durable>,
    ) -> Result<Self, NodeError> {
        let (background, resources, gpus, ahead, network, images, volumes, steered, containers) = Default::default();
        let (kill, has_strays) = (control.kill.child_token(), durable.as_ref().is_some_and(|it| it.is_resumed).into());
        let secret = durable.as_ref().map_or_else(|| random_text(32, 36), |durable| Ok(durable.secret.clone()))?;
        let (id, flow, ops) = (flow.id.clone(), Mutex::new(flow), Mutex::new(ops));
        Ok(Self {
            patience: Patience::new(node.engine.clone(), durable.as_ref().map(|_| control.kill.clone())),
            schedule: Mutex::new(Schedule::new(&job.plan, options.fail_fast)),
            durable,
            steered,
            containers,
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

    pub fn is_durable(&self) -> bool {
        self.durable.is_some()
    }

    pub fn confinement(&self) -> Option<&Confinement> {
        self.options.commission.as_ref()?.confinement.as_ref()
    }

    /// `None` for a job that is to have none.
    pub async fn network(&self) -> Result<Option<Network>, OpError> {
        match self.confinement() {
            Some(_) => Ok(None),
            None => self.prepare_network().leased.clone().await.map(Some),
        }
    }

    /// Waits for the firewall rules that are set once for the whole job.
    pub async fn guard_job(&self) -> Result<(), OpError> {
        if self.confinement().is_some() { Ok(()) } else { self.prepare_network().guarded.clone().await }
    }

    /// The container, which does not run, may start once this has ended.
    pub async fn guard(&self, container: &str) -> Result<(), OpError> {
        self.guard_job().await?;
        let Some(network) = self.network().await?.filter(|_| self.node.engine.guards_each_start()) else {
            return Ok(());
        };
        let guard = || self.node.guard_network(&network, Guarded::Container(container), &self.events);
        self.patience.insist(guard).await.map_err(network_failure)
    }

    /// The operator's own jobs may use the images that are only on the engine.
    fn requester(&self) -> Requester {
        match self.confinement() {
            Some(_) => Requester::Task,
            None if self.options.owner == self.node.key.address() => Requester::OperatorsJob,
            None => Requester::StrangersJob,
        }
    }

    pub fn is_resumed(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| durable.is_resumed)
    }

    pub fn engine_log_bytes(&self) -> u64 {
        self.node.config.logs.cap.0.max(LEAST_ENGINE_LOG_BYTES)
    }

    pub fn start_time(&self) -> i64 {
        locked(&self.flow).start_time
    }

    /// Changes an op's state and stores it.
    pub fn update(&self, index: usize, change: impl FnOnce(&mut OpState)) {
        let mut ops = locked(&self.ops);
        let Some(state) = ops.get_mut(index) else { return };
        change(state);
        self.note_unrecorded(self.node.store.save_op(&self.id, index, state));
        self.events.send(Event::State);
    }

    /// A resumed op comes upon the same things again.
    pub fn warn(&self, index: usize, warning: String) {
        if locked(&self.ops).get(index).is_some_and(|state| !state.warnings.contains(&warning)) {
            self.events.warn(Some(index), &warning);
            self.update(index, |state| state.warnings.push(warning));
        }
    }

    /// A job whose state cannot be stored goes on, and counts as failed.
    pub fn note_unrecorded(&self, stored: Result<(), StoreError>) {
        if let Err(cause) = stored {
            let errors = &mut locked(&self.flow).errors;
            if errors.is_empty() {
                errors.push(format!("an op's state was not recorded: {cause}"));
            }
        }
    }

    pub fn kept(&self, op: usize) -> Kept {
        self.is_durable().then(|| self.node.store.kept(&self.id, op).ok().flatten()).flatten().unwrap_or_default()
    }

    pub fn keep(&self, op: usize, change: impl FnOnce(&mut Kept)) {
        if self.is_durable() {
            // No two changes overlap, since this lock is held.
            let _turn = locked(&self.ops);
            let mut kept = self.kept(op);
            change(&mut kept);
            self.note_unrecorded(self.node.store.save_kept(&self.id, op, &kept));
        }
    }

    /// Changes the flow's state and stores it. The job's end is stored too, and reports a store that fails.
    pub fn update_flow(&self, change: impl FnOnce(&mut FlowState)) {
        let mut flow = locked(&self.flow);
        change(&mut flow);
        if let Err(cause) = self.node.store.save_flow(&flow) {
            tracing::warn!("the job's state was not recorded: {cause}");
        }
        self.events.send(Event::State);
    }

    /// For a name whose container has never run in this attempt. One that an earlier attempt or process left goes.
    pub async fn create_container(&self, launch: &Launch<'_>) -> Result<String, NodeError> {
        let engine = &self.node.engine;
        let create = || async {
            for _ in 0..MOST_NAME_CLASHES {
                match engine.create_container(launch).await {
                    Err(error) if error.is_name_taken() && self.is_durable() => {
                        engine.remove_container(launch.name).await.ok();
                        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    }
                    Err(error) => {
                        // The call may have made another container beside the one of that name.
                        self.has_strays.store(true, Ordering::SeqCst);
                        return Err(error);
                    }
                    created => return created,
                }
            }
            Err::<_, EngineError>(EngineError::Refused { status: None, message: "its name stays taken".into() })
        };
        self.patience.insist(create).await
    }

    /// By its id, or by name if its create failed; and beside the next op, which need not wait.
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
        network: Option<&'a Network>,
        spec: &'a ContainerSpec,
    ) -> Launch<'a> {
        let (job, network) = (&self.id, network.map(|network| &*network.name));
        let (spec, policy) =
            self.confinement().map_or((spec, &self.node.config.containers), |it| (&it.spec, &it.policy));
        let engine_log = self.is_durable().then(|| self.engine_log_bytes());
        Launch {
            engine_log,
            wants_gate: self.is_durable(),
            name,
            job,
            image_id,
            network,
            mounts: &[],
            spec,
            policy,
            published: &[],
            gpus: None,
            runtime: None,
        }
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
            let node = self.node.clone();
            let id = self.id.clone();
            let patience = self.patience.clone();
            let leased = self.in_background({
                let node = node.clone();
                let id = id.clone();
                let patience = patience.clone();
                async move { patience.insist(|| node.lease_network(&id)).await.map_err(network_failure) }
            });
            let events = self.events.clone();
            let network = leased.clone();
            let guarded = self.in_background(async move {
                let network = network.await?;
                if node.engine.guards_each_start() {
                    return Ok(());
                }
                let guard = || node.guard_network(&network, Guarded::Job(&id), &events);
                patience.insist(guard).await.map_err(network_failure)
            });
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
        let fetch = Fetch { node: &self.node, image, events: &self.events, op: Some(op), requester: self.requester() };
        let pinned = || async {
            self.node.store.pin_image(&self.id, &image.to_string())?;
            self.patience.insist(|| fetch.obtain(login)).await
        };
        let obtained = cell.get_or_try_init(pinned).await.cloned();
        obtained.map_err(|cause: NodeError| {
            cause.during(ErrorEvent::ImagePull, format_args!("get the image {}", image.short()))
        })
    }

    /// Creates the volume if this is its first use, and gives its name on the engine.
    pub fn volume(&self, name: &str) -> Pending<String> {
        let (node, job, volume) = (self.node.clone(), self.id.clone(), format!("{}-{name}", self.id));
        let (doing, patience) = (format!("create the volume `{name}`"), self.patience.clone());
        let create = async move {
            node.store.journal_volume(&job, &volume)?;
            patience.insist(|| node.engine.create_volume(&volume, &job)).await?;
            Ok(volume)
        };
        let create = create
            .map(|created: Result<_, NodeError>| created.map_err(|cause| cause.during(ErrorEvent::Resource, doing)));
        locked(&self.volumes).entry(name.into()).or_insert_with(|| self.in_background(create)).clone()
    }
}
