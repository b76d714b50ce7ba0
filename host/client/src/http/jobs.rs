//! The jobs of a node that is reached through its API.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use berth_job::filter::JobFilter;
use berth_job::inputs::JobInputs;
use berth_job::money::Earnings;
use berth_job::state::{FlowState, Outcome};
use berth_job::units::printable_time;
use berth_job::{Code, Diagnostic, JobId, JobTerms, labels};
use berth_net::Request;

use super::{HttpClient, POLL_INTERVAL, Peer};
use crate::replies::{ErrorReply, JobProgress, JobSummary, SUBMISSION_TYPE, StopReply, SubmissionBody, SubmitReply};
use crate::{
    JobDetail, JobDocument, LogQuery, LogStream, NodeClient, Receipt, Result, Shell, ShellRequest, Submission,
};

/// The retries of a submission, since a daemon that died with the request may soon be back.
const SUBMIT_RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(50);
const SUBMIT_RETRY_TIME: Duration = Duration::from_secs(15);
const MAX_PAGE: usize = 1000;

fn query_of_terms(terms: JobTerms) -> Vec<(&'static str, String)> {
    let mut query = vec![("source", terms.source), ("failFast", terms.fail_fast.to_string())];
    query.extend(terms.owner.map(|owner| ("owner", owner)));
    query.extend(terms.timeout.map(|timeout| ("timeout", timeout.as_secs_f64().to_string())));
    query.extend((terms.priority != 0).then(|| ("priority", terms.priority.to_string())));
    query.extend(terms.name.map(|name| ("name", name)));
    query.extend(terms.upload.map(|upload| ("upload", upload)));
    query.extend(labels::written(&terms.labels).map(|label| ("label", label)));
    query
}

fn query_of_filter(filter: &JobFilter) -> Vec<(&'static str, String)> {
    let since = filter.since.and_then(printable_time).map(|time| humantime::format_rfc3339_millis(time).to_string());
    let texts = [
        ("since", since),
        ("owner", filter.owner.clone()),
        ("name", filter.name.clone()),
        ("text", filter.text.clone()),
        ("id", filter.id_prefix.clone()),
    ];
    let texts = texts.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let labels = labels::written(&filter.labels).map(|label| ("label", label));
    texts.chain(labels).chain(filter.state.map(|state| (state.name(), "true".into()))).collect()
}

impl HttpClient {
    pub(crate) async fn ask_to_stop(&self, job: &str, kill: bool) -> Result<()> {
        let request = self.request("POST", &["jobs", job, "stop"], &[("kill", kill.to_string())])?;
        self.call::<StopReply>(request).await.map(drop)
    }

    pub(super) async fn progress(&self, job: &str) -> Result<JobProgress> {
        self.call(self.request("GET", &["jobs", job, "progress"], &[])?).await
    }

    /// Gives a request a job's definition as its body, with what its submitter adds.
    pub(super) fn with_definition(&self, request: Request, definition: &[u8], inputs: &JobInputs) -> Result<Request> {
        let mut request = Request { body: definition.to_vec().into(), ..request };
        // Of a file that is no text, the node says just that.
        if let Some(definition) = berth_job::text::decode(definition).ok().filter(|_| !inputs.is_empty()) {
            request.body = self.post_json(&[], &SubmissionBody { definition, inputs: inputs.clone() })?.body;
            request.headers.extend(SUBMISSION_TYPE.parse().ok().map(|value| (http::header::CONTENT_TYPE, value)));
        }
        Ok(request)
    }

