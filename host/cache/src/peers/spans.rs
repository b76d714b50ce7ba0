//! The parts of a file that have been written.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each run of bytes, by its start. No two runs touch.
#[derive(Default)]
pub(super) struct Spans(BTreeMap<u64, u64>);

impl Spans {
    pub fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back().filter(|run| *run.1 >= start) {
            self.0.remove(&other_start);
            start = start.min(other_start);
            end = end.max(other_end);
        }
        self.0.insert(start, end);
    }

    /// The first byte from `position` on that has not been written.
    pub fn first_gap(&self, position: u64) -> u64 {
        self.0.range(..=position).next_back().map_or(position, |(_, end)| position.max(*end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_written_bytes_count(writes in prop::collection::vec((0..60_u64, 0..9_u64), 0..20)) {
            let writes = Vec::from_iter(writes.into_iter().map(|(start, length)| start..start + length));
            let mut spans = Spans::default();
            writes.iter().for_each(|write| spans.add(write.clone()));
            for position in 0..70 {
                let gap = (position..).find(|byte| !writes.iter().any(|write| write.contains(byte)));
                prop_assert_eq!(Some(spans.first_gap(position)), gap);
            }
        }
    }
}
