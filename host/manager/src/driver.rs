//! Sees one job through, from whatever phase it is found in: its definition, its wait, its run and its delivery.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use berth_job::event::Event;
use berth_job::history::HistoryKind;
use berth_job::state::{EarlyEnd, FlowState, JobPhase, Outcome, Status};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, is_address};
use berth_runner::{
    DeliveryTerms, EngineRetry, Events, Job, JobNeeds, JobSnapshot, Node, Published, ReplicaLink, RunOptions, Runner,
    check_stored,
};
use berth_store::{JobOrigin, JobRecord, Lock, Recovery, StoreError};

use crate::active::{ActiveJob, DiskLimit, Stage};
use crate::logistics::{self, NotRun};
use crate::request::StoredRequest;
use crate::roster::Roster;
use crate::{Result, admission, rules, stop_pipe};

/// How often a job's lock is tried again. Other processes take it for a moment, to see whether the job lives.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);
const DISK_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that the outputs of a stranger, or of `berth run`, are tried again.
const BRIEF_DELIVERY: Duration = Duration::from_secs(600);
/// In bytes a second. A market's node takes no other job meanwhile, so a stranger's slow store must not hold it for ever.
const MIN_STRANGERS_RATE: Option<NonZeroU64> = NonZeroU64::new(5_000_000);

/// What a driver is given beside the job's row. It reads or makes whatever is missing.
#[derive(Default)]
pub(crate) struct Handover {
    pub checked: Option<(Job, StoredRequest)>,
    pub lock: Option<Lock>,
    pub published: Vec<Published>,
    pub watcher: Option<Events>,
    /// Whether an earlier daemon had started the job.
    pub is_resumed: bool,
}

/// How far a runner has taken its job.
enum Ran {
    ToItsEnd,
    /// The configuration was reloaded while the job waited, so it needs a new runner.
    NotYet,
}

struct Driver {
    roster: Arc<Roster>,
    active: Arc<ActiveJob>,
    node: Arc<Node>,
    record: JobRecord,
    events: Events,
    /// The fingerprint of what the admission plugins have allowed last.
    allowed: tokio::sync::Mutex<Option<String>>,
}

/// Gives the job's entry in the roster, and starts a driver for it if it has none.
pub(crate) fn spawn(roster: &Arc<Roster>, record: JobRecord, mut handover: Handover) -> Arc<ActiveJob> {
    let flow = &record.flow;
    let stage = match () {
        () if flow.outcome.is_some() => Stage::CleaningUp,
        () if flow.is_publishing() => Stage::Publishing,
        () if flow.awaits_definition() => Stage::AwaitingDefinition,
        () if flow.is_unstarted() => Stage::InLine,
        () => Stage::Admitted,
    };
    let node = roster.node();
    let active = ActiveJob::new(&record, node.clone(), stage);
    let events = active.events.get_or_init(|| events_of(roster, &active, handover.watcher.take())).clone();
    let listed = roster.active.lock().entry(active.id.clone()).or_insert(active.clone()).clone();
    if !Arc::ptr_eq(&listed, &active) {
        return listed;
    }
    if let Some(cause) = record.ending {
        active.control.end(cause);
    }
    if stage == Stage::Publishing && node.store.has_last_try(&active.id).unwrap_or(false) {
        active.control.hurry();
    }
    roster.notify();
    let driver =
        Driver { roster: roster.clone(), active: active.clone(), node, record, events, allowed: Default::default() };
    let task = tokio::spawn(async move { driver.drive(handover).await });
    let roster = roster.clone();
    tokio::spawn(async move {
        if let Err(cause) = task.await.unwrap_or_else(|bug| Err(Diagnostic::new(Code::Internal, bug))) {
            tracing::error!(job = active.id, "the job is left until the node's next start: {cause}");
        }
        roster.active.lock().remove(&active.id);
        active.advance(Stage::Over);
        active.runner.send_replace(None);
        roster.notify();
        roster.untidy.notify_one();
    });
    listed
}

/// Sends a job's events to its history, to its entry in the roster, and to its watcher or else the node's log.
fn events_of(roster: &Arc<Roster>, active: &Arc<ActiveJob>, watcher: Option<Events>) -> Events {
    let id = active.id.clone();
    let logs_everything = roster.is_daemon();
    let events = watcher.unwrap_or_else(|| Events::unwatched().with(move |event| log(&id, event, logs_everything)));
    // The entry holds the events, so a strong reference here would be a cycle.
    let entry = Arc::downgrade(active);
    let roster = roster.clone();
    let record = move |event: &Event| entry.upgrade().iter().for_each(|entry| entry.record(event, &roster.counters));
    events.with(record).with_history(active.node.home.history(&active.id))
}

