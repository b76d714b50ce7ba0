//! What a node does between jobs: it sweeps up after dead processes, fetches what is required, and removes old jobs.

use std::io::ErrorKind;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use berth_runner::{Events, Node, prefetch_required};
use berth_store::{JobOrigin, Retention};

use crate::Result;
use crate::roster::Roster;

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// The least pause between rounds of upkeep, so that jobs that end together are tidied up after together.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Whoever follows a job has this long after its end to read the result, whatever `keep-jobs` says.
const TIME_TO_READ: Duration = Duration::from_secs(10);

/// How many ended replicas are kept unless `keep-jobs` says. Each wake of a service makes one.
const MAX_ENDED_REPLICAS: u32 = 1000;

/// The upkeep of a process that stays. It never ends.
pub(crate) async fn run(roster: Arc<Roster>) {
    let mut last_sweep = None::<Instant>;
    let mut last_node = Weak::new();
    let mut was_woken = true;
    loop {
        let node = roster.node();
        if !last_node.ptr_eq(&Arc::downgrade(&node)) {
            last_node = Arc::downgrade(&node);
            let node = node.clone();
            tokio::spawn(async move { prefetch_required(&node, &Events::logged()).await });
        }
        if last_sweep.is_none_or(|last| last.elapsed() >= SWEEP_INTERVAL) {
            last_sweep = Some(Instant::now());
            let swept = async { node.cleaner.sweep().await.and(node.cleaner.sweep_volumes().await) };
            swept.await.unwrap_or_else(|cause| tracing::warn!("cannot sweep: {cause}"));
        }
        let removed = tokio::task::block_in_place(|| {
            remove_old_jobs(&roster, &node)?;
            if roster.is_daemon() { remove_old_plugins(&roster) } else { Ok(()) }
        });
        removed.unwrap_or_else(|cause| tracing::warn!("cannot remove old jobs: {cause}"));
        let max_wait = node.config.serve.keep.0.min(if was_woken { TIME_TO_READ } else { SWEEP_INTERVAL });
        drop(node);
        tokio::time::sleep(MIN_PAUSE).await;
        was_woken = tokio::time::timeout(max_wait, roster.untidy.notified()).await.is_ok();
    }
}

/// The upkeep of a process that runs one job, and tells `events` of any trouble.
pub(crate) async fn run_once(roster: &Roster, events: &Events, stopped: impl Future<Output = ()>) {
    let node = roster.node();
    let fetching = async {
        tokio::select! { () = prefetch_required(&node, events) => {}, () = stopped => {} }
    };
    let tidying = async {
        for job in node.cleaner.sweep().await? {
            events.warn(None, format!("cleaned up after job {job}, whose process died"));
        }
        tokio::task::block_in_place(|| remove_old_jobs(roster, &node))
    };
    if let (Err(cause), ()) = tokio::join!(tidying, fetching) {
        events.warn(None, format!("cannot clean up after earlier jobs: {cause}"));
    }
}

/// Removes the jobs that have been kept for long enough. Blocks.
fn remove_old_jobs(roster: &Roster, node: &Node) -> Result<()> {
    let config = &node.config;
    let clock = node.store.clock()?;
    let spared_since = clock.time_ago(TIME_TO_READ);
    let retention =
        |origin, keep, max_count| Retention { origin, finished_before: clock.time_ago(keep), max_count, spared_since };
    // The process that ran a job of `berth run` reads it once more after its end, and may be another.
    let mut retentions = vec![
        retention(JobOrigin::Run, config.serve.keep.0.max(TIME_TO_READ), None),
        retention(JobOrigin::Source, config.work.keep.0, None),
        retention(JobOrigin::Doctor, Duration::ZERO, None),
        retention(JobOrigin::Tunnel, Duration::ZERO, None),
    ];
    if roster.is_daemon() {
        retentions.push(retention(JobOrigin::Api, config.serve.keep.0, config.serve.keep_jobs));
        let max_replicas = config.serve.keep_jobs.unwrap_or(MAX_ENDED_REPLICAS);
        retentions.push(retention(JobOrigin::Service, config.serve.keep.0, Some(max_replicas)));
    }
    for retention in retentions {
        loop {
            let mut jobs = node.store.expired_jobs(&retention)?;
            jobs.retain(|job| roster.get(job).is_none() && remove_folder(node, job));
            if jobs.is_empty() {
                break;
            }
            node.store.forget_jobs(&jobs)?;
        }
    }
    for job in node.store.assignments_settled_before(clock.time_ago(config.work.keep.0))? {
        berth_cache::remove_tree(&node.artifacts.cache.task_of(&job)).ok();
        node.store.forget_assignment(&job)?;
    }
    Ok(())
}

/// Removes a job's folders and held containers, and returns whether they are gone.
/// They go before the row, so that no folder is left without one.
fn remove_folder(node: &Node, job: &str) -> bool {
    if let Err(cause) = tokio::runtime::Handle::current().block_on(node.cleaner.remove_held_outputs(job)) {
        tracing::warn!(job, "cannot remove the container that holds its outputs: {cause}");
        return false;
    }
    let remove = |folder| std::fs::remove_dir_all(folder).err().is_none_or(|cause| cause.kind() == ErrorKind::NotFound);
    remove(node.home.outputs(job)) && remove(node.home.job(job))
}

/// Removes the kept components that no job needs. A young one is spared, since a reload may just have made it. Blocks.
fn remove_old_plugins(roster: &Roster) -> Result<()> {
    let node = roster.node();
    let mut wanted = node.store.pinned_digests()?;
    for node in roster.all().iter().map(|job| &job.node).chain([&node]) {
        wanted.extend(node.plugins.pins().into_iter().map(|(_, digest)| digest));
    }
    for file in node.home.kept_plugins().read_dir().into_iter().flatten().flatten() {
        let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_wanted = file.path().file_stem().is_some_and(|stem| wanted.iter().any(|digest| **digest == *stem));
        if !is_wanted && age.is_some_and(|age| age > SWEEP_INTERVAL) {
            std::fs::remove_file(file.path()).ok();
        }
    }
    Ok(())
}
