//! Reads the whole lines of one stream of one container out of an op's log, a batch at a time.

use std::io;
use std::path::Path;

use berth_job::state::Stream;
use berth_store::log::{LogReader, MAX_LINE_BYTES, Origin};

/// A batch ends with the line that takes it past this size.
const BATCH_BYTES: usize = 1 << 20;
/// What each line counts for beside its text, so that a batch of empty lines is small too.
const LINE_BYTES: usize = 32;

/// The start of the first line that has not been read. It holds no text, since a plugin may have many.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LineCursor {
    /// Where in the file that line's first chunk starts.
    chunk: u64,
    /// How many of that chunk's bytes come before the line.
    skip: usize,
}

fn text_of(line: &[u8]) -> String {
    let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
    String::from_utf8_lossy(line).into()
}

impl LineCursor {
    /// Gives the next batch, of at most `max_lines`, and the cursor after it.
    pub fn read(
        mut self,
        path: &Path,
        origin: Origin,
        stream: Stream,
        max_lines: usize,
    ) -> io::Result<(Vec<String>, Self)> {
        let mut lines = Vec::new();
        let mut bytes = 0;
        let mut line = Vec::new();
        let Some(mut reader) = LogReader::open(path, self.chunk)? else { return Ok((lines, self)) };
        let mut at = self;
        while let Some(chunk) = reader.next_chunk()? {
            let is_own = chunk.origin == origin && chunk.stream == stream;
            let mut rest = chunk.bytes.get(at.skip..).filter(|_| is_own).unwrap_or_default();
            let mut is_cut_off = is_own && chunk.ends_line() && !line.is_empty();
            while !rest.is_empty() || is_cut_off {
                let to_break = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
                let (piece, after) = rest.split_at(to_break.min(MAX_LINE_BYTES - line.len()));
                line.extend_from_slice(piece);
                at.skip += piece.len();
                rest = after;
                if std::mem::take(&mut is_cut_off) || piece.ends_with(b"\n") || line.len() == MAX_LINE_BYTES {
                    bytes += line.len() + LINE_BYTES;
                    lines.push(text_of(&std::mem::take(&mut line)));
                    self = at;
                    if lines.len() >= max_lines || bytes >= BATCH_BYTES {
                        return Ok((lines, self));
                    }
                }
            }
            at = Self { chunk: reader.offset(), skip: 0 };
            if line.is_empty() {
                self = at;
            }
        }
        Ok((lines, self))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_store::log::LogWriter;
    use proptest::prelude::*;

    use super::*;

    const OWN: Origin = Origin { attempt: 0, container: 1 };
    const OTHER: Origin = Origin { attempt: 0, container: 2 };

    fn append(path: &Path, origin: Origin, bytes: &[u8]) {
        let mut writer = LogWriter::append_to(path).unwrap();
        writer.write(origin, Stream::Stdout, Duration::ZERO, bytes).and_then(|()| writer.flush()).unwrap();
    }

    #[test]
    fn a_line_without_end_is_split_and_a_batch_is_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        append(&path, OWN, &vec![b'x'; MAX_LINE_BYTES + 3]);
        append(&path, OWN, b"\r\n");
        let (first, next) = LineCursor::default().read(&path, OWN, Stream::Stdout, usize::MAX).unwrap();
        assert_eq!(Vec::from_iter(first.iter().map(String::len)), [MAX_LINE_BYTES]);
        assert_eq!(next.read(&path, OWN, Stream::Stdout, usize::MAX).unwrap().0, ["xxx"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn each_line_comes_once_however_it_is_cut_and_read(
            chunks in prop::collection::vec((any::<bool>(), "[ab\n]{1,6}", 1..4_usize), 0..20),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("log");
            let mut cursor = LineCursor::default();
            let mut read = Vec::new();
            let mut written = String::new();
            for (is_own, text, max_lines) in chunks {
                append(&path, if is_own { OWN } else { OTHER }, text.as_bytes());
                written += if is_own { &text } else { "" };
                let (lines, next) = cursor.read(&path, OWN, Stream::Stdout, max_lines).unwrap();
                prop_assert!(lines.len() <= max_lines);
                read.extend(lines);
                cursor = next;
            }
            append(&path, OWN, b"");
            read.extend(cursor.read(&path, OWN, Stream::Stdout, usize::MAX).unwrap().0);
            prop_assert_eq!(read, Vec::from_iter(written.lines()));
        }
    }
}
