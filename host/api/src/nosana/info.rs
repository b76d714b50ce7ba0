//! The stream of a job's states.
//!
//! A state may hold megabytes of results, and an owner may open many streams. So each is sent in small pieces, straight
//! from the database and the files, and a stream remembers only a hash of the last one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use berth_job::state::{FlowState, OpState};
use berth_manager::JobManager;
use berth_runner::Operations;
use futures_util::StreamExt;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;
use utoipa::ToSchema;

use crate::Shared;
use crate::auth::Owned;
use crate::flow_report::flow_of;

/// The pause between looks at a job, since one that prints fast changes without end.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
const BUFFER_BYTES: usize = 16 << 10;
const HEADERS: [(&str, &str); 3] =
    [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];

/// A job's state without its logs.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobInfo {
    #[serde(flatten)]
    flow: FlowState,
    /// What went wrong with the job as a whole.
    errors: Vec<String>,
    /// What the ops are doing, while the job runs.
    operations: Option<Operations>,
    /// The ops, with their results.
    op_states: Vec<OpState>,
}

struct InfoStream {
    manager: Arc<JobManager>,
    job: String,
    output: DuplexStream,
}

impl InfoStream {
    /// The JSON of a frame up to its first op, and whether the job has ended.
    fn head(&self) -> io::Result<(String, bool)> {
        let mut flow = flow_of(&self.manager.node(), &self.job).map_err(|_| io::ErrorKind::NotFound)?;
        let has_ended = flow.end_time.is_some();
        let run = self.manager.active(&self.job).and_then(|active| active.runner_now()).filter(|_| !has_ended);
        let errors = std::mem::take(&mut flow.errors);
        let info = JobInfo { flow, errors, operations: run.map(|run| run.operations()), op_states: Vec::new() };
        Ok((format!("data: {}", serde_json::to_string(&info)?.trim_end_matches([']', '}'])), has_ended))
    }

    /// An op's state without its results, and the same as JSON.
    fn op(&self, position: usize) -> io::Result<Option<(OpState, String)>> {
        let Some(op) = self.manager.node().store.op(&self.job, position).map_err(io::Error::other)? else {
            return Ok(None);
        };
        let op = OpState { provider_id: None, ..op };
        let text = serde_json::to_string(&op)?;
        Ok(Some((op, text)))
    }

    /// The hash that a frame would have now.
    fn hash(&self) -> io::Result<u64> {
        let mut hasher = DefaultHasher::new();
        self.head()?.0.hash(&mut hasher);
        let mut position = 0;
        while let Some((_, text)) = self.op(position)? {
            text.hash(&mut hasher);
            position += 1;
        }
        Ok(hasher.finish())
    }

    /// Sends the job's state as one frame. Returns the frame's hash, or `None` if it was the last.
    async fn send_frame(&mut self) -> io::Result<Option<u64>> {
        let mut hasher = DefaultHasher::new();
        let (head, has_ended) = self.head()?;
        head.hash(&mut hasher);
        self.output.write_all(head.as_bytes()).await?;
        let mut position = 0;
        while let Some((op, text)) = self.op(position)? {
            text.hash(&mut hasher);
            let separator = if position == 0 { "" } else { "," };
            self.output.write_all(format!("{separator}{}", text.strip_suffix('}').unwrap_or(&text)).as_bytes()).await?;
            if let Some(results) =
                self.manager.node().home.open_results(&self.job, position, &op).map_err(io::Error::other)?
            {
                self.output.write_all(br#","results":"#).await?;
                tokio::io::copy(&mut tokio::fs::File::from_std(results), &mut self.output).await?;
            }
            self.output.write_all(b"}").await?;
            position += 1;
        }
        self.output.write_all(b"]}\n\n").await?;
        Ok((!has_ended).then(|| hasher.finish()))
    }

    async fn run(mut self) -> io::Result<()> {
        while let Some(sent) = self.send_frame().await? {
            let mut next_keep_alive = tokio::time::Instant::now() + KEEP_ALIVE_INTERVAL;
            loop {
                let changes = self.manager.changes(&self.job).map_err(io::Error::other)?;
                if self.hash()? != sent {
                    break;
                } else if changes.is_over {
                    return Ok(());
                }
                let changed = tokio::time::timeout_at(next_keep_alive, changes.wait());
                tokio::join!(changed, tokio::time::sleep(MIN_PAUSE)).0.ok();
                if next_keep_alive <= tokio::time::Instant::now() {
                    self.output.write_all(b": keep-alive\n\n").await?;
                    next_keep_alive = tokio::time::Instant::now() + KEEP_ALIVE_INTERVAL;
                }
            }
        }
        Ok(())
    }
}

/// The job's state without logs, at each change, until it ends
#[utoipa::path(get, path = "/job/{job}/info", responses((status = 200, content_type = "text/event-stream", body = JobInfo)))]
pub(crate) async fn stream(State(manager): Shared, Owned { job, .. }: Owned) -> Response {
    let (output, input) = tokio::io::duplex(BUFFER_BYTES);
    let writer = AbortOnDropHandle::new(tokio::spawn(InfoStream { manager, job, output }.run()));
    // The body owns the task, so a client that hangs up ends it.
    let pieces = ReaderStream::with_capacity(input, BUFFER_BYTES).inspect(move |_| {
        let _ = &writer;
    });
    (HEADERS, Body::from_stream(pieces)).into_response()
}
