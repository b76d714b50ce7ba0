//! `berth stop`.

use berth_client::NodeClient;
use berth_job::Diagnostic;
use berth_job::filter::StateFilter;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::wait::telling_of_deliveries;
use crate::args::{Global, Selection, Stop};
use crate::display::{Level, notice, print_error_stream, print_json, print_line, report};
use crate::exit::Exit;

const MAX_AT_ONCE: usize = 16;

/// Stops a job, and gives what to say of that as JSON and as text.
async fn stop_one(client: &dyn NodeClient, job: &str, kill: bool) -> Result<(Value, String), Diagnostic> {
    let tense = if client.flow(job).await?.outcome.is_some() { "had" } else { "has" };
    let outcome = telling_of_deliveries(client, job, client.stop(job, kill)).await?;
    let text = match outcome {
        Some(outcome) => format!("job {job} {tense} ended: {}", outcome.name()),
        None => format!("job {job} is stopping; the disk is full, so its end is recorded once there is room"),
    };
    Ok((json!({"id": job, "outcome": outcome}), text))
}

/// The jobs to stop: those that have not started, and the others. The first must go first, or they would start as the others end.
async fn in_order(client: &dyn NodeClient, selection: &Selection) -> Result<[Vec<String>; 2], Diagnostic> {
    let mut unstarted = Vec::new();
    let mut started = Vec::new();
    if selection.ids.is_empty() {
        unstarted = selection.matching(client, Some(StateFilter::Queued)).await?;
        started = selection.matching(client, Some(StateFilter::Running)).await?;
        started.retain(|id| !unstarted.contains(id));
        if unstarted.is_empty() && started.is_empty() && selection.matching(client, None).await?.is_empty() {
            return Err(Selection::none_matches(client));
        }
    }
    for id in selection.named(client).await? {
        if client.flow(&id).await?.is_unstarted() { unstarted.push(id) } else { started.push(id) }
    }
    Ok([unstarted, started])
}

pub async fn stop(global: &Global, options: &Stop) -> Result<Exit, Diagnostic> {
    let target = options.jobs.target(global).await?;
    let client = target.client();
    if let [only] = &options.jobs.ids[..] {
        let (document, text) = stop_one(client, &client.find(only).await?, options.kill).await?;
        return report(global.json, &document, &text).map(|()| Exit::Success);
    }
    let rounds = in_order(client, &options.jobs).await?;
    if rounds.iter().all(Vec::is_empty) {
        print_error_stream("all of those jobs have ended");
    }
    let mut outcomes = stream::iter(&rounds)
        .flat_map(|jobs| stream::iter(jobs).map(|job| stop_one(client, job, options.kill)).buffered(MAX_AT_ONCE));
    let mut documents = Vec::new();
    let mut exit = Exit::Success;
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok((document, _)) if global.json => documents.push(document),
            Ok((_, text)) => print_line(&text)?,
            Err(error) => {
                print_error_stream(&notice(Level::Error, &error.to_string()));
                exit = Exit::Failed;
            }
        }
    }
    global.json.then(|| print_json(&documents)).transpose().map(|_| exit)
}
