//! The manager as its doors see it: they submit, look at, follow and stop jobs.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_job::endpoint::Site;
use berth_job::logistics::Transport;
use berth_job::state::{EarlyEnd, FlowState};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, JobTerms};
use berth_notify::Notifications;
use berth_runner::{Events, JobNeeds, JobSnapshot, Node};
use berth_store::{JobOrigin, JobRecord, Lock, Recovery, StoreError, StoredDefinition, create_private_dir};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use crate::active::{ActiveJob, Stage};
use crate::driver::{self, Handover};
use crate::follow::{Changes, Follower};
use crate::health::{self, NodeHealth};
use crate::reloads::ReloadRequest;
use crate::request::{DefineError, JobRequest, StoredRequest};
use crate::roster::{Roster, receivers_of};
use crate::sample::Sample;
use crate::stats;
use crate::submit::{self, Submitted};
use crate::usage::{MachineReading, UsageHistory};
use crate::{Result, UserRegistry, admission, logistics, metrics, migration, monitor, scheduler, stop_pipe, upkeep};

/// How long a stop waits for a job that has not started, which ends at once unless the disk is full.
const UNSTARTED_STOP_TIMEOUT: Duration = Duration::from_secs(5);
const OFFER_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct JobManager {
    pub(crate) roster: Arc<Roster>,
    /// Changes whenever a user, a token or their rights have.
    users_changed: watch::Sender<()>,
    usage: Arc<UsageHistory>,
    pub(crate) reloader: OnceLock<mpsc::Sender<ReloadRequest>>,
    /// When this process started, in Unix milliseconds.
    pub started_at: i64,
    /// A daemon's lock on the node's folder.
    _lock: Option<Lock>,
}

/// How many of a daemon's jobs are in each phase, from whichever door.
#[derive(Debug, Clone, Copy)]
pub struct JobCounts {
    pub queued: usize,
    pub waiting: usize,
    pub running: usize,
}

/// Keeps a copy of each plugin's component, so that a job is resumed with the ones that it began with.
fn with_kept_plugins(mut node: Node) -> Result<Arc<Node>> {
    let folder = node.home.kept_plugins();
    let kept = create_private_dir(&folder).and_then(|()| node.plugins.keep_in(&folder));
    kept.map_err(|cause| {
        Diagnostic::new(Code::Storage, format!("cannot keep the plugins in {}: {cause}", folder.display()))
    })?;
    Ok(Arc::new(node))
}

impl JobManager {
    fn start(roster: Arc<Roster>, lock: Option<Lock>) -> Arc<Self> {
        tokio::spawn(scheduler::run(roster.clone()));
        monitor::spawn(&roster);
        Arc::new(Self {
            roster,
            users_changed: watch::Sender::default(),
            usage: Arc::default(),
            reloader: OnceLock::new(),
            started_at: now_ms(),
            _lock: lock,
        })
    }

    /// A manager whose jobs end with this process. `site` is where their URLs are served.
    pub fn foreground(node: Arc<Node>, site: Site) -> Arc<Self> {
        let roster = Roster::new(node, site, Recovery::Abandon);
        roster.notifications.keep_job_ends();
        Self::start(roster, None)
    }

    /// A manager whose jobs outlive this process. It resumes those that the last daemon left. `lock` is the folder's.
    pub async fn daemon(node: Node, site: Site, lock: Lock) -> Result<Arc<Self>> {
        let node = with_kept_plugins(node)?;
        migration::complete_queued_jobs(&node).await?;
        let roster = Roster::new(node.clone(), site, Recovery::Resume);
        // This comes before any job is resumed, since one may end at once.
        roster.start_notifying();
        for record in node.store.jobs_to_resume()? {
            let has_started = !record.flow.is_unstarted() && record.flow.outcome.is_none();
            if has_started && record.engine != node.engine.key() {
                tracing::warn!(job = record.flow.id, "it runs on {}, and waits for a daemon there", record.engine);
                continue;
            }
            driver::spawn(&roster, record, Handover { is_resumed: has_started, ..Handover::default() });
        }
        let manager = Self::start(roster.clone(), Some(lock));
        manager.start_watching();
        let usage = manager.usage.clone();
        tokio::spawn(async move { usage.keep_reading(|| roster.node()).await });
        Ok(manager)
    }

