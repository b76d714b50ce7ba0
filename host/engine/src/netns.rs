//! Whether the engine makes its bridges in this process's network namespace.

use std::fs::{read_dir, read_link};
use std::path::Path;

use crate::{Engine, Kind, Network};

/// Whether most threads of `process`, a folder of `/proc`, are in `namespace`. `None` if none of them can be read.
///
/// Podman moves a thread into each namespace that it makes. If that is its main thread, which `/proc/PID/ns` shows,
/// the thread stays there for good. So no single thread speaks for the process.
fn runs_in(process: &Path, namespace: &Path) -> Option<bool> {
    let threads = read_dir(process.join("task")).ok()?.flatten();
    let namespaces = threads.filter_map(|thread| read_link(thread.path().join("ns/net")).ok());
    let (inside, outside): (Vec<_>, Vec<_>) = namespaces.partition(|it| it == namespace);
    (!inside.is_empty() || !outside.is_empty()).then_some(inside.len() > outside.len())
}

impl Engine {
    pub(crate) fn shares_our_interfaces(&self, network: &Network) -> bool {
        if self.kind == Kind::Docker {
            return Path::new("/proc/sys/net/ipv4/conf").join(&network.name).exists();
        }
        // Podman makes the bridge only when a container starts, so its own namespace is compared.
        let pid = self.peer.filter(|peer| peer.uid() == 0).and_then(|peer| peer.pid()).filter(|pid| *pid > 0);
        let (Some(pid), Ok(ours)) = (pid, read_link("/proc/self/ns/net")) else { return false };
        // Only root can read the links of root's threads.
        runs_in(&Path::new("/proc").join(pid.to_string()), &ours).unwrap_or(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "net:[1]";
    const OTHER: &str = "net:[2]";

    /// Asks about a process whose threads, the main one first, are in these namespaces.
    fn runs_in_ours(namespaces: &[&str]) -> Option<bool> {
        let process = tempfile::tempdir().unwrap();
        for (thread, namespace) in namespaces.iter().enumerate() {
            let folder = process.path().join(format!("task/{thread}/ns"));
            std::fs::create_dir_all(&folder).unwrap();
            std::os::unix::fs::symlink(namespace, folder.join("net")).unwrap();
        }
        runs_in(process.path(), Path::new(OURS))
    }

    #[test]
    fn a_main_thread_that_was_left_in_a_containers_namespace_does_not_speak_for_the_engine() {
        assert_eq!(runs_in_ours(&[OTHER, OURS, OURS]), Some(true));
        assert_eq!(runs_in_ours(&[OURS, OTHER, OTHER]), Some(false));
        assert_eq!(runs_in_ours(&[]), None);
    }
}