    /// Sends a request that queues a job. It names the job's id, so asking again makes no second one.
    async fn enqueue(&self, request: Request) -> Result<Receipt> {
        let send = || async { self.read::<SubmitReply>(self.send(request.clone()).await?).await };
        let began = Instant::now();
        let is_worth_a_try = |error: &Diagnostic| {
            matches!(error.code, Code::Unreachable | Code::Failed) && began.elapsed() < SUBMIT_RETRY_TIME
        };
        match send.retry(SUBMIT_RETRY).when(is_worth_a_try).await? {
            Ok(SubmitReply { verdict, draining, .. }) => Ok(Receipt { is_draining: draining, ..verdict.into() }),
            Err(ErrorReply { verdict: Some(verdict), .. }) => Ok(verdict.into()),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

#[async_trait]
impl NodeClient for HttpClient {
    fn name(&self) -> String {
        match &self.peer {
            Peer::Worker(name) | Peer::Remote(name) => name.clone(),
            other => other.subject(),
        }
    }

    fn options(&self) -> String {
        match &self.peer {
            Peer::Worker(name) => format!(" --worker {name}"),
            Peer::Remote(name) => format!(" --remote {name}"),
            Peer::Daemon | Peer::Url(_) => String::new(),
        }
    }

    async fn submit(&self, Submission { id, definition, terms, inputs, .. }: Submission<'_>) -> Result<Receipt> {
        let query = [vec![("id", id.to_string())], query_of_terms(terms)].concat();
        self.enqueue(self.with_definition(self.request("POST", &["jobs"], &query)?, definition, inputs)?).await
    }

    async fn rerun(&self, job: &str, id: &JobId) -> Result<Receipt> {
        self.enqueue(self.request("POST", &["jobs", job, "rerun"], &[("id", id.to_string())])?).await
    }

    async fn usual_wait(&self) -> &'static str {
        let is_draining = self.status().await.is_ok_and(|status| status.draining);
        if is_draining { "the end of a drain" } else { "a slot" }
    }

    async fn list(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>> {
        let mut jobs = Vec::new();
        let mut before = None;
        while jobs.len() < limit {
            let wanted = MAX_PAGE.min(limit - jobs.len());
            let mut query = query_of_filter(filter);
            query.push(("limit", wanted.to_string()));
            query.extend(before.take().map(|id| ("before", id)));
            let page: Vec<JobSummary> = self.call(self.request("GET", &["jobs"], &query)?).await?;
            before = page.last().filter(|_| page.len() == wanted).map(|job| job.flow.id.clone());
            // What is listed may be stopped next, and a node of an earlier release ignores a filter.
            jobs.extend(page.into_iter().filter(|job| filter.admits(&job.flow, &job.facts)));
            if before.is_none() {
                break;
            }
        }
        Ok(jobs)
    }

    async fn earnings(&self) -> Result<Vec<Earnings>> {
        self.call(self.request("GET", &["node", "earnings"], &[])?).await
    }

    async fn ids_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        let filter = JobFilter { id_prefix: Some(prefix.into()), ..JobFilter::default() };
        Ok(self.list(&filter, MAX_PAGE).await?.into_iter().map(|job| job.flow.id).collect())
    }

    async fn flow(&self, job: &str) -> Result<FlowState> {
        Ok(self.progress(job).await?.flow)
    }

    async fn detail(&self, job: &str) -> Result<JobDetail> {
        let JobProgress { flow, facts, ops, timeline, payment, .. } = self.progress(job).await?;
        let ops = ops.into_iter().map(|op| op.state).collect();
        Ok(JobDetail { flow, facts, ops, timeline, placement: None, payment })
    }

    async fn document(&self, job: &str) -> Result<JobDocument> {
        self.call(self.request("GET", &["jobs", job], &[])?).await.map(JobDocument::Received)
    }

    async fn logs(&self, job: &str, query: &LogQuery) -> Result<Box<dyn LogStream>> {
        Ok(Box::new(self.open_logs(job, query).await?))
    }

    async fn exec(&self, job: &str, request: ShellRequest) -> Result<Shell> {
        self.open_shell(job, request).await
    }

    async fn stop(&self, job: &str, kill: bool) -> Result<Option<Outcome>> {
        self.ask_to_stop(job, kill).await?;
        loop {
            match self.flow(job).await?.outcome {
                None => tokio::time::sleep(POLL_INTERVAL).await,
                outcome => return Ok(outcome),
            }
        }
    }
}
