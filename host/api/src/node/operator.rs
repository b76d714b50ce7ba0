//! The routes that only the operator's token opens.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use berth_job::document::MOST_BYTES;
use berth_job::state::{EarlyEnd, FlowState};
use berth_node::daemon::{Daemon, Follower, Item, Submission};
use berth_store::log::OpEntry;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::Shared;
use super::auth::{Operator, Owned};
use super::failure::{Answer, Failure, read_body};
use super::state::{flow_of, report};

const MOST_LISTED: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Terms {
    /// 32 digits and lower-case letters. With it, sending again after a lost reply makes no second job
    id: Option<String>,
    /// What to list the job as
    source: Option<String>,
    /// An Ed25519 public key in base58; the node's by default
    owner: Option<String>,
    /// Seconds, from the job's start; 0 is no limit
    #[param(minimum = 0)]
    timeout: Option<f64>,
    fail_fast: Option<bool>,
}

/// Queue a job, given as JSON or YAML. It is on the disk when this answers
#[utoipa::path(post, path = "/jobs", params(Terms), request_body = Object, responses((status = 201, body = Object)))]
pub(super) async fn submit(
    State(daemon): Shared,
    _: Operator,
    Query(terms): Query<Terms>,
    body: Body,
) -> Answer<(StatusCode, Json<Value>)> {
    let Terms { id, source, owner, timeout, fail_fast } = terms;
    let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
    let timeout = timeout.map_err(|_| Failure::new(StatusCode::BAD_REQUEST, "`timeout` is not a number of seconds"))?;
    let submission = Submission {
        id,
        source: source.unwrap_or("the API".into()),
        owner,
        timeout,
        fail_fast: fail_fast == Some(true),
    };
    let (id, verdict) = daemon.submit(submission, &read_body(body, MOST_BYTES).await?).await?;
    Ok((StatusCode::CREATED, Json(json!({"id": id, "verdict": verdict}))))
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Page {
    /// 100 by default, and 1,000 at most
    limit: Option<u32>,
    /// The id of the last job of the page before
    before: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Listed {
    #[serde(flatten)]
    flow: FlowState,
    source: String,
    owner: Option<String>,
}

/// The jobs, newest first
#[utoipa::path(get, path = "/jobs", params(Page), responses((status = 200, body = Vec<Object>)))]
pub(super) async fn list(State(daemon): Shared, _: Operator, Query(page): Query<Page>) -> Answer<Json<Vec<Listed>>> {
    let (node, mut listed) = (daemon.node(), Vec::new());
    for job in node.store.recent_jobs(page.limit.unwrap_or(100).min(MOST_LISTED), page.before.as_deref())? {
        let owner = node.store.order(&job.flow.id)?.map(|order| order.owner);
        let source = job.source.clone();
        listed.push(Listed { flow: berth_node::flow_as_it_is(&node.home, &node.store, job)?, source, owner });
    }
    Ok(Json(listed))
}

/// A job's flow state, at any time
#[utoipa::path(get, path = "/jobs/{job}", responses((status = 200, body = Object)))]
pub(super) async fn show(State(daemon): Shared, _: Operator, Owned { job, .. }: Owned) -> Answer<Response> {
    report(daemon.node(), flow_of(&daemon.node(), &job)?)
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Following {
    /// Go on until the job ends
    follow: Option<bool>,
    /// Only this op's output
    op: Option<String>,
}

/// A job's whole output, an entry on each line
#[utoipa::path(get, path = "/jobs/{job}/logs", params(Following), responses((status = 200, content_type = "application/x-ndjson", body = String)))]
pub(super) async fn logs(
    State(daemon): Shared,
    _: Operator,
    Owned { job, .. }: Owned,
    Query(asked): Query<Following>,
) -> Response {
    let Following { follow, op } = asked;
    let follower = Follower::new(&daemon, &job, move |_, id| op.as_ref().is_none_or(|op| op == id).then_some(0));
    let pieces = futures_util::stream::try_unfold(follower, move |mut follower| async move {
        while let Some(item) = if follow == Some(true) { follower.next().await? } else { follower.next_now()? } {
            if let Item::Output { op, chunk, .. } = item {
                let (id, timestamp, mut lines) =
                    (follower.ops.get(op).map_or("", |(id, _)| id), chunk.timestamp(), Vec::new());
                for entry in OpEntry::all(id, &chunk, &timestamp) {
                    serde_json::to_writer(&mut lines, &entry).map(|()| lines.push(b'\n'))?;
                }
                return Ok(Some((lines, follower)));
            }
        }
        std::io::Result::Ok(None)
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(pieces)).into_response()
}

/// Whether it had not ended yet.
pub(super) fn stop_daemons_job(
    daemon: &std::sync::Arc<Daemon>,
    job: &str,
    cause: EarlyEnd,
    kill: bool,
) -> Answer<bool> {
    if daemon.node().store.order(job)?.is_none() {
        return Err(Failure::new(StatusCode::CONFLICT, "it is a job of `berth run`, which only `berth stop` reaches"));
    }
    Ok(tokio::task::block_in_place(|| daemon.stop(job, cause, kill))?)
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Manner {
    /// Give its containers no time to end
    kill: Option<bool>,
}

/// Stop a job, queued or running
#[utoipa::path(post, path = "/jobs/{job}/stop", params(Manner), responses((status = 200, body = Object)))]
pub(super) async fn stop(
    State(daemon): Shared,
    _: Operator,
    Owned { job, .. }: Owned,
    Query(manner): Query<Manner>,
) -> Answer {
    Ok(Json(
        json!({"id": job, "stopping": stop_daemons_job(&daemon, &job, EarlyEnd::Stopped, manner.kill == Some(true))?}),
    ))
}

/// Start no more jobs, and exit when those that run have ended
#[utoipa::path(post, path = "/node/drain", responses((status = 200, body = Object)))]
pub(super) async fn drain(State(daemon): Shared, _: Operator) -> Json<Value> {
    daemon.draining.cancel();
    Json(json!({"running": daemon.running().len()}))
}

/// Figures for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, content_type = "application/openmetrics-text", body = String)))]
pub(super) async fn metrics(State(daemon): Shared, _: Operator) -> Answer<Response> {
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], daemon.metrics().await?)
        .into_response())
}
