//! One pattern's matches, within a budget of memory. The newest stay, since a job's answer comes last.

use std::collections::VecDeque;

use berth_job::results::{Match, Matcher};

#[derive(Default)]
pub(super) struct Matches {
    kept: VecDeque<Match>,
    /// How many values one match has: the whole of it, and then its groups.
    width: usize,
    bytes: u64,
    dropped: usize,
}

/// An upper bound on the bytes that a value takes, both in memory and as JSON.
fn cost(found: &Match) -> u64 {
    let as_json = |byte: u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    size_of::<Match>() as u64 + found.iter().flat_map(|text| text.bytes()).map(as_json).sum::<u64>()
}

impl Matches {
    pub fn add(&mut self, matcher: &Matcher, entry: &str, max_bytes: u64) {
        let mut found = Vec::new();
        matcher.apply(entry, &mut found);
        self.width = self.width.max(found.len());
        self.bytes += found.iter().map(cost).sum::<u64>();
        self.kept.extend(found);
        self.shrink_to(max_bytes);
    }

    /// Drops the oldest matches until the rest fit.
    /// A match and its groups stay or go together, so positions keep their meaning.
    fn shrink_to(&mut self, max_bytes: u64) {
        while self.bytes > max_bytes {
            self.bytes -= self.kept.drain(..self.width).map(|old| cost(&old)).sum::<u64>();
            self.dropped += 1;
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The values that fit in `max_bytes`, and how many matches were dropped.
    pub fn finish(mut self, max_bytes: u64) -> (Vec<Match>, usize) {
        self.shrink_to(max_bytes);
        (self.kept.into(), self.dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_matches_go_with_their_groups() {
        let matcher = Matcher::new("n=(\\d)").unwrap();
        let mut matches = Matches::default();
        ["n=1", "n=2", "none", "n=3"].iter().for_each(|entry| matches.add(&matcher, entry, 110));
        assert_eq!(matches.finish(110), (["n=2", "2", "n=3", "3"].map(|text| Some(text.to_owned())).into(), 1));
    }
}
