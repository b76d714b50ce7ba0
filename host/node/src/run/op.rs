//! One op, from the expansion of its literals to its final state.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_job::definition::Op;
use berth_job::event::{Event, Phase};
use berth_job::state::{EarlyEnd, ErrorEvent, NODE_FAILURE_CODE, OpError, OpState, Outcome, Status};
use berth_job::units::{Span, now_ms};
use berth_job::{Problem, json_path, quote};
use berth_sandbox::Plugin;
use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::host::{Handle, OpHost, Provisions};
use super::service::Service;
use super::shared::Run;
use crate::gpus::Demand;
use crate::needs::Examined;
use crate::results::{self, Extraction};
use crate::{locked, needs};

/// How long results may still take once their op has been told to stop, and once it has been killed.
const RESULTS_GRACE: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(1)];

pub(super) const STOPPED_EARLY: &str =
    "it never ran: `stop_if_dependent_stops`, fail-fast or an order stopped it before it had started";

pub(super) enum Report {
    /// A container runs, so the engine has time for others.
    Started,
    Up(usize),
    Ended {
        index: usize,
        failed: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum StopCause {
    Job(EarlyEnd),
    /// By `stop_if_dependent_stops`, fail-fast or an order.
    Asked,
    TimedOut(Duration),
}

/// The first cause stands.
#[derive(Clone, Default)]
pub(super) struct Stop(watch::Sender<Option<StopCause>>);

impl Stop {
    pub fn request(&self, cause: StopCause) {
        self.0.send_modify(|first| *first = first.or(Some(cause)));
    }

    async fn requested(&self) -> StopCause {
        let cause = self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|cause| *cause);
        cause.unwrap_or(StopCause::Asked)
    }
}

enum Ending {
    Exited(i32),
    Failed(OpError),
    /// Its log says why, as on a Nosana node.
    NotExpanded,
    Stopped(StopCause),
}

/// When the op's last container ended, in Unix milliseconds.
fn container_end(state: &OpState) -> Option<i64> {
    let exit = berth_engine::Exit { code: 0, state: state.diagnostics.state.clone()? };
    exit.time()?.as_millis().try_into().ok()
}

/// For an op that ended while no deadline could act: the one that it missed, if any.
fn missed_deadline(run: &Run, index: usize, op: &Op, start: i64) -> Option<StopCause> {
    let end = container_end(locked(&run.ops).get(index)?)?;
    let own = run.node.has_overrun(op.timeout, start, end).then(|| StopCause::TimedOut(op.timeout.unwrap_or_default()));
    let has_job_overrun = run.node.has_overrun(run.options.timeout, run.start_time(), end);
    own.or(has_job_overrun.then_some(StopCause::Job(EarlyEnd::Expired)))
}

pub(super) fn spawn(run: Arc<Run>, index: usize, stop: Stop, reporter: mpsc::UnboundedSender<Report>) {
    let task = tokio::spawn(run_op(run.clone(), index, stop, reporter.clone()));
    tokio::spawn(async move {
        // Whatever happens to the task, the job must hear that the op is over.
        if let Err(cause) = task.await {
            let error = OpError::new(ErrorEvent::Operation, format!("a bug in Berth ended this op: {cause}"));
            run.has_strays.store(true, Ordering::SeqCst);
            run.update(index, |state| conclude(state, Ending::Failed(error)));
        }
        run.announce_end(index);
        let failed = locked(&run.ops).get(index).is_none_or(OpState::is_failure);
        reporter.send(Report::Ended { index, failed }).ok();
    });
}

async fn run_op(run: Arc<Run>, index: usize, stop: Stop, reporter: mpsc::UnboundedSender<Report>) {
    let Some((op, checked)) = run.job.definition.ops.get(index).zip(run.job.ops.get(index)) else { return };
    let earlier = locked(&run.ops).get(index).and_then(|state| state.start_time);
    let start = earlier.unwrap_or_else(now_ms);
    if earlier.is_none() {
        run.update(index, |state| (state.status, state.start_time) = (Status::Running, Some(start)));
        run.events.send(Event::Phase { op: index, phase: Phase::Preparing });
    }
    let (host, log_size) = OpHost::new(run.clone(), index, reporter);
    let patterns = op.results.as_deref().unwrap_or_default();
    let timed_stop = async || {
        tokio::select! {
            cause = stop.requested() => cause,
            () = run.node.expiry(op.timeout, start, earlier.is_some()) => StopCause::TimedOut(op.timeout.unwrap_or_default()),
        }
    };
    let running = async {
        let ending = tokio::select! {
            biased;
            cause = timed_stop() => Ending::Stopped(cause),
            ending = work(&host, op, &checked.plugin) => ending.unwrap_or_else(Ending::Failed),
        };
        let is_collected = earlier.is_some() && matches!(ending, Ending::Exited(_));
        let missed = is_collected.then(|| missed_deadline(&run, index, op, start)).flatten();
        let ending = missed.map_or(ending, Ending::Stopped);
        if matches!(ending, Ending::Stopped(_)) {
            run.events.send(Event::Phase { op: index, phase: Phase::Stopping });
        }
        (ending, host.finish().await)
    };
    let extracting = async {
        let hurried = async {
            let [after_stop, after_kill] = RESULTS_GRACE;
            host.closed().await;
            tokio::select! {
                () = async { stop.requested().await; tokio::time::sleep(after_stop).await } => {}
                () = async { run.kill.cancelled().await; tokio::time::sleep(after_kill).await } => {}
            }
            let mut nothing = Extraction::default();
            nothing.give_up(patterns, "the op was stopped before its log had been searched");
            nothing
        };
        let log = run.node.home.log(&run.id, index);
        tokio::select! { found = results::extract(&run.node.results_helper, log, patterns, log_size) => found, nothing = hurried => nothing }
    };
    let ((ending, log_verdict), Extraction { results, warnings }) = tokio::join!(running, extracting);
    host.service().filter(|_| matches!(ending, Ending::Exited(0))).inspect(|service| service.report_up_if_healthy());
    let has_run = locked(&run.ops).get(index).is_some_and(|state| state.diagnostics.state.is_some());
    let never_healthy =
        host.service().and_then(Service::holding_up).filter(|_| has_run && !matches!(ending, Ending::Failed(_)));
    run.update(index, |state| {
        state.results = op.results.as_ref().map(|_| results);
        state.warnings.extend(log_verdict.clone().ok().flatten().into_iter().chain(warnings));
        state.warnings.extend(never_healthy.map(|reason| format!("its health checks never passed: {reason}")));
        conclude(state, ending);
        if let Err(lost) = log_verdict {
            conclude(state, Ending::Failed(OpError::new(ErrorEvent::Operation, lost)));
        }
        let was_collected = earlier.is_some() || host.has_missed_an_exit.load(Ordering::SeqCst);
        if let Some(end) = container_end(state).filter(|end| was_collected && *end >= start) {
            state.end_time = state.end_time.min(Some(end));
        }
    });
}

async fn work(host: &Arc<OpHost>, op: &Op, plugin: &Arc<Plugin>) -> Result<Ending, OpError> {
    let run = &host.run;
    let (input, args) = match run.input_of(op) {
        Ok(expanded) => expanded,
        Err(cause) => {
            host.log(|log| log.note(&cause));
            return Ok(Ending::NotExpanded);
        }
    };
    let needs = plugin.check_op(input.clone()).await.map_err(|failure| host.blame(plugin, failure))?;
    let Examined { resources, checks, problems } = needs::examine(&run.node.stock.plugins, &needs, &[]).await;
    objection(problems, &args).map_or(Ok(()), |objection| Err(OpError::new(ErrorEvent::Operation, objection)))?;
    let runtime = needs.trusted_execution.as_ref().map(|kind| trusted_runtime(run, &kind.need)).transpose()?;
    let demand = Demand::of(&needs);
    let claim = run.claim_gpus(host.index, demand).await?;
    let exposed = needs.exposed.iter().map(|exposed| exposed.need);
    let service = Service::new(run, host.index, exposed, &checks, host.reporter.clone());
    let images = try_join_all(needs.images.iter().map(|image| host.fetch_image(&image.need)));
    let resources = resources.into_iter().chain(run.confinement().into_iter().flat_map(|it| it.resources.clone()));
    let resources = try_join_all(resources.map(|resource| host.fetch_resource(resource)));
    let (_, _, tunnel_image) = tokio::try_join!(images, resources, host.fetch_tunnel(&service))?;
    // Only now, so that no GPU stands idle for a download.
    let gpus = match demand.zip(claim) {
        Some((demand, claim)) => Some(run.lease_gpus(host.index, demand, &claim).await?),
        None => None,
    };
    host.provisions.get_or_init(|| Provisions { service: service.clone(), gpus, runtime });
    if let Some(image) = tunnel_image {
        host.open_tunnel(&service, image);
    }
    tokio::select! {
        ran = plugin.run_op(input, &needs, Arc::new(Handle(host.clone()))) => {
            ran.map(Ending::Exited).map_err(|failure| host.blame(plugin, failure))
        }
        error = service.failure() => Err(error),
    }
}

fn trusted_runtime(run: &Run, kind: &str) -> Result<String, OpError> {
    run.node.config.containers.trusted_execution_runtime.clone().ok_or_else(|| {
        let help = "the operator can name an OCI runtime that gives one with --trusted-execution-runtime";
        let message = format!("this node has no trusted execution environment for {}\nhelp: {help}", quote(kind));
        OpError::new(ErrorEvent::Operation, message)
    })
}

fn objection(problems: Vec<Problem>, args: &Value) -> Option<String> {
    let Problem { at, message, help, .. } = problems.into_iter().find(Problem::is_error)?;
    let place = json_path(args, &at).replacen('$', "args", 1);
    let help = help.map(|help| format!("\nhelp: {help}")).unwrap_or_default();
    Some(format!("with its literals filled in, {place} is wrong: {message}{help}"))
}

/// `state.exit_code` holds the code of the op's last container, if it had one.
fn conclude(state: &mut OpState, ending: Ending) {
    let now = now_ms();
    state.end_time = Some(now);
    let (status, outcome) = match ending {
        Ending::Exited(code) => {
            state.exit_code = Some(code);
            state.provider_id.take_if(|id| id.is_none() && code == 0);
            if code == 0 { (Status::Success, Outcome::Succeeded) } else { (Status::Failed, Outcome::Failed) }
        }
        Ending::NotExpanded => (Status::Failed, Outcome::Failed),
        Ending::Failed(error) => {
            state.errors.push(error);
            state.exit_code.take_if(|code| *code == 0);
            (Status::Failed, Outcome::Failed)
        }
        Ending::Stopped(StopCause::Job(cause)) => return state.cut_short(cause, now),
        Ending::Stopped(StopCause::Asked) => {
            if state.exit_code.is_none() {
                state.exit_code = Some(0);
                state.warnings.push(STOPPED_EARLY.into());
            }
            (Status::Stopped, Outcome::Stopped)
        }
        Ending::Stopped(StopCause::TimedOut(limit)) => {
            let message = format!("the op ran longer than its `execution.timeout` of {}", Span(limit));
            state.errors.push(OpError::new(ErrorEvent::Operation, message));
            (Status::Failed, Outcome::Expired)
        }
    };
    (state.status, state.outcome) = (status, Some(outcome));
    state.exit_code.get_or_insert(NODE_FAILURE_CODE);
}
