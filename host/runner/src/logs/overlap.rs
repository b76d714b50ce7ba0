//! Finds where the engine's log of one stream goes beyond what the op's log holds of it.
//!
//! The two logs are read side by side, and lines are compared. Counting them would not do, because the engine's log
//! lacks its start once it has rotated, and lacks the lines that Docker drops as it exits. Times alone would not do
//! either, because the node and the engine each stamp a line when they get to it.

use std::time::Duration;

use berth_store::log::Chunk;

/// How far the node's time for a line and the engine's may lie apart. An older Podman rounds to seconds.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// How many characters of a line are compared.
/// Docker may spoil a character at each 16 KiB of a line, so the comparison ends before that.
const COMPARED_CHARACTERS: usize = 4000;
const KEPT_BYTES: usize = 16 << 10;

/// A line of the op's log.
#[derive(Default)]
struct HeldLine {
    start: Vec<u8>,
    length: usize,
    has_newline: bool,
    /// Whether the line is unfinished, and so the last.
    is_open: bool,
    time: Duration,
}

/// The lines in the chunks of one stream.
struct HeldLines<C> {
    chunks: C,
    chunk: Option<Chunk>,
    offset: usize,
}

impl<C: Iterator<Item = Chunk>> Iterator for HeldLines<C> {
    type Item = HeldLine;

    fn next(&mut self) -> Option<HeldLine> {
        let mut line = HeldLine::default();
        loop {
            let Some(chunk) = self.chunk.as_ref().filter(|chunk| self.offset < chunk.bytes.len()) else {
                self.chunk = self.chunks.next();
                self.offset = 0;
                match &self.chunk {
                    None => return (line.length > 0).then_some(HeldLine { is_open: true, ..line }),
                    Some(chunk) if chunk.ends_line() && line.length > 0 => return Some(line),
                    Some(_) => continue,
                }
            };
            let rest = chunk.bytes.split_at(self.offset).1;
            let piece = rest.split_inclusive(|byte| *byte == b'\n').next().unwrap_or(rest);
            self.offset += piece.len();
            line.start.extend(piece.iter().take(KEPT_BYTES - line.start.len()));
            line.length += piece.len();
            line.time = chunk.time;
            line.has_newline = piece.ends_with(b"\n");
            if line.has_newline {
                return Some(line);
            }
        }
    }
}

/// The characters of a line that an engine's log keeps as they are.
fn comparable(line: &[u8]) -> impl Iterator<Item = char> {
    let characters = line.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    characters.filter(|character| *character != char::REPLACEMENT_CHARACTER).take(COMPARED_CHARACTERS)
}

impl HeldLine {
    /// Whether `entry` may be this line's start, or its whole. Either may be only a part of the line.
    fn agrees_with(&self, entry: &[u8]) -> bool {
        self.start == entry || comparable(&self.start).zip(comparable(entry)).all(|(ours, theirs)| ours == theirs)
    }
}

/// Where in a line the engine's next entry begins.
enum State {
    AtLineStart,
    /// The op's log has the whole line.
    InHeldLine,
    /// The op's log has this many more bytes of the line, which has no newline there.
    InHeldPart {
        bytes: usize,
        is_open: bool,
    },
    /// All from here on is new.
    Beyond,
}

/// What the op's log lacks of an entry.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NewPart<'a> {
    pub bytes: &'a [u8],
    /// The engine has lost the rest of the op's last line, so that line must be ended first.
    pub starts_line: bool,
}

pub(crate) struct Overlap<C: Iterator<Item = Chunk>> {
    held: std::iter::Peekable<HeldLines<C>>,
    /// The time of the last chunk.
    held_until: Duration,
    /// An entry with a later time is known to be new.
    new_after: Duration,
    has_begun: bool,
    state: State,
}

impl<C: Iterator<Item = Chunk>> Overlap<C> {
    /// Starts a comparison with the op's log. `chunks` are all that the op's log holds of the stream.
    pub fn new(chunks: C, held_until: Duration, new_after: Option<Duration>) -> Self {
        Self {
            held: HeldLines { chunks, chunk: None, offset: 0 }.peekable(),
            held_until,
            new_after: new_after.unwrap_or(Duration::MAX),
            has_begun: false,
            state: State::AtLineStart,
        }
    }

    /// Whether nothing more of the op's log needs to be read.
    pub fn is_passed(&self) -> bool {
        self.held_until.is_zero() || matches!(self.state, State::Beyond)
    }

    /// Whether the op's log has `next` next, and has ended the line there with no newline, as at the end of a run.
    pub fn ends_line_after(&mut self, next: &[u8]) -> bool {
        match self.state {
            State::InHeldPart { bytes, is_open } => !is_open && bytes == next.len(),
            State::AtLineStart => self.held.peek().is_some_and(|line| !line.is_open && line.start == next),
            State::InHeldLine | State::Beyond => false,
        }
    }

