//! Prints the outcome of a worker command.

use berth_job::Diagnostic;
use berth_workers::{ReapReport, ReapTopic, Worker, WorkerError, WorkerSummary};
use serde_json::json;

use crate::args::Global;
use crate::display::{Level, notice, print_error_stream, report, warn, workers as text};
use crate::exit::Exit;

pub(super) fn show(global: &Global, worker: Worker) -> Result<(), Diagnostic> {
    let summary = WorkerSummary::from(worker);
    report(global.json, &summary, &text::worker(&summary))
}

pub(super) fn say(global: &Global, worker: Worker, news: &str) -> Result<(), Diagnostic> {
    let text = format!("{} {news}", worker.name);
    report(global.json, &WorkerSummary::from(worker), &text)
}

/// Reports the outcome for each worker. One that failed does not hide the others.
pub(super) fn report_each(
    global: &Global,
    outcomes: Vec<Result<Worker, WorkerError>>,
    none: &str,
) -> Result<Exit, Diagnostic> {
    let mut done = Vec::new();
    let mut errors = Vec::new();
    for outcome in outcomes {
        outcome.map_or_else(|error| errors.push(error), |worker| done.push(WorkerSummary::from(worker)));
    }
    if done.is_empty() && errors.len() == 1 {
        return Err(errors.swap_remove(0).into());
    }
    let errors = Vec::from_iter(errors.iter().map(|error| Diagnostic::failed(error, error.help())));
    errors.iter().for_each(|it| print_error_stream(&notice(Level::Error, &it.to_string())));
    let lines = Vec::from_iter(done.iter().map(|it| format!("{} is {}", it.name, it.state)));
    let failures = Vec::from_iter(errors.iter().map(|it| json!({"message": it.message, "help": it.help})));
    let text = if lines.is_empty() && errors.is_empty() { none.into() } else { lines.join("\n") };
    report(global.json, &json!({"workers": done, "errors": failures}), &text)?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failed })
}

/// Prints the reaper's findings. Any but a kept disk or a finished reaping needs the user, and so fails the command.
pub(super) fn report_findings(global: &Global, all: &ReapReport, none: &str) -> Result<Exit, Diagnostic> {
    report(global.json, all, &if all.findings.is_empty() { none.into() } else { text::findings(&all.findings) })?;
    let is_well = all.findings.iter().all(|it| matches!(it.topic, ReapTopic::KeptDisk | ReapTopic::Reaped));
    Ok(if is_well { Exit::Success } else { Exit::Failed })
}

pub(super) fn warn_of_plain_http(worker: &Worker) {
    let url = worker.facts.url.as_deref().and_then(|url| berth_net::parse_url(url).ok());
    if url.is_some_and(|url| url.scheme() == "http" && !berth_net::is_plainly_private(&url)) {
        warn(&format!(
            "{} has a public address without TLS, so anyone on the way can read a token sent to it",
            worker.name
        ));
    }
}
