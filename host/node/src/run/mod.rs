//! The runner: takes a job from its first record to its last cleanup.

mod ahead;
mod container;
mod gpus;
mod host;
mod literals;
mod op;
mod resources;
mod service;
mod shared;
mod tunnel;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_job::endpoint::Site;
use berth_job::event::Event;
use berth_job::quote;
use berth_job::schedule::{Schedule, Skipped, Step};
use berth_job::state::{EarlyEnd, ErrorEvent, FlowState, OpError, OpState, Outcome, Status};
use berth_job::units::now_ms;
use berth_store::{JobLock, NewJob};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::op::{Report, Stop, StopCause};
use self::shared::Run;
use crate::{Events, Job, Node, NodeError, Published, locked, random_text};

pub struct RunOptions {
    /// The file or URL that the job came from, without credentials.
    pub source: String,
    /// Whose job it is. Only jobs of one owner share a deployment's URL.
    pub owner: String,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    /// Where the job's URLs are served.
    pub site: Site,
    pub published: Vec<Published>,
}

#[derive(Clone, Default)]
pub struct Control {
    /// Asks the job's containers to end.
    pub stop: CancellationToken,
    /// After `stop`: waits for them no longer.
    pub kill: CancellationToken,
}

pub struct Finished {
    pub flow: FlowState,
    pub ops: Vec<OpState>,
}

/// A job that is recorded and locked, and has not begun.
pub struct Admitted {
    run: Arc<Run>,
    _lock: JobLock,
}

impl Node {
    /// Refuses a job that can never get its GPUs here.
    pub async fn admit(
        self: &Arc<Self>,
        job: Job,
        options: RunOptions,
        control: Control,
        events: Events,
    ) -> Result<Admitted, NodeError> {
        self.claim_gpus(&job.gpu_demands(), job.definition.requirements).await?;
        let flow = FlowState::started(random_text(32, 36)?, now_ms());
        let lock =
            self.home.lock_job(&flow.id)?.ok_or_else(|| NodeError::Refused("the new job's id is taken".into()))?;
        let ops: Vec<OpState> = job.definition.ops.iter().map(OpState::waiting).collect();
        let mut plugins: Vec<_> = job.ops.iter().map(|op| (op.plugin.name.clone(), op.plugin.digest.clone())).collect();
        plugins.sort_unstable();
        plugins.dedup();
        let (source, engine) = (&options.source, &self.engine_key());
        self.store.add_job(&NewJob { flow: &flow, ops: &ops, source, engine, plugins: &plugins })?;
        Ok(Admitted { run: Arc::new(Run::new(self.clone(), job, flow, ops, options, control, events)?), _lock: lock })
    }
}

impl Admitted {
    pub fn id(&self) -> &str {
        &self.run.id
    }

    pub async fn run(self) -> Finished {
        let run = &self.run;
        if run.job.ops.iter().any(|op| op.has_image) {
            run.prepare_network();
        }
        let own_job = async {
            let early = tokio::select! {
                biased;
                early = self.schedule() => early,
                never = async { run.prefetch().await; std::future::pending().await } => never,
            };
            run.finish(early);
            run.clean_up().await;
        };
        let required = run.control.stop.run_until_cancelled(run.node.prefetch_required(&run.events));
        match tokio::join!(own_job, run.node.sweep(), required).1 {
            Ok(swept) => swept
                .iter()
                .for_each(|job| run.events.warn(None, format!("cleaned up after job {job}, whose process died"))),
            Err(cause) => run.events.warn(None, format!("cannot clean up after earlier jobs: {cause}")),
        }
        if let Err(cause) = run.node.stock.tidy(Some(&run.node.engine), None).await {
            run.events.warn(None, format!("cannot evict old resources and images: {cause}"));
        }
        Finished { flow: locked(&run.flow).clone(), ops: std::mem::take(&mut locked(&run.ops)) }
    }

