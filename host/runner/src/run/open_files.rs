//! Notes which files of an op's outputs are being written while its container is stopped.
//!
//! A stop can end a process in the middle of a checkpoint, and that half must not replace a whole one in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_engine::ContainerFiles;
use berth_files::MAX_ENTRIES;
use berth_job::output::OutputStatus;

use super::host::OpHost;
use crate::Result;

/// How long the stop of a container waits for the first look at its files.
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The exit code after SIGKILL.
const KILLED: i32 = 137;

/// The files that are open for writing, by the position of their output.
type Look = BTreeMap<usize, BTreeSet<String>>;

#[derive(Default)]
pub(super) struct OpenFiles {
    before_the_stop: Look,
    last: Look,
}

impl OpenFiles {
    /// The files of one output that the container's end has cut short.
    pub fn unfinished(&self, position: usize, exit_code: Option<i32>) -> BTreeSet<String> {
        let mut open = self.last.get(&position).cloned().unwrap_or_default();
        if exit_code != Some(KILLED) {
            // A process that began a file after it was asked to stop has heard the signal, and ended in its own time.
            // An exit code says nothing of the older ones, since a shell may exit with 0 and take their writer with it.
            open.retain(|path| self.before_the_stop.get(&position).is_some_and(|before| before.contains(path)));
        }
        open
    }
}

struct Observer {
    files: ContainerFiles,
    /// Each output's position and absolute path.
    roots: Vec<(usize, String)>,
}

impl Observer {
    /// `None` if the op has no running container, or publishes nothing.
    async fn open(host: &OpHost) -> Option<Self> {
        let mut outputs = host.run.outputs_of(host.index);
        outputs.retain(|(_, output)| output.has_destination() && output.status == OutputStatus::Waiting);
        if outputs.is_empty() {
            return None;
        }
        let engine = &host.run.node.engine;
        let container = host.run.host_name(host.index);
        engine.find_container(&container).await.ok()?.filter(|it| it.life == berth_engine::Life::Running)?;
        let rules = engine.file_rules(&container).await.ok()?;
        let roots = outputs.iter().map(|(position, output)| (*position, rules.absolute(&output.path))).collect();
        Some(Self { files: ContainerFiles::open(engine, &container).await.ok()?, roots })
    }

    async fn look(&mut self) -> Result<Look> {
        let mut look = Look::new();
        for (position, root) in &self.roots {
            let files = self.files.survey(root, MAX_ENTRIES).await?.unwrap_or_default();
            look.insert(*position, files.into_iter().filter(|it| it.open_for_write).map(|it| it.path).collect());
        }
        Ok(look)
    }
}

/// Runs `stop`, and looks at the op's files before and meanwhile.
pub(super) async fn watch_during(host: &OpHost, stop: impl Future<Output = ()>) -> OpenFiles {
    let first_look = async {
        let mut observer = Observer::open(host).await?;
        Some((observer.look().await.ok()?, observer))
    };
    let first_look = host.run.control.no_delivery.run_until_cancelled(first_look);
    let Ok(Some(Some((look, mut observer)))) = tokio::time::timeout(FIRST_LOOK_TIMEOUT, first_look).await else {
        stop.await;
        return OpenFiles::default();
    };
    let mut open = OpenFiles { before_the_stop: look.clone(), last: look };
    let looking = async {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // A look fails once the container has ended.
            let Ok(look) = observer.look().await else { return std::future::pending().await };
            open.last = look;
        }
    };
    tokio::select! { () = stop => {}, () = looking => {} }
    open
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_begun_after_the_stop_is_cut_short_only_by_a_kill() {
        let look = |paths: &[&str]| Look::from([(0, paths.iter().map(|path| path.to_string()).collect())]);
        let open = OpenFiles { before_the_stop: look(&["closed", "old"]), last: look(&["new", "old"]) };
        let unfinished = |code| Vec::from_iter(open.unfinished(0, Some(code)));
        assert_eq!(unfinished(137), ["new", "old"]);
        assert_eq!(unfinished(143), ["old"]);
        assert_eq!(unfinished(0), ["old"]);
    }
}
