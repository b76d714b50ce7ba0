//! An amount of a machine's CPUs, memory and disk: what an op states, what a job reserves, or what a node has.

use serde::{Deserialize, Serialize};

/// An amount of CPUs, memory and disk. For an op or a job, 0 means that nothing is stated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Capacity {
    /// Thousandths of a CPU.
    pub millicpus: u64,
    /// Bytes of memory.
    pub memory: u64,
    /// Bytes of disk.
    pub disk: u64,
}

impl Capacity {
    /// The least memory that an engine will give a container.
    pub const MIN_MEMORY: u64 = 6 << 20;
    /// The smallest share of a CPU that the kernel can enforce.
    pub const MIN_MILLICPUS: u64 = 10;

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            millicpus: each(self.millicpus, other.millicpus),
            memory: each(self.memory, other.memory),
            disk: each(self.disk, other.disk),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// What is left of each after `other`, and never less than nothing.
    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    /// The larger of the two amounts, for each of CPUs, memory and disk.
    pub fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn cpus(self) -> f64 {
        self.millicpus as f64 / 1000.0
    }
}
