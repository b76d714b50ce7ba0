//! What a running container has used.

use std::time::Duration;

use http::Method;
use serde_json::Value;

use crate::connect::{items, text};
use crate::{Engine, Result};

/// A container's resource usage. Sizes are in bytes. CPU time, disk and network are totals since the container's start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub cpu: Duration,
    pub memory: u64,
    pub memory_limit: u64,
    /// A count of its processes and threads.
    pub processes: u64,
    pub read: u64,
    pub written: u64,
    pub received: u64,
    pub sent: u64,
}

impl Engine {
    pub async fn usage(&self, id: &str) -> Result<Usage> {
        let stats = self.call(Method::GET, &format!("/containers/{id}/stats?stream=false&one-shot=true"), None).await?;
        let number = |value: &Value, pointer: &str| value.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let of_disks = |deed: &str| {
            let entries = items(&stats, "/blkio_stats/io_service_bytes_recursive");
            entries
                .filter(|it| text(it, "/op").is_some_and(|op| op.eq_ignore_ascii_case(deed)))
                .map(|it| number(it, "/value"))
                .sum()
        };
        let networks = || stats.get("networks").and_then(Value::as_object).into_iter().flat_map(|all| all.values());
        // As `docker stats` does, this leaves out file pages that the kernel can drop.
        let droppable =
            ["total_inactive_file", "inactive_file"].map(|key| number(&stats, &format!("/memory_stats/stats/{key}")));
        Ok(Usage {
            cpu: Duration::from_nanos(number(&stats, "/cpu_stats/cpu_usage/total_usage")),
            memory: number(&stats, "/memory_stats/usage").saturating_sub(droppable.into_iter().max().unwrap_or(0)),
            memory_limit: number(&stats, "/memory_stats/limit"),
            processes: number(&stats, "/pids_stats/current"),
            read: of_disks("read"),
            written: of_disks("write"),
            received: networks().map(|network| number(network, "/rx_bytes")).sum(),
            sent: networks().map(|network| number(network, "/tx_bytes")).sum(),
        })
    }
}
