//! Carries one container's output into its op's log.
//!
//! An attachment carries it whole. For a daemon's job, what no attachment was there for comes from the engine's log.

use std::time::Duration;

use berth_engine::{EngineError, Output};
use berth_job::state::Stream;
use berth_job::units::since_epoch;
use berth_store::log::Origin;
use futures_util::StreamExt;

use super::catch_up::CatchUp;
use super::host::OpHost;
use crate::logs::{Lines, OpLog};

pub(super) const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];
const MAX_FRAMES_AT_ONCE: usize = 64;
/// An engine reports an exit within this time of ending the attachment.
pub(super) const EXIT_NOTICE: Duration = Duration::from_secs(5);
pub(super) const EXIT_SLACK: Duration = Duration::from_millis(100);

/// How much of a container's run the node saw as it happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    Whole,
    /// The node was down, or lost its connection.
    Interrupted,
    /// The engine restarted while the node was watching.
    EngineRestarted,
}

pub(super) struct Relay<'a> {
    pub host: &'a OpHost,
    pub container: &'a str,
    pub origin: Origin,
    /// The line buffer of each of [`STREAMS`].
    lines: [Lines; 2],
}

impl<'a> Relay<'a> {
    pub fn new(host: &'a OpHost, container: &'a str, ordinal: u32) -> Self {
        let origin = Origin { attempt: host.attempt, container: ordinal };
        Self { host, container, origin, lines: Default::default() }
    }

    /// Copies output until the container has ended, and all that it wrote is in the log.
    /// `started` gives whether the start went without an outage, and so whether the attachment can have had everything.
    pub async fn carry(
        mut self,
        attachment: Option<Output>,
        started: impl Future<Output = bool>,
    ) -> Result<Watch, EngineError> {
        let copied = match attachment {
            Some(output) => Some(self.copy(output).await),
            None => None,
        };
        let detached = since_epoch();
        let detached_at = copied.is_some().then_some(detached);
        self.write_unfinished();
        let outcome = match copied {
            Some(copied) if !self.host.run.options.is_resumable => copied.map(|()| Watch::Whole),
            _ if started.await && copied.is_some_and(|it| it.is_ok()) && self.had_ended_by(detached).await => {
                Ok(Watch::Whole)
            }
            _ => CatchUp::new(&mut self, detached_at).until_exit().await,
        };
        self.end_lines();
        outcome
    }

    fn each_stream(&mut self, mut act: impl FnMut(&mut OpLog, Stream, &mut Lines)) {
        self.host
            .log(|log| STREAMS.into_iter().zip(&mut self.lines).for_each(|(stream, lines)| act(log, stream, lines)));
    }

    fn write_unfinished(&mut self) {
        let origin = self.origin;
        self.each_stream(|log, stream, lines| lines.write_all(|rest| log.write(origin, stream, since_epoch(), rest)));
    }

    /// Ends the unfinished lines, so that what follows is no part of them.
    pub fn end_lines(&mut self) {
        self.write_unfinished();
        let origin = self.origin;
        self.each_stream(|log, stream, _| log.end_line(origin, stream));
    }

    pub fn write<B: AsRef<[u8]>>(&mut self, frames: impl IntoIterator<Item = (Stream, Duration, B)>) {
        self.host.log(|log| {
            for (stream, time, bytes) in frames {
                let [of_stdout, of_stderr] = &mut self.lines;
                let lines = if stream == Stream::Stdout { of_stdout } else { of_stderr };
                lines.add(bytes.as_ref(), |whole| log.write(self.origin, stream, time, whole));
            }
        });
    }

    /// The next item of `source`. Meanwhile it writes the lines that have been unfinished for long.
    pub async fn next<S: futures_util::Stream + Unpin>(&mut self, source: &mut S) -> Option<S::Item> {
        // Another container's lines would land in the middle of an unfinished one.
        let is_alone =
            |host: &OpHost| host.run.state.lock().containers.get(&host.index).is_none_or(|ids| ids.len() == 1);
        while let Some(due) = self.lines.iter().filter_map(Lines::due).min() {
            if due > tokio::time::Instant::now()
                && let Ok(item) = tokio::time::timeout_at(due, source.next()).await
            {
                return item;
            }
            if !is_alone(self.host) {
                break;
            }
            let origin = self.origin;
            self.each_stream(|log, stream, lines| {
                lines.write_if_due(|part| log.write(origin, stream, since_epoch(), part));
            });
        }
        source.next().await
    }

    async fn copy(&mut self, output: Output) -> Result<(), EngineError> {
        let mut batches = output.ready_chunks(MAX_FRAMES_AT_ONCE);
        while let Some(batch) = self.next(&mut batches).await {
            let now = since_epoch();
            let frames = batch.iter().map_while(|frame| frame.as_ref().ok());
            self.write(frames.map(|(stream, bytes)| (*stream, now, bytes)));
            batch.into_iter().try_for_each(|frame| frame.map(drop))?;
        }
        Ok(())
    }

    /// Whether the container had really exited when its attachment ended.
    /// An engine that shuts down ends attachments just as an exit does.
    async fn had_ended_by(&self, detached: Duration) -> bool {
        let engine = &self.host.run.node.engine;
        let check = async {
            let exit = engine.wait_for_exit(self.container).await.ok()?;
            let has_restarted = engine.has_restarted_since(exit.started_at()?, false).await.ok()?;
            Some(!has_restarted && exit.time()? <= detached + EXIT_SLACK + engine.clock_lead().await.ok()?)
        };
        tokio::time::timeout(EXIT_NOTICE, check).await == Ok(Some(true))
    }
}
