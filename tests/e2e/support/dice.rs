//! Seeded chance, and the number of rounds, for the tests that `cargo xtask soak` runs at length.

use std::time::Duration;

/// What `variable` says, or else `usual`.
pub fn rounds(variable: &str, usual: usize) -> usize {
    std::env::var(variable).map_or(usual, |number| number.parse().unwrap())
}

pub struct Dice(pub u64);

impl Dice {
    /// With the seed in `BERTH_TEST_SEED`, or else a fixed one.
    pub fn seeded() -> Self {
        Self(std::env::var("BERTH_TEST_SEED").map_or(6, |seed| seed.parse().unwrap()))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(self.0 >> 33).unwrap() % limit
    }

    pub fn part_of(&mut self, span: Duration) -> Duration {
        span * u32::try_from(self.below(1000)).unwrap() / 1000
    }
}