fn log(job: &str, event: &Event, logs_everything: bool) {
    let Some((op, what, detail)) = event.history_entry() else { return };
    match what {
        HistoryKind::Warning => tracing::warn!(job, op, "{detail}"),
        _ if !logs_everything => {}
        // An endpoint's URL may be private.
        HistoryKind::Online | HistoryKind::Offline | HistoryKind::Exposed => tracing::info!(job, op, "{what:?}"),
        _ if op.is_none() => tracing::info!(job, detail, "{what:?}"),
        _ => tracing::debug!(job, op, detail, "{what:?}"),
    }
}

impl Driver {
    fn id(&self) -> &str {
        &self.active.id
    }

    fn flow(&self) -> Result<FlowState> {
        let record = self.node.store.job(self.id())?;
        record.map(|record| record.flow).ok_or_else(|| Diagnostic::new(Code::NotFound, "the job has gone"))
    }

    async fn drive(&self, mut handover: Handover) -> Result<()> {
        let mut lock = handover.lock.take();
        let is_resumable = self.record.recovery == Recovery::Resume;
        let _pipe = (!is_resumable).then(|| stop_pipe::listen(&self.node.home, self.id(), self.active.control.clone()));
        let mut is_clean = false;
        if self.flow()?.outcome.is_none() {
            match self.run(handover, &mut lock).await {
                Ok(()) => is_clean = true,
                Err(why) => self.end_without_runner(why).await?,
            }
            self.active.advance(Stage::CleaningUp);
            self.roster.note_end(&self.flow()?);
        }
        if !is_clean {
            self.clean_up().await;
        }
        drop(lock);
        self.active.advance(Stage::Delivering);
        self.active.runner.send_replace(None);
        self.roster.notify();
        if !is_resumable {
            return Ok(());
        }
        logistics::deliver(&self.node, self.flow()?, &self.events).await
    }

