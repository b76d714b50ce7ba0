//! What the daemon does between jobs: sweeping, fetching what is required, and forgetting old jobs.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Daemon;
use crate::{Events, Node, NodeError};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// Jobs that end together are tidied up after together.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// Whoever follows a job has this long after its end to read the result, whatever `keep-jobs` says.
const TIME_TO_READ: Duration = Duration::from_secs(10);

impl Daemon {
    pub(super) async fn do_chores(self: Arc<Self>) {
        let (mut last_sweep, mut last_node, mut was_woken) = (None::<Instant>, std::sync::Weak::new(), true);
        loop {
            let node = self.node();
            if !std::mem::replace(&mut last_node, Arc::downgrade(&node)).ptr_eq(&last_node) {
                tokio::spawn(fetch_required(node.clone()));
            }
            if last_sweep.is_none_or(|last| last.elapsed() >= SWEEP_INTERVAL) {
                last_sweep = Some(Instant::now());
                let swept = async { node.sweep().await.and(node.sweep_volumes().await) };
                swept.await.unwrap_or_else(|cause| tracing::warn!("cannot sweep: {cause}"));
            }
            let forgotten =
                tokio::task::block_in_place(|| self.forget_old_jobs(&node).and_then(|()| self.forget_plugins()));
            forgotten.unwrap_or_else(|cause| tracing::warn!("cannot remove old jobs: {cause}"));
            let longest_wait = node.config.serve.keep.0.min(if was_woken { TIME_TO_READ } else { SWEEP_INTERVAL });
            drop(node);
            tokio::time::sleep(LEAST_PAUSE).await;
            was_woken = tokio::time::timeout(longest_wait, self.untidy.notified()).await.is_ok();
        }
    }

    /// The folder goes first, so that none is ever left without its row.
    fn forget_old_jobs(&self, node: &Node) -> Result<(), NodeError> {
        let settings = &node.config.serve;
        let clock = node.store.clock()?;
        let kept_since = clock.time_ago(settings.keep.0);
        loop {
            let mut jobs = node.store.outdated_orders(kept_since, settings.keep_jobs, clock.time_ago(TIME_TO_READ))?;
            jobs.retain(|job| match self.live(job).is_none().then(|| std::fs::remove_dir_all(node.home.job(job))) {
                Some(Err(cause)) => cause.kind() == ErrorKind::NotFound,
                removed => removed.is_some(),
            });
            if jobs.is_empty() {
                return Ok(());
            }
            node.store.forget_jobs(&jobs)?;
        }
    }

    /// A copy that a reload has just made is young, and not yet among the node's.
    fn forget_plugins(&self) -> Result<(), NodeError> {
        let node = self.node();
        let wanted =
            [node.store.pinned_digests()?, node.stock.plugins.pins().into_iter().map(|pin| pin.1).collect()].concat();
        for file in node.home.kept_plugins().read_dir().into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            let is_wanted = file.path().file_stem().is_some_and(|stem| wanted.iter().any(|digest| **digest == *stem));
            if !is_wanted && age.is_some_and(|age| age > SWEEP_INTERVAL) {
                std::fs::remove_file(file.path()).ok();
            }
        }
        Ok(())
    }
}

async fn fetch_required(node: Arc<Node>) {
    node.prefetch_required(&Events::logged()).await;
}
