//! Stands between a process's streams and its client, so that a client that stalls or goes harms no container.
//!
//! Docker handles a container's events in order, and is not done with a process's exit while it waits to write that
//! process's output. Until then the container's own exit goes unseen, and it cannot be stopped or removed. Podman
//! does not reap the process meanwhile, to the same effect. So what an ended process has left is read at once, and kept.
//!
//! Podman never ends a process's input if the connection is closed with output unread. So the input of a client that has
//! gone is ended first, and the output is read for a while longer.

use std::time::Duration;

use berth_job::state::Stream;
use berth_job::{Code, Diagnostic};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{self, Sender, UnboundedSender};

use crate::{EngineError, Output, Result};

/// The most that is kept of an ended process's output. Docker and the pipes hold about 1.4 MB of it.
const MAX_KEPT_BYTES: usize = 2 << 20;
/// What keeping a frame costs, beside its bytes.
const FRAME_BYTES: usize = 128;
/// How often to ask whether the process has ended, while its reader takes nothing.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long output that nobody wants is still read.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const INPUT_BUFFER_BYTES: usize = 32 << 10;

type Frame = Result<(Stream, Bytes)>;

/// Gives the client's ends of a process's streams. A task of their own serves them until the output ends or is dropped.
pub(crate) fn relay<F>(
    input: impl AsyncWrite + Unpin + Send + 'static,
    frames: Output,
    has_ended: impl Fn() -> F + Send + 'static,
) -> (DuplexStream, Output)
where
    F: Future<Output = bool> + Send,
{
    let mut frames = frames.fuse().boxed();
    let (client_input, typed) = tokio::io::duplex(INPUT_BUFFER_BYTES);
    let (paced, mut paced_frames) = mpsc::channel(1);
    let (kept, mut kept_frames) = mpsc::unbounded_channel();
    let showing = async move {
        let relaying = async {
            pass_on(&mut frames, paced, has_ended).await;
            keep_rest(&mut frames, &kept).await;
        };
        tokio::select! { () = relaying => {}, () = kept.closed() => {} }
        drop(kept);
        tokio::time::timeout(DRAIN_TIMEOUT, frames.for_each(async |_| ())).await.ok();
    };
    tokio::spawn(async move {
        tokio::select! { () = showing => {}, () = feed(typed, input) => {} }
    });
    let paced_frames = stream::poll_fn(move |context| paced_frames.poll_recv(context));
    let kept_frames = stream::poll_fn(move |context| kept_frames.poll_recv(context));
    (client_input, paced_frames.chain(kept_frames).boxed())
}

/// Passes the client's input on, and then its end. It never returns, since the output outlasts the input.
async fn feed(mut typed: DuplexStream, mut input: impl AsyncWrite + Unpin) {
    tokio::io::copy(&mut typed, &mut input).await.ok();
    drop(typed);
    input.shutdown().await.ok();
    std::future::pending().await
}

/// Passes frames on until there are no more, or until the process has ended while the reader takes none.
async fn pass_on<F: Future<Output = bool>>(frames: &mut Output, reader: Sender<Frame>, has_ended: impl Fn() -> F) {
    loop {
        let Ok(room) = tokio::time::timeout(POLL_INTERVAL, reader.reserve()).await else {
            if has_ended().await {
                return;
            }
            continue;
        };
        let Ok(room) = room else { return };
        let Some(frame) = frames.next().await else { return };
        room.send(frame);
    }
}

/// Keeps the frames that are left. The reader gets an error in place of those beyond the limit.
async fn keep_rest(frames: &mut Output, reader: &UnboundedSender<Frame>) {
    let mut kept_bytes = 0;
    while let Some(frame) = frames.next().await {
        kept_bytes += FRAME_BYTES + frame.as_ref().map_or(0, |(_, bytes)| bytes.len());
        if kept_bytes > MAX_KEPT_BYTES {
            reader.send(Err(cut_short())).ok();
            return;
        }
        reader.send(frame).ok();
    }
}

fn cut_short() -> EngineError {
    let message = format!("the process ended with over {} MiB of output unread", MAX_KEPT_BYTES >> 20);
    EngineError::Unsuitable(Diagnostic::new(Code::Failed, message).with_help("read its output as it comes"))
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    /// Relays `count` frames of 64 KiB from a process that has ended, and takes none until all have been read.
    async fn read_late(count: u8) -> Vec<Frame> {
        let (all_read, was_all_read) = oneshot::channel();
        let frames = stream::iter(0..count).map(|number| Ok((Stream::Stdout, vec![number; 64 << 10].into())));
        let end = stream::once(async { all_read.send(()).unwrap() }).filter_map(async |()| None);
        let (_input, output) = relay(tokio::io::sink(), frames.chain(end).boxed(), async || true);
        was_all_read.await.unwrap();
        output.collect().await
    }

    #[tokio::test]
    async fn an_ended_process_is_read_to_its_end_and_any_loss_is_told() {
        let (whole, cut) = tokio::join!(read_late(20), read_late(200));
        assert!(whole.into_iter().map(|frame| frame.unwrap().1[0]).eq(0..20));
        let (last, kept) = cut.split_last().unwrap();
        assert!(kept.iter().map(|frame| frame.as_ref().unwrap().1[0]).eq(0..32));
        assert!(last.as_ref().unwrap_err().to_string().contains("over 2 MiB of output unread"));
    }
}