    async fn lock(&self) -> Result<Lock> {
        loop {
            match self.node.home.lock_job(self.id())? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
            }
        }
    }

    /// Takes a job that has not ended through its runner, which cleans up too.
    async fn run(&self, handover: Handover, lock: &mut Option<Lock>) -> Result<(), NotRun> {
        let Handover { mut checked, published, is_resumed, .. } = handover;
        let store = &self.node.store;
        if self.active.stage() == Stage::AwaitingDefinition {
            logistics::await_definition(&self.roster, &self.active, &self.record.flow, &self.events).await?;
            checked = None;
        }
        if self.active.is_in_line() && self.active.control.stop.is_cancelled() {
            return Err(NotRun::Ended(self.active.control.ended().await));
        }
        let mut charge = None;
        if is_resumed {
            // Another job may have its addresses by now, and with its lock held this one looks alive.
            store.remove_routes(self.id())?;
            charge = Some(self.roster.probation.charge(store, &self.record).await?);
        }
        if lock.is_none() {
            *lock = Some(self.lock().await?);
        }
        let running = async {
            let mut node = self.node.clone();
            let mut runner = self.make_runner(&node, checked, published, is_resumed).await?;
            self.ask_rules(&runner).await?;
            let is_new_replica = self.record.origin == JobOrigin::Service && self.active.is_in_line();
            if is_new_replica {
                self.fetch_for_replica(&runner).await?;
            }
            loop {
                let ran = tokio::select! {
                    biased;
                    ran = self.wait_and_run(&runner, &node, is_resumed) => ran?,
                    never = self.prefetch(&runner) => match never {},
                    never = self.read_ahead(&runner), if is_new_replica => match never {},
                };
                match ran {
                    Ran::ToItsEnd => return Ok::<_, NotRun>(runner),
                    Ran::NotYet => node = self.roster.node(),
                }
                runner = self.make_runner(&node, None, Vec::new(), is_resumed).await?;
            }
        };
        let clearing = async {
            if let Some(charge) = charge {
                charge.clear_after(store, self.id(), self.active.op_ended.notified()).await;
            }
            std::future::pending().await
        };
        let runner = tokio::select! { ran = running => ran?, never = clearing => never };
        Ok(self.finish(runner).await?)
    }

    async fn make_runner(
        &self,
        node: &Arc<Node>,
        checked: Option<(Job, StoredRequest)>,
        published: Vec<Published>,
        is_resumed: bool,
    ) -> Result<Runner, NotRun> {
        let node = if is_resumed { self.with_pinned_plugins().await? } else { node.clone() };
        let (job, request) = match checked {
            Some(checked) => checked,
            None => {
                let request = StoredRequest::load(&node.store, self.id())?;
                let job = check_stored(&request.definition, &node.plugins).await;
                (job.map_err(|errors| NotRun::Failed(Status::ValidationError, errors))?, request)
            }
        };
        let needs = JobNeeds::of(&job);
        if self.active.is_in_line() {
            // The configuration may have changed since the job was submitted.
            admission::check_machine(&node, &needs).await?;
        }
        let submitter = request.submitter(&node, self.record.owner.as_deref());
        let mut allowed = self.allowed.lock().await;
        *allowed = allowed.take().or(request.allowed);
        drop(allowed);
        let of_task = request.overrides.as_ref().map(|overrides| DiskLimit::TaskFolder(overrides.max_disk));
        if let Some(limit) = of_task.or((needs.capacity.disk > 0).then_some(DiskLimit::Stated(needs.capacity.disk))) {
            self.active.disk_limit.get_or_init(|| limit);
        }
        let owner = self.record.owner.clone().unwrap_or_else(|| node.key.address());
        let is_admin = node.store.user(&owner)?.is_some_and(|user| user.rights.admin);
        let options = RunOptions {
            submitter,
            has_operators_rights: is_admin || owner == node.key.address(),
            owner,
            data_owner: self.record.data_owner().into(),
            delivery: self.delivery_terms(&node),
            courier: request.has_courier.then(|| self.active.courier.clone()),
            secrets: request.secrets.values,
            timeout: self.record.timeout,
            fail_fast: request.fail_fast,
            site: self.roster.site.clone(),
            url_secret: request.secret,
            published,
            overrides: request.overrides,
            replica: request.replica.map(|spec| ReplicaLink { spec, report: self.active.replica_report.clone() }),
            is_resumable: self.record.recovery == Recovery::Resume,
            is_resumed,
            next_phase: if logistics::sends_result(&request.logistics) {
                JobPhase::Delivering
            } else {
                JobPhase::Ended
            },
        };
        Ok(Runner::new(node, job, self.flow()?, options, self.active.control.clone(), self.events.clone())?)
    }

    /// Puts a job whose ops have not started to the node's rules as they are now, unless those have allowed it already.
    /// Gives the node that has them, or `None` for a job that is past asking.
    async fn ask_rules(&self, runner: &Runner) -> Result<Option<Arc<Node>>> {
        if runner.has_started_an_op() {
            return Ok(None);
        }
        let node = self.roster.node();
        let mut allowed = self.allowed.lock().await;
        *allowed = rules::ask_if_new(runner.admission(&node.plugins), allowed.as_deref()).await?;
        Ok(Some(node))
    }

    /// Only the queue's jobs of people known here are tried for long. A terminal, a lease or a market waits for the others.
    fn delivery_terms(&self, node: &Node) -> DeliveryTerms {
        let is_strangers = is_address(self.record.data_owner());
        let retry_for = node.config.data.retry_for.0;
        let is_brief = is_strangers || self.record.origin == JobOrigin::Run;
        DeliveryTerms {
            retry_for: if is_brief { retry_for.min(BRIEF_DELIVERY) } else { retry_for },
            retries_refusals: !is_strangers && self.record.origin.is_from_token_holder(),
            min_rate: MIN_STRANGERS_RATE.filter(|_| is_strangers),
        }
    }

    /// The node with the plugins that the job began with.
    async fn with_pinned_plugins(&self) -> Result<Arc<Node>> {
        let node = &self.node;
        let plugins = node.plugins.as_pinned(&node.store.plugins_of(self.id())?, &node.home.kept_plugins()).await;
        Ok(Arc::new(Node { plugins, ..Node::clone(node) }))
    }

    /// Fetches all that a replica needs, and only then puts it in line, so that it takes no GPU from another to wait
    /// for a download.
    async fn fetch_for_replica(&self, runner: &Runner) -> Result<(), NotRun> {
        let fetched = tokio::select! {
            fetched = runner.fetch_artifacts() => fetched,
            cause = self.active.control.ended() => return Err(NotRun::Ended(cause)),
        };
        let artifacts = fetched.map_err(|error| NotRun::Failed(Status::Failed, vec![error.message]))?;
        self.node.store.save_waits(&[(self.id().into(), None)])?;
        self.active.replica_report.send_modify(|report| report.artifacts = Some(artifacts));
        self.roster.notify();
        Ok(())
    }

    /// Reads a replica's weights into the page cache once it has left the line. Until then another's may be loading.
    async fn read_ahead(&self, runner: &Runner) -> Infallible {
        self.active.admitted().await;
        let _reading = runner.read_ahead();
        std::future::pending().await
    }

    /// Downloads for a job once it is near the head of the line or has started, so that its GPUs need not stand idle
    /// for that.
    async fn prefetch(&self, runner: &Runner) -> Infallible {
        tokio::select! {
            () = self.active.may_prefetch.cancelled() => {}
            _ = async { self.active.runner.subscribe().wait_for(Option::is_some).await.is_ok() } => {}
        }
        // A refusal ends the job when its turn comes.
        if self.ask_rules(runner).await.is_err() {
            return std::future::pending().await;
        }
        runner.prefetch().await
    }

    async fn wait_and_run(&self, runner: &Runner, node: &Arc<Node>, is_resumed: bool) -> Result<Ran, NotRun> {
        tokio::select! {
            biased;
            () = self.active.reach(Stage::Admitted) => {}
            cause = self.active.control.ended() => return Err(NotRun::Ended(cause)),
        }
        if !is_resumed && self.record.origin == JobOrigin::Api && !Arc::ptr_eq(node, &self.roster.node()) {
            return Ok(Ran::NotYet);
        }
        let asked = self.ask_rules(runner).await?;
        self.events.mark(None, if is_resumed { HistoryKind::Resumed } else { HistoryKind::Started }, "");
        runner.begin(self.flow()?).await?;
        if let Some(node) = asked {
            runner.note_allowed_by(&node.plugins);
        }
        self.active.runner.send_replace(Some(runner.handle()));
        self.active.changed.send_replace(());
        tokio::select! {
            biased;
            () = runner.run() => Ok(Ran::ToItsEnd),
            never = self.active.sampler.keep_samples(self.id(), &self.node, runner.handle()),
                if self.roster.is_daemon() => match never {},
        }
    }

    /// Cleans up after a job whose ops have ended, and delivers its outputs.
    async fn finish(&self, runner: Runner) -> Result<()> {
        let node = &self.node;
        let has_outcome = || self.flow().is_ok_and(|flow| flow.outcome.is_some());
        let is_publishing = runner.is_publishing();
        let has_held = node.store.held_containers(Some(self.id())).is_ok_and(|held| !held.is_empty());
        let delivering = async {
            if is_publishing {
                runner.deliver().await;
            }
            if has_outcome() {
                self.active.advance(Stage::CleaningUp);
            }
        };
        let cleaning = async {
            runner.clean_up().await;
            if is_publishing {
                self.active.advance(Stage::Publishing);
                self.roster.notify();
            }
        };
        tokio::join!(delivering, cleaning);
        if has_held && is_publishing {
            // A container goes once the outputs that it held have been delivered.
            self.clean_up().await;
        }
        let is_recorded = has_outcome();
        let state = self.active.last_state.get_or_init(|| runner.state());
        if let Err(cause) = node.artifacts.tidy(Some(&node.engine), None).await {
            self.events.warn(None, format!("cannot evict old resources and images: {cause}"));
        }
        if !is_recorded && self.roster.is_daemon() {
            self.once_there_is_room(|| self.store_state(state)).await?;
            self.clean_up().await;
        }
        Ok(())
    }

    fn store_state(&self, JobSnapshot { flow, ops }: &JobSnapshot) -> Result<(), StoreError> {
        for (position, op) in ops.iter().enumerate() {
            self.node.store.save_op(&flow.id, position, op)?;
        }
        self.node.store.save_flow(flow)
    }

    /// Stores a job's end, which only this process knows. So a daemon's job keeps its slot for as long as the disk is full.
    async fn once_there_is_room(&self, store: impl Fn() -> Result<(), StoreError>) -> Result<()> {
        let mut has_said_so = false;
        loop {
            match store() {
                Err(StoreError::Full { .. }) if self.roster.is_daemon() => {}
                stored => return Ok(stored?),
            }
            if !std::mem::replace(&mut has_said_so, true) {
                tracing::error!(job = self.id(), "the job has ended, and waits for room on the disk to say so");
            }
            tokio::time::sleep(DISK_POLL_INTERVAL).await;
        }
    }

    async fn end_without_runner(&self, why: NotRun) -> Result<()> {
        let cause = if let NotRun::Ended(cause) = why { cause } else { EarlyEnd::Quit };
        self.events.mark(None, HistoryKind::Ended, Outcome::name(cause.outcome()));
        let end = || {
            self.node.store.change_job(self.id(), |flow, ops| {
                flow.end_early(ops, cause, now_ms());
                flow.errors.extend(self.active.control.error());
                if let NotRun::Failed(status, errors) = &why {
                    flow.status = *status;
                    flow.errors.extend_from_slice(errors);
                }
            })
        };
        self.once_there_is_room(end).await
    }

    /// Cleans up after a job that no runner has. If that fails, a later sweep tries again.
    async fn clean_up(&self) {
        let node = &self.node;
        let clean_up = async {
            let record = node.store.job(self.id())?;
            // A job that never started has nothing on the engine, which may be down.
            if record.is_none_or(|record| record.engine.is_empty()) {
                return Ok(node.store.mark_cleaned(self.id())?);
            }
            let until = self.roster.is_daemon().then(|| self.active.control.kill.clone());
            EngineRetry::new(node.engine.clone(), until).call(|| node.cleaner.remove_all(self.id())).await
        };
        if let Err(cause) = clean_up.await {
            tracing::warn!(job = self.id(), "cannot clean up: {cause}");
        }
    }
}
