//! Tells the entries of one stream of an engine's log that have been read before from those that have not.
//!
//! Entries come again in two ways. The log is read once more whenever a read ends. And Docker, while it is followed,
//! sends a file that it has just rotated to a second time.

use std::ops::Range;
use std::time::Duration;

/// The last entry that was read. Times are the engine's.
#[derive(Default)]
pub(crate) struct Cursor {
    time: Duration,
    /// How many entries have had that time.
    count: usize,
    /// The first entry with that time, if it was a whole line.
    first_line: Vec<u8>,
    /// How many entries with that time have yet to come again. `None` while entries are new.
    to_pass: Option<usize>,
    has_clock_gone_back: bool,
}

impl Cursor {
    /// The time of the last entry that was read, or zero before the first.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// Whether an entry has had an earlier time than the one before it.
    pub fn has_clock_gone_back(&self) -> bool {
        self.has_clock_gone_back
    }

    /// Prepares to skip the entries that have been read already. Call it before each read.
    pub fn rewind(&mut self) {
        self.to_pass = Some(self.count);
    }

    /// Rewinds if Docker has begun to send entries again.
    /// Call it before [`Cursor::advance`] for an entry from Docker. `read` is from the start of this read until now.
    pub fn notice_repeat(&mut self, time: Duration, entry: &[u8], read: &Range<Duration>) {
        // If the last entry lies in the future, it is the clock that went back and not the log.
        let went_back = time < self.time && time >= read.start && self.time <= read.end;
        // Docker's times are so fine that only the parts of one line share one.
        let is_same = time == self.time && self.count == 1 && entry == self.first_line;
        if went_back || is_same {
            self.rewind();
        }
    }

    /// Whether the next entry has not been read before.
    pub fn advance(&mut self, time: Duration, entry: &[u8]) -> bool {
        match &mut self.to_pass {
            Some(_) if time < self.time => return false,
            // An entry from before the clock went back, since the last one has not come again yet.
            Some(1..) if time > self.time && self.has_clock_gone_back => return false,
            Some(left @ 1..) if time == self.time => {
                *left -= 1;
                return false;
            }
            _ => self.to_pass = None,
        }
        self.has_clock_gone_back |= time < self.time;
        if time != self.time {
            self.time = time;
            self.count = 0;
            self.first_line.clear();
            self.first_line.extend(Some(entry).filter(|entry| entry.ends_with(b"\n")).unwrap_or_default());
        }
        self.count += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 100;

    /// The new ones among entries with these times, which are parts of lines unless `entry` is a line.
    fn read(cursor: &mut Cursor, began: u64, entry: &[u8], times: &[u64]) -> Vec<u64> {
        cursor.rewind();
        let is_new = |time: &u64| {
            let time = Duration::from_secs(*time);
            cursor.notice_repeat(time, entry, &(Duration::from_secs(began)..Duration::from_secs(NOW)));
            cursor.advance(time, entry)
        };
        times.iter().copied().filter(is_new).collect()
    }

    #[test]
    fn a_second_read_gives_only_what_the_first_did_not() {
        let cursor = &mut Cursor::default();
        assert_eq!(read(cursor, NOW, b"part", &[1, 2, 2]), [1, 2, 2]);
        assert_eq!(read(cursor, NOW, b"part", &[1, 2, 2, 2, 3]), [2, 3]);
        assert_eq!(read(cursor, NOW, b"part", &[3]), [0; 0]);
    }

    #[test]
    fn a_file_that_comes_twice_counts_once() {
        assert_eq!(read(&mut Cursor::default(), 0, b"line\n", &[1, 2, 3, 2, 3, 4, 4, 5]), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn a_clock_that_is_set_back_costs_no_line() {
        let cursor = &mut Cursor::default();
        assert_eq!(read(cursor, 50, b"line\n", &[8, 9, 3, 4]), [8, 9, 3, 4]);
        assert_eq!(read(cursor, 50, b"line\n", &[8, 9, 3, 4, 5]), [5]);
        assert_eq!(read(&mut Cursor::default(), 50, b"line\n", &[NOW + 9, NOW - 1, NOW]), [NOW + 9, NOW - 1, NOW]);
    }
}
