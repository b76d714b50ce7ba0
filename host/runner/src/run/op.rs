//! One op, from the expansion of its literals to its final state.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::report::OpReport;
use super::{open_files, snapshots};
use crate::data_needs::DataNeeds;
use berth_job::definition::Op;
use berth_job::event::{Event, Phase};
use berth_job::state::{EarlyEnd, ErrorEvent, NODE_FAILURE_CODE, OpError, OpState, Outcome, Status};
use berth_job::units::{Span, now_ms};
use berth_job::{Diagnostic, Problem, json_path, quote};
use berth_sandbox::Needs;
use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::context::Run;
use super::host::{OpHost, Provisions};
use super::op_containers::OpContainers;
use super::service::Service;
use crate::gpus::GpuDemand;
use crate::op_needs::{self, Examined};
use crate::results::Extraction;
use crate::validate::CheckedOp;
use crate::{Deadline, admission};

/// How long results may still take once their op has been told to stop.
const RESULTS_GRACE: Duration = Duration::from_secs(15);
const RESULTS_GRACE_AFTER_KILL: Duration = Duration::from_secs(1);

pub(super) const STOPPED_EARLY: &str =
    "it never ran: `stop_if_dependent_stops`, fail-fast or an order stopped it before it had started";

#[derive(Clone, Copy)]
pub(super) enum StopCause {
    Job(EarlyEnd),
    /// The op was stopped by `stop_if_dependent_stops`, fail-fast or an order.
    Asked,
    TimedOut(Duration),
}

/// The signal that stops an op, with its cause. The first cause stands.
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
    /// The op's literals could not be expanded. Its log says why, as on a Nosana node.
    NotExpanded,
    Stopped(StopCause),
}

/// When the op's last container ended, in Unix milliseconds.
pub(super) fn container_end(state: &OpState) -> Option<i64> {
    let exit = berth_engine::Exit { code: 0, state: state.diagnostics.state.clone()? };
    exit.time()?.as_millis().try_into().ok()
}

/// The deadline that an op missed, if any, when it ended while no deadline could act.
fn missed_deadline(run: &Run, index: usize, op: &Op, start: i64) -> Option<StopCause> {
    let end = container_end(&run.state.op(index)?)?;
    if deadline_of(run, op, start).was_missed_at(end) {
        return Some(StopCause::TimedOut(op.timeout.unwrap_or_default()));
    }
    (!op.always && run.deadline().was_missed_at(end)).then_some(StopCause::Job(EarlyEnd::Expired))
}

fn deadline_of<'a>(run: &'a Run, op: &Op, start: i64) -> Deadline<'a> {
    Deadline { store: &run.node.store, timeout: op.timeout, start }
}

/// Tells the job's watchers that an op has ended, or will never start.
pub(super) fn announce_end(run: &Run, op: usize) {
    if let Some(state) = run.state.op(op) {
        run.events.send(Event::Ended { op, state: Box::new(state) });
    }
}

/// Writes the op's results file, if it asks for results, and gives the warnings about them.
async fn extract_results(host: &OpHost, op: &Op, stop: &Stop, log_size: watch::Receiver<u64>) -> Vec<String> {
    let run = &host.run;
    let Some(patterns) = &op.results else { return Vec::new() };
    let mut extraction =
        Extraction::new(&run.node.matchers, &run.results, &run.node.home, &run.id, host.index, patterns);
    let hurried = async {
        host.closed().await;
        tokio::select! {
            () = async { stop.requested().await; tokio::time::sleep(RESULTS_GRACE).await } => {}
            () = async { run.control.grace_ended().await; tokio::time::sleep(RESULTS_GRACE_AFTER_KILL).await } => {}
        }
    };
    let is_complete = tokio::select! { () = extraction.run(log_size) => true, () = hurried => false };
    if !is_complete {
        extraction.give_up("the op was stopped before its log had been searched");
    }
    extraction.into_warnings()
}

