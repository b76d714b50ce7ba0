//! `berth wait`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_client::{JobDetail, NodeClient};
use berth_job::output::OutputStatus;
use berth_job::{Code, Diagnostic};
use serde_json::json;

use crate::args::{Global, Selection};
use crate::display::{Stream, job_outcome, print_json, print_line, printable, warn};
use crate::exit::Exit;

/// The first and the longest pause between looks at a job.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub const MAX_PAUSE: Duration = Duration::from_secs(1);
const DELIVERY_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// How long a node may be away, as for a restart, before a wait gives up.
const MAX_ABSENCE: Duration = Duration::from_secs(300);

/// Waits until a job has its outcome.
pub async fn until_ended(client: &dyn NodeClient, job: &str) -> Result<(), Diagnostic> {
    let mut pause = FIRST_PAUSE;
    let mut away_since = None::<Instant>;
    let mut has_told_of_standstill = false;
    loop {
        match client.flow(job).await {
            Ok(flow) if flow.outcome.is_some() => return Ok(()),
            Ok(_) => away_since = None,
            Err(error) if error.code != Code::Unreachable => return Err(error),
            Err(error) if away_since.is_some_and(|since| since.elapsed() > MAX_ABSENCE) => return Err(error),
            Err(_) if away_since.is_some() => {}
            Err(error) => {
                warn(&format!("{}; trying again", error.message));
                away_since = Some(Instant::now());
            }
        }
        if !has_told_of_standstill && let Some(cause) = client.standstill(job).await {
            warn(&cause);
            has_told_of_standstill = true;
        }
        tokio::time::sleep(pause).await;
        pause = MAX_PAUSE.min(pause + FIRST_PAUSE / 4);
    }
}

/// Does `work`, and meanwhile warns of each output of the job that a store has not taken, since that may go on for hours.
pub async fn telling_of_deliveries<T>(client: &dyn NodeClient, job: &str, work: impl Future<Output = T>) -> T {
    let telling = async {
        let mut told = BTreeSet::new();
        loop {
            tokio::time::sleep(DELIVERY_POLL_INTERVAL).await;
            if !client.flow(job).await.is_ok_and(|flow| flow.is_publishing()) {
                continue;
            }
            let ops = client.detail(job).await.map(|detail| detail.ops).unwrap_or_default();
            for output in ops.into_iter().flat_map(|op| op.outputs).filter(|it| it.status == OutputStatus::Sending) {
                if let Some(error) = output.error.filter(|_| told.insert(output.path.clone())) {
                    let stop = format!("`berth stop{} --kill {job}` gives up", client.options());
                    warn(&format!("the output {} is kept, and is tried again until {stop}: {error}", output.path));
                }
            }
        }
    };
    tokio::select! { done = work => done, never = telling => never }
}

/// Waits for the jobs, and says how each has ended. A failure counts before a stop.
pub async fn wait_for_all(client: &dyn NodeClient, jobs: &[String], as_json: bool) -> Result<Exit, Diagnostic> {
    let mut documents = Vec::new();
    let mut exits = Vec::new();
    for job in jobs {
        telling_of_deliveries(client, job, until_ended(client, job)).await?;
        let JobDetail { flow, facts, ops, .. } = client.detail(job).await?;
        let failure = flow.failure(&ops);
        if !as_json {
            let cause = failure.as_ref().map(|cause| format!(" ({})", printable(cause))).unwrap_or_default();
            print_line(&format!("{job}  {}  {}{cause}", printable(&facts.name), job_outcome(&flow, Stream::Output)))?;
        }
        documents.push(json!({"id": job, "name": facts.name, "outcome": flow.outcome, "failure": failure}));
        exits.push(Exit::of_job(flow.outcome));
    }
    as_json.then(|| print_json(&documents)).transpose()?;
    Ok([Exit::Failed, Exit::Interrupted].into_iter().find(|exit| exits.contains(exit)).unwrap_or(Exit::Success))
}

pub async fn wait(global: &Global, selection: &Selection) -> Result<Exit, Diagnostic> {
    let target = selection.target(global).await?;
    let client = target.client();
    let mut jobs = selection.named(client).await?;
    if selection.ids.is_empty() {
        jobs.extend(selection.matching(client, None).await?.into_iter().rev());
    }
    if jobs.is_empty() {
        return Err(Selection::none_matches(client));
    }
    wait_for_all(client, &jobs, global.json).await
}
