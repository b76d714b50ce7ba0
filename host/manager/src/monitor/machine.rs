//! Keeps the host its reserve of memory and processes, which jobs that are each within their limits could take together.

use std::collections::BTreeMap;

use berth_engine::{MachineLoad, Usage};
use berth_job::state::EarlyEnd;
use berth_job::units::Size;
use berth_runner::{MachineLimits, Node};

use crate::Result;
use crate::roster::Roster;

/// Once half of a reserve is gone, stops the job that uses most, if that gives all of the reserve back.
pub(super) async fn guard_reserve(roster: &Roster) -> Result<()> {
    let node = roster.node();
    let Some(load) = node.engine.is_local().then(MachineLoad::read).flatten() else { return Ok(()) };
    let limits = MachineLimits(node.engine.machine().await?);
    let cause = if load.available_memory < limits.memory_reserve() / 2 {
        let mut unstated = usage_by_job(&node, |usage| usage.memory).await?;
        for (job, _, reservation) in node.store.reservations()? {
            unstated.entry(job).and_modify(|bytes| *bytes = bytes.saturating_sub(reservation.capacity.memory));
        }
        let largest = largest_from(unstated, limits.memory_reserve());
        largest.map(|(job, bytes)| (job, format!("memory, and it uses most beyond what it states, {}", Size(bytes))))
    } else if limits.0.processes.saturating_sub(load.processes) < limits.process_reserve() / 2 {
        let largest = largest_from(usage_by_job(&node, |usage| usage.processes).await?, limits.process_reserve());
        largest.map(|(job, count)| (job, format!("processes, and it has most, {count}")))
    } else {
        None
    };
    if let Some((job, cause)) = cause
        && let Some(active) = roster.get(&job)
    {
        active.control.fail(EarlyEnd::Overloaded, format!("the job was stopped: the machine is nearly out of {cause}"));
    }
    Ok(())
}

fn largest_from(amounts: BTreeMap<String, u64>, minimum: u64) -> Option<(String, u64)> {
    amounts.into_iter().max_by_key(|(_, amount)| *amount).filter(|(_, amount)| *amount >= minimum)
}

async fn usage_by_job(node: &Node, amount: fn(&Usage) -> u64) -> Result<BTreeMap<String, u64>> {
    let mut amounts = BTreeMap::new();
    for container in node.engine.owned_containers(None).await? {
        // A container that has just ended has no reading.
        if let Ok(usage) = node.engine.usage(&container.id).await {
            *amounts.entry(container.job).or_default() += amount(&usage);
        }
    }
    Ok(amounts)
}
