//! Reads an op's log in whole lines, although a slow line such as a progress bar is stored in parts as it grows.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use berth_job::state::Stream;

use crate::log::{Chunk, LogReader, MAX_LINE_BYTES};

/// Joins the parts of one op's lines.
#[derive(Default)]
pub struct LineJoiner {
    /// The unfinished lines, oldest first: at most one for each origin and stream.
    unfinished: VecDeque<Chunk>,
}

impl LineJoiner {
    /// The lines that `chunk` completes, if there are any.
    pub fn add(&mut self, mut chunk: Chunk) -> Option<Chunk> {
        // The node writes each of its own messages at once.
        if chunk.stream == Stream::Nodeerr {
            return Some(chunk);
        }
        let is_ended = chunk.ends_line();
        let earlier =
            self.unfinished.iter().position(|line| line.origin == chunk.origin && line.stream == chunk.stream);
        if let Some(mut line) = earlier.and_then(|position| self.unfinished.remove(position)) {
            line.bytes.append(&mut chunk.bytes);
            chunk.bytes = line.bytes;
        }
        let whole = memchr::memrchr(b'\n', &chunk.bytes).map_or(0, |newline| newline + 1);
        if !is_ended && (1..MAX_LINE_BYTES).contains(&(chunk.bytes.len() - whole)) {
            let bytes = chunk.bytes.split_off(whole);
            self.unfinished.push_back(Chunk { bytes, ..chunk });
        }
        Some(chunk).filter(|chunk| !chunk.bytes.is_empty())
    }

    /// The lines that have not ended yet, oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = &Chunk> {
        self.unfinished.iter()
    }

    /// Gives up waiting for the oldest unfinished line.
    pub fn take_unfinished(&mut self) -> Option<Chunk> {
        self.unfinished.pop_front()
    }
}

pub struct LineReader {
    chunks: LogReader,
    joiner: LineJoiner,
}

impl LineReader {
    /// Opens an op's log. `None` if the op has written nothing yet.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        Ok(LogReader::open(path, 0)?.map(|chunks| Self { chunks, joiner: LineJoiner::default() }))
    }

    /// The next lines. With `is_complete`, nothing more is to come, so unfinished ones follow at the end.
    pub fn next_lines(&mut self, is_complete: bool) -> io::Result<Option<Chunk>> {
        while let Some(chunk) = self.chunks.next_chunk()? {
            if let Some(lines) = self.joiner.add(chunk) {
                return Ok(Some(lines));
            }
        }
        Ok(if is_complete { self.joiner.take_unfinished() } else { None })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::log::Origin;

    #[test]
    fn parts_are_joined_within_their_stream_until_the_line_is_ended() {
        let mut joiner = LineJoiner::default();
        let mut add = |stream, text: &str| {
            let chunk = Chunk { origin: Origin::default(), stream, time: Duration::ZERO, bytes: text.into() };
            joiner.add(chunk).map(|lines| String::from_utf8(lines.bytes).unwrap()).unwrap_or_default()
        };
        assert_eq!(add(Stream::Stdout, "\r1%"), "");
        assert_eq!(add(Stream::Stderr, "warning\n"), "warning\n");
        assert_eq!(add(Stream::Stdout, "\r2%\n4"), "\r1%\r2%\n");
        assert_eq!(add(Stream::Stdout, "2"), "");
        assert_eq!(add(Stream::Stdout, ""), "42");
        assert_eq!(add(Stream::Nodeerr, "no newline"), "no newline");
        assert_eq!(add(Stream::Stdout, &"x".repeat(MAX_LINE_BYTES)).len(), MAX_LINE_BYTES);
        assert_eq!(joiner.unfinished().count(), 0);
    }
}
