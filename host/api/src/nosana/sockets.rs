//! Serves a WebSocket, whose first frame says what it is for and who is asking.

use std::sync::Arc;
use std::time::Duration;

use super::closing::{Closing, pings, sent};
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade};
use berth_manager::{Follower, JobManager};
use futures_util::SinkExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::frames::{Feed, Filter, Frames};
use super::terminal;
use crate::auth::{self, Channel, Share};

const MAX_MESSAGE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 8 << 10;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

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

pub(crate) async fn attend(mut socket: WebSocket, manager: &Arc<JobManager>, share: &Share) {
    let Closing(code, mut reason) = serve(&mut socket, manager, share).await.unwrap_or_else(|closing| closing);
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

async fn serve(socket: &mut WebSocket, manager: &Arc<JobManager>, share: &Share) -> Result<Closing, Closing> {
    let unreadable = || Closing(1011, "the first frame must be JSON with `path`, `header` and `body`".into());
    let Greeting { path, header, body } =
        timeout(GREETING_TIMEOUT, greeting(socket)).await.ok().flatten().ok_or_else(unreadable)?;
    let feed = match path.as_str() {
        "/flog" => Some(Feed::Flog),
        "/log" => Some(Feed::Log),
        "/status" => Some(Feed::Status),
        "/terminal" => None,
        _ => return Err(Closing(3003, "unknown path".into())),
    };
    let job = body.get("jobAddress").and_then(Value::as_str).filter(|job| !job.is_empty());
    let job = job.ok_or(Closing(1007, "no `jobAddress`".into()))?;
    let node = manager.node();
    let header = header.unwrap_or_default();
    let is_operator = auth::is_operator(&node, &header);
    if is_operator {
        share.claim_for_operator();
    }
    let Some(feed) = feed else {
        return terminal::serve(socket, manager, job, &body, (!is_operator).then_some(share)).await;
    };
    if !is_operator {
        let channel = if feed == Feed::Status { Channel::StatusSocket } else { Channel::LogSocket };
        let checked = auth::check_owner(&node, job, &header, channel).map_err(|_| Closing::broken())?;
        Closing::unless_room(share, &checked.map_err(Closing::unauthorized)?)?;
    }
    let record =
        node.store.job(job).map_err(Closing::internal)?.ok_or(Closing::not_running("this node has no such job"))?;
    let filter =
        if feed == Feed::Flog { Filter::deserialize(&body).map_err(|_| unreadable())? } else { Filter::default() };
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
