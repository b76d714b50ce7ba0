//! How busy the whole machine has been lately.

use std::collections::VecDeque;
use std::fs::read_to_string;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_job::units::now_ms;
use serde::Serialize;

use super::Daemon;
use crate::locked;

const INTERVAL: Duration = Duration::from_secs(5);
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
/// An hour.
const MOST_READINGS: usize = 720;

pub(super) type Readings = Mutex<VecDeque<Reading>>;

/// Memory is in bytes.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    time: i64,
    cpu_percent: f64,
    memory_used: u64,
    memory_total: u64,
    gpus: Vec<GpuReading>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GpuReading {
    pub uuid: String,
    name: String,
    pub percent: u32,
    pub memory_used: u64,
    memory_total: u64,
}

/// The ticks that all cores have been busy, and all their ticks, from `/proc/stat`.
fn cpu_ticks(stat: &str) -> (u64, u64) {
    let ticks = stat.split_whitespace().skip(1).take(8).map_while(|word| word.parse::<u64>().ok());
    // The fourth and fifth are idle time, and waiting for a disk.
    ticks.enumerate().fold((0, 0), |(busy, all), (at, it)| (busy + if matches!(at, 3 | 4) { 0 } else { it }, all + it))
}

fn bytes_of(meminfo: &str, key: &str) -> u64 {
    let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0_u64).saturating_mul(1024)
}

impl Daemon {
    /// Oldest first.
    pub fn usage_since(&self, time: i64) -> Vec<Reading> {
        locked(&self.readings).iter().filter(|reading| reading.time > time).cloned().collect()
    }

    pub(super) async fn read_gpus(&self) -> Vec<GpuReading> {
        let node = self.node();
        let read = |gpu: &berth_engine::gpu::Gpu| {
            let (used, uuid, name) = (self.gpu_meter()?.whole(&gpu.uuid)?, gpu.uuid.clone(), gpu.name.clone());
            Some(GpuReading {
                uuid,
                name,
                percent: used.percent,
                memory_used: used.memory,
                memory_total: used.memory_limit,
            })
        };
        match &node.gpus().await.gpus[..] {
            [] => Vec::new(),
            gpus => tokio::task::block_in_place(|| gpus.iter().filter_map(read).collect()),
        }
    }

    pub(super) async fn watch_usage(self: Arc<Self>) {
        let ticks = || cpu_ticks(&read_to_string("/proc/stat").unwrap_or_default());
        let (mut before, mut pause) = (ticks(), FIRST_INTERVAL);
        loop {
            tokio::time::sleep(std::mem::replace(&mut pause, INTERVAL)).await;
            let (now, memory) = (ticks(), read_to_string("/proc/meminfo").unwrap_or_default());
            let (busy, all) = (now.0.saturating_sub(before.0), now.1.saturating_sub(before.1).max(1));
            let (memory_total, gpus) = (bytes_of(&memory, "MemTotal:"), self.read_gpus().await);
            let memory_used = memory_total.saturating_sub(bytes_of(&memory, "MemAvailable:"));
            let cpu_percent = (busy.min(all) * 1000 / all) as f64 / 10.0;
            let mut readings = locked(&self.readings);
            if readings.len() == MOST_READINGS {
                readings.pop_front();
            }
            readings.push_back(Reading { time: now_ms(), cpu_percent, memory_used, memory_total, gpus });
            before = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_figures_are_read() {
        assert_eq!(cpu_ticks("cpu  10 1 5 80 4 0 2 3 7 0\ncpu0 1 1 1 1"), (21, 105));
        assert_eq!(bytes_of("MemTotal:  8 kB\nMemAvailable:   2 kB\n", "MemAvailable:"), 2048);
    }
}
