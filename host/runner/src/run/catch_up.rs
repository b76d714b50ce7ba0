//! Takes a container's output from the engine's own log, once the attachment to it is gone.
//!
//! Invariants: each line reaches the op's log once; wherever the engine may have lost output, the op's log says so.

use std::time::{Duration, Instant};

use berth_engine::{ContainerRecord, Engine, EngineError, Kind, Life, Logged};
use berth_job::mask::Masker;
use berth_job::state::Stream;
use berth_job::units::since_epoch;
use berth_store::log::Chunk;
use futures_util::StreamExt;

use super::relay::{EXIT_NOTICE, EXIT_SLACK, Relay, STREAMS, Watch};
use crate::engine_retry::MAX_OUTAGES;
use crate::logs::{CLOCK_SLACK, Cursor, NewPart, Overlap};

const MAX_BATCHES_AT_ONCE: usize = 64;
/// Entries that came within this time share a chunk, and so its time.
const CHUNK_SPAN: Duration = Duration::from_millis(100);
/// What Docker adds to each line in its log.
const ENTRY_OVERHEAD: u64 = 70;
const GAP_WARNING: &str = "its log may have a gap, which is marked there, so its results may lack matches";
const OVERFLOWED: &str = "[berth: the engine's log overflowed while the node was not reading; lines may be missing]\n";
const RESTARTED: &str =
    "[berth: Docker restarted while this op ran; some of what the op printed meanwhile may be missing]\n";

/// One stream of the engine's log.
struct StreamReader {
    cursor: Cursor,
    overlap: Overlap<Box<dyn Iterator<Item = Chunk> + Send + Sync>>,
    /// The end of the last entry, if it may be the start of a secret. Podman makes an entry of each piece of a line.
    unsettled: Vec<u8>,
}

impl StreamReader {
    /// Passes over the unsettled bytes if a run of the container ended on them. The next entry is then the next run's.
    fn settle_at_end_of_run(&mut self, masker: &Masker, time: Duration) {
        let masked = masker.mask(&self.unsettled);
        if !masked.is_empty() && self.overlap.ends_line_after(&masked) {
            self.overlap.new_part(time, &masked);
            self.unsettled.clear();
        }
    }
}

/// Copies a container's output from the engine's log to the op's. Times are by the node's clock, since the Unix epoch.
pub(super) struct CatchUp<'a, 'b> {
    relay: &'a mut Relay<'b>,
    engine: &'b Engine,
    /// A reader for each of [`STREAMS`]. They are made at the first read.
    readers: Option<[StreamReader; 2]>,
    /// How far the engine's clock is ahead.
    clock_lead: Duration,
    /// When this process last lost the container's output. `None` if it has never had it.
    detached_at: Option<Duration>,
    /// Whether a call to the engine has failed since the last look for a restart.
    saw_outage: bool,
    /// The engine that ran at this time has been accounted for.
    checked_at: Option<Duration>,
    /// The restart that the op's log is yet to tell of, before the first entry that is later than this.
    unmarked_restart: Option<Duration>,
    watch: Watch,
}

impl<'a, 'b> CatchUp<'a, 'b> {
    /// Prepares to catch up on the relay's container. `detached_at` is when an attachment ended, if there was one.
    pub fn new(relay: &'a mut Relay<'b>, detached_at: Option<Duration>) -> Self {
        Self {
            engine: &relay.host.run.node.engine,
            relay,
            readers: None,
            clock_lead: Duration::ZERO,
            detached_at,
            saw_outage: false,
            checked_at: None,
            unmarked_restart: None,
            watch: Watch::Interrupted,
        }
    }

    pub async fn until_exit(mut self) -> Result<Watch, EngineError> {
        let mut outages = 0;
        loop {
            let began = Instant::now();
            match self.read_once().await {
                Ok(Life::Running) => {
                    // The exit may take a moment to show. An engine that is shutting down ends a log in good order too.
                    tokio::time::timeout(EXIT_SLACK * 5, self.engine.wait_for_exit(self.relay.container)).await.ok();
                }
                Ok(_) => break,
                Err(error) => {
                    self.saw_outage = true;
                    outages = if began.elapsed() > EXIT_NOTICE { 0 } else { outages + 1 };
                    if outages > MAX_OUTAGES || !self.relay.host.run.retry.wait_for_engine(&error).await {
                        return Err(error);
                    }
                }
            }
        }
        self.write_unsettled();
        if self.unmarked_restart.is_some() {
            self.mark(RESTARTED);
        }
        Ok(self.watch)
    }

