//! Writes an op's log: whole lines, up to the cap, and a mark where the cap is reached.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use berth_job::state::Stream;
use berth_job::units::{Size, since_epoch};
use berth_store::log::{HEADER_BYTES, LogReader, LogWriter, Origin};
use serde::Deserialize;

/// A longer line becomes several entries, so that memory stays flat.
const MOST_LINE_BYTES: usize = 1 << 20;
const CAP_MARK: &str = "[berth: this op's log reached its cap";

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct LogSettings {
    /// On disk, for each op.
    pub cap: Size,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { cap: Size::mebibytes(1024) }
    }
}

/// Joins one stream's frames into lines.
#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// Calls `write` with the lines that `frame` completes.
    pub fn add(&mut self, frame: &[u8], mut write: impl FnMut(&[u8])) {
        let (whole, rest) = frame.split_at(memchr::memrchr(b'\n', frame).map_or(0, |newline| newline + 1));
        if !whole.is_empty() && self.unfinished.is_empty() {
            write(whole);
        } else if !whole.is_empty() {
            self.unfinished.extend_from_slice(whole);
            self.finish(&mut write);
        }
        self.unfinished.extend_from_slice(rest);
        if self.unfinished.len() >= MOST_LINE_BYTES {
            // The last character may be incomplete, so it begins the next entry.
            let last_character = self.unfinished.iter().rev().take(4).position(|byte| *byte >= 0xC0);
            let next = self.unfinished.split_off(self.unfinished.len() - last_character.map_or(0, |back| back + 1));
            write(&std::mem::replace(&mut self.unfinished, next));
        }
    }

    pub fn finish(&mut self, write: impl FnOnce(&[u8])) {
        if !self.unfinished.is_empty() {
            write(&self.unfinished);
            self.unfinished.clear();
        }
    }
}

/// How much of one stream of one origin the log has had. Lines are counted, since an engine's log may change bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Position {
    lines: usize,
    /// After the last line's end.
    bytes: usize,
    /// Of its first and its last chunk.
    pub times: Option<(Duration, Duration)>,
}

impl Position {
    fn advance(&mut self, bytes: &[u8], time: Duration) {
        self.lines += memchr::memchr_iter(b'\n', bytes).count();
        self.bytes =
            memchr::memrchr(b'\n', bytes).map_or(self.bytes + bytes.len(), |newline| bytes.len() - newline - 1);
        self.times = Some((self.times.map_or(time, |(first, _)| first), time));
    }

    /// Takes the same output again from its start, piece by piece, and gives what is new of each.
    pub fn pass_over<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while self.lines > 0 {
            let Some(newline) = memchr::memchr(b'\n', bytes) else { return &[] };
            (self.lines, bytes) = (self.lines - 1, bytes.split_at(newline + 1).1);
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
    writer: Option<LogWriter>,
    written_bytes: u64,
    dropped_bytes: u64,
    failure: Option<io::Error>,
}

impl OpLog {
    pub fn new(path: PathBuf, settings: LogSettings) -> Self {
        let (positions, cap) = (HashMap::new(), settings.cap);
        Self { positions, path, cap, writer: None, written_bytes: 0, dropped_bytes: 0, failure: None }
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

    /// Adds a job's output, as far as the cap allows.
    pub fn write(&mut self, origin: Origin, stream: Stream, time: Duration, lines: &[u8]) {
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
        self.append(origin, stream, time, kept);
        self.dropped_bytes = dropped.len() as u64;
        self.note(&format!("{CAP_MARK} of {}; later output is dropped]\n", self.cap));
    }

    /// Adds the node's own words, whatever the cap.
    pub fn note(&mut self, text: &str) {
        self.append(Origin::default(), Stream::Nodeerr, since_epoch(), text.as_bytes());
    }

    fn append(&mut self, origin: Origin, stream: Stream, time: Duration, bytes: &[u8]) {
        if bytes.is_empty() || self.failure.is_some() {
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
        let (dropped, cap) = (self.dropped_bytes, self.cap);
        Ok((dropped > 0)
            .then(|| format!("{dropped} bytes of output passed the log cap of {cap} (`logs.cap`) and were dropped")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn chunks(text: &[u8], frame_bytes: usize) -> Vec<Vec<u8>> {
        let (mut lines, mut written) = (Lines::default(), Vec::new());
        text.chunks(frame_bytes).for_each(|frame| lines.add(frame, |chunk| written.push(chunk.to_vec())));
        lines.finish(|chunk| written.push(chunk.to_vec()));
        written
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn framing_never_shows_in_the_entries(text in "[aé\n]{0,60}", frame_bytes in 1..20_usize) {
            let chunks = chunks(text.as_bytes(), frame_bytes);
            let entries = chunks.iter().flat_map(|chunk| chunk.split_inclusive(|byte| *byte == b'\n'));
            prop_assert!(entries.eq(text.split_inclusive('\n').map(str::as_bytes)));
        }

        #[test]
        fn output_that_comes_again_is_neither_lost_nor_doubled(text in "[ab\n]{0,40}", had: usize, frame_bytes in 1..9_usize) {
            let (mut log, mut position) = (text.as_bytes()[..had % (text.len() + 1)].to_vec(), Position::default());
            log.chunks(3).for_each(|chunk| position.advance(chunk, Duration::ZERO));
            text.as_bytes().chunks(frame_bytes).for_each(|frame| log.extend(position.pass_over(frame)));
            prop_assert_eq!(log, text.as_bytes());
        }
    }

    #[test]
    fn an_endless_line_is_cut_between_characters() {
        let text = "€".repeat(1 << 20);
        let entries: Vec<String> =
            chunks(text.as_bytes(), 32_768).into_iter().map(|it| String::from_utf8(it).unwrap()).collect();
        assert!(entries.len() >= 3 && entries.iter().all(|entry| entry.len() < MOST_LINE_BYTES + 32_768));
        assert!(entries.concat() == text);
    }

    #[test]
    fn a_full_disk_is_an_error() {
        let mut log = OpLog::new("/dev/full".into(), LogSettings::default());
        log.write(Origin::default(), Stream::Stdout, Duration::ZERO, b"lost\n");
        assert!(log.close().unwrap_err().starts_with("output was lost: cannot write /dev/full: No space left"));
    }
}
