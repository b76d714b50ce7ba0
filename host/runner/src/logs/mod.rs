//! Writes an op's log: whole lines with the job's secrets masked, up to the cap, and a mark where the cap is reached.

mod cursor;
mod line_cursor;
mod lines;
mod overlap;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use berth_config::LogSettings;
use berth_job::mask::Masker;
use berth_job::state::Stream;
use berth_job::units::{Size, since_epoch};
use berth_store::log::{Chunk, HEADER_BYTES, LogReader, LogWriter, Origin};

pub(crate) use self::cursor::Cursor;
pub(crate) use self::line_cursor::LineCursor;
pub(crate) use self::lines::Lines;
pub(crate) use self::overlap::{CLOCK_SLACK, NewPart, Overlap};

const CAP_MARK: &str = "[berth: this op's log reached its cap";

/// How much of one stream of one origin the log has had.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub lines: usize,
    /// How many bytes have come since the last line's end.
    bytes: usize,
    /// The time of the stream's last chunk.
    pub time: Duration,
}

impl Position {
    /// Takes a chunk. An empty one ends the line.
    fn advance(&mut self, bytes: &[u8], time: Duration) {
        self.lines += memchr::memchr_iter(b'\n', bytes).count();
        self.bytes = match memchr::memrchr(b'\n', bytes) {
            Some(newline) => bytes.len() - newline - 1,
            None if bytes.is_empty() => 0,
            None => self.bytes + bytes.len(),
        };
        self.time = time;
    }

    /// Takes the same output again from its start, piece by piece, and gives what is new of each.
    pub fn pass_over<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while self.lines > 0 {
            let Some(newline) = memchr::memchr(b'\n', bytes) else { return &[] };
            self.lines -= 1;
            bytes = bytes.split_at(newline + 1).1;
        }
        let newline = memchr::memchr(b'\n', bytes);
        let known = self.bytes.min(newline.unwrap_or(bytes.len()));
        self.bytes = if newline.is_some() { 0 } else { self.bytes - known };
        bytes.split_at(known).1
    }
}

pub(crate) struct OpLog {
    positions: HashMap<(Origin, u8), Position>,
    path: PathBuf,
    cap: Size,
    masker: Masker,
    writer: Option<LogWriter>,
    written_bytes: u64,
    dropped_bytes: u64,
    failure: Option<io::Error>,
}

impl OpLog {
    pub fn new(path: PathBuf, settings: LogSettings, masker: Masker) -> Self {
        let positions = HashMap::new();
        let cap = settings.cap;
        Self { positions, path, cap, masker, writer: None, written_bytes: 0, dropped_bytes: 0, failure: None }
    }

    /// Goes on from what an earlier attempt or process wrote, less half a chunk that a crash may have left.
    pub fn take_stock(&mut self) {
        let mut read = || {
            let Some(mut reader) = LogReader::open(&self.path, 0)? else { return Ok(()) };
            while let Ok(Some(chunk)) = reader.next_chunk() {
                self.positions
                    .entry((chunk.origin, chunk.stream.code()))
                    .or_default()
                    .advance(&chunk.bytes, chunk.time);
                self.dropped_bytes |=
                    u64::from(chunk.stream == Stream::Nodeerr && chunk.bytes.starts_with(CAP_MARK.as_bytes()));
            }
            self.written_bytes = reader.offset();
            std::fs::File::options().write(true).open(&self.path)?.set_len(self.written_bytes)
        };
        self.failure = read().err();
    }

    pub fn position(&self, origin: Origin, stream: Stream) -> Position {
        self.positions.get(&(origin, stream.code())).copied().unwrap_or_default()
    }

    /// The time of the last chunk of `origin`, in any stream.
    pub fn last_time(&self, origin: Origin) -> Option<Duration> {
        Stream::ALL.iter().filter_map(|stream| Some(self.positions.get(&(origin, stream.code()))?.time)).max()
    }

    /// What the log holds now of one stream. The file is read only as the chunks are taken.
    pub fn chunks_of(&mut self, origin: Origin, stream: Stream) -> Box<dyn Iterator<Item = Chunk> + Send + Sync> {
        let end = self.flush();
        let mut reader = LogReader::open(&self.path, 0).ok().flatten();
        let next = move || reader.as_mut().filter(|reader| reader.offset() < end)?.next_chunk().ok()?;
        Box::new(std::iter::from_fn(next).fuse().filter(move |chunk| chunk.origin == origin && chunk.stream == stream))
    }