    /// Writes what was held back as the start of a secret, now that no more output can come.
    fn write_unsettled(&mut self) {
        let readers = STREAMS.into_iter().zip(self.readers.take().into_iter().flatten());
        for (stream, mut reader) in readers.filter(|(_, reader)| !reader.unsettled.is_empty()) {
            let time = reader.cursor.time().saturating_sub(self.clock_lead);
            let masked = self.relay.host.run.masker.mask(&reader.unsettled);
            let NewPart { bytes, starts_line } = reader.overlap.new_part(time, &masked);
            if starts_line {
                self.relay.host.log(|log| log.end_line(self.relay.origin, stream));
            }
            self.relay.write([(stream, time, bytes)]);
        }
    }

    /// Reads the engine's log for as long as it goes on. Gives how far the container had come before that.
    async fn read_once(&mut self) -> Result<Life, EngineError> {
        let Some(container) = self.engine.find_container(self.relay.container).await? else { return Ok(Life::Ended) };
        self.clock_lead = self.engine.clock_lead().await?;
        self.look_for_restart(&container).await?;
        let read = self.read_entries(container.life == Life::Running).await;
        self.detached_at = Some(since_epoch());
        read.map(|()| container.life)
    }

    async fn look_for_restart(&mut self, container: &ContainerRecord) -> Result<(), EngineError> {
        let last_seen = self.checked_at.or_else(|| self.relay.host.log(|log| log.last_time(self.relay.origin)));
        let since = container.started_at.max(last_seen.map(|time| time + self.clock_lead)).unwrap_or_default();
        if container.life == Life::Running {
            self.engine.rejoin(container).await?;
        }
        let checked_at = since_epoch();
        if self.engine.has_restarted_since(since, self.saw_outage).await? {
            self.unmarked_restart.get_or_insert(self.detached_at.unwrap_or_default());
            if self.detached_at.is_some() {
                self.watch = Watch::EngineRestarted;
            }
        }
        self.checked_at = Some(checked_at);
        self.saw_outage = false;
        Ok(())
    }

    fn mark(&mut self, text: &str) {
        self.relay.end_lines();
        let host = self.relay.host;
        host.log(|log| log.mark_gap(self.relay.origin, text));
        host.run.state.warn(host.index, GAP_WARNING.into());
    }

    fn open_readers(&self) -> [StreamReader; 2] {
        let origin = self.relay.origin;
        let new_after = self.unmarked_restart.filter(|_| self.watch == Watch::EngineRestarted);
        STREAMS.map(|stream| {
            let (chunks, held_until) =
                self.relay.host.log(|log| (log.chunks_of(origin, stream), log.position(origin, stream).time));
            let overlap = Overlap::new(chunks, held_until, new_after);
            StreamReader { cursor: Cursor::default(), overlap, unsettled: Vec::new() }
        })
    }

    async fn read_entries(&mut self, follow: bool) -> Result<(), EngineError> {
        let mut readers = self.readers.take().unwrap_or_else(|| self.open_readers());
        readers.iter_mut().for_each(|reader| reader.cursor.rewind());
        let read = self.read_into(&mut readers, follow).await;
        self.readers = Some(readers);
        read
    }

