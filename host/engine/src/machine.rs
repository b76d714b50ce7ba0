//! The size of the machine that the engine runs on, and how much of it is free.

use std::fs::read_to_string;

/// The kernel's own default for `pid_max`, which stands in for a limit that cannot be read.
pub(crate) const DEFAULT_PID_MAX: u64 = 32_768;

/// What the engine's machine has in all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    pub cpus: u64,
    /// The memory, in bytes.
    pub memory: u64,
    /// The most processes and threads that its kernel allows.
    pub processes: u64,
}

/// What is in use on this machine now.
#[derive(Debug, Clone, Copy)]
pub struct MachineLoad {
    /// The bytes that could be had without swapping.
    pub available_memory: u64,
    /// The number of processes and threads.
    pub processes: u64,
}

/// The bytes of one line of `/proc/meminfo`.
fn bytes_of(meminfo: &str, key: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix(key))?;
    let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes.saturating_mul(1024))
}

fn kernel_limit(name: &str) -> Option<u64> {
    read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

impl Machine {
    /// The machine that this process runs on. Its own CPU quota does not count, since containers are not under that.
    pub fn local() -> Option<Self> {
        let stat = read_to_string("/proc/stat").ok()?;
        let is_core = |line: &&str| line.strip_prefix("cpu").is_some_and(|rest| !rest.starts_with(' '));
        Some(Self {
            cpus: stat.lines().filter(is_core).count() as u64,
            memory: bytes_of(&read_to_string("/proc/meminfo").ok()?, "MemTotal:")?,
            processes: ["pid_max", "threads-max"].into_iter().filter_map(kernel_limit).min().unwrap_or(DEFAULT_PID_MAX),
        })
    }
}

impl MachineLoad {
    pub fn read() -> Option<Self> {
        // The fourth field of the load average is `running/all`.
        let load = read_to_string("/proc/loadavg").ok()?;
        let (_, processes) = load.split_whitespace().nth(3)?.split_once('/')?;
        let available_memory = bytes_of(&read_to_string("/proc/meminfo").ok()?, "MemAvailable:")?;
        Some(Self { available_memory, processes: processes.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_figures_are_read_as_bytes() {
        assert_eq!(bytes_of("MemTotal:  8 kB\nMemAvailable:   2 kB\n", "MemAvailable:"), Some(2048));
    }
}
