//! The routes that find, show and stop jobs. A user reaches only their own.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use berth_client::check_attempt;
use berth_client::replies::{JobSummary, LogEntry, StopReply};
use berth_job::filter::{JobFilter, StateFilter, parse_since};
use berth_job::state::EarlyEnd;
use berth_job::{labels, quote};
use berth_manager::{FollowItem, JobManager};
use berth_store::{FlowReport, blocking};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Shared;
use crate::auth::{Member, Owned};
use crate::error::{ApiError, ApiResult};
use crate::flow_report::{flow_of, report};
use crate::query::Query;

const MAX_LISTED: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    /// 100 by default, and 1,000 at most
    limit: Option<u32>,
    /// The id of the last job of the page before
    before: Option<String>,
    /// Only jobs that have not started
    queued: Option<bool>,
    /// Only jobs that have started and not ended
    running: Option<bool>,
    /// Only jobs that failed or ran out of time
    failed: Option<bool>,
    /// Only jobs submitted since: an age such as `2h`, a date, or a time in RFC 3339
    since: Option<String>,
    /// A user's name, an address, or `operator`
    owner: Option<String>,
    /// `KEY=VALUE`; may be repeated, and a job must have all
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
    /// A job's whole name
    name: Option<String>,
    /// A part of a job's name, source or label, in any case
    text: Option<String>,
    /// The start of a job's id
    id: Option<String>,
}

impl Search {
    fn filter(&self) -> ApiResult<JobFilter> {
        let mistake = |cause: String| ApiError::new(StatusCode::BAD_REQUEST, cause);
        let asked = StateFilter::ALL.into_iter().zip([self.queued, self.running, self.failed]);
        let states = Vec::from_iter(asked.filter(|(_, is_asked)| *is_asked == Some(true)).map(|(state, _)| state));
        if states.len() > 1 {
            return Err(mistake("give only one of `queued`, `running` and `failed`".into()));
        }
        let filter = JobFilter {
            state: states.first().copied(),
            since: self.since.as_deref().map(parse_since).transpose().map_err(mistake)?,
            owner: self.owner.clone(),
            labels: labels::parse(&self.label)?,
            name: self.name.clone(),
            text: self.text.clone(),
            id_prefix: self.id.clone(),
        };
        filter.check()?;
        Ok(filter)
    }
}

/// The jobs that meet every condition, newest first
#[utoipa::path(get, path = "/jobs", params(Search), responses((status = 200, body = Vec<JobSummary>)))]
pub(crate) async fn list(
    State(manager): Shared,
    Member(caller): Member,
    Query(search): Query<Search>,
) -> ApiResult<Json<Vec<JobSummary>>> {
    let store = &manager.node().store;
    let mut filter = search.filter()?;
    if let Some(own) = caller.confined_to() {
        let last = search.before.as_deref().map(|job| store.job(job)).transpose()?.flatten();
        if filter.owner.get_or_insert(own.into()) != own || last.is_some_and(|job| !caller.may_see(&job)) {
            return Ok(Json(Vec::new()));
        }
    }
    let limit = search.limit.unwrap_or(100).min(MAX_LISTED) as usize;
    let mut jobs = JobSummary::all(store, store.find_jobs(&filter, search.before.as_deref(), limit)?)?;
    if !caller.is_admin() {
        jobs = jobs.into_iter().map(|job| JobSummary { flow: job.flow.for_owner(), ..job }).collect();
    }
    Ok(Json(jobs))
}

/// A job's flow state, at any time
#[utoipa::path(get, path = "/jobs/{job}", responses((status = 200, body = FlowReport)))]
pub(crate) async fn show(State(manager): Shared, _: Member, Owned { job, .. }: Owned) -> ApiResult<Response> {
    let node = manager.node();
    let facts = node.store.job(&job)?.map(|record| record.facts());
    report(manager.node(), flow_of(&node, &job)?, facts)
}

#[derive(Deserialize, IntoParams)]
pub(crate) struct Following {
    /// Go on until the job ends
    follow: Option<bool>,
    /// Only this op's output
    op: Option<String>,
    /// Begin this many lines before the end
    tail: Option<u64>,
    /// Only this run of each op, from 1. A restart begins another
    attempt: Option<u32>,
}

/// A job's output, an entry on each line
#[utoipa::path(get, path = "/jobs/{job}/logs", params(Following), responses((status = 200, content_type = "application/x-ndjson", body = LogEntry)))]
pub(crate) async fn logs(
    State(manager): Shared,
    _: Member,
    Owned { job, .. }: Owned,
    Query(asked): Query<Following>,
) -> ApiResult<Response> {
    stream_logs(&manager, &job, asked)
}

pub(super) fn stream_logs(manager: &JobManager, job: &str, asked: Following) -> ApiResult<Response> {
    let Following { follow, op, tail, attempt } = asked;
    let node = manager.node();
    if let Some(wanted) = &op {
        // A confidential job has no ops until it has its definition.
        let may_come = flow_of(&node, job)?.awaits_definition();
        if !may_come && !node.store.ops(job)?.iter().any(|op| op.operation_id == *wanted) {
            return Err(ApiError::not_found(format!("this job has no op {}", quote(wanted))));
        }
    }
    check_attempt(job, attempt, node.store.attempts(job)?)?;
    let follower = manager.follow(job, move |_, id| op.as_ref().is_none_or(|op| op == id).then_some(0));
    let window = blocking(|| follower.window(attempt, tail)).map_err(ApiError::internal)?;
    let pieces = futures_util::stream::try_unfold((follower, window), move |(mut follower, mut window)| async move {
        while let Some(item) = if follow == Some(true) { follower.next().await? } else { follower.next_now()? } {
            // A long stretch that is left out must not keep other tasks from this thread.
            tokio::task::consume_budget().await;
            if let FollowItem::Output { op, chunk, .. } = item
                && let Some(chunk) = window.pass(op, chunk)
            {
                let id = follower.ops.get(op).map_or("", |(id, _)| id);
                let timestamp = chunk.timestamp();
                let mut lines = Vec::new();
                for entry in LogEntry::all(id, &chunk, &timestamp) {
                    serde_json::to_writer(&mut lines, &entry).map(|()| lines.push(b'\n'))?;
                }
                return Ok(Some((lines, (follower, window))));
            }
        }
        std::io::Result::Ok(None)
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(pieces)).into_response())
}

#[derive(Deserialize, IntoParams)]
pub(crate) struct StopOptions {
    /// Give its containers no time to end
    kill: Option<bool>,
}

/// Stop a job, queued or running
#[utoipa::path(post, path = "/jobs/{job}/stop", params(StopOptions), responses((status = 200, body = StopReply)))]
pub(crate) async fn stop(
    State(manager): Shared,
    _: Member,
    Owned { job, .. }: Owned,
    Query(options): Query<StopOptions>,
) -> ApiResult<Json<StopReply>> {
    let stopping = manager.stop(&job, EarlyEnd::Stopped, options.kill == Some(true)).await?;
    Ok(Json(StopReply { id: job, stopping }))
}
