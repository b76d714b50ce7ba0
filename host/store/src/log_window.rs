//! Picks a part of a job's logs: one attempt, the last lines, or both.

use std::collections::HashMap;
use std::io;

use berth_job::state::Stream;

use crate::log::{Chunk, Merged, Origin};

/// Passes on the chunks of the wanted part. The default one passes on everything.
#[derive(Default)]
pub struct LogWindow {
    /// The one attempt that is wanted, from 1.
    attempt: Option<u32>,
    /// How many lines are left out at the start.
    skipped: u64,
    /// How many lines have begun so far.
    begun: u64,
    /// For each op, origin and stream that has an unfinished line: whether that line is left out.
    unfinished: HashMap<(usize, Origin, u8), bool>,
}

impl LogWindow {
    /// The window on `logs`. For a `tail` it reads them once to count their lines, since they cannot be read backwards.
    pub fn new(attempt: Option<u32>, tail: Option<u64>, mut logs: Merged) -> io::Result<Self> {
        let Some(tail) = tail else { return Ok(Self { attempt, ..Self::default() }) };
        let mut counter = Self { attempt, skipped: u64::MAX, ..Self::default() };
        while let Some((op, chunk, _)) = logs.next_chunk()? {
            counter.pass(op, chunk);
        }
        Ok(Self { attempt, skipped: counter.begun.saturating_sub(tail), ..Self::default() })
    }

    /// What is wanted of an op's next chunk.
    pub fn pass(&mut self, op: usize, mut chunk: Chunk) -> Option<Chunk> {
        if self.attempt.is_some_and(|attempt| attempt != chunk.origin.attempt.saturating_add(1)) {
            return None;
        }
        if self.begun >= self.skipped && self.unfinished.is_empty() {
            return Some(chunk);
        }
        let key = (op, chunk.origin, chunk.stream.code());
        let earlier = self.unfinished.remove(&key);
        let mut is_skipped = earlier == Some(true);
        let mut skipped_bytes = 0;
        for (position, line) in chunk.entries().enumerate() {
            if position > 0 || earlier.is_none() {
                is_skipped = self.begun < self.skipped;
                self.begun += 1;
            }
            skipped_bytes += if is_skipped { line.len() } else { 0 };
        }
        // The node writes each of its own messages at once.
        if chunk.stream != Stream::Nodeerr && chunk.bytes.last().is_some_and(|last| *last != b'\n') {
            self.unfinished.insert(key, is_skipped);
        }
        chunk.bytes.drain(..skipped_bytes);
        (!is_skipped).then_some(chunk)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;
    use crate::log::{Cursor, LogWriter};

    #[test]
    fn a_tail_has_the_last_lines_however_they_were_cut_into_chunks() {
        let check = |(pieces, tail): (Vec<String>, usize)| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut writer = LogWriter::append_to(file.path()).unwrap();
            for piece in &pieces {
                writer.write(Origin::default(), Stream::Stdout, Duration::ZERO, piece.as_bytes()).unwrap();
                writer.write(Origin { attempt: 1, container: 0 }, Stream::Stdout, Duration::ZERO, b"later\n").unwrap();
            }
            writer.flush().unwrap();
            let open = || Merged::new([(0, Cursor::new(file.path().into(), 0))].into_iter());
            let mut window = LogWindow::new(Some(1), Some(tail as u64), open()).unwrap();
            let mut logs = open();
            let mut shown = Vec::new();
            while let Some((op, chunk, _)) = logs.next_chunk().unwrap() {
                shown.extend(window.pass(op, chunk).into_iter().flat_map(|chunk| chunk.bytes));
            }
            let whole = pieces.concat();
            let lines = Vec::from_iter(whole.split_inclusive('\n'));
            prop_assert_eq!(
                String::from_utf8(shown).unwrap(),
                lines.split_at(lines.len().saturating_sub(tail)).1.concat()
            );
            Ok(())
        };
        TestRunner::deterministic().run(&(prop::collection::vec("[ab\n]{1,6}", 0..10), 0..8usize), check).unwrap();
    }
}
