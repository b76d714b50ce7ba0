//! The node as one op's plugin sees it. Names given here mean something only within this op.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::report::OpReport;
use async_trait::async_trait;
use berth_cache::Fetched;
use berth_engine::LocalImage;
use berth_engine::gpu::GpuRequest;
use berth_job::container::ContainerSpec;
use berth_job::event::Event;
use berth_job::image::ImageRef;
use berth_job::state::{ErrorEvent, OpError, Stream};
use berth_job::units::{now_ms, since_epoch};
use berth_sandbox::{Container, Failure, FailureKind, Image, JobHost, Plugin};
use berth_store::log::Origin;
use berth_store::{Attempt, Tree};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::container::Supervised;
use super::context::Run;
use super::service::Service;
use super::state::ResumeState;
use crate::PlannedResource;
use crate::logs::{OpLog, Position};

const MAX_RUNNING_CONTAINERS: usize = 64;

/// What the op's containers get without asking, since its `check` declared it.
pub(super) struct Provisions {
    pub service: Arc<Service>,
    pub gpus: Option<GpuRequest>,
    pub runtime: Option<String>,
}

pub(super) struct OpHost {
    pub run: Arc<Run>,
    pub index: usize,
    /// The number of the op's attempt, from 0.
    pub attempt: u32,
    /// What the plugin printed before this attempt was resumed, and so is about to print again.
    printed: Mutex<[Position; 2]>,
    /// Cancelled when the plugin's `run` is over; stops every container.
    pub over: CancellationToken,
    pub supervisors: TaskTracker,
    pub reporter: mpsc::UnboundedSender<OpReport>,
    /// What the op's containers get without asking. It is set before the plugin's `run`.
    pub provisions: OnceLock<Provisions>,
    /// A container ended while the node was not watching it, and so perhaps long before the node learnt of that.
    pub has_missed_an_exit: AtomicBool,
    log: Mutex<OpLog>,
    /// Tells followers the log's size. It is dropped when the log is complete.
    log_size: Mutex<Option<watch::Sender<u64>>>,
    closed: CancellationToken,
    images: Mutex<HashMap<String, LocalImage>>,
    pub resources: Mutex<Vec<(PlannedResource, Tree)>>,
    containers: Mutex<HashMap<String, Arc<Supervised>>>,
    /// The last error that the plugin was given, in case it passes that on.
    last_error: Mutex<Option<OpError>>,
}

impl OpHost {
    pub fn new(
        run: Arc<Run>,
        index: usize,
        reporter: mpsc::UnboundedSender<OpReport>,
    ) -> (Arc<Self>, watch::Receiver<u64>) {
        let attempt = run.state.lock().schedule.turn(index).attempts.saturating_sub(1);
        let mut log = OpLog::new(run.node.home.log(&run.id, index), run.node.config.logs);
        if run.options.is_resumed || attempt > 0 {
            tokio::task::block_in_place(|| log.take_stock());
        }
        let printed =
            [Stream::Stdout, Stream::Stderr].map(|stream| log.position(Origin { attempt, container: 0 }, stream));
        let (size, watcher) = watch::channel(log.flush());
        let host = Self {
            run,
            index,
            attempt,
            printed: Mutex::new(printed),
            over: CancellationToken::new(),
            supervisors: TaskTracker::new(),
            reporter,
            provisions: OnceLock::new(),
            has_missed_an_exit: AtomicBool::new(false),
            log: Mutex::new(log),
            log_size: Mutex::new(Some(size)),
            closed: CancellationToken::new(),
            images: Mutex::default(),
            resources: Mutex::default(),
            containers: Mutex::default(),
            last_error: Mutex::default(),
        };
        (Arc::new(host), watcher)
    }

    pub fn service(&self) -> Option<&Service> {
        self.provisions.get().map(|provisions| &*provisions.service)
    }

    /// Writes to the log, and tells those who follow it.
    pub fn log<T>(&self, write: impl FnOnce(&mut OpLog) -> T) -> T {
        let mut log = self.log.lock();
        let outcome = write(&mut log);
        let size = log.flush();
        if log.has_failed() {
            // The op fails for its lost output, so it must not hold its GPUs for hours first.
            self.over.cancel();
        }
        if self.log_size.lock().as_ref().is_some_and(|sender| sender.send_replace(size) != size) {
            self.run.events.send(Event::Output { op: self.index });
        }
        outcome
    }

    pub fn resume_state(&self) -> Result<ResumeState, OpError> {
        let state = self.run.state.resume_state(self.index);
        state.map_err(|cause| OpError::during(ErrorEvent::Operation, "read what the op has had", cause))
    }

    pub async fn fetch_image(&self, Image { reference, login }: &Image) -> Result<(), OpError> {
        let image =
            reference.parse::<ImageRef>().map_err(|cause| OpError::new(ErrorEvent::ImagePull, cause.to_string()))?;
        let local = match self.resume_state()?.images.remove(reference) {
            Some(local) => local,
            None => self.run.images.get(self.index, &image, login.as_ref()).await?,
        };
        self.run
            .state
            .update_resume_state(self.index, |kept| drop(kept.images.insert(reference.clone(), local.clone())));
        self.images.lock().insert(reference.clone(), local);
        Ok(())
    }