    /// Takes each entry of the engine's log in turn. An entry is a line or a part of one.
    pub fn new_part<'a>(&mut self, time: Duration, entry: &'a [u8]) -> NewPart<'a> {
        let mut starts_line = false;
        if time > self.new_after && !matches!(self.state, State::Beyond) {
            self.state = State::Beyond;
            starts_line = true;
        }
        if matches!(self.state, State::AtLineStart) {
            self.state = self.find_line(time, entry);
            starts_line = matches!(self.state, State::Beyond);
        }
        let ends_line = entry.ends_with(b"\n");
        let known = match self.state {
            State::AtLineStart | State::Beyond => 0,
            State::InHeldLine => {
                self.state = if ends_line { State::AtLineStart } else { State::InHeldLine };
                entry.len()
            }
            State::InHeldPart { bytes, is_open } => {
                let known = bytes.min(entry.len() - usize::from(ends_line));
                self.state = match bytes - known {
                    left if left > 0 && !ends_line => State::InHeldPart { bytes: left, is_open },
                    _ if is_open => State::Beyond,
                    _ => State::AtLineStart,
                };
                if is_open { known } else { entry.len() }
            }
        };
        NewPart { bytes: entry.split_at(known).1, starts_line }
    }

    /// Passes over the held lines up to the one that begins with `entry`.
    fn find_line(&mut self, time: Duration, entry: &[u8]) -> State {
        let is_older = |line: &HeldLine| line.time + CLOCK_SLACK < time && !line.is_open;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if is_first || self.held.peek().is_some_and(|line| !line.agrees_with(entry)) {
            // The engine's log has lost these.
            while self.held.next_if(is_older).is_some() {}
        }
        let is_surely_held = time + CLOCK_SLACK < self.held_until && self.held.peek().is_some();
        let found = if is_surely_held {
            // A search that failed here would take all the rest for new.
            self.held.next_if(|line| line.agrees_with(entry))
        } else {
            self.held.find(|line| line.agrees_with(entry))
        };
        match found {
            Some(line) if !line.has_newline => State::InHeldPart { bytes: line.length, is_open: line.is_open },
            Some(_) => State::InHeldLine,
            None if is_surely_held => State::InHeldLine,
            None => State::Beyond,
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_job::state::Stream;
    use berth_store::log::Origin;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    type Timed = (Duration, Vec<u8>);

    fn at(milliseconds: usize, text: &str) -> Timed {
        (Duration::from_millis(milliseconds as u64), text.into())
    }

    /// What is added to a log that holds `held`. A `|` shows where its last line was ended.
    fn added(held: &[Timed], engines: &[Timed], new_after: Option<Duration>) -> String {
        let chunk = |(time, bytes): &Timed| Chunk {
            origin: Origin::default(),
            stream: Stream::Stdout,
            time: *time,
            bytes: bytes.clone(),
        };
        let (held_until, last) = held.last().cloned().unwrap_or_default();
        let is_open = last.last().is_some_and(|byte| *byte != b'\n');
        let mut overlap = Overlap::new(held.iter().map(chunk), held_until, new_after);
        let mut added = Vec::new();
        for (time, entry) in engines {
            let NewPart { bytes, starts_line } = overlap.new_part(*time, entry);
            added.extend((starts_line && is_open).then_some(b'|'));
            added.extend(bytes);
        }
        String::from_utf8(added).unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_whole_log_that_comes_again_is_neither_lost_nor_doubled(
            text in "[ab\n]{0,40}",
            had: usize,
            chunk_bytes in 1..9_usize,
            entry_bytes in 1..9_usize,
        ) {
            let (held, rest) = text.split_at(had % (text.len() + 1));
            let timed = |bytes: &[u8]| (Duration::ZERO, bytes.to_vec());
            let held = Vec::from_iter(held.as_bytes().chunks(chunk_bytes).map(timed));
            let entries = text.split_inclusive('\n').flat_map(|line| line.as_bytes().chunks(entry_bytes));
            prop_assert_eq!(added(&held, &Vec::from_iter(entries.map(timed)), None), rest);
        }

        #[test]
        fn what_the_engine_has_lost_of_the_held_lines_costs_no_new_one(
            is_kept in prop::collection::vec(prop::bool::weighted(0.8), 1..60),
            rotated in 0..60_usize,
            interval in 0..900_usize,
        ) {
            let line = |number: usize| at(number * interval, &format!("{number}\n"));
            let held = Vec::from_iter((0..is_kept.len()).map(line));
            let kept = (rotated..is_kept.len()).filter(|number| is_kept[*number]);
            let entries = Vec::from_iter(kept.chain(60..63).map(line));
            prop_assert_eq!(added(&held, &entries, None), "60\n61\n62\n");
        }
    }

    #[test]
    fn equal_lines_are_counted() {
        let ticks = |count| Vec::from_iter((0..count).map(|number| at(number * 1000, "tick\n")));
        assert_eq!(added(&ticks(20), &ticks(23), None), "tick\n".repeat(3));
    }

    #[test]
    fn after_a_restart_even_an_equal_line_is_new() {
        let held = [at(0, "tick\n"), at(10, "tick\n")];
        let entries = [at(0, "tick\n"), at(900, "tick\n")];
        assert_eq!(added(&held, &entries, Some(Duration::from_millis(20))), "tick\n");
    }

    #[test]
    fn a_line_whose_start_the_engine_lost_is_not_joined_to_the_last() {
        assert_eq!(added(&[at(0, "one\nha")], &[at(0, "one\n"), at(900, "lf\n")], None), "|lf\n");
    }

    #[test]
    fn a_bar_that_ends_long_after_its_last_held_form_goes_on() {
        assert_eq!(added(&[at(0, "\r1%")], &[at(60_000, "\r1%\r2%\n")], None), "\r2%\n");
    }

    #[test]
    fn replaced_bytes_and_a_run_that_ended_within_a_line_change_nothing() {
        let held = [(Duration::ZERO, b"\xFFa\nend".to_vec()), at(0, ""), at(0, "again\n")];
        let entries = [at(0, "\u{FFFD}a\n"), at(0, "end"), at(0, "again\n"), at(0, "new\n")];
        assert_eq!(added(&held, &entries, None), "new\n");
    }
}
