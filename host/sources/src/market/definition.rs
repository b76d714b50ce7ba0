//! Makes a job of a definition on IPFS, or else the outcome that says why not.

use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use berth_ipfs::ReadError;
use berth_job::admission::{Door, Price};
use berth_job::document::MAX_BYTES;
use berth_job::state::{EarlyEnd, FlowState, OpState, Status};
use berth_job::units::now_ms;
use berth_job::{Diagnostic, JobTerms};
use berth_manager::JobRequest;
use berth_runner::{Purpose, check_definition};
use serde::{Deserialize, Serialize};

use super::taken_job::{Ending, MARKET_CLOSED, TakenJob};
use super::{MarketSource, MarketWork};
use crate::source::{Attempt, Ticket};

/// The pauses between reads of a definition, which a gateway may take a while to find. The poster pays meanwhile.
const READ_RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(5);

/// The state of a job that has ended.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub(super) flow: FlowState,
    pub(super) ops: Vec<OpState>,
}

/// Why a job does not start.
pub(crate) enum NotRun {
    /// The chain has ended it.
    Ended(Ending),
    /// It cannot run, and gets this status and these errors.
    Failed(Status, Vec<String>),
}

impl From<Diagnostic> for NotRun {
    fn from(cause: Diagnostic) -> Self {
        Self::Failed(Status::Failed, vec![cause.message])
    }
}

impl NotRun {
    /// Why a job does not run whose address the node has had before. What is stored under that id is the other job's.
    pub fn as_repeat() -> Self {
        Self::Failed(Status::Failed, vec!["this node has had another job of this address".into()])
    }

    /// Lists the job among the node's, where its owner and the operator look for it, and gives its outcome.
    pub fn record(self, work: &MarketWork, attempt: &Attempt) -> Outcome {
        let said = |cause: EarlyEnd, error: &str| (cause, cause.status(), vec![error.to_owned()]);
        let (cause, status, errors) = match self {
            Self::Ended(Ending::Expired) => said(EarlyEnd::Expired, "the job's time was up before it could start"),
            Self::Ended(Ending::Ended) => said(EarlyEnd::Stopped, "the job was ended before it could start"),
            Self::Ended(Ending::MarketClosed) => said(EarlyEnd::Stopped, MARKET_CLOSED),
            Self::Failed(status, errors) => (EarlyEnd::Quit, status, errors),
        };
        let mut flow = FlowState { errors, ..FlowState::started(work.job().into(), now_ms()) };
        flow.finish(&[], Some(cause), now_ms());
        flow.status = status;
        let terms = match work {
            MarketWork::Job(taken) => terms(taken),
            MarketWork::Benchmark(benchmark) => benchmark.terms(),
        };
        let listed = attempt.manager.list_unstarted(&flow, &terms);
        listed.unwrap_or_else(|cause| tracing::warn!(job = flow.id, "the job is not listed: {cause}"));
        Outcome { flow, ops: Vec::new() }
    }
}

/// A market's job has no timeout of its own, since the chain's deadline can move.
fn terms(taken: &TakenJob) -> JobTerms {
    JobTerms {
        source: format!("market {}", taken.market),
        owner: Some(taken.poster.to_string()),
        ..JobTerms::default()
    }
}

pub(super) async fn request(taken: &TakenJob, source: &MarketSource, attempt: &Attempt) -> Result<JobRequest, NotRun> {
    if taken.is_repeat {
        return Err(NotRun::as_repeat());
    }
    let request = async { tokio::join!(fetch(taken, source, attempt), taken.until_read()).0 };
    tokio::select! {
        biased;
        ending = taken.ended() => Err(NotRun::Ended(ending)),
        // The first read may have found the ending just after the other branch was asked.
        request = request => taken.ending().map_or(request, |ending| Err(NotRun::Ended(ending))),
    }
}

async fn fetch(taken: &TakenJob, source: &MarketSource, attempt: &Attempt) -> Result<JobRequest, NotRun> {
    let cid = taken.definition();
    let read = || source.gateway.read(cid, MAX_BYTES);
    let warn = |cause: &ReadError, _| tracing::warn!(job = taken.id, "cannot read the definition yet: {cause}");
    let read = read.retry(READ_RETRIES).when(|error| matches!(error, ReadError::Unavailable(_))).notify(warn).await;
    match read {
        Err(ReadError::Unavailable(_)) => drop(source.unread.fetch_add(1, Ordering::SeqCst)),
        _ => source.unread.store(0, Ordering::SeqCst),
    }
    let unread = |cause| NotRun::Failed(Status::Failed, vec![format!("cannot read the definition {cid}: {cause}")]);
    let definition = read.map_err(unread)?;
    *source.last_read.lock() = Some(cid);
    let (job, report) = check_definition("the definition", &definition, &attempt.node.plugins, Purpose::Queue).await;
    let job = job.ok_or_else(|| NotRun::Failed(Status::ValidationError, report.errors()))?;
    let price = Price { per_hour: taken.nos_per_hour(), currency: "NOS".into() };
    Ok(JobRequest { price: Some(price), ..JobRequest::new(taken.id.parse()?, Door::Market, terms(taken), job) })
}