    async fn schedule(&self) -> Option<EarlyEnd> {
        let run = &self.run;
        let mut schedule = Schedule::new(&run.job.plan, run.options.fail_fast);
        let (reporter, mut reports) = mpsc::unbounded_channel();
        let (mut running, mut early) = (HashMap::<usize, Stop>::new(), None);
        let mut early_end = std::pin::pin!(async {
            tokio::select! {
                () = run.control.stop.cancelled() => EarlyEnd::Stopped,
                () = op::expiry(run.options.timeout) => EarlyEnd::Expired,
                reason = run.node.until_out_of_space(&run.id) => {
                    locked(&run.flow).errors.push(reason);
                    run.kill.cancel();
                    EarlyEnd::OutOfSpace
                }
            }
        });
        loop {
            while let Some(step) = schedule.next_step() {
                match step {
                    Step::Start(index) => {
                        op::spawn(run.clone(), index, running.entry(index).or_default().clone(), reporter.clone());
                    }
                    Step::Stop(index) => {
                        running.get(&index).into_iter().for_each(|stop| stop.request(StopCause::Asked))
                    }
                    Step::Skip(index, why) => run.skip(index, why, early),
                }
            }
            if schedule.is_done() {
                return early;
            }
            tokio::select! {
                biased;
                cause = &mut early_end, if early.is_none() => {
                    early = Some(cause);
                    schedule.halt();
                    running.values().for_each(|stop| stop.request(StopCause::Job(cause)));
                }
                Some(report) = reports.recv() => match report {
                    Report::Started => run.create_ahead(schedule.next_in_turn()),
                    Report::Up(index) => schedule.up(index),
                    Report::Ended { index, failed } => {
                        running.remove(&index);
                        schedule.ended(index, failed);
                    }
                },
            }
        }
    }
}

impl Run {
    fn skip(self: &Arc<Self>, index: usize, why: Skipped, early: Option<EarlyEnd>) {
        let name = |other: usize| self.job.definition.ops.get(other).map(|op| quote(&op.id)).unwrap_or_default();
        let not_started = |state: &mut OpState, cause: String| {
            state.outcome = Some(Outcome::Skipped);
            state.errors.push(OpError::new(ErrorEvent::Operation, format!("not started: {cause}")));
        };
        self.update(index, |state| match why {
            Skipped::NeverUp(other) => {
                not_started(state, format!("it depends on {}, which never came up", name(other)))
            }
            Skipped::FailedFast(other) => not_started(state, format!("{} failed, and the job fails fast", name(other))),
            Skipped::DependencyEnded => {
                (state.status, state.outcome) = (Status::Stopped, Some(Outcome::Stopped));
                (state.end_time, state.exit_code) = (Some(now_ms()), Some(0));
                state.warnings.push(op::STOPPED_EARLY.into());
            }
            Skipped::Halted => state.cut_short(early.unwrap_or(EarlyEnd::Stopped), now_ms()),
        });
        self.announce_end(index);
    }

    fn announce_end(self: &Arc<Self>, op: usize) {
        self.discard_ahead(op);
        if let Some(state) = locked(&self.ops).get(op) {
            self.events.send(Event::Ended { op, state: Box::new(state.clone()) });
        }
    }

    fn finish(&self, early: Option<EarlyEnd>) {
        let ops = locked(&self.ops);
        let mut flow = locked(&self.flow);
        flow.finish(&ops, early, now_ms());
        if let Err(cause) = self.node.store.save_flow(&flow) {
            flow.errors.push(format!("the job's end was not recorded: {cause}"));
            flow.finish(&ops, early, now_ms());
        }
    }

    async fn clean_up(&self) {
        self.background.close();
        self.background.wait().await;
        let cleaning = async {
            if self.has_strays.load(Ordering::SeqCst) {
                self.node.remove_containers(&self.id).await?;
            }
            self.node.release(&self.id).await
        };
        if let Err(cause) = cleaning.await {
            self.events.warn(
                None,
                format!("cannot clean up: {cause}\nhelp: the next `berth run` or `berth prune` tries again"),
            );
        }
    }
}