pub(super) fn spawn(run: Arc<Run>, index: usize, stop: Stop, reporter: mpsc::UnboundedSender<OpReport>) {
    let task = tokio::spawn(run_op(run.clone(), index, stop, reporter.clone()));
    tokio::spawn(async move {
        // Whatever happens to the task, the job must hear that the op is over.
        if let Err(cause) = task.await {
            let error = OpError::new(ErrorEvent::Operation, format!("a bug in Berth ended this op: {cause}"));
            run.launcher.note_strays();
            run.state.update_op(index, |state| conclude(state, Ending::Failed(error)));
        }
        announce_end(&run, index);
        let failed = run.state.op(index).is_none_or(|state| state.is_failure());
        reporter.send(OpReport::Ended { index, failed }).ok();
    });
}

async fn run_op(run: Arc<Run>, index: usize, stop: Stop, reporter: mpsc::UnboundedSender<OpReport>) {
    let Some((op, checked)) = run.job.definition.ops.get(index).zip(run.job.ops.get(index)) else { return };
    run.deliveries.cancel(index).await;
    let earlier = run.state.op(index).and_then(|state| state.start_time);
    let start = earlier.unwrap_or_else(now_ms);
    if earlier.is_none() {
        run.state.update_op(index, |state| (state.status, state.start_time) = (Status::Running, Some(start)));
        run.events.send(Event::Phase { op: index, phase: Phase::Preparing });
    }
    let (host, log_size) = OpHost::new(run.clone(), index, reporter);
    let containers = OpContainers::new(&host);
    let timed_stop = async || {
        tokio::select! {
            cause = stop.requested() => cause,
            () = deadline_of(&run, op, start).passed(earlier.is_some()) => StopCause::TimedOut(op.timeout.unwrap_or_default()),
        }
    };
    let began = Instant::now();
    let running = async {
        let ending = tokio::select! {
            biased;
            cause = timed_stop() => Ending::Stopped(cause),
            ending = work(&host, &containers, op, checked) => ending.unwrap_or_else(Ending::Failed),
            never = run.keep_reporting_refusals(index, began) => match never {},
        };
        let is_collected = earlier.is_some() && matches!(ending, Ending::Exited(_));
        let missed = is_collected.then(|| missed_deadline(&run, index, op, start)).flatten();
        let ending = missed.map_or(ending, Ending::Stopped);
        if matches!(ending, Ending::Stopped(_)) {
            run.events.send(Event::Phase { op: index, phase: Phase::Stopping });
        }
        let open_files = open_files::watch_during(&host, containers.stop_all()).await;
        if run.state.op(index).is_some_and(|state| state.diagnostics.state.is_some()) {
            let has_failed =
                !matches!(ending, Ending::Exited(0) | Ending::Stopped(StopCause::Asked | StopCause::Job(_)));
            run.report_refusals(index, began, has_failed).await;
        }
        let log_verdict = host.close_log();
        (ending, log_verdict, host.collect_outputs(&open_files).await)
    };
    let ((ending, log_verdict, collected), warnings) =
        tokio::join!(running, extract_results(&host, op, &stop, log_size));
    let results_verdict = containers.store_results(op.results.is_some());
    if let (Some(service), Ending::Exited(0)) = (host.service(), &ending) {
        service.report_up_if_healthy();
    }
    let has_run = run.state.op(index).is_some_and(|state| state.diagnostics.state.is_some());
    let never_healthy =
        host.service().and_then(Service::holding_up).filter(|_| has_run && !matches!(ending, Ending::Failed(_)));
    run.state.update_op(index, |state| {
        state.warnings.extend(log_verdict.clone().ok().flatten().into_iter().chain(warnings));
        state.warnings.extend(never_healthy.map(|reason| format!("its health checks never passed: {reason}")));
        conclude(state, ending);
        if let Err(lost) = log_verdict {
            conclude(state, Ending::Failed(OpError::new(ErrorEvent::Operation, lost)));
        }
        for error in [collected.err(), results_verdict.err()].into_iter().flatten() {
            conclude(state, Ending::Failed(error));
        }
        let was_collected = earlier.is_some() || host.has_missed_an_exit.load(Ordering::SeqCst);
        if let Some(end) = container_end(state).filter(|end| was_collected && *end >= start) {
            state.end_time = state.end_time.min(Some(end));
        }
    });
    run.deliver_outputs_of(index).await;
}

