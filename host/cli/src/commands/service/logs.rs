//! `berth service logs`.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_client::{HttpClient, LogQuery, NodeClient};
use berth_job::{Code, Diagnostic};
use berth_services::replies::{ReplicaState, ServiceStatus};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::args::{Global, ServiceLogs};
use crate::commands::logs::{LogFormat, print_logs};
use crate::display::print_error_stream;

/// How often a follower looks for new replicas.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The jobs of the replicas that have started, and the service's last job.
fn jobs_of(service: &ServiceStatus) -> Vec<String> {
    let started =
        service.replicas.iter().filter(|it| !matches!(it.state, ReplicaState::Fetching | ReplicaState::Waiting));
    let mut jobs = Vec::from_iter(started.map(|replica| replica.job.clone()));
    jobs.extend(service.last_job.clone().filter(|job| !jobs.contains(job)));
    jobs
}

pub async fn print(global: &Global, client: &HttpClient, options: &ServiceLogs) -> Result<(), Diagnostic> {
    let service = client.service(&options.name).await?;
    let query = LogQuery { follow: options.follow, tail: options.tail, ..LogQuery::default() };
    if global.json {
        // One document is one job's.
        let none = || Diagnostic::new(Code::NotFound, "no replica of this service has started");
        let mut logs = client.logs(&service.last_job.ok_or_else(none)?, &query).await?;
        return print_logs(&mut *logs, LogFormat::Json).await;
    }
    let jobs = jobs_of(&service);
    let is_shared = options.follow || jobs.len() > 1;
    let print_job = async |job: String, query: LogQuery| {
        let mut logs = client.logs(&job, &query).await?;
        let shows_time = options.timestamps;
        let format = if is_shared {
            LogFormat::Shared { job, shows_time }
        } else {
            LogFormat::Text { spares_stdout: false, shows_time }
        };
        print_logs(&mut *logs, format).await
    };
    if !options.follow {
        if jobs.is_empty() {
            print_error_stream("no replica has started");
        }
        for job in jobs {
            print_job(job, query.clone()).await?;
        }
        return Ok(());
    }
    let mut seen = BTreeSet::from_iter(jobs.clone());
    let mut printing = FuturesUnordered::from_iter(jobs.into_iter().map(|job| print_job(job, query.clone())));
    let mut looks = tokio::time::interval(POLL_INTERVAL);
    loop {
        tokio::select! {
            Some(printed) = printing.next() => printed?,
            _ = looks.tick() => {
                let service = match client.service(&options.name).await {
                    Err(error) if error.code == Code::NotFound => break,
                    other => other?,
                };
                let new = jobs_of(&service).into_iter().filter(|job| seen.insert(job.clone()));
                printing.extend(new.map(|job| print_job(job, LogQuery { tail: None, ..query.clone() })));
            }
        }
    }
    while let Some(printed) = printing.next().await {
        printed?;
    }
    Ok(())
}
