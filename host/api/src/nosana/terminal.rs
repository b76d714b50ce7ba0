//! The `/terminal` socket: a shell in a job's container.

use axum::extract::ws::{Message, WebSocket};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use berth_engine::{Engine, Exec, Process, TerminalSize, hang_up};
use berth_job::units::now_ms;
use berth_manager::JobManager;
use berth_runner::Node;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::closing::{Closing, pings, sent};
use super::grant;
use crate::session::Session;
use crate::{shell, signed};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    message: String,
    signature: String,
    op: Option<String>,
    cols: Option<u32>,
    rows: Option<u32>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Input {
    Stdin { data: String },
    Resize { cols: u32, rows: u32 },
}

/// Checks the owner's signed grant, and returns the op to open if the grant or the request names one.
fn granted<'a>(node: &Node, job: &str, asked: &'a Asked, session: &Session) -> Result<Option<&'a str>, Closing> {
    let owner = node.store.job(job).map_err(Closing::internal)?.and_then(|record| record.owner);
    let signature = BASE64_STANDARD.decode(&asked.signature).unwrap_or_default();
    let owner = owner.filter(|owner| signed::is_signed_by(owner, &asked.message, &signature));
    let owner = owner.ok_or_else(|| Closing::unauthorized(signed::Denial::Wrong))?;
    let limit = grant::check(&asked.message, job, &node.key.address(), now_ms()).map_err(Closing::unauthorized)?;
    Closing::unless_room(session.claim_for_signer(&owner))?;
    match (limit, asked.op.as_deref()) {
        (Some(limit), Some(op)) if limit != op => Err(Closing::unauthorized("the grant is for another op")),
        (limit, op) => Ok(limit.or(op)),
    }
}

/// Runs a shell over the socket. A client whose token opens the job needs no grant.
pub(crate) async fn serve(
    socket: &mut WebSocket,
    manager: &JobManager,
    job: &str,
    body: &Value,
    session: &Session,
) -> Result<Closing, Closing> {
    let opening = async {
        let asked = Asked::deserialize(body).map_err(|cause| Closing(1007, cause.to_string()))?;
        let node = manager.node();
        let op = match session.asker().caller {
            Some(_) => asked.op.as_deref(),
            None => granted(&node, job, &asked, session)?,
        };
        let (_, container) = shell::container(manager, job, op).await.map_err(Closing::not_running)?;
        let size = TerminalSize::asked(asked.cols.unwrap_or(0), asked.rows.unwrap_or(0));
        let process = node.engine.exec(&container, Exec::shell(None, Some((size, "xterm-256color")))).await;
        Ok((
            process.map_err(|_| Closing(1011, "no shell can be started in the container".into()))?,
            node.engine.clone(),
        ))
    };
    match opening.await {
        Ok((process, engine)) => {
            session.asker().log_opening("/terminal", job, None);
            converse(socket, &engine, process).await
        }
        Err(Closing(code, reason)) => {
            session.asker().log_opening("/terminal", job, Some(&reason));
            sent(socket.send(Message::text(json!({"type": "error", "message": reason}).to_string()))).await?;
            Err(Closing(code, reason))
        }
    }
}

async fn converse(
    socket: &mut WebSocket,
    engine: &Engine,
    Process { id, mut input, mut output }: Process,
) -> Result<Closing, Closing> {
    let (mut sink, mut heard) = socket.split();
    let mut pings = pings();
    let typing = async {
        while let Some(Ok(message)) = heard.next().await {
            match serde_json::from_slice(&message.into_data()) {
                Ok(Input::Stdin { data }) => drop(input.write_all(data.as_bytes()).await),
                Ok(Input::Resize { cols, rows }) => engine.resize_exec(&id, TerminalSize::asked(cols, rows)).await,
                Err(_) => {}
            }
        }
        hang_up(&mut input).await;
    };
    let showing = async {
        // A client gives up on a silent line, and a shell may print no prompt.
        sent(sink.send(Message::text(json!({"type": "ready"}).to_string()))).await?;
        loop {
            let message = tokio::select! {
                frame = output.next() => if let Some(Ok((_, bytes))) = frame { Message::Binary(bytes) } else { break },
                _ = pings.tick() => Message::Ping(Default::default()),
            };
            sent(sink.send(message)).await?;
        }
        let exit = json!({"type": "exit", "code": engine.exec_exit_code(&id).await});
        sent(sink.send(Message::text(exit.to_string()))).await
    };
    tokio::select! { () = typing => {}, shown = showing => shown? }
    Ok(Closing::normal())
}