    async fn read_into(&mut self, readers: &mut [StreamReader; 2], follow: bool) -> Result<(), EngineError> {
        let began = since_epoch();
        let read_until = readers.iter().map(|reader| reader.cursor.time()).max().filter(|time| !time.is_zero());
        // Times say nothing of an entry's place once the clock has been set back, as it may be under a follower.
        let are_in_order = !readers.iter().any(|reader| reader.cursor.has_clock_gone_back());
        let since = read_until.filter(|_| are_in_order && !follow).unwrap_or_default().saturating_sub(CLOCK_SLACK);
        let mut batches =
            self.engine.logged(self.relay.container, since, follow).await?.ready_chunks(MAX_BATCHES_AT_ONCE);
        let mut is_first = are_in_order;
        // Where nothing else tells of an overflow, the size of what was logged before this read does.
        let mut room: Option<u64> = None;
        while let Some(batch) = self.relay.next(&mut batches).await {
            let entries = Vec::from_iter(batch.iter().map_while(|entries| entries.as_ref().ok()).flatten());
            if let Some(first) = entries.first().filter(|_| std::mem::take(&mut is_first)) {
                match self.has_overflowed(first, read_until).await {
                    Some(true) => {
                        // The rest of a secret that had begun is lost, and its start must not join another line.
                        readers.iter_mut().for_each(|reader| reader.unsettled.clear());
                        self.mark(OVERFLOWED);
                    }
                    Some(false) => {}
                    None => room = Some(self.relay.host.run.launcher.engine_log_bytes()),
                }
            }
            if let Some(room) = &mut room {
                let earlier = entries.iter().filter(|entry| self.time_of(entry) < began);
                *room = room.saturating_sub(earlier.map(|entry| entry.bytes.len() as u64 + ENTRY_OVERHEAD).sum());
            }
            if room.take_if(|room| *room == 0).is_some() {
                self.mark(OVERFLOWED);
            }
            if readers.iter().all(|reader| reader.overlap.is_passed()) {
                self.write_new(readers, &entries, began);
            } else {
                // Comparing reads the op's log from the disk.
                tokio::task::block_in_place(|| self.write_new(readers, &entries, began));
            }
            batch.into_iter().try_for_each(|entry| entry.map(drop))?;
        }
        Ok(())
    }

    fn time_of(&self, entry: &Logged) -> Duration {
        entry.time.map_or_else(since_epoch, |time| time.saturating_sub(self.clock_lead))
    }

    /// Whether the engine's log, which begins with `first`, has lost lines that the op's log lacks. `read_until` is the
    /// engine's time for the last entry that was read before. `None` if nothing tells.
    async fn has_overflowed(&self, first: &Logged, read_until: Option<Duration>) -> Option<bool> {
        if let Some(read_until) = read_until {
            return Some(first.time > Some(read_until));
        }
        let held_until = self.relay.host.log(|log| log.last_time(self.relay.origin));
        let begins = self.time_of(first);
        if held_until.is_some_and(|time| begins + CLOCK_SLACK < time) {
            return Some(false);
        }
        // Where the log's files cannot be seen, a start that is well after the last held line tells, unless Docker
        // dropped the lines before it.
        let by_time = held_until.filter(|_| self.unmarked_restart.is_none()).map(|time| begins > time + CLOCK_SLACK);
        self.engine.log_has_overflowed(self.relay.container).await.or(by_time)
    }

    fn write_new(&mut self, [of_stdout, of_stderr]: &mut [StreamReader; 2], entries: &[&Logged], began: Duration) {
        // The lead is known only to the second, and never as more than it is.
        let unknown_lead = if self.clock_lead.is_zero() { Duration::ZERO } else { Duration::from_secs(1) };
        let read = began + self.clock_lead..since_epoch() + self.clock_lead + unknown_lead;
        let mut frames: Vec<(Stream, Duration, Vec<u8>)> = Vec::new();
        for entry in entries {
            let reader = if entry.stream == Stream::Stdout { &mut *of_stdout } else { &mut *of_stderr };
            let stamp = entry.time.unwrap_or_default();
            if self.engine.kind() == Kind::Docker {
                reader.cursor.notice_repeat(stamp, &entry.bytes, &read);
            }
            if !reader.cursor.advance(stamp, &entry.bytes) {
                continue;
            }
            let time = self.time_of(entry);
            // The op's log is masked, so what is compared with it must be too.
            let masker = &self.relay.host.run.masker;
            reader.settle_at_end_of_run(masker, time);
            let masked = masker.mask_piece(&mut reader.unsettled, &entry.bytes);
            if masked.is_empty() {
                continue;
            }
            let NewPart { bytes, starts_line } = reader.overlap.new_part(time, &masked);
            if starts_line {
                self.relay.host.log(|log| log.end_line(self.relay.origin, entry.stream));
            }
            if bytes.is_empty() {
                continue;
            }
            if self.unmarked_restart.take_if(|restart| time > *restart).is_some() {
                self.relay.write(frames.drain(..));
                self.mark(RESTARTED);
            }
            match frames.last_mut() {
                Some((stream, start, joined)) if *stream == entry.stream && time < *start + CHUNK_SPAN => {
                    joined.extend(bytes);
                }
                _ => frames.push((entry.stream, time, bytes.into())),
            }
        }
        self.relay.write(frames);
    }
}
