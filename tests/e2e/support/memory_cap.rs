//! A cgroup in which the kernel kills a program that takes too much memory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::Node;

pub struct MemoryCap(PathBuf);

impl MemoryCap {
    pub fn new(name: &str, mebibytes: u64) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (parent, limit) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        // The name is random, since a run that is killed leaves its cgroup, and the next run has the same process id.
        let folder = tempfile::TempDir::with_prefix_in(format!("berth-{name}-"), parent).unwrap().keep();
        fs::write(folder.join(limit), (mebibytes << 20).to_string()).unwrap();
        Self(folder)
    }

    /// A `berth` that runs under the cap, with all that it starts.
    pub fn command(&self, node: &Node, args: &[&str]) -> Command {
        let mut command = node.program("sh");
        command.args(["-ec", r#"echo $$ > "$0"; exec "$@""#]).arg(self.0.join("cgroup.procs"));
        command.arg(env!("CARGO_BIN_EXE_berth")).args(args);
        command
    }
}

impl Drop for MemoryCap {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}
