//! The table of `berth jobs`, and the line that says what one job is.

use std::time::Duration;

use berth_client::replies::JobSummary;
use berth_job::money::Sol;
use berth_job::units::Span;
use berth_job::{JobFacts, is_address, labels};
use console::truncate_str;

use super::{Stream, earned, elapsed, job_outcome, printable, table, time};

const MAX_NAME_WIDTH: usize = 40;
const MAX_FAILURE_WIDTH: usize = 100;
/// This much of an address tells owners apart.
const ADDRESS_WIDTH: usize = 9;

/// Why a job waits, or why it ended badly.
fn detail(JobSummary { flow, facts, failure, .. }: &JobSummary, usual_wait: &str) -> String {
    let reason = match &flow.waiting_for {
        Some(reason) => Some(reason.as_str()),
        None if flow.outcome.is_some() || !flow.is_unstarted() => None,
        None => Some(usual_wait),
    };
    let failure = failure.as_ref().map(|cause| truncate_str(&printable(cause), MAX_FAILURE_WIDTH, "…").into());
    // A replica's priority is its service's way to keep a place, and nobody's choice.
    let is_chosen = facts.priority != 0 && facts.labels != labels::of_replica(&facts.name);
    let priority = is_chosen.then(|| format!("(priority {})", facts.priority));
    let parts = [reason.map(|reason| format!("waits for {reason}")), failure, priority];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// The jobs as a table. `node` is the node of those that are in no fleet, and `usual_wait` is what a queued job
/// waits for if it does not say.
pub fn job_list(jobs: &[JobSummary], node: &str, usual_wait: &str) -> String {
    let row = |job @ JobSummary { flow, facts, placement, payment, .. }: &JobSummary| {
        let node = match placement {
            Some(placement) => placement.node_name.as_deref().or(placement.node.as_deref()).unwrap_or("-"),
            None => node,
        };
        let owner = facts.owner_name();
        let [started, took] = if flow.is_unstarted() {
            ["-", "-"].map(String::from)
        } else {
            [time(flow.start_time), elapsed(flow.start_time, flow.end_time)]
        };
        [
            flow.id.clone(),
            truncate_str(&printable(&facts.name), MAX_NAME_WIDTH, "…").into(),
            truncate_str(owner, if is_address(owner) { ADDRESS_WIDTH } else { MAX_NAME_WIDTH }, "…").into(),
            node.into(),
            job_outcome(flow, Stream::Output).to_string(),
            started,
            took,
            payment.as_ref().map(earned).unwrap_or_default(),
            payment.as_ref().map(|payment| Sol(payment.fee_lamports).to_string()).unwrap_or_default(),
            detail(job, usual_wait),
        ]
    };
    let heading = ["ID", "NAME", "OWNER", "NODE", "OUTCOME", "STARTED", "TOOK", "EARNED", "FEES", "DETAIL"];
    let rows = std::iter::once(heading.map(String::from)).chain(jobs.iter().map(row));
    if jobs.iter().any(|job| job.payment.is_some()) {
        return table(&Vec::from_iter(rows)).join("\n");
    }
    let unpaid = |[id, name, owner, node, outcome, started, took, _, _, detail]: [String; 10]| {
        [id, name, owner, node, outcome, started, took, detail]
    };
    table(&Vec::from_iter(rows.map(unpaid))).join("\n")
}

/// A job's name, owner, source, labels and terms, on one line.
pub fn facts(facts: &JobFacts) -> String {
    let mut parts =
        vec![format!("name {}", facts.name), format!("owner {}", facts.owner_name()), format!("from {}", facts.source)];
    parts.extend(labels::written(&facts.labels).map(|label| format!("label {label}")));
    parts.extend((facts.priority != 0).then(|| format!("priority {}", facts.priority)));
    let timeout = facts.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parts.extend(timeout.map(|timeout| format!("timeout {}", Span(timeout))));
    printable(&parts.join(", "))
}
