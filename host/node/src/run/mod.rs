//! The runner: takes a job from its first record to its last cleanup.

mod ahead;
mod catch_up;
mod commission;
mod container;
mod gpus;
mod handle;
mod host;
mod literals;
mod op;
mod relay;
mod resources;
mod service;
mod shared;
mod start;
mod tunnel;
mod turns;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_job::endpoint::Site;
use berth_job::event::Event;
use berth_job::history::What;
use berth_job::state::{EarlyEnd, FlowState, OpState, Outcome};
use berth_job::units::now_ms;
use berth_store::{Lock, NewJob};
use tokio_util::sync::CancellationToken;

pub use self::commission::{Commission, Confinement};
pub use self::handle::{Inside, Operations, Progress, RunHandle, Steer, SteerError};
use self::shared::Run;
use crate::{Events, Job, Node, NodeError, Published, locked, random_text, stop_pipe};

pub struct RunOptions {
    /// Whose job it is. Only jobs of one owner share a deployment's URL.
    pub owner: String,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    /// Where the job's URLs are served.
    pub site: Site,
    pub published: Vec<Published>,
    pub commission: Option<Commission>,
}

#[derive(Clone, Default)]
pub struct Control {
    /// Asks the job's containers to end.
    pub stop: CancellationToken,
    /// After `stop`: waits for them no longer.
    pub kill: CancellationToken,
    cause: Arc<OnceLock<EarlyEnd>>,
}

impl Control {
    /// The first cause stands.
    pub fn end(&self, cause: EarlyEnd) {
        self.cause.get_or_init(|| cause);
        self.stop.cancel();
    }

    pub(crate) async fn ended(&self) -> EarlyEnd {
        self.stop.cancelled().await;
        self.cause.get().copied().unwrap_or(EarlyEnd::Stopped)
    }
}

/// What a daemon's job brings to the runner, which then keeps all that it takes to resume it.
pub(crate) struct Durable {
    /// What private URLs are derived from.
    pub secret: String,
    /// Another process has worked on it.
    pub is_resumed: bool,
}

pub struct Finished {
    pub flow: FlowState,
    pub ops: Vec<OpState>,
}

/// A job that is recorded and locked, and has not begun.
pub struct Admitted {
    run: Arc<Run>,
    _lock: Option<Lock>,
}

impl Node {
    /// Refuses a job that can never get its GPUs here. `source` is its file or URL, without credentials.
    pub async fn admit(
        self: &Arc<Self>,
        job: Job,
        source: &str,
        options: RunOptions,
        control: Control,
        events: Events,
    ) -> Result<Admitted, NodeError> {
        self.claim_gpus(&job.gpu_demands(), job.definition.requirements).await?;
        let id = options.commission.as_ref().map_or_else(|| random_text(32, 36), |it| Ok(it.id.clone()))?;
        let flow = FlowState::started(id, now_ms());
        let lock =
            self.home.lock_job(&flow.id)?.ok_or_else(|| NodeError::Refused("the new job's id is taken".into()))?;
        let ops: Vec<OpState> = job.definition.ops.iter().map(OpState::waiting).collect();
        let mut plugins: Vec<_> = job.ops.iter().map(|op| (op.plugin.name.clone(), op.plugin.digest.clone())).collect();
        plugins.sort_unstable();
        plugins.dedup();
        let engine = &self.engine_key();
        self.store.add_job(&NewJob { flow: &flow, ops: &ops, source, engine, plugins: &plugins })?;
        let events = events.with_history(self.home.history(&flow.id));
        events.mark(None, What::Started, "");
        let run = Run::new(self.clone(), job, Finished { flow, ops }, options, (control, events), None)?;
        Ok(Admitted { run: Arc::new(run), _lock: Some(lock) })
    }

    /// Goes on with a job from its stored state. The caller holds its lock.
    pub(crate) fn take_up(
        self: &Arc<Self>,
        (job, flow): (Job, FlowState),
        options: RunOptions,
        (control, events): (Control, Events),
        durable: Durable,
    ) -> Result<Admitted, NodeError> {
        let (ops, turns) = (self.store.ops(&flow.id)?, self.store.turns(&flow.id)?);
        let run = Run::new(self.clone(), job, Finished { flow, ops }, options, (control, events), Some(durable))?;
        turns.into_iter().for_each(|(op, turn)| locked(&run.schedule).restore(op, turn));
        Ok(Admitted { run: Arc::new(run), _lock: None })
    }
}

impl Admitted {
    pub fn id(&self) -> &str {
        &self.run.id
    }

    pub fn handle(&self) -> RunHandle {
        RunHandle(self.run.clone())
    }

    pub async fn run(self) -> Finished {
        let run = &self.run;
        let _listening = (!run.is_durable()).then(|| stop_pipe::listen(&run.node.home, &run.id, run.control.clone()));
        if run.job.ops.iter().any(|op| op.has_image) && run.confinement().is_none() {
            run.prepare_network();
        }
        let own_job = async {
            let early = tokio::select! {
                biased;
                early = run.take_turns() => early,
                never = async { run.prefetch().await; std::future::pending().await } => never,
            };
            run.finish(early);
            run.clean_up().await;
        };
        // The daemon does this for all its jobs at once.
        let chores = async {
            if run.is_durable() || run.options.commission.is_some() {
                return;
            }
            let required = run.control.stop.run_until_cancelled(run.node.prefetch_required(&run.events));
            match tokio::join!(run.node.sweep(), required).0 {
                Ok(swept) => swept
                    .iter()
                    .for_each(|job| run.events.warn(None, format!("cleaned up after job {job}, whose process died"))),
                Err(cause) => run.events.warn(None, format!("cannot clean up after earlier jobs: {cause}")),
            }
        };
        tokio::join!(own_job, chores);
        if let Err(cause) = run.node.stock.tidy(Some(&run.node.engine), None).await {
            run.events.warn(None, format!("cannot evict old resources and images: {cause}"));
        }
        self.handle().state()
    }
}

impl Run {
    fn announce_end(self: &Arc<Self>, op: usize) {
        self.discard_ahead(op);
        if let Some(state) = locked(&self.ops).get(op) {
            self.events.send(Event::Ended { op, state: Box::new(state.clone()) });
        }
    }

    fn finish(&self, early: Option<EarlyEnd>) {
        let ops = locked(&self.ops);
        let mut flow = locked(&self.flow);
        // Ops may have ended long before, while the daemon or the engine was down.
        let last_end = ops.iter().filter_map(|op| op.end_time).max().filter(|_| self.is_durable() && early.is_none());
        flow.finish(&ops, early, last_end.unwrap_or_else(now_ms));
        // First, so that one who finds the job ended has all of its history.
        self.events.mark(None, What::Ended, flow.outcome.map_or("", Outcome::name));
        if let Err(cause) = self.node.store.save_flow(&flow) {
            flow.errors.push(format!("the job's end was not recorded: {cause}"));
            flow.finish(&ops, early, now_ms());
        }
        self.events.send(Event::State);
    }

    async fn clean_up(&self) {
        self.background.close();
        self.background.wait().await;
        let cleaning = || async {
            // An outage may have cut short a call that makes a container of its own, such as the firewall's.
            if self.has_strays.load(Ordering::SeqCst) || self.patience.has_waited.load(Ordering::SeqCst) {
                self.node.remove_containers(&self.id).await?;
            }
            self.node.release(&self.id).await
        };
        if let Err(cause) = self.patience.insist(cleaning).await {
            self.events.warn(
                None,
                format!("cannot clean up: {cause}\nhelp: the next `berth run` or `berth prune` tries again"),
            );
        }
    }
}
