//! The table of a job's ops that closes `berth run`, and that `berth jobs ID` shows.

use berth_job::endpoint::{Endpoint, EndpointStatus};
use berth_job::output::{OutputState, OutputStatus};
use berth_job::results::Extracted;
use berth_job::state::{FlowState, JobPhase, OpState, Outcome, Status};
use berth_job::units::{Size, now_ms};
use console::{StyledObject, truncate_str};
use serde_json::Value;

use super::streams::Stream;
use super::text::{counted, indented, printable};

/// The exit code after SIGKILL.
const KILLED: i32 = 137;
const MAX_RESULT_WIDTH: usize = 100;
const MAX_PADDING: usize = 32;
const MAX_SHOWN_MATCHES: usize = 20;

pub fn job_outcome(flow: &FlowState, stream: Stream) -> StyledObject<&'static str> {
    let otherwise = match flow.status {
        _ if flow.phase == Some(JobPhase::Waiting) || flow.awaits_definition() => "waiting",
        _ if flow.is_publishing() => "delivering",
        Status::Init => "queued",
        _ => "running",
    };
    outcome(flow.outcome, otherwise, stream)
}

fn outcome(outcome: Option<Outcome>, otherwise: &'static str, stream: Stream) -> StyledObject<&'static str> {
    let style = match outcome {
        Some(Outcome::Succeeded) => stream.style().green(),
        Some(Outcome::Failed | Outcome::Expired) => stream.style().red(),
        Some(Outcome::Stopped | Outcome::Skipped) => stream.style().yellow(),
        None => stream.style(),
    };
    style.apply_to(outcome.map_or(otherwise, Outcome::name))
}

pub fn elapsed(start: i64, end: Option<i64>) -> String {
    let milliseconds = end.unwrap_or_else(now_ms).saturating_sub(start).max(0);
    match milliseconds / 1000 {
        seconds @ 0..60 => format!("{seconds}.{}s", milliseconds % 1000 / 100),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// The outcome, the time taken and what there is to know about the exit.
pub fn op_status(op: &OpState, stream: Stream) -> String {
    let word = outcome(op.outcome, if op.status == Status::Init { "waiting" } else { "running" }, stream);
    let Some(start) = op.start_time else { return word.to_string() };
    let code = op.exit_code.filter(|code| *code != 0).map(|code| format!("  exit code {code}")).unwrap_or_default();
    let memory = match op.exit_code {
        _ if !op.was_oom_killed() => "",
        Some(KILLED) => ", out of memory",
        // The engine records a kill of any process in the container, which the command may have outlived.
        _ => ", after one of its processes ran out of memory",
    };
    format!("{word:9}  {}{code}{memory}", elapsed(start, op.end_time))
}

pub fn endpoint_status(endpoint: &Endpoint, stream: Stream) -> String {
    let status = match endpoint.status {
        EndpointStatus::Online => format!("is {}", stream.style().green().apply_to("ONLINE")),
        EndpointStatus::Offline => format!("is {}", stream.style().yellow().apply_to("OFFLINE")),
        EndpointStatus::Unknown => "has no health check, and is".into(),
    };
    let shared = endpoint.deployment_url.as_ref().map(|url| format!(" and {url}")).unwrap_or_default();
    let reason = endpoint.reason.as_ref().map(|reason| format!(" ({})", printable(reason))).unwrap_or_default();
    format!("port {} {status} at {}{shared}{reason}", endpoint.ports(), endpoint.url)
}

fn result(name: &str, extracted: &Extracted) -> String {
    let (value, count) = match extracted {
        Extracted::Failed(cause) => (cause.clone(), String::new()),
        Extracted::Set(fields) => (Value::from(fields.clone()).to_string(), String::new()),
        Extracted::Matches(all) => {
            let shown: Vec<_> = all.iter().take(MAX_SHOWN_MATCHES).cloned().collect();
            (
                Value::from(shown).to_string(),
                if all.len() > 3 { format!(" ({} values)", all.len()) } else { String::new() },
            )
        }
    };
    format!("{name} = {}{count}", truncate_str(&value, MAX_RESULT_WIDTH, "…"))
}

fn output_line(output: &OutputState) -> String {
    let OutputState { path, place, .. } = output;
    let amount = format!("{}, {}", counted(output.files, "file"), Size(output.size));
    let state = match output.status {
        OutputStatus::Waiting if output.has_destination() => format!("goes to {place}"),
        OutputStatus::Waiting => "stays on the node".into(),
        OutputStatus::Kept => format!("{amount}, kept on the {place}"),
        OutputStatus::Sending => format!("{amount}, on its way to {place}"),
        OutputStatus::Published => format!("{amount}, published to {place}"),
        OutputStatus::Failed => format!("{amount}, failed"),
        other => other.name().into(),
    };
    let held = if output.held { "; held in its container, since it could not be copied" } else { "" };
    // The job's own errors tell why an output has failed.
    let error = output.error.as_ref().filter(|_| output.status != OutputStatus::Failed);
    format!(
        "output {path}: {state}{held}{}",
        error.map(|error| format!("; the last try failed: {error}")).unwrap_or_default()
    )
}

pub fn summary(flow: &FlowState, ops: &[OpState], stream: Stream) -> String {
    let word = job_outcome(flow, stream);
    let took = elapsed(flow.start_time, flow.end_time);
    let mut lines = vec![format!("job {} {word} after {took}", flow.id)];
    lines.extend(flow.waiting_for.iter().map(|reason| format!("  waits for {}", printable(reason))));
    lines.extend(flow.errors.iter().map(|error| format!("  error: {}", indented(error, "    "))));
    let width = ops.iter().map(|op| op.operation_id.chars().count()).max().unwrap_or(0).min(MAX_PADDING);
    let endpoints: Vec<Endpoint> = flow.endpoints().collect();
    for op in ops {
        lines.push(format!("  {:width$}  {}", printable(&op.operation_id), op_status(op, stream)));
        let endpoints = endpoints.iter().filter(|endpoint| endpoint.op_id == op.operation_id);
        lines.extend(endpoints.map(|endpoint| format!("    {}", endpoint_status(endpoint, stream))));
        let gpus = op.gpus.iter().filter(|gpus| !gpus.is_empty()).map(|gpus| format!("on {}", gpus.join(", ")));
        let errors = op.errors.iter().map(|error| format!("error: {}", error.message));
        let warnings = op.warnings.iter().map(|warning| format!("warning: {warning}"));
        let results = op.results.iter().flatten().map(|(name, extracted)| result(name, extracted));
        lines.extend(
            gpus.chain(errors)
                .chain(warnings)
                .chain(results)
                .chain(op.outputs.iter().map(output_line))
                .map(|note| format!("    {}", indented(&note, "    "))),
        );
    }
    lines.join("\n")
}
