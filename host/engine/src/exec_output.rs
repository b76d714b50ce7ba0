//! Passes a process's output on at its reader's pace, without letting a reader that has stalled hold up the container.
//!
//! Docker handles a container's events in order, and is not done with a process's exit while it waits to write that
//! process's output. Until then the container's own exit goes unseen, and it cannot be stopped or removed. So what an
//! ended process has left is read at once, and kept here.

use std::time::Duration;

use berth_job::state::Stream;
use berth_job::{Code, Diagnostic};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{self, Sender, UnboundedSender};

use crate::{EngineError, Output, Result};

/// The most that is kept of an ended process's output. Docker and the pipes hold about 1.4 MB of it.
const MAX_KEPT_BYTES: usize = 2 << 20;
/// What keeping a frame costs, beside its bytes.
const FRAME_BYTES: usize = 128;
/// How often to ask whether the process has ended, while its reader takes nothing.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

type Frame = Result<(Stream, Bytes)>;

/// Reads `frames` in a task of its own, which ends when the result is dropped.
pub(crate) fn relay<F>(mut frames: Output, has_ended: impl Fn() -> F + Send + 'static) -> Output
where
    F: Future<Output = bool> + Send,
{
    let (paced, mut paced_frames) = mpsc::channel(1);
    let (kept, mut kept_frames) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let relaying = async {
            pass_on(&mut frames, paced, has_ended).await;
            keep_rest(frames, &kept).await;
        };
        tokio::select! { () = relaying => {}, () = kept.closed() => {} }
    });
    let paced_frames = stream::poll_fn(move |context| paced_frames.poll_recv(context));
    let kept_frames = stream::poll_fn(move |context| kept_frames.poll_recv(context));
    paced_frames.chain(kept_frames).boxed()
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

/// Reads the frames to their end. Those beyond the limit are dropped, and the reader gets an error in their place.
async fn keep_rest(mut frames: Output, reader: &UnboundedSender<Frame>) {
    let mut kept_bytes = 0;
    while let Some(frame) = frames.next().await {
        kept_bytes += FRAME_BYTES + frame.as_ref().map_or(0, |(_, bytes)| bytes.len());
        if kept_bytes > MAX_KEPT_BYTES {
            reader.send(Err(cut_short())).ok();
            return frames.for_each(async |_| ()).await;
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
        let output = relay(frames.chain(end).boxed(), async || true);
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
