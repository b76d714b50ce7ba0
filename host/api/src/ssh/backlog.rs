//! What an SSH client has sent, and no process has taken yet.
//!
//! russh opens its window whatever has been consumed, and a full channel stops the whole connection, its output too. A
//! process that writes as it reads would then wait for ever. So input is always taken, and the window is all but shut.

use std::sync::Arc;
use std::time::Duration;

use russh::{ChannelMsg, ChannelReadHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

const MAX_BYTES: usize = 16 << 20;
const OPEN_WINDOW: u32 = 2 << 20;
/// The window while input is backed up. It is the smallest at which russh still asks for the next size.
const NARROW_WINDOW: u32 = 2;
const BYTES_A_MESSAGE: usize = 64;
/// The pause between messages through the narrow window, which would otherwise keep both ends busy.
const PAUSE: Duration = Duration::from_millis(2);

/// Counts and limits the unconsumed input of one connection.
#[derive(Clone)]
pub(super) struct Backlog(Arc<Semaphore>);

/// The queued input of one channel.
pub(super) struct Inflow(mpsc::UnboundedReceiver<(ChannelMsg, OwnedSemaphorePermit)>);

impl Backlog {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES)))
    }

    pub fn window(&self) -> u32 {
        if MAX_BYTES - self.0.available_permits() > OPEN_WINDOW as usize { NARROW_WINDOW } else { OPEN_WINDOW }
    }

    pub fn take_from(&self, mut channel: ChannelReadHalf) -> Inflow {
        let (sender, receiver) = mpsc::unbounded_channel();
        let backlog = self.clone();
        tokio::spawn(async move {
            loop {
                let message =
                    tokio::select! { message = channel.wait() => message?, () = sender.closed() => return None::<()> };
                let bytes = match &message {
                    ChannelMsg::Data { data } => data.len(),
                    ChannelMsg::Eof | ChannelMsg::Close | ChannelMsg::WindowChange { .. } => 0,
                    _ => continue,
                };
                if bytes <= NARROW_WINDOW as usize && backlog.window() == NARROW_WINDOW {
                    tokio::time::sleep(PAUSE).await;
                }
                let room =
                    backlog.0.clone().acquire_many_owned((bytes + BYTES_A_MESSAGE).try_into().ok()?).await.ok()?;
                sender.send((message, room)).ok()?;
            }
        });
        Inflow(receiver)
    }
}

impl Inflow {
    /// The channel's next message, or `None` once the channel is closed.
    pub async fn next(&mut self) -> Option<ChannelMsg> {
        self.0.recv().await.map(|(message, _)| message).filter(|message| !matches!(message, ChannelMsg::Close))
    }
}
