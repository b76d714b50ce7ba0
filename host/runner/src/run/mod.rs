//! The runner: takes a job from its first record to its last cleanup.

mod answers;
mod background;
mod call_history;
mod carry;
mod catch_up;
mod container;
mod container_handle;
mod context;
mod create;
mod delivery;
mod delivery_terms;
mod gpus;
mod handle;
mod held_output;
mod host;
mod images;
mod launcher;
mod literals;
mod network;
mod op;
mod op_containers;
mod open_files;
mod outputs;
mod partial_files;
mod plugins;
mod refusals;
mod relay;
mod replica;
mod report;
mod resources;
mod running_file;
mod scope;
mod service;
mod snapshots;
mod start;
mod state;
mod to_source;
mod tunnel;
mod turns;
mod uploads;
mod volume_files;
mod volumes;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use berth_job::state::{FlowState, JobPhase};
use berth_job::units::now_ms;
use futures_util::future::join_all;

use self::context::Run;
pub use self::context::{Published, RunOptions};
pub use self::delivery_terms::DeliveryTerms;
pub use self::handle::{OpProgress, Operations, RunHandle, RunningOp, Steer, SteerError};
pub use self::state::{JobSnapshot, image_id_of};
use crate::limits::DefaultLimits;
use crate::validate::CheckedOp;
use crate::{Control, Events, Job, JobNeeds, MachineLimits, Node, Result};

/// Runs one job that is in the database. The caller holds the job's lock.
pub struct Runner(Arc<Run>);

impl Runner {
    /// Reads the job's stored state, and makes nothing yet.
    pub fn new(
        node: Arc<Node>,
        job: Job,
        flow: FlowState,
        options: RunOptions,
        control: Control,
        events: Events,
    ) -> Result<Self> {
        Run::new(node, job, flow, options, control, events).map(Arc::new).map(Self)
    }

    pub fn handle(&self) -> RunHandle {
        RunHandle(self.0.clone())
    }

    /// Fetches the images and resources of the ops that have not begun. It may start while the job waits, and should
    /// go on beside [`Self::run`]. A failure is left for its op to meet and report.
    pub async fn prefetch(&self) -> Infallible {
        let run = &self.0;
        let is_waiting = run.state.lock().flow.is_unstarted();
        let secrets = &run.options.secrets;
        let plugins = &run.node.plugins;
        let of_op = async |(index, _): (usize, &CheckedOp)| {
            let wanted = run.job.wanted_by(index, secrets, plugins).await;
            if !wanted.is_allowed(run.admission(plugins)).await {
                return;
            }
            let images = wanted
                .images
                .iter()
                .map(|(image, login)| run.images.get_ahead(index, image, login.as_ref(), !is_waiting));
            let resources = wanted.resources.iter().chain(&run.launcher.host_resources);
            tokio::join!(
                join_all(images),
                join_all(resources.map(|it| run.resources.get_ahead(index, it, !is_waiting)))
            );
        };
        let has_runtime = run.node.config.containers.trusted_execution_runtime.is_some();
        let is_wanted = |(index, op): &(usize, &CheckedOp)| {
            let starts_at_once =
                run.job.plan.ops.get(*index).is_some_and(|op| op.stage == 0 && op.depends_on.is_empty());
            let has_begun = run.state.op(*index).is_none_or(|state| state.start_time.or(state.end_time).is_some());
            (has_runtime || !op.wants_trusted_execution) && !has_begun && (is_waiting || !starts_at_once)
        };
        join_all(run.job.ops.iter().enumerate().filter(is_wanted).map(of_op)).await;
        std::future::pending().await
    }

    /// Takes up the start time and the reservation that the job got when it was admitted.
    pub async fn begin(&self, flow: FlowState) -> Result<()> {
        let run = &self.0;
        let machine = run.node.engine.machine().await.ok().map(MachineLimits);
        let processes = run.node.store.reservation_of(&run.id)?.map(|reservation| reservation.processes);
        run.launcher.limits.get_or_init(|| DefaultLimits::new(machine, processes, JobNeeds::of(&run.job).parallel_ops));
        run.state.lock().flow = flow;
        run.note_known_types();
        if run.options.is_resumed {
            run.answer_bytes.store(run.node.store.answer_bytes(&run.id)?, Ordering::SeqCst);
            run.launcher.note_strays();
        }
        if run.job.ops.iter().any(|op| op.has_image) && !self.is_publishing() {
            run.network.prepare();
        }
        Ok(())
    }

    /// Runs the ops of a job that has begun. It stores the job's outcome, unless outputs are still on their way.
    pub async fn run(&self) {
        let run = &self.0;
        run.resume_deliveries();
        let early = turns::run_schedule(run).await;
        run.blame_hardware(early).await;
        if run.deliveries.is_busy() || run.awaits_courier() {
            run.early_end.get_or_init(|| early);
            run.control.is_delivering.cancel();
            return run.state.update_flow(|flow| {
                flow.enter(JobPhase::Delivering);
                flow.secrets.clear();
            });
        }
        // Ops may have ended long before, while the daemon or the engine was down.
        let last_end = run.state.lock().ops.iter().filter_map(|op| op.end_time).max();
        let end_time = last_end.filter(|_| run.options.is_resumable && early.is_none()).unwrap_or_else(now_ms);
        run.state.finish(early, end_time, run.options.next_phase);
    }

    /// Whether the job's ops have ended, and it gets its outcome only from [`Self::deliver`].
    pub fn is_publishing(&self) -> bool {
        self.0.state.lock().flow.is_publishing()
    }

    /// Waits until each output is delivered or given up, and stores the job's outcome.
    pub async fn deliver(&self) {
        let run = &self.0;
        run.deliveries.finish().await;
        run.deliver_to_source().await;
        run.state.finish(run.early_end.get().copied().flatten(), now_ms(), run.options.next_phase);
    }

    pub fn state(&self) -> JobSnapshot {
        self.0.state.snapshot()
    }

    /// Removes what the job has made on the engine, but for a container that holds an output.
    pub async fn clean_up(&self) {
        let run = &self.0;
        let cleaner = &run.node.cleaner;
        run.background.finish().await;
        let clean_up = || async {
            if run.launcher.may_have_strays() {
                cleaner.remove_all(&run.id).await
            } else {
                cleaner.release(&run.id).await
            }
        };
        if let Err(cause) = run.retry.call(clean_up).await {
            let error = cause.context("cannot clean up").with_help("the next `berth run` or `berth prune` tries again");
            run.events.warn(None, error.to_string());
        }
    }
}