    /// A manager whose jobs end with this process, and that keeps the node up and watches it as a daemon's does.
    pub fn for_work(node: Arc<Node>, site: Site) -> Arc<Self> {
        let manager = Self::foreground(node, site);
        manager.roster.start_notifying();
        manager.start_watching();
        manager
    }

    /// Starts the upkeep and the health checks, for as long as this process lives.
    fn start_watching(&self) {
        tokio::spawn(upkeep::run(self.roster.clone()));
        health::spawn(&self.roster);
    }

    pub async fn health(&self) -> NodeHealth {
        health::of_node(&self.roster).await
    }

    pub fn notifications(&self) -> &Arc<Notifications> {
        &self.roster.notifications
    }

    /// Does the upkeep once, for a process that runs one job. It fetches no more once `stopped` has ended.
    pub async fn upkeep_once(&self, events: &Events, stopped: impl Future<Output = ()>) {
        upkeep::run_once(&self.roster, events, stopped).await;
    }

    /// The node as jobs that start now get it.
    pub fn node(&self) -> Arc<Node> {
        self.roster.node()
    }

    pub fn reload(&self, node: Node) -> Result<()> {
        let node = with_kept_plugins(node)?;
        self.roster.notifications.reload(receivers_of(&node));
        *self.roster.node.lock() = node;
        self.roster.notify();
        self.roster.untidy.notify_one();
        Ok(())
    }

    /// What becomes of this manager's jobs if the process dies.
    pub fn recovery(&self) -> Recovery {
        self.roster.recovery
    }

    /// Stores a job, which then starts in its turn. A job of the daemon's queue gets no driver until that is near, so
    /// this gives the entry of any other.
    pub async fn submit(&self, request: JobRequest) -> Result<Option<Arc<ActiveJob>>> {
        let Some(Submitted { record, request: stored, lock }) = submit::store_job(&self.roster, &request).await? else {
            return Ok(self.active(request.id.as_str()));
        };
        if record.origin == JobOrigin::Api && !record.flow.awaits_definition() {
            self.roster.notify();
            return Ok(None);
        }
        let JobRequest { job, published, watcher, .. } = request;
        let handover = Handover { checked: Some((job, stored)), lock, published, watcher, is_resumed: false };
        Ok(Some(driver::spawn(&self.roster, record, handover)))
    }

    /// Lists a source's job that has ended before it could be submitted. If its id is taken, nothing is listed.
    pub fn list_unstarted(&self, flow: &FlowState, terms: &JobTerms) -> Result<()> {
        let store = &self.node().store;
        let record = JobRecord {
            recovery: self.roster.recovery,
            owner: terms.owner.clone(),
            is_operators: terms.owner.is_none(),
            name: terms.name_or_default(None),
            labels: terms.labels.clone(),
            ..JobRecord::new(flow.clone(), JobOrigin::Source, &terms.source, "")
        };
        if store.add_job(&record, &StoredDefinition::default())? {
            store.mark_cleaned(&flow.id)?;
            store.finish_job(flow, false)?;
            self.roster.note_end(flow);
        }
        Ok(())
    }

    /// Whether a job has `logistics`, which keep its definition or its result from all but its owner.
    pub fn is_confidential(&self, job: &str) -> Result<bool> {
        StoredRequest::is_confidential(&self.node().store, job)
    }

    /// Whether a job with these needs would start at once if a source brought it now.
    pub async fn could_start(&self, needs: &JobNeeds) -> bool {
        self.check_needs(needs).await.is_ok() && scheduler::could_start(&self.roster, needs).await.unwrap_or(false)
    }

    /// Fails unless a job with these needs would fit once the running jobs have ended.
    pub async fn check_needs(&self, needs: &JobNeeds) -> Result<()> {
        let node = self.node();
        admission::check(&node, needs).await?;
        admission::check_withdrawn_gpus(&node, needs).await
    }

    /// Gives a confidential job its real definition.
    pub async fn define(&self, job: &str, definition: &[u8]) -> Result<(), DefineError> {
        submit::define(&self.roster, job, definition).await
    }

