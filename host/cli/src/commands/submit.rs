//! `berth submit`.

use std::time::Duration;

use berth_client::{JobDetail, NodeClient, Receipt, Submission};
use berth_job::{Diagnostic, JobTerms};
use berth_store::random_job_id;
use serde_json::json;

use super::logs::{LogFormat, print_logs};
use crate::args::{Global, Submit};
use crate::client::{self, Subject};
use crate::display::{self, print_error_stream, print_json, print_problems, report, warn};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::setup::Setup;

const MAX_SOURCE_CHARACTERS: usize = 120;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Shortens a name to its end, which says the most and shows the file's format.
fn shortened(name: &str) -> String {
    name.chars().skip(name.chars().count().saturating_sub(MAX_SOURCE_CHARACTERS)).collect()
}

pub async fn submit(global: &Global, options: &Submit) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let client = client::choose(global, &options.fleet, &options.remote, Subject::NewJob).await?;
    let file = JobFile::named(&setup.client, options.file.as_deref(), options.url.as_deref()).await;
    let id = random_job_id()?;
    let terms = JobTerms {
        source: shortened(&file.name),
        owner: options.owner.clone(),
        timeout: options.timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero()),
        fail_fast: options.fail_fast,
        priority: options.priority,
    };
    let Receipt { verdict, is_draining } = match file.bytes() {
        Ok(definition) => {
            client
                .submit(Submission { id: &id, file: &file.name, definition, terms, pool: options.pool.clone() })
                .await?
        }
        Err(verdict) => verdict.into(),
    };
    print_problems(&verdict);
    if !verdict.valid {
        return global.json.then(|| print_json(&verdict)).transpose().map(|_| Exit::BadInput);
    }
    if is_draining {
        warn("the daemon is draining, so the job stays queued until the daemon is started again");
    }
    if !options.follow {
        return report(global.json, &json!({"id": id.as_str()}), id.as_str()).map(|()| Exit::Success);
    }
    print_error_stream(&format!("job {id}; Ctrl-C leaves it running"));
    follow(&*client, id.as_str(), global.json).await
}

/// Prints a job's output, and ends as `berth run` does.
async fn follow(client: &dyn NodeClient, job: &str, as_json: bool) -> Result<Exit, Diagnostic> {
    print_logs(&mut *client.logs(job, None, true).await?, LogFormat::Text { spares_stdout: as_json }).await?;
    // The reader of the output may have left before the end.
    while client.flow(job).await?.outcome.is_none() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let JobDetail { flow, ops, .. } = client.detail(job).await?;
    print_error_stream(&display::summary(&flow, &ops, display::Stream::Error));
    if as_json {
        print_json(&client.document(job).await?)?;
    }
    Ok(Exit::of_job(flow.outcome))
}
