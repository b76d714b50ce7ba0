//! One pattern's matches, within a budget of memory. The newest stay, since a job's answer comes last.

use std::collections::VecDeque;

use berth_job::results::{Match, Matcher};

#[derive(Default)]
pub(super) struct Matches {
    kept: VecDeque<Match>,
    bytes: usize,
    dropped: usize,
}

fn cost(found: &Match) -> usize {
    size_of::<Match>() + found.as_ref().map_or(0, String::len)
}

impl Matches {
    pub fn add(&mut self, matcher: &Matcher, entry: &str, most_bytes: usize) {
        let mut found = Vec::new();
        matcher.apply(entry, &mut found);
        // A match and its groups stay or go together, so positions keep their meaning.
        let width = found.len();
        self.bytes += found.iter().map(cost).sum::<usize>();
        self.kept.extend(found);
        while self.bytes > most_bytes {
            self.bytes -= self.kept.drain(..width).map(|old| cost(&old)).sum::<usize>();
            self.dropped += 1;
        }
    }

    /// What was kept, and how many matches were not.
    pub fn finish(self) -> (Vec<Match>, usize) {
        (self.kept.into(), self.dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_matches_go_with_their_groups() {
        let (matcher, mut matches) = (Matcher::new("n=(\\d)").unwrap(), Matches::default());
        ["n=1", "n=2", "none", "n=3"].iter().for_each(|entry| matches.add(&matcher, entry, 110));
        assert_eq!(matches.finish(), (["n=2", "2", "n=3", "3"].map(|text| Some(text.to_owned())).into(), 1));
    }
}