    /// A job's definition. `None` if it is not stored, or the job still awaits the real one.
    pub fn definition(&self, job: &str) -> Result<Option<Value>> {
        let store = &self.node().store;
        let Some(request) = StoredRequest::find(store, job)? else { return Ok(None) };
        let is_real = request.logistics.send.is_none() || store.op(job, 0)?.is_some();
        Ok(is_real.then_some(request.definition))
    }

    /// A job that has a driver in this process.
    pub fn active(&self, job: &str) -> Option<Arc<ActiveJob>> {
        self.roster.get(job)
    }

    /// Whether a job's ops have ended, and it holds nothing while its outputs are on their way.
    pub fn is_publishing(&self, job: &str) -> bool {
        self.active(job).is_some_and(|job| job.is_publishing())
    }

    pub fn all_active(&self) -> Vec<Arc<ActiveJob>> {
        self.roster.all()
    }

    /// The ids of the jobs that have a driver in this process.
    pub fn active_ids(&self) -> BTreeSet<String> {
        self.roster.active.lock().keys().cloned().collect()
    }

    /// Waits until [`Self::active_ids`] are no longer `ids`.
    pub async fn until_active_differ(&self, ids: &BTreeSet<String>) {
        self.roster.until(|| self.active_ids() != *ids).await;
    }

    pub fn counts(&self) -> Result<JobCounts> {
        // In this order, a job that moves on meanwhile is counted at least once.
        let (queued, waiting) = self.node().store.count_unstarted()?;
        Ok(JobCounts { queued, waiting, running: self.roster.running().len() })
    }

    /// Waits until this process is done with a job, and gives the job's last state.
    pub async fn last_state(&self, job: &ActiveJob) -> Result<JobSnapshot> {
        job.reach(Stage::Over).await;
        if let Some(state) = job.last_state.get() {
            return Ok(state.clone());
        }
        let store = &job.node.store;
        let record = store.job(&job.id)?.ok_or_else(|| Diagnostic::new(Code::NotFound, "the job has gone"))?;
        store.effective_state(record).map(|(flow, ops)| JobSnapshot { flow, ops }).map_err(Into::into)
    }

    /// Stops a job of any door. That is stored when this returns, if the disk has room. Gives `false` if the job had ended.
    pub async fn stop(&self, job: &str, cause: EarlyEnd, kill: bool) -> Result<bool> {
        let node = self.node();
        let Some(record) = node.store.job(job)?.filter(|record| record.flow.outcome.is_none()) else {
            return Ok(false);
        };
        node.home.draw_on_reserve();
        let active = self.active(job);
        if active.is_none() && record.recovery == Recovery::Abandon {
            return stop_pipe::tell(&node.home, job, kill).await;
        }
        let is_publishing = record.flow.is_publishing();
        match if is_publishing { node.store.request_last_try(job) } else { node.store.request_end(job, cause) } {
            // It may be this very job that fills the disk.
            Err(StoreError::Full { .. }) if active.is_some() => {}
            stored => stored?,
        }
        let has_started = !record.flow.is_unstarted();
        let spawn = || driver::spawn(&self.roster, JobRecord { ending: Some(cause), ..record }, Handover::default());
        // A job that has started and has no driver here runs on another engine, whose daemon will stop it.
        let Some(active) = self.active(job).or_else(|| (!has_started).then(spawn)) else { return Ok(true) };
        if kill {
            active.control.end_now(cause)
        } else {
            active.control.end(cause)
        }
        if active.is_in_line() {
            tokio::time::timeout(UNSTARTED_STOP_TIMEOUT, active.ended()).await.ok();
        }
        Ok(true)
    }

