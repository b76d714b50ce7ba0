//! What one attempt of an op shares among its containers: its log, images, resources and service.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::answers::Calls;
use super::report::OpReport;
use berth_cache::Fetched;
use berth_engine::gpu::GpuRequest;
use berth_engine::{LocalImage, Mount};
use berth_job::event::Event;
use berth_job::image::ImageRef;
use berth_job::state::{ErrorEvent, OpError, Stream};
use berth_job::units::{now_ms, since_epoch};
use berth_sandbox::{Failure, FailureKind, Image, Plugin};
use berth_store::log::Origin;
use berth_store::{Attempt, Tree};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::context::Run;
use super::service::Service;
use super::state::ResumeState;
use crate::PlannedResource;
use crate::logs::{OpLog, Position};

/// What the op's containers get without asking, since its `check` declared it.
pub(super) struct Provisions {
    pub service: Arc<Service>,
    pub gpus: Option<GpuRequest>,
    pub runtime: Option<String>,
    /// The operator's folders.
    pub folders: Vec<Mount>,
}

pub(super) struct OpHost {
    pub run: Arc<Run>,
    pub index: usize,
    /// The number of the op's attempt, from 0.
    pub attempt: u32,
    /// What the plugin printed before this attempt was resumed, and so is about to print again.
    printed: Mutex<[Position; 2]>,
    pub calls: Mutex<Calls>,
    /// Cancelled when the plugin's `run` is over; stops every container.
    pub over: CancellationToken,
    pub supervisors: TaskTracker,
    pub reporter: mpsc::UnboundedSender<OpReport>,
    /// What the op's containers get without asking. It is set before the plugin's `run`.
    pub provisions: OnceLock<Provisions>,
    /// A container ended while the node was not watching it, and so perhaps long before the node learnt of that.
    pub has_missed_an_exit: AtomicBool,
    /// When the first container last ended in order to be restarted, in nanoseconds since the Unix epoch.
    pub restarted_at: AtomicU64,
    log: Mutex<OpLog>,
    /// Tells followers the log's size. It is dropped when the log is complete.
    log_size: Mutex<Option<watch::Sender<u64>>>,
    closed: CancellationToken,
    images: Mutex<HashMap<String, LocalImage>>,
    pub resources: Mutex<Vec<(PlannedResource, Tree)>>,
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
        let mut log = OpLog::new(run.node.home.log(&run.id, index), run.node.config.logs, run.masker.clone());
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
            calls: Mutex::default(),
            over: CancellationToken::new(),
            supervisors: TaskTracker::new(),
            reporter,
            provisions: OnceLock::new(),
            has_missed_an_exit: AtomicBool::new(false),
            restarted_at: AtomicU64::new(0),
            log: Mutex::new(log),
            log_size: Mutex::new(Some(size)),
            closed: CancellationToken::new(),
            images: Mutex::default(),
            resources: Mutex::default(),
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

    /// Writes a line that the plugin printed, unless it printed that before the attempt was resumed.
    pub fn print(&self, stream: Stream, line: &str) {
        let line = format!("{}\n", line.strip_suffix('\n').unwrap_or(line));
        let origin = Origin { attempt: self.attempt, container: 0 };
        let [of_stdout, of_stderr] = &mut *self.printed.lock();
        let new = if stream == Stream::Stdout { of_stdout } else { of_stderr }.pass_over(line.as_bytes());
        self.log(|log| log.write(origin, stream, since_epoch(), new));
    }

    pub fn image(&self, reference: &str) -> Option<LocalImage> {
        self.images.lock().get(reference).cloned()
    }

    /// Ends the log. Gives a warning if its cap was reached, and an error if it could not be written.
    pub fn close_log(&self) -> Result<Option<String>, String> {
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
}
