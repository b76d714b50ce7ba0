//! A job's definition, state and result.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use berth_job::document::MOST_BYTES;
use berth_job::endpoint::EndpointStatus;
use berth_job::state::{FlowState, Status};
use berth_node::Node;
use berth_node::daemon::Daemon;
use berth_store::{FlowReport, Stage};
use futures_util::stream::{self, Stream, StreamExt};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Shared;
use super::auth::Owned;
use super::failure::{Answer, Failure, read_body};

/// A job that prints fast changes without end.
const LEAST_PAUSE: Duration = Duration::from_millis(200);

pub(super) fn flow_of(node: &Node, job: &str) -> Answer<FlowState> {
    let mut flow = node.store.job(job)?.ok_or_else(|| Failure::not_found("this node has no such job"))?.flow;
    if node.store.order(job)?.is_some_and(|order| order.stage == Stage::Offering) {
        flow.status = Status::WaitingForResult;
    }
    Ok(flow)
}

pub(super) fn events(frames: impl Stream<Item = Value> + Send + 'static) -> Response {
    let events = frames.map(|frame| Ok::<_, Infallible>(Event::default().data(frame.to_string())));
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().text("keep-alive"))).into_response()
}

fn frame(daemon: &Daemon, job: &str) -> Answer<Value> {
    let node = daemon.node();
    let (flow, mut ops) = (flow_of(&node, job)?, node.store.ops(job)?);
    ops.iter_mut().for_each(|op| op.provider_id = None);
    let run = daemon.live(job).and_then(|live| live.runner_now()).filter(|_| flow.end_time.is_none());
    let more = [
        ("errors", json!(flow.errors)),
        ("opStates", json!(ops)),
        ("operations", json!(run.map(|run| run.operations()))),
    ];
    let mut frame = json!(flow);
    frame.as_object_mut().into_iter().for_each(|frame| frame.extend(more.clone().map(|(key, it)| (key.into(), it))));
    Ok(frame)
}

/// The next frame that differs from `last`, and whether it is the job's last.
async fn next_frame(daemon: &Daemon, job: &str, last: &Value) -> Option<(Value, bool)> {
    loop {
        let (changes, frame) = (daemon.changes(job).ok()?, frame(daemon, job).ok()?);
        if frame != *last {
            let is_last = frame.get("endTime").is_some_and(Value::is_number);
            return Some((frame, is_last));
        } else if changes.is_over {
            return None;
        }
        tokio::join!(changes.wait(), tokio::time::sleep(LEAST_PAUSE));
    }
}

/// The job's state without logs, at each change, until it ends
#[utoipa::path(get, path = "/job/{job}/info", responses((status = 200, content_type = "text/event-stream", body = String)))]
pub(super) async fn info(State(daemon): Shared, Owned { job, .. }: Owned) -> Response {
    events(stream::unfold(Some((daemon, job, Value::Null)), |state| async {
        let (daemon, job, last) = state?;
        let (frame, is_last) = next_frame(&daemon, &job, &last).await?;
        Some((frame.clone(), (!is_last).then_some((daemon, job, frame))))
    }))
}

/// The job's definition
#[utoipa::path(get, path = "/job/{job}/job-definition", responses((status = 200, body = Object)))]
pub(super) async fn definition(State(daemon): Shared, Owned { job, .. }: Owned) -> Answer {
    daemon.definition(&job)?.map(Json).ok_or_else(|| Failure::bad_request("the node has no definition of this job"))
}

/// Give a confidential job its real definition
#[utoipa::path(post, path = "/job/{job}/job-definition", request_body = Object, responses((status = 200, body = String)))]
pub(super) async fn define(State(daemon): Shared, Owned { job, .. }: Owned, body: Body) -> Answer<&'static str> {
    daemon.define(&job, &read_body(body, MOST_BYTES).await?).await?;
    Ok("Job definition received")
}

struct Pieces(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The flow state with its logs. It has a thread of its own, so a slow reader holds up no other work.
pub(super) fn report(node: Arc<Node>, flow: FlowState) -> Answer<Response> {
    let (ops, (sender, mut receiver)) = (node.store.ops(&flow.id)?, mpsc::channel(1));
    let write = move || {
        let mut output = BufWriter::with_capacity(64 << 10, Pieces(sender.clone()));
        let written = FlowReport::new(&node.home, &flow, &ops).map_err(io::Error::other);
        if let Err(cause) =
            written.and_then(|report| Ok(serde_json::to_writer(&mut output, &report)?)).and_then(|()| output.flush())
        {
            sender.blocking_send(Err(cause)).ok();
        }
    };
    std::thread::Builder::new().spawn(write).map_err(Failure::internal)?;
    let body = Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)));
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// The flow state of a job that has ended
#[utoipa::path(get, path = "/job/{job}/results", responses((status = 200, body = Object)))]
pub(super) async fn results(State(daemon): Shared, Owned { job, .. }: Owned) -> Answer<Response> {
    let node = daemon.node();
    if flow_of(&node, &job)?.outcome.is_none() {
        return Err(Failure::bad_request("cannot get job result at this time"));
    }
    daemon.await_offer(&job).await;
    let flow = flow_of(&node, &job)?;
    if let Some(record) = node.store.job(&job)?.filter(|_| flow.status == Status::WaitingForResult) {
        node.store.settle_order(&record.flow, Stage::Done)?;
    }
    report(node, flow)
}

/// The job's exposed URLs
#[utoipa::path(get, path = "/job/{job}/endpoints", responses((status = 200, body = Object)))]
pub(super) async fn endpoints(State(daemon): Shared, Owned { job, .. }: Owned) -> Answer {
    let flow = flow_of(&daemon.node(), &job)?;
    let urls = flow.secrets.get(&job).ok_or_else(|| Failure::bad_request("No exposed url for job id"))?;
    let is_online = flow.endpoints().any(|endpoint| endpoint.status == EndpointStatus::Online);
    Ok(Json(json!({"urls": urls, "status": if is_online { "ONLINE" } else { "OFFLINE" }})))
}
