//! Divides one budget of bytes among the results of all of a job's ops.

use std::collections::BTreeMap;

use berth_store::Home;
use tokio::sync::{Mutex, MutexGuard, Semaphore};

pub(super) const MAX_JOB_BYTES: u64 = 64 << 20;
pub(super) const MAX_OP_BYTES: u64 = 16 << 20;
/// The bytes that are promised to the ops in equal parts, so that early ops cannot leave the last with nothing.
const PROMISED_BYTES: u64 = 16 << 20;
/// The job's share of the helpers that follow running ops.
const MAX_FOLLOWERS: usize = 2;

pub(crate) struct ResultBudget {
    home: Home,
    job: String,
    /// The size of the results of each op that asks for any.
    used: Mutex<BTreeMap<usize, u64>>,
    pub(super) followers: Semaphore,
}

/// One op's turn to write its results. Their size is counted when it ends.
pub(super) struct BudgetTurn<'a> {
    budget: &'a ResultBudget,
    op: usize,
    used: MutexGuard<'a, BTreeMap<usize, u64>>,
}

impl ResultBudget {
    /// Makes a job's budget. `ops` are the positions of the ops that ask for results.
    pub fn new(home: &Home, job: &str, ops: impl Iterator<Item = usize>) -> Self {
        let used = Mutex::new(ops.map(|op| (op, home.results_bytes(job, op))).collect());
        Self { home: home.clone(), job: job.into(), used, followers: Semaphore::new(MAX_FOLLOWERS) }
    }

    pub(super) async fn take_turn(&self, op: usize) -> BudgetTurn<'_> {
        BudgetTurn { budget: self, op, used: self.used.lock().await }
    }
}

fn allowance(used: &BTreeMap<usize, u64>, op: usize) -> u64 {
    let promised = PROMISED_BYTES / used.len().max(1) as u64;
    let of_others: u64 = used.iter().filter(|(other, _)| **other != op).map(|(_, bytes)| promised.max(*bytes)).sum();
    MAX_JOB_BYTES.saturating_sub(of_others).clamp(promised, MAX_OP_BYTES)
}

impl BudgetTurn<'_> {
    /// The bytes that this op's results may take.
    pub fn allowance(&self) -> u64 {
        allowance(&self.used, self.op)
    }
}

impl Drop for BudgetTurn<'_> {
    fn drop(&mut self) {
        self.used.insert(self.op, self.budget.home.results_bytes(&self.budget.job, self.op));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_ops_stay_within_the_budget_and_leave_the_last_its_part() {
        let mut used: BTreeMap<usize, u64> = (0..128).map(|op| (op, 0)).collect();
        for op in 0..128 {
            used.insert(op, allowance(&used, op));
        }
        assert_eq!([used[&0], used[&127], used.values().sum()], [MAX_OP_BYTES, 128 << 10, MAX_JOB_BYTES]);
    }
}