    /// Changes the node's users, and then has each open connection and the scheduler look at them again.
    pub fn change_users<T>(&self, change: impl FnOnce(UserRegistry<'_>) -> Result<T>) -> Result<T> {
        let node = self.node();
        let outcome = change(UserRegistry { store: &node.store, settings: &node.config.serve });
        self.users_changed.send_replace(());
        self.roster.notify();
        outcome
    }

    /// A receiver that changes with each call of [`Self::change_users`].
    pub fn user_changes(&self) -> watch::Receiver<()> {
        self.users_changed.subscribe()
    }

    /// Records that this daemon ends in good order, so that no job is charged with a crash. Blocks.
    pub fn prepare_to_exit(&self) {
        for job in self.roster.unfinished() {
            if job.node.store.job(&job.id).is_ok_and(|record| record.is_some_and(|record| record.crashes > 0)) {
                job.node.store.set_crashes(&job.id, 0).ok();
            }
        }
    }

    /// Tells of a job's next change. Call it before reading what may change.
    pub fn changes(&self, job: &str) -> Result<Changes> {
        Changes::of(&self.roster, job)
    }

    /// Waits until nothing more will happen in a job.
    pub async fn until_over(&self, job: &str) {
        while let Some(changes) = self.changes(job).ok().filter(|changes| !changes.is_over) {
            changes.wait().await;
        }
    }

    /// Follows a job. `start` gives where to begin in an op's log, by its position and id; `None` leaves the op out.
    pub fn follow(&self, job: &str, start: impl Fn(usize, &str) -> Option<u64> + Send + Sync + 'static) -> Follower {
        Follower::new(&self.roster, job, start)
    }

    /// For a job that has ended, waits until its result is on offer, if it is to be. That follows its clean-up.
    pub async fn await_offer(&self, job: &str) {
        let request = StoredRequest::load(&self.node().store, job);
        if request.is_ok_and(|request| request.logistics.receive == Some(Transport::ApiListen)) {
            tokio::time::timeout(logistics::EXCHANGE_TIMEOUT, self.until_over(job)).await.ok();
        }
    }

    /// Waits until a job's owner has fetched the result that is on offer, or `limit` has passed since the job's end.
    pub async fn until_offer_is_taken(&self, job: &str, limit: Duration) {
        self.await_offer(job).await;
        let store = &self.node().store;
        let is_fresh = |end| store.clock().is_ok_and(|clock| clock.age_of(end) < limit);
        let is_offered = || {
            let record = store.job(job).ok().flatten();
            record.is_some_and(|record| record.is_offered && record.flow.end_time.is_some_and(is_fresh))
        };
        if is_offered() {
            tracing::info!(job, "waiting for its owner to fetch its result");
            while is_offered() {
                tokio::time::sleep(OFFER_POLL_INTERVAL).await;
            }
            // An offer counts as taken when the reply begins.
            tokio::time::sleep(OFFER_POLL_INTERVAL).await;
        }
    }

    /// Records that a job's owner has fetched the result that was on offer.
    pub fn accept_offer(&self, job: &str) -> Result<()> {
        let store = &self.node().store;
        match store.job(job)? {
            Some(record) if record.is_offered => Ok(store.finish_job(&record.flow, false)?),
            _ => Ok(()),
        }
    }

    /// A sample for each of a job's ops that has a container running.
    pub async fn latest_samples(&self, job: &ActiveJob) -> Vec<Sample> {
        match job.runner_now() {
            Some(run) => job.sampler.latest(&job.node, &run).await,
            None => Vec::new(),
        }
    }

    /// A job's stored samples, as a JSON list. Blocks.
    pub fn stored_samples(&self, job: &str, within: RangeInclusive<i64>, interval: Duration) -> String {
        stats::read_samples(&self.node().home, job, within, interval)
    }

    /// The readings of the whole machine since a time, oldest first.
    pub fn usage_since(&self, time: i64) -> Vec<MachineReading> {
        self.usage.since(time)
    }

    /// The node's figures in the OpenMetrics text format, with those that `add_more` registers.
    pub async fn metrics(&self, add_more: impl AsyncFnOnce(&mut Registry)) -> Result<String> {
        let mut all = Registry::with_prefix("berth");
        add_more(&mut all).await;
        let JobCounts { queued, waiting, running } = self.counts()?;
        let jobs = [("queued", queued), ("waiting", waiting), ("running", running)];
        metrics::register_health(&mut all, &self.health().await);
        metrics::render(all, &self.node(), &self.roster.counters, jobs).await
    }
}
