//! How a WebSocket is kept alive, and how it is closed.

use std::time::Duration;
use tokio::time::{Instant, interval_at, timeout};

use crate::error::OVER_SHARE;

/// How long a client may read nothing before its socket is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

const PING_INTERVAL: Duration = Duration::from_secs(30);

/// A close code, and its reason.
pub(crate) struct Closing(pub u16, pub String);

impl Closing {
    pub fn normal() -> Self {
        Self(1000, String::new())
    }

    /// Logs `cause` and closes with a generic reason, since the cause may name the node's files.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("cannot serve a socket: {cause}");
        Self::broken()
    }

    pub fn broken() -> Self {
        Self(1011, "the node cannot go on".into())
    }

    /// Refuses a socket whose owner has no room for it, with the code for "try again later".
    pub fn unless_room(has_room: bool) -> Result<(), Self> {
        if has_room { Ok(()) } else { Err(Self(1013, OVER_SHARE.into())) }
    }

    pub fn unauthorized(reason: impl ToString) -> Self {
        Self(3000, reason.to_string())
    }

    pub fn not_running(reason: impl ToString) -> Self {
        Self(1008, reason.to_string())
    }
}

pub(crate) fn pings() -> tokio::time::Interval {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    pings
}

pub(crate) async fn sent(sending: impl Future<Output = Result<(), axum::Error>>) -> Result<(), Closing> {
    timeout(STALL_TIMEOUT, sending).await.ok().and_then(Result::ok).ok_or_else(Closing::broken)
}
