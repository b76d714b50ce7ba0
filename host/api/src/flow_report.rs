//! Sends a job's whole flow state, with its logs and results, in little memory.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use berth_job::JobFacts;
use berth_job::state::{FlowState, Status};
use berth_runner::Node;
use berth_store::FlowReport;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use tokio::sync::mpsc;

use crate::error::{ApiError, ApiResult};

/// A job's flow state as its owner sees it.
pub(crate) fn flow_of(node: &Node, job: &str) -> ApiResult<FlowState> {
    let record = node.store.job(job)?.ok_or_else(|| ApiError::not_found("this node has no such job"))?;
    let status = if record.is_offered { Status::WaitingForResult } else { record.flow.status };
    Ok(FlowState { status, ..record.flow.for_owner() })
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

/// Streams the flow state with its logs. The writer has a thread of its own, so a slow reader holds up no other work.
pub(crate) fn report(node: Arc<Node>, flow: FlowState, facts: Option<JobFacts>) -> ApiResult<Response> {
    let ops = node.store.ops(&flow.id)?;
    let payment = node.store.payment_of(&flow.id)?;
    let (sender, mut receiver) = mpsc::channel(1);
    let write = move || {
        let mut output = BufWriter::with_capacity(64 << 10, Pieces(sender.clone()));
        let written =
            FlowReport::new(&node.home, &flow, &ops).map(|report| report.with_facts(facts).with_payment(payment));
        let written = written.map_err(io::Error::other);
        if let Err(cause) =
            written.and_then(|report| Ok(serde_json::to_writer(&mut output, &report)?)).and_then(|()| output.flush())
        {
            sender.blocking_send(Err(cause)).ok();
        }
    };
    std::thread::Builder::new().spawn(write).map_err(ApiError::internal)?;
    let body = Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)));
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}
