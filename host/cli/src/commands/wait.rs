//! `berth wait`.

use std::time::{Duration, Instant};

use berth_client::{JobDetail, NodeClient};
use berth_job::{Code, Diagnostic};
use serde_json::json;

use crate::args::{Global, Selection};
use crate::display::{Stream, job_outcome, print_json, print_line, printable, warn};
use crate::exit::Exit;

/// The first and the longest pause between looks at a job.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub const MAX_PAUSE: Duration = Duration::from_secs(1);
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

/// Waits for the jobs, and says how each has ended. A failure counts before a stop.
pub async fn wait_for_all(client: &dyn NodeClient, jobs: &[String], as_json: bool) -> Result<Exit, Diagnostic> {
    let mut documents = Vec::new();
    let mut exits = Vec::new();
    for job in jobs {
        until_ended(client, job).await?;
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