    pub async fn fetch_resource(&self, resource: PlannedResource) -> Result<(), OpError> {
        let run = &self.run;
        let key = &resource.want.key;
        let kept = self.resume_state()?.trees.remove(key);
        let tree = match kept.and_then(|id| run.node.store.use_tree(&id, Some(&run.id), now_ms()).ok()?) {
            Some(tree) => tree,
            None => {
                let Fetched { tree, warning, .. } = run.resources.get(self.index, &resource).await?;
                warning.into_iter().for_each(|warning| run.state.warn(self.index, warning));
                run.state.update_resume_state(self.index, |kept| drop(kept.trees.insert(key.clone(), tree.id.clone())));
                tree
            }
        };
        self.resources.lock().push((resource, tree));
        Ok(())
    }

    pub fn attempt(&self) -> Attempt<'_> {
        Attempt { job: &self.run.id, op: self.index, number: self.attempt }
    }

    /// Adopts the containers that the last process started and the plugin has not asked for again, so that they are
    /// stopped too.
    fn adopt_the_rest(self: &Arc<Self>) {
        let left = self.run.options.is_resumed.then(|| self.run.node.store.unfinished_containers(self.attempt()).ok());
        let mut containers = self.containers.lock();
        for entry in left.flatten().unwrap_or_default() {
            if !containers.contains_key(&entry.name) {
                let adopted = Supervised::spawn(self, &entry.name, ContainerSpec::default(), LocalImage::default());
                containers.extend(adopted.map(|container| (entry.name, container)));
            }
        }
    }

    /// Stops the op's containers, waits for their last output, and closes the log.
    pub async fn finish(self: &Arc<Self>) -> Result<Option<String>, String> {
        self.over.cancel();
        self.adopt_the_rest();
        self.supervisors.close();
        self.supervisors.wait().await;
        // Break the Arc cycle between the op and its containers.
        self.containers.lock().clear();
        let verdict = self.log.lock().close();
        *self.log_size.lock() = None;
        self.closed.cancel();
        verdict
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub fn hand_to_plugin(&self, error: OpError) -> Failure {
        Failure::new(FailureKind::Unavailable, &self.last_error.lock().insert(error).message)
    }

    /// The host's own error if the plugin only passed it on, and otherwise one that names the plugin.
    pub fn blame(&self, plugin: &Plugin, failure: Failure) -> OpError {
        self.last_error.lock().take().filter(|error| error.message == failure.message).unwrap_or_else(|| {
            OpError::new(
                ErrorEvent::Operation,
                Failure { message: plugin.attribute(failure.message), ..failure }.to_string(),
            )
        })
    }

    fn supervise(self: &Arc<Self>, name: &str, spec: ContainerSpec) -> Result<Arc<Supervised>, Failure> {
        let mut containers = self.containers.lock();
        if let Some(known) = containers.get(name) {
            return Ok(known.clone());
        }
        if self.supervisors.len() >= MAX_RUNNING_CONTAINERS {
            let message = format!("an op may run at most {MAX_RUNNING_CONTAINERS} containers at once");
            return Err(Failure::new(FailureKind::Denied, message));
        }
        if let Some(tunnel) =
            self.run.node.config.tunnel.as_ref().filter(|it| spec.aliases.iter().any(|alias| it.is_imitated_by(alias)))
        {
            let message = format!("an alias may not stand for the tunnel's server, {}", tunnel.server.0);
            return Err(Failure::new(FailureKind::Denied, message));
        }
        let image = self.images.lock().get(&spec.image).cloned();
        let image = image.ok_or_else(|| Failure::new(FailureKind::Denied, "that image was not declared"))?;
        let container = Supervised::spawn(self, name, spec, image).map_err(|error| self.hand_to_plugin(error))?;
        Ok(containers.entry(name.into()).or_insert(container).clone())
    }
}

/// An owned [`OpHost`]. A container's supervisor needs to own its host, which a plain `&OpHost` does not allow.
pub(super) struct Handle(pub Arc<OpHost>);

#[async_trait]
impl JobHost for Handle {
    async fn create_volume(&self, name: &str) -> Result<(), Failure> {
        self.0.run.volumes.get(name).await.map(drop).map_err(|error| self.0.hand_to_plugin(error))
    }

    async fn start(&self, name: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure> {
        let container = self.0.supervise(name, spec)?;
        container.started().await?;
        Ok(container)
    }

    fn print(&self, stream: Stream, line: &str) {
        let line = format!("{}\n", line.strip_suffix('\n').unwrap_or(line));
        let origin = Origin { attempt: self.0.attempt, container: 0 };
        let [of_stdout, of_stderr] = &mut *self.0.printed.lock();
        let new = if stream == Stream::Stdout { of_stdout } else { of_stderr }.pass_over(line.as_bytes());
        self.0.log(|log| log.write(origin, stream, since_epoch(), new));
    }
}
