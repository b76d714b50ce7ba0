//! Carries one container's output into its op's log.
//!
//! An attachment carries it whole. For a daemon's job, what no attachment was there for comes from the engine's log.
//! Invariant: that is read from its start, and as many lines are passed over as the op's log holds of it.

use std::time::Duration;

use berth_engine::{EngineError, Life, Logged, Output};
use berth_job::state::Stream;
use berth_job::units::since_epoch;
use berth_store::log::Origin;
use futures_util::StreamExt;

use super::host::OpHost;
use crate::NodeError;
use crate::logs::{Lines, Position};
use crate::patience::MOST_OUTAGES;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];
const MOST_FRAMES_AT_ONCE: usize = 64;
const MOST_ENTRIES_AT_ONCE: usize = 1024;
/// Between the engine's time for a line and the node's, which an older Podman rounds.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// An engine reports an exit within this time of ending the attachment.
const EXIT_NOTICE: Duration = Duration::from_secs(5);
const EXIT_SLACK: Duration = Duration::from_millis(100);
/// What Docker adds to each line in its log.
const ENTRY_OVERHEAD: u64 = 70;
const OVERFLOWED: &str = "[berth: the engine's log overflowed while the node was not reading; lines may be missing]\n";

pub(super) struct Relay<'a> {
    host: &'a OpHost,
    container: &'a str,
    origin: Origin,
    /// For each stream.
    lines: [Lines; 2],
    has_overflowed: bool,
}

impl<'a> Relay<'a> {
    pub fn new(host: &'a OpHost, container: &'a str, ordinal: u32) -> Self {
        let origin = Origin { attempt: host.attempt, container: ordinal };
        Self { host, container, origin, lines: Default::default(), has_overflowed: false }
    }

    /// Until the container has ended, and all that it wrote is in the log. `started` gives whether the start went
    /// without an outage, and so whether the attachment can have had everything.
    pub async fn carry(
        mut self,
        attachment: Option<Output>,
        started: impl Future<Output = bool>,
    ) -> Result<(), NodeError> {
        let copied = match attachment {
            Some(output) => Some(self.copy(output).await),
            None => None,
        };
        let detached = since_epoch();
        let outcome = match copied {
            Some(copied) if !self.host.run.is_durable() => copied.map_err(Into::into),
            _ if started.await && copied.is_some_and(|it| it.is_ok()) && self.had_ended_by(detached).await => Ok(()),
            _ => self.catch_up().await,
        };
        self.host.log(|log| {
            let rest = self.lines.iter_mut().zip(STREAMS);
            rest.for_each(|(lines, stream)| lines.finish(|rest| log.write(self.origin, stream, since_epoch(), rest)));
        });
        outcome
    }

    fn write<B: AsRef<[u8]>>(&mut self, frames: impl IntoIterator<Item = (Stream, Duration, B)>) {
        self.host.log(|log| {
            for (stream, time, bytes) in frames {
                let [of_stdout, of_stderr] = &mut self.lines;
                let lines = if stream == Stream::Stdout { of_stdout } else { of_stderr };
                lines.add(bytes.as_ref(), |whole| log.write(self.origin, stream, time, whole));
            }
        });
    }

    async fn copy(&mut self, output: Output) -> Result<(), EngineError> {
        let mut batches = output.ready_chunks(MOST_FRAMES_AT_ONCE);
        while let Some(batch) = batches.next().await {
            let (now, frames) = (since_epoch(), batch.iter().map_while(|frame| frame.as_ref().ok()));
            self.write(frames.map(|(stream, bytes)| (*stream, now, bytes)));
            batch.into_iter().try_for_each(|frame| frame.map(drop))?;
        }
        Ok(())
    }

    /// An engine that shuts down ends attachments just as an exit does.
    async fn had_ended_by(&self, detached: Duration) -> bool {
        let exit = tokio::time::timeout(EXIT_NOTICE, self.host.run.node.engine.wait_for_exit(self.container)).await;
        exit.ok().and_then(|exit| exit.ok()?.time()).is_some_and(|time| time <= detached + EXIT_SLACK)
    }

    async fn catch_up(&mut self) -> Result<(), NodeError> {
        let (run, container, mut outages) = (&self.host.run, self.container, 0);
        loop {
            let found = run.patience.insist(|| run.node.engine.find_container(container)).await?;
            let is_running = found.is_some_and(|(_, life)| life == Life::Running);
            let began = since_epoch();
            match self.read_engine_log(is_running).await {
                Ok(()) if !is_running => return Ok(()),
                // The exit may take a moment to show, and an engine that is shutting down ends a log in good order too.
                Ok(()) => drop(tokio::time::timeout(EXIT_SLACK * 5, run.node.engine.wait_for_exit(container)).await),
                Err(error) => {
                    outages = if since_epoch() > began + EXIT_NOTICE { 0 } else { outages + 1 };
                    if outages > MOST_OUTAGES || !run.patience.outlast(&error).await {
                        return Err(error.into());
                    }
                }
            }
        }
    }

    fn note_overflow(&mut self) {
        if !std::mem::replace(&mut self.has_overflowed, true) {
            self.host.log(|log| log.note(OVERFLOWED));
        }
    }

    async fn read_engine_log(&mut self, follow: bool) -> Result<(), EngineError> {
        // Half a line is not in the op's log yet, so it comes again.
        self.lines = Default::default();
        let mut known: [Position; 2] = self.host.log(|log| STREAMS.map(|stream| log.position(self.origin, stream)));
        let times = known.map(|position| position.times);
        let opened = times.iter().flatten().map(|(first, _)| *first).min();
        let (run, began) = (&self.host.run, since_epoch());
        // With no line of the op's to compare, the log's files tell of an overflow, or else its size does.
        let mut room = None;
        if opened.is_none() {
            match run.node.engine.log_has_overflowed(self.container).await {
                Some(true) => self.note_overflow(),
                Some(false) => {}
                None => room = Some(run.engine_log_bytes()),
            }
        }
        let mut batches = run.node.engine.logged(self.container, follow).ready_chunks(MOST_ENTRIES_AT_ONCE);
        let mut lacks_start = None;
        while let Some(batch) = batches.next().await {
            let mut frames: Vec<(Stream, Duration, Vec<u8>)> = Vec::new();
            for Logged { stream, time, bytes } in batch.iter().map_while(|entry| entry.as_ref().ok()) {
                let (time, side) = (time.unwrap_or_else(since_epoch), usize::from(*stream != Stream::Stdout));
                room =
                    room.filter(|_| time < began).map(|room| room.saturating_sub(bytes.len() as u64 + ENTRY_OVERHEAD));
                if room == Some(0) {
                    self.note_overflow();
                }
                // Without its start, the lines cannot be counted, and only their times tell which are new.
                let new = match *lacks_start.get_or_insert(opened.is_some_and(|opened| time > opened + CLOCK_SLACK)) {
                    true if times.get(side).copied().flatten().is_some_and(|(_, last)| time <= last) => &[],
                    true => &bytes[..],
                    false => known.get_mut(side).map_or(&bytes[..], |position| position.pass_over(bytes)),
                };
                match frames.last_mut().filter(|(its, ..)| its == stream) {
                    Some((_, last, joined)) if time < *last + EXIT_SLACK && lacks_start == Some(false) => {
                        joined.extend(new)
                    }
                    _ => frames.push((*stream, time, new.into())),
                }
            }
            if lacks_start == Some(true) {
                self.note_overflow();
            }
            self.write(frames);
            batch.into_iter().try_for_each(|entry| entry.map(drop))?;
        }
        Ok(())
    }
}
