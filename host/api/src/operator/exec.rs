//! The `/exec` socket: a command in a job's container, with its streams apart and byte for byte.

use axum::extract::ws::{Message, WebSocket};
use berth_client::{Shell, ShellInput, ShellOutput, ShellRequest, container_for};
use berth_job::state::Stream;
use berth_job::{Code, Diagnostic};
use berth_manager::JobManager;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::nosana::closing::{Closing, pings, sent};
use crate::session::Session;

fn frame(output: ShellOutput) -> Message {
    match output {
        ShellOutput::Data { stream, bytes } => {
            Message::binary([&[if stream == Stream::Stdout { 1 } else { 2 }], &bytes[..]].concat())
        }
        other => Message::text(json!(other).to_string()),
    }
}

async fn open(manager: &JobManager, job: &str, body: &Value) -> Result<Shell, Diagnostic> {
    let request = ShellRequest::deserialize(body).map_err(|cause| Diagnostic::new(Code::Invalid, cause))?;
    let node = manager.node();
    let container = container_for(&node.store, job, &request)?;
    Shell::on_engine(node.engine.clone(), &container, request).await
}

/// Runs the command that `body` asks for. The caller may reach the job.
pub(crate) async fn serve(
    socket: &mut WebSocket,
    manager: &JobManager,
    job: &str,
    body: &Value,
    session: &Session,
) -> Result<Closing, Closing> {
    let opened = open(manager, job, body).await;
    session.asker().log_opening("/exec", job, opened.as_ref().err().map(|error| &*error.message));
    let Shell { input, mut output } = match opened {
        Ok(shell) => shell,
        Err(error) => {
            let closing = Closing::not_running(&error.message);
            return sent(socket.send(frame(ShellOutput::Error(error.into())))).await.and(Err(closing));
        }
    };
    let (mut sink, mut heard) = socket.split();
    let typing = async {
        while let Some(Ok(message)) = heard.next().await {
            let typed = match message {
                Message::Binary(bytes) => Some(ShellInput::Data(bytes)),
                Message::Text(text) => serde_json::from_str(&text).ok(),
                _ => None,
            };
            if let Some(typed) = typed {
                input.send(typed).await.ok();
            }
        }
    };
    let showing = async {
        let mut pings = pings();
        sent(sink.send(frame(ShellOutput::Ready))).await?;
        loop {
            let message = tokio::select! {
                output = output.recv() => if let Some(output) = output { frame(output) } else { return Ok(()) },
                _ = pings.tick() => Message::Ping(Default::default()),
            };
            // A pager at the other end may stop reading for as long as it likes.
            sink.send(message).await.map_err(|_| Closing::broken())?;
        }
    };
    tokio::select! { () = typing => {}, shown = showing => shown? }
    Ok(Closing::normal())
}