async fn work(
    host: &Arc<OpHost>,
    containers: &Arc<OpContainers>,
    op: &Op,
    checked: &CheckedOp,
) -> Result<Ending, OpError> {
    let run = &host.run;
    let plugin = &checked.plugin;
    let (input, args) = match run.input_of(op) {
        Ok(expanded) => expanded,
        Err(cause) => {
            host.log(|log| log.note(&cause));
            return Ok(Ending::NotExpanded);
        }
    };
    let needs = plugin.check_op(input.clone()).await.map_err(|failure| host.blame(plugin, failure))?;
    let examined = op_needs::examine(&run.node.plugins, &needs, &[]).await;
    let summary = admission::summary_of(op, &needs, &examined);
    run.note_types(examined.types());
    let Examined { resources, checks, outputs, problems } = examined;
    check_expanded(checked, &needs, problems, &args).map_err(|error| OpError::of(ErrorEvent::Operation, error))?;
    host.admit(summary, &checked.summary).await?;
    let folders = run.volumes.grant(DataNeeds::of(&needs))?;
    host.declare_outputs(&outputs);
    let runtime = needs.trusted_execution.as_ref().map(|kind| trusted_runtime(run, &kind.need)).transpose()?;
    let demand = GpuDemand::of(&needs);
    let claim = run.claim_gpus(host.index, demand).await?;
    let exposed = needs.exposed.iter().map(|exposed| exposed.need);
    let checks = run.with_check_of_served_port(host.index, exposed.clone(), checks).await?;
    let service = Service::new(run, host.index, exposed, &checks, host.resume_state()?.was_up, host.reporter.clone());
    let images = try_join_all(needs.images.iter().map(|image| host.fetch_image(&image.need)));
    let resources = resources.into_iter().chain(run.launcher.host_resources.clone());
    let resources = try_join_all(resources.map(|resource| host.fetch_resource(resource)));
    let (_, _, tunnel_image) = tokio::try_join!(images, resources, host.fetch_tunnel(&service))?;
    let gpus = match demand.zip(claim) {
        Some((demand, claim)) => Some(run.lease_gpus(host.index, demand, &claim).await?),
        None => None,
    };
    host.provisions.get_or_init(|| Provisions { service: service.clone(), gpus, runtime, folders });
    if let Some(image) = tunnel_image {
        host.open_tunnel(&service, image);
    }
    tokio::select! {
        ran = plugin.run_op(input, &needs, containers.clone()) => {
            ran.map(Ending::Exited).map_err(|failure| host.blame(plugin, failure))
        }
        error = service.failure() => Err(error),
        never = snapshots::keep_publishing(host, &outputs) => match never {},
    }
}

fn trusted_runtime(run: &Run, kind: &str) -> Result<String, OpError> {
    run.node.config.containers.trusted_execution_runtime.clone().ok_or_else(|| {
        let message = format!("this node has no trusted execution environment for {}", quote(kind));
        let help = "the operator can name an OCI runtime that gives one with --trusted-execution-runtime";
        OpError::of(ErrorEvent::Operation, Diagnostic::invalid(message, help))
    })
}

/// Fails if the op's literals have made it wrong, or have changed what the job was admitted for.
fn check_expanded(checked: &CheckedOp, needs: &Needs, problems: Vec<Problem>, args: &Value) -> Result<(), Diagnostic> {
    if let Some(Problem { at, message, help, .. }) = problems.into_iter().find(Problem::is_error) {
        let place = json_path(args, &at).replacen('$', "args", 1);
        let message = format!("with its literals filled in, {place} is wrong: {message}");
        return Err(Diagnostic::invalid(message, help.unwrap_or_default()));
    }
    if needs.capacity() != checked.capacity {
        let help = "write `cpus`, `memory` and `disk` out, so that they are known before the job starts";
        return Err(Diagnostic::invalid("a literal changed what this op needs of the machine", help));
    }
    if let Some(result) = needs.results.iter().find(|result| !checked.set_results.contains(&result.need)) {
        let message = format!("a literal gave this op the result {}", quote(&result.need));
        return Err(Diagnostic::invalid(message, "write out what names it, so that it is known before the job starts"));
    }
    Ok(())
}

/// Writes an op's ending into its state. On entry, `state.exit_code` is that of the op's last container, if it had one.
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
    state.status = status;
    state.outcome = Some(outcome);
    state.exit_code.get_or_insert(NODE_FAILURE_CODE);
}
