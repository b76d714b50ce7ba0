//! Chooses GPUs for what a job asks. Nothing here does I/O.

use berth_engine::gpu::Gpu;
use berth_sandbox::{Gpus, Needs};

/// What one op asks, or a whole job of all its GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct GpuDemand {
    /// How many GPUs are needed. `None` takes all that the job holds.
    pub count: Option<usize>,
    /// The memory, in MiB, that those GPUs must have together.
    pub mebibytes: u64,
}

/// A GPU's memory in MiB, rounded up to its advertised size.
/// A card reports a little less than the size that it is sold by, and that jobs ask for: 24,564 MiB for 24 GiB.
pub(crate) fn nominal_mebibytes(gpu: &Gpu) -> u64 {
    let rounded = gpu.mebibytes.next_multiple_of(1024);
    if rounded - gpu.mebibytes <= rounded / 100 { rounded } else { gpu.mebibytes }
}

pub(crate) fn total_mebibytes(gpus: &[Gpu]) -> u64 {
    gpus.iter().map(nominal_mebibytes).sum()
}

/// Sorts GPUs by memory, smallest first. Equal ones keep their order.
pub(crate) fn by_size(mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    gpus.sort_by_key(nominal_mebibytes);
    gpus
}

impl GpuDemand {
    pub fn of(needs: &Needs) -> Option<Self> {
        let count = match needs.gpus.as_ref()?.need {
            Gpus::All => None,
            Gpus::Count(0) => return None,
            Gpus::Count(count) => Some(count as usize),
        };
        Some(Self { count, mebibytes: needs.gpu_memory.as_ref().map_or(0, |memory| memory.need) })
    }

    /// The GPUs of `held`, which is sorted by size, that this demand gets: the largest, or all if there are too few.
    pub fn share(self, held: &[Gpu]) -> &[Gpu] {
        held.get(held.len().saturating_sub(self.count.unwrap_or(usize::MAX))..).unwrap_or_default()
    }

    pub(crate) fn is_met_by(self, held: &[Gpu]) -> bool {
        held.len() >= self.count.unwrap_or(1) && total_mebibytes(self.share(held)) >= self.mebibytes
    }
}

/// The fewest and smallest of `free`, which is sorted by size, that meet every demand and number within `sizes`.
pub fn choose<'a>(free: &'a [Gpu], demands: &[GpuDemand], sizes: std::ops::RangeInclusive<usize>) -> Option<&'a [Gpu]> {
    let mut candidates = sizes.filter(|size| *size > 0).flat_map(|size| free.windows(size));
    candidates.find(|gpus| demands.iter().all(|demand| demand.is_met_by(gpus)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn gpus(sizes: &[u64]) -> Vec<Gpu> {
        by_size(sizes.iter().map(|&mebibytes| Gpu { mebibytes, ..Gpu::default() }).collect())
    }

    #[test]
    fn a_card_counts_as_the_size_that_it_is_sold_by() {
        let sizes = [8188, 24_564, 81_559, 24_576, 23_034, 0].map(|size| total_mebibytes(&gpus(&[size])));
        assert_eq!(sizes, [8192, 24_576, 81_920, 24_576, 23_034, 0]);
    }

    #[test]
    fn large_cards_are_left_for_those_who_need_them() {
        let free = gpus(&[81_920, 8192, 24_576]);
        let chosen = |mebibytes| choose(&free, &[GpuDemand { count: None, mebibytes }], 1..=3).map(total_mebibytes);
        assert_eq!([0, 9000, 90_000, 200_000].map(chosen), [Some(8192), Some(24_576), Some(106_496), None]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_choice_is_found_whenever_any_subset_would_do_and_none_is_smaller(
            sizes in prop::collection::vec(1..40_u64, 0..7),
            demands in prop::collection::vec((prop::option::of(1..4_usize), 0..90_u64), 1..4),
        ) {
            let free = gpus(&sizes);
            let demands: Vec<GpuDemand> = demands.into_iter().map(|(count, mebibytes)| GpuDemand { count, mebibytes }).collect();
            let subset = |mask: usize| -> Vec<Gpu> { (0..free.len()).filter(|at| mask >> at & 1 == 1).map(|at| free[at].clone()).collect() };
            let fitting = (0..1 << free.len()).map(subset).filter(|held| demands.iter().all(|it| it.is_met_by(held)));
            let fewest = fitting.map(|held| held.len()).min();
            prop_assert_eq!(choose(&free, &demands, 1..=free.len()).map(<[Gpu]>::len), fewest);
        }
    }
}
