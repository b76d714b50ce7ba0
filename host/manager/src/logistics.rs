//! Confidential jobs: gets the real definition from the job's owner, and the result to them.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_job::document::MAX_BYTES;
use berth_job::history::HistoryKind;
use berth_job::logistics::{Logistics, Transport};
use berth_job::state::{EarlyEnd, FlowState, JobPhase, Outcome, Status};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};
use berth_net::{NetError, Policy, Request, Timeout};
use berth_runner::{Deadline, Events, Node};
use berth_store::FlowReport;
use tokio_util::io::ReaderStream;

use crate::active::{ActiveJob, Stage};
use crate::request::{DefineError, StoredRequest};
use crate::roster::Roster;
use crate::{Result, submit};

const TRIES: usize = 4;
pub(crate) const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a job waits for its definition. None of that counts against the job's own timeout.
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_RESULT_BYTES: u64 = 64 << 20;

/// Why a job ends without having run.
pub(crate) enum NotRun {
    /// It was stopped, or waited too long.
    Ended(EarlyEnd),
    /// It cannot run, and gets this status and these errors.
    Failed(Status, Vec<String>),
}

impl<E: Into<Diagnostic>> From<E> for NotRun {
    fn from(error: E) -> Self {
        Self::Failed(Status::Failed, vec![error.into().to_string()])
    }
}

/// Waits until the job has its definition.
pub(crate) async fn await_definition(
    roster: &Roster,
    active: &ActiveJob,
    flow: &FlowState,
    events: &Events,
) -> Result<(), NotRun> {
    let node = &active.node;
    let way = StoredRequest::load(&node.store, &flow.id)?.logistics.send;
    events.mark(None, HistoryKind::AwaitingDefinition, "");
    let fetch = async {
        let Some(Transport::Api(endpoint)) = way else { return std::future::pending().await };
        let definition = call(node, &flow.id, &endpoint, None).await.map_err(|cause| {
            NotRun::Failed(Status::LogisticsError, vec![format!("cannot get the definition: {cause}")])
        })?;
        match submit::define(roster, &flow.id, &definition).await {
            Ok(()) | Err(DefineError::NotAwaited) => Ok(()),
            Err(DefineError::Invalid(report)) => Err(NotRun::Failed(Status::ValidationError, report.errors())),
            Err(DefineError::Refused(cause)) => Err(cause.into()),
        }
    };
    let deadline = Deadline { store: &node.store, timeout: Some(DEFINITION_TIMEOUT), start: flow.start_time };
    tokio::select! {
        biased;
        () = active.reach(Stage::InLine) => Ok(()),
        cause = active.control.ended() => Err(NotRun::Ended(cause)),
        () = deadline.passed(false) => Err(NotRun::Ended(EarlyEnd::Expired)),
        fetched = fetch => fetched,
    }
}

/// Whether the node sends the job's result somewhere, as opposed to keeping it.
pub(crate) fn sends_result(logistics: &Logistics) -> bool {
    matches!(logistics.receive, Some(Transport::Api(_)))
}

/// Finishes a job that has ended. Sending outlasts a restart, and an offer stands for as long as the job is kept.
pub(crate) async fn deliver(node: &Node, mut flow: FlowState, events: &Events) -> Result<()> {
    let way = StoredRequest::load(&node.store, &flow.id).ok().and_then(|request| request.logistics.receive);
    match &way {
        None => {}
        Some(Transport::ApiListen) => events.mark(None, HistoryKind::AwaitingResult, ""),
        Some(Transport::Api(endpoint)) => {
            flow.enter(JobPhase::Delivering);
            node.store.save_flow(&flow)?;
            flow.enter(JobPhase::Ended);
            let send = async {
                let body = tokio::task::block_in_place(|| write_result(node, &flow))?;
                call(node, &flow.id, endpoint, Some(&body)).await
            };
            if let Err(cause) = send.await {
                flow.status = Status::LogisticsError;
                flow.outcome = Some(Outcome::Failed);
                flow.errors.push(format!("cannot send the result: {cause}"));
            }
        }
    }
    Ok(node.store.finish_job(&flow, way == Some(Transport::ApiListen))?)
}

/// A file that takes no more than [`MAX_RESULT_BYTES`].
struct LimitedFile {
    file: File,
    written: u64,
}

impl Write for LimitedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written += bytes.len() as u64;
        if self.written > MAX_RESULT_BYTES {
            return Err(io::Error::other("it is over 64 MiB"));
        }
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Writes the flow state to a temporary file, since a job decides how large its logs are.
fn write_result(node: &Node, flow: &FlowState) -> Result<File> {
    let ops = node.store.ops(&flow.id)?;
    let report = FlowReport::new(&node.home, flow, &ops)?;
    let write = || {
        let mut output = BufWriter::new(LimitedFile { file: tempfile::tempfile_in(node.home.path())?, written: 0 });
        serde_json::to_writer(&mut output, &report)?;
        output.into_inner().map(|limited| limited.file).map_err(io::IntoInnerError::into_error)
    };
    write().map_err(|cause| Diagnostic::failed(cause, "read it from `results`"))
}

/// Gets from an endpoint, or posts `body` to it, signed as a Nosana node signs it. An error quotes no more of the
/// endpoint than its origin.
async fn call(node: &Node, job: &str, endpoint: &str, body: Option<&File>) -> Result<Vec<u8>> {
    let settings = &node.config.serve;
    let url = endpoint.replacen("%%global.job%%", job, 1);
    let method = if body.is_some() { "POST" } else { "GET" };
    let request = Request::parse(method, &url, &[("content-type".into(), "application/json".into())], Vec::new());
    let request =
        request.map_err(|cause| Diagnostic::new(Code::Invalid, cause))?.with_timeout(Timeout::Total(EXCHANGE_TIMEOUT));
    let policy = Policy::new(settings.logistics.clone());
    let exchange = || async {
        let mut request = request.clone();
        let origin = berth_net::origin(&request.url);
        let header = format!("{job}:{}:{}", node.key.sign(job), now_ms());
        request.headers.extend(header.parse().ok().map(|value| (http::header::AUTHORIZATION, value)));
        let mut response = match body {
            None => node.client.send(&policy, request).await?,
            // An upload follows no redirect, after which it would arrive without its body and seem to be delivered.
            Some(mut file) => {
                let opened = file.rewind().and_then(|()| Ok((file.metadata()?.len(), file.try_clone()?)));
                let (length, file) = opened.map_err(|cause| NetError::Invalid(cause.to_string()))?;
                node.client
                    .upload(&policy, request, Some(length), ReaderStream::new(tokio::fs::File::from(file)))
                    .await?
            }
        };
        if !response.status().is_success() {
            return Err(NetError::Invalid(format!("{origin} answered {}", response.status())));
        }
        if body.is_none() { response.body(MAX_BYTES).await } else { Ok(Vec::new()) }
    };
    let pauses = ConstantBuilder::new().with_delay(settings.logistics_interval.0).with_max_times(TRIES - 1);
    let is_denied = |error: &NetError| matches!(error, NetError::Denied { .. });
    exchange.retry(pauses).when(|error| !is_denied(error)).await.map_err(|error| match is_denied(&error) {
        true => Diagnostic::invalid(error, "the operator can add it to `serve.logistics` in berth.toml"),
        false => Diagnostic::new(Code::Unreachable, format!("{error}, at the last of {TRIES} tries")),
    })
}
