//! `berth stop`.

use berth_job::Diagnostic;
use serde_json::json;

use crate::args::{Global, Stop};
use crate::client::{self, Subject};
use crate::display::report;
use crate::exit::Exit;

pub async fn stop(global: &Global, options: &Stop) -> Result<Exit, Diagnostic> {
    let client = client::choose(global, &options.fleet, &options.remote, Subject::Job(&options.id)).await?;
    let job = client.find(&options.id).await?;
    let tense = if client.flow(&job).await?.outcome.is_some() { "had" } else { "has" };
    let outcome = client.stop(&job, options.kill).await?;
    let text = match outcome {
        Some(outcome) => format!("job {job} {tense} ended: {}", outcome.name()),
        None => format!("job {job} is stopping; the disk is full, so its end is recorded once there is room"),
    };
    report(global.json, &json!({"id": job, "outcome": outcome}), &text).map(|()| Exit::Success)
}
