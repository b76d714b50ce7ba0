//! Serves a WebSocket, whose first frame says what it is for and who is asking.

use std::sync::Arc;
use std::time::Duration;

use super::closing::{Closing, pings, sent};
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade};
use berth_job::Code;
use berth_manager::{Follower, JobManager};
use futures_util::SinkExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::frames::{Feed, Filter, Frames};
use super::terminal;
use crate::auth::{self, Channel};
use crate::operator::exec;
use crate::session::Session;

const MAX_MESSAGE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 8 << 10;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Feed(Feed),
    Terminal,
    Exec,
}

/// Each path that a first frame may name, with what it is for. The OpenAPI document lists them from here.
pub(crate) const SOCKETS: [(&str, Purpose, &str); 5] = [
    ("/flog", Purpose::Feed(Feed::Flog), "The job's output and steps, by op"),
    ("/log", Purpose::Feed(Feed::Log), "The job's output, steps and downloads"),
    ("/status", Purpose::Feed(Feed::Status), "The job's steps"),
    ("/terminal", Purpose::Terminal, "A shell with a terminal"),
    ("/exec", Purpose::Exec, "A command, with its streams apart. It takes a token"),
];

#[derive(Deserialize)]
struct Greeting {
    #[serde(default)]
    path: String,
    header: Option<String>,
    #[serde(default)]
    body: Value,
}

pub(crate) fn limited(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    let upgrade = upgrade.read_buffer_size(BUFFER_BYTES).write_buffer_size(BUFFER_BYTES);
    upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES)
}

pub(crate) async fn attend(mut socket: WebSocket, manager: &Arc<JobManager>, session: &Session) {
    let Closing(code, mut reason) = serve(&mut socket, manager, session).await.unwrap_or_else(|closing| closing);
    // A close frame has no room for a longer reason.
    reason.truncate(reason.floor_char_boundary(120));
    let goodbye = async {
        socket.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await.ok();
        // Closing with input unread would reset the line, and lose the last frames.
        while let Some(Ok(_)) = socket.recv().await {}
    };
    timeout(GREETING_TIMEOUT, goodbye).await.ok();
}

async fn greeting(socket: &mut WebSocket) -> Option<Greeting> {
    loop {
        match socket.recv().await?.ok()? {
            Message::Ping(_) | Message::Pong(_) => {}
            first => return serde_json::from_slice(&first.into_data()).ok(),
        }
    }
}

fn unreadable() -> Closing {
    Closing(1011, "the first frame must be JSON with `path`, `header` and `body`".into())
}

async fn serve(socket: &mut WebSocket, manager: &Arc<JobManager>, session: &Session) -> Result<Closing, Closing> {
    let Greeting { path, header, body } =
        timeout(GREETING_TIMEOUT, greeting(socket)).await.ok().flatten().ok_or_else(unreadable)?;
    let known = SOCKETS.iter().find(|(known, ..)| *known == path);
    let (_, purpose, _) = known.ok_or(Closing(3003, "unknown path".into()))?;
    let named = body.get("jobAddress").and_then(Value::as_str).filter(|job| !job.is_empty());
    let named = named.ok_or(Closing(1007, "no `jobAddress`".into()))?;
    let admitted = admit(manager, session, *purpose, named, &header.unwrap_or_default());
    let job = &admitted.inspect_err(|Closing(_, reason)| session.asker().log_opening(&path, named, Some(reason)))?;
    match *purpose {
        Purpose::Feed(feed) => serve_feed(socket, manager, job, feed, &body).await,
        Purpose::Terminal => terminal::serve(socket, manager, job, &body, session).await,
        Purpose::Exec => exec::serve(socket, manager, job, &body, session).await,
    }
}

/// Checks who is asking, and gives the job's id. A terminal checks its owner's grant itself.
fn admit(
    manager: &JobManager,
    session: &Session,
    purpose: Purpose,
    job: &str,
    header: &str,
) -> Result<String, Closing> {
    let node = manager.node();
    if let Some(caller) = session.identify(&node, header, session.asker().address) {
        Closing::unless_room(session.claim_for(&caller))?;
        return caller.find_job(&node.store, job).map_err(|error| match error.code {
            Code::NotFound | Code::Conflict => Closing::not_running(error.message),
            _ => Closing::internal(error),
        });
    }
    let channel = match purpose {
        Purpose::Feed(Feed::Status) => Channel::StatusSocket,
        Purpose::Feed(_) => Channel::LogSocket,
        Purpose::Terminal => return Ok(job.into()),
        Purpose::Exec => return Err(Closing::unauthorized("this needs a user's token, or the operator's")),
    };
    let checked = auth::check_owner(&node, job, header, channel).map_err(|_| Closing::broken())?;
    Closing::unless_room(session.claim_for_signer(&checked.map_err(Closing::unauthorized)?))?;
    Ok(job.into())
}

async fn serve_feed(
    socket: &mut WebSocket,
    manager: &JobManager,
    job: &str,
    feed: Feed,
    body: &Value,
) -> Result<Closing, Closing> {
    let node = manager.node();
    let record =
        node.store.job(job).map_err(Closing::internal)?.ok_or(Closing::not_running("this node has no such job"))?;
    let filter =
        if feed == Feed::Flog { Filter::deserialize(body).map_err(|_| unreadable())? } else { Filter::default() };
    let only = filter.op_id.clone();
    let follower = manager
        .follow(job, move |_, id| (feed != Feed::Status && only.as_ref().is_none_or(|op| op == id)).then_some(0));
    let frames = Frames { feed, filter, job: job.into(), node: node.key.address(), time: 0, count: 0 };
    drop(node);
    follow(socket, follower, frames).await?;
    Ok(if record.flow.outcome.is_some() && feed == Feed::Flog {
        Closing::not_running("the job has ended")
    } else {
        Closing::normal()
    })
}

async fn follow(socket: &mut WebSocket, mut follower: Follower, mut frames: Frames) -> Result<(), Closing> {
    let mut pings = pings();
    loop {
        tokio::select! {
            item = follower.next() => {
                let Some(item) = item.map_err(Closing::internal)? else { return Ok(()) };
                for frame in frames.of(&item, &follower.ops) {
                    sent(socket.feed(Message::text(frame))).await?;
                }
                sent(socket.flush()).await?;
            }
            heard = socket.recv() => drop(heard.and_then(Result::ok).ok_or_else(Closing::normal)?),
            _ = pings.tick() => sent(socket.send(Message::Ping(Default::default()))).await?,
        }
    }
}