    /// Says that the stream's unfinished line, if it has one, will not go on.
    pub fn end_line(&mut self, origin: Origin, stream: Stream) {
        let Some(position) = self.positions.get_mut(&(origin, stream.code())).filter(|it| it.bytes > 0) else { return };
        let time = position.time;
        position.advance(&[], time);
        if self.dropped_bytes == 0 {
            self.append(origin, stream, time, &[]);
        }
    }

    /// Says that output of `origin` may be missing here. Past the cap all of it is, and the log says that already.
    pub fn mark_gap(&mut self, origin: Origin, text: &str) {
        let now = since_epoch();
        self.positions.entry((origin, Stream::Nodeerr.code())).or_default().advance(text.as_bytes(), now);
        if self.dropped_bytes == 0 {
            self.append(origin, Stream::Nodeerr, now, text.as_bytes());
        }
    }

    /// Adds a job's output, as far as the cap allows.
    pub fn write(&mut self, origin: Origin, stream: Stream, time: Duration, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let lines = &*self.masker.mask(lines);
        self.positions.entry((origin, stream.code())).or_default().advance(lines, time);
        if self.dropped_bytes > 0 {
            self.dropped_bytes += lines.len() as u64;
            return;
        }
        let room = Size(self.cap.0.saturating_sub(self.written_bytes + HEADER_BYTES)).as_usize();
        let Some(fitting) = lines.get(..room).filter(|_| room < lines.len()) else {
            return self.append(origin, stream, time, lines);
        };
        let (kept, dropped) = lines.split_at(memchr::memrchr(b'\n', fitting).map_or(0, |newline| newline + 1));
        if !kept.is_empty() {
            self.append(origin, stream, time, kept);
        }
        self.dropped_bytes = dropped.len() as u64;
        self.note(&format!("{CAP_MARK} of {}; later output is dropped]\n", self.cap));
    }

    /// Adds the node's own words, whatever the cap.
    pub fn note(&mut self, text: &str) {
        let text = self.masker.mask(text.as_bytes());
        self.append(Origin::default(), Stream::Nodeerr, since_epoch(), &text);
    }

    fn append(&mut self, origin: Origin, stream: Stream, time: Duration, bytes: &[u8]) {
        if self.failure.is_some() {
            return;
        }
        let writer = self.writer.take().map_or_else(|| LogWriter::append_to(&self.path), Ok);
        self.failure = writer.and_then(|writer| self.writer.insert(writer).write(origin, stream, time, bytes)).err();
        self.written_bytes += HEADER_BYTES + bytes.len() as u64;
    }

    /// Makes what was written visible to readers, and gives the log's size.
    pub fn flush(&mut self) -> u64 {
        if self.failure.is_none() {
            self.failure = self.writer.as_mut().and_then(|writer| writer.flush().err());
        }
        self.written_bytes
    }

    /// Whether output is being dropped.
    pub fn is_capped(&self) -> bool {
        self.dropped_bytes > 0
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Gives a warning if the cap was reached, and an error if the log could not be written.
    pub fn close(&mut self) -> Result<Option<String>, String> {
        self.flush();
        self.writer = None;
        if let Some(cause) = &self.failure {
            return Err(format!("output was lost: cannot write {}: {cause}", self.path.display()));
        }
        let dropped = self.dropped_bytes;
        let cap = self.cap;
        Ok((dropped > 0)
            .then(|| format!("{dropped} bytes of output passed the log cap of {cap} (`logs.cap`) and were dropped")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
            #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

            #[test]
            fn output_that_comes_again_is_neither_lost_nor_doubled(text in "[ab\n]{0,40}", had: usize, frame_bytes in 1..9_usize) {
    let mut log = text.as_bytes()[..had % (text.len() + 1)].to_vec();
    let mut position = Position::default();
                log.chunks(3).for_each(|chunk| position.advance(chunk, Duration::ZERO));
                text.as_bytes().chunks(frame_bytes).for_each(|frame| log.extend(position.pass_over(frame)));
                prop_assert_eq!(log, text.as_bytes());
            }
        }

    #[test]
    fn a_full_disk_is_an_error() {
        let mut log = OpLog::new("/dev/full".into(), LogSettings::default(), Masker::default());
        log.write(Origin::default(), Stream::Stdout, Duration::ZERO, b"lost\n");
        assert!(log.close().unwrap_err().starts_with("output was lost: cannot write /dev/full: No space left"));
    }
}
