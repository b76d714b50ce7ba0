//! The work loop, which is the same for every source: it checks the node, announces it, and claims work while it has slots.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use berth_config::WorkSettings;
use berth_doctor::{DoctorReport, Fitness};
use berth_engine::gpu::Gpu;
use berth_job::Diagnostic;
use berth_job::state::EarlyEnd;
use berth_manager::JobManager;
use berth_store::{Lock, Recovery};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::attend::{Assignment, Attendant, HAND_BACK_TIMEOUT, History};
use crate::error::Result;
use crate::source::{Attempt, JobSource, NodeSnapshot, Settlement, Ticket};
use crate::{Activity, RunningTask, SourceError, WorkControl, WorkStatus};

/// How long a daemon takes no work after the checks have failed or the source has refused it.
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const HEARTBEAT: Duration = Duration::from_secs(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// The pauses between claims that find nothing, and between calls that fail.
const WHILE_IDLE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(MAX_POLL_INTERVAL)
    .without_max_times();
const AFTER_ERRORS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();

/// Why work has ended unasked.
#[derive(Clone)]
pub enum StopReason {
    Unfit(Arc<DoctorReport>),
    /// The source refuses this node.
    Denied(Diagnostic),
}

impl StopReason {
    /// Says why a daemon takes no work for now.
    pub(crate) fn log(&self) {
        match self {
            Self::Unfit(report) => log_failed_checks(report),
            Self::Denied(Diagnostic { message, help, .. }) => {
                tracing::error!(help, "taking no work for a minute: {message}")
            }
        }
    }
}

pub fn log_failed_checks(report: &DoctorReport) {
    for check in report.failures() {
        let fix = check.finding.fix.as_deref().unwrap_or_default();
        tracing::error!(check = check.title(), detail = check.finding.detail, fix, "this node cannot work; fix: {fix}");
    }
}

/// Takes work from one source.
pub struct WorkLoop {
    manager: Arc<JobManager>,
    control: Arc<WorkControl>,
    settings: WorkSettings,
    background: TaskTracker,
    status: Mutex<WorkStatus>,
    report: Mutex<Arc<DoctorReport>>,
    /// The GPUs that were sound when the node was last checked.
    checked_gpus: Mutex<Vec<Gpu>>,
    stop_reason: OnceLock<StopReason>,
    /// While this is set nothing is claimed. At that time the node is checked again.
    next_check: Mutex<Option<Instant>>,
    /// Says that the source should hear from the node now.
    has_changed: Notify,
}

impl WorkLoop {
    pub fn new(manager: Arc<JobManager>, control: Arc<WorkControl>) -> Arc<Self> {
        Arc::new(Self {
            settings: manager.node().config.work.clone(),
            manager,
            control,
            background: TaskTracker::new(),
            status: Mutex::default(),
            report: Mutex::default(),
            checked_gpus: Mutex::default(),
            stop_reason: OnceLock::new(),
            next_check: Mutex::default(),
            has_changed: Notify::new(),
        })
    }

    pub fn status(&self) -> WorkStatus {
        self.status.lock().clone()
    }

    fn snapshot(&self) -> NodeSnapshot {
        NodeSnapshot { node: self.manager.node(), report: self.report.lock().clone(), manager: self.manager.clone() }
    }

    /// Ends the work. A daemon that still has tasks only rests, so that it goes on announcing itself and tries again.
    fn stop_for(&self, reason: StopReason) {
        if self.control.is_daemons && !self.status.lock().running.is_empty() {
            self.next_check.lock().get_or_insert_with(|| {
                reason.log();
                Instant::now() + RETRY_INTERVAL
            });
            return;
        }
        self.stop_reason.get_or_init(|| reason);
        self.control.drain.cancel();
    }

    /// Works until it is drained, has had its number of tasks, or cannot go on.
    pub(crate) async fn work<S: JobSource>(self: &Arc<Self>, source: S) -> Result<(), StopReason> {
        let source = Arc::new(source);
        *self.status.lock() =
            WorkStatus { source: source.title(), slots: self.settings.slots.get(), ..WorkStatus::default() };
        let _lock = self.lock(source.name()).map_err(StopReason::Denied)?;
        let _deadline = AbortOnDropHandle::new(tokio::spawn(self.clone().hand_back_when_overdue()));
        let mut tasks = JoinSet::new();
        // A lease that is adopted cannot wait for the checks.
        let left = self.adopt(&mut tasks, &source).map_err(StopReason::Denied)?;
        let joining = async {
            // The checks tell of an engine that cannot be swept.
            self.manager.node().cleaner.sweep().await.ok();
            if !self.control.drain.is_cancelled() {
                self.examine::<S>().await;
            }
            tokio::select! {
                biased;
                () = self.control.drain.cancelled() => false,
                () = self.manager.until_drained() => false,
                () = self.join(&*source) => true,
            }
        };
        let has_joined = tokio::select! {
            has_joined = joining => has_joined,
            never = keep_leases_of_results(&*source, &left) => match never {},
        };
        if has_joined || !S::NEEDS_JOINING {
            for assignment in left {
                self.begin(&mut tasks, &source, assignment, History::Left, self.control.permit());
            }
            let working = async {
                loop {
                    self.take_work(&mut tasks, &source).await;
                    if self.drain(&mut tasks, &source).await {
                        break;
                    }
                }
            };
            let snapshot = || self.snapshot();
            tokio::select! {
                () = working => {}
                never = self.keep_announcing(&*source) => match never {},
                never = source.answer_requests(&snapshot) => match never {},
                never = source.fetch_ahead(&snapshot) => match never {},
            }
            tokio::time::timeout(LEAVE_TIMEOUT, source.leave()).await.ok();
        }
        tasks.join_all().await;
        self.background.close();
        self.background.wait().await;
        self.stop_reason.get().cloned().map_or(Ok(()), Err)
    }

    async fn hand_back_when_overdue(self: Arc<Self>) {
        self.manager.until_overdue().await;
        self.control.drain.cancel();
        self.control.hand_back.cancel();
    }

    /// Takes the source's lock. With it, whatever is stored for the source is this process's to answer for.
    fn lock(&self, source: &str) -> Result<Lock, Diagnostic> {
        let home = &self.manager.node().home;
        home.lock_role(&format!("work-{:.16}", berth_cache::fingerprint([source])))?.ok_or_else(|| {
            let message = format!("another process on {} works for {source} already", home.path().display());
            Diagnostic::invalid(message, "give that one more --slots, or name another folder with --config")
        })
    }

    /// Goes on with the leases whose jobs this daemon has resumed. Gives the others that earlier processes left.
    fn adopt<S: JobSource>(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        source: &Arc<S>,
    ) -> Result<Vec<Assignment<S>>, Diagnostic> {
        let node = self.manager.node();
        let mut left = Vec::new();
        for (ticket, outcome) in node.store.unsettled_assignments::<S::Ticket, S::Outcome>(source.name())? {
            let record = node.store.job(ticket.job())?.filter(|record| record.recovery == Recovery::Resume);
            // A job that is still delivering has its outcome stored already.
            match record.filter(|record| outcome.is_none() || record.flow.outcome.is_none()) {
                Some(_) if self.manager.recovery() == Recovery::Resume => {
                    self.begin(tasks, source, (ticket, outcome), History::Adopted, self.control.permit());
                    continue;
                }
                // Only a daemon can resume the job, so it is swept and handed back.
                Some(_) => node.store.abandon_job(ticket.job(), &node.engine.key())?,
                None => {}
            }
            left.push((ticket, outcome));
        }
        Ok(left)
    }

    /// The allowed GPUs that are not withdrawn, as the health checks last found them.
    async fn sound_gpus(&self) -> Vec<Gpu> {
        let node = self.manager.node();
        node.gpus.recent(Duration::MAX).await.sound(&node.config.gpus.allow)
    }

    /// Stops offering a GPU that is withdrawn, and checks one that has returned. Neither ends the work.
    async fn follow_gpus<S: JobSource>(&self) {
        let sound = self.sound_gpus().await;
        let before = std::mem::replace(&mut *self.checked_gpus.lock(), sound.clone());
        if before == sound {
            return;
        }
        Arc::make_mut(&mut self.report.lock()).gpus.retain(|gpu| sound.contains(gpu));
        if sound.iter().any(|gpu| !before.contains(gpu)) {
            let report = berth_doctor::examine(&self.manager.node(), S::SCOPE, &self.background).await;
            match report.fitness() {
                Fitness::Unfit => *self.next_check.lock() = Some(Instant::now() + RETRY_INTERVAL),
                Fitness::Fit | Fitness::Reduced => *self.report.lock() = Arc::new(report),
            }
        }
        self.has_changed.notify_one();
    }

    async fn examine<S: JobSource>(&self) {
        let gpus = self.sound_gpus().await;
        *self.checked_gpus.lock() = gpus;
        let before = std::mem::replace(&mut self.status.lock().activity, Activity::Checking);
        let report = Arc::new(berth_doctor::examine(&self.manager.node(), S::SCOPE, &self.background).await);
        let fitness = report.fitness();
        for check in report.failures().filter(|_| fitness == Fitness::Reduced) {
            tracing::warn!(fix = check.finding.fix, "working without {}: {}", check.title(), check.finding.detail);
        }
        match fitness {
            Fitness::Unfit => self.stop_for(StopReason::Unfit(report)),
            Fitness::Fit | Fitness::Reduced => *self.report.lock() = report,
        }
        let mut status = self.status.lock();
        status.activity = before;
        status.streak = 0;
    }

    /// Sends the node's heartbeat, and returns whether the source has heard.
    async fn announce(&self, source: &impl JobSource) -> bool {
        let answer = source.announce(&self.snapshot(), &self.status()).await;
        let Some(node) = self.note(answer) else { return false };
        let mut status = self.status.lock();
        status.node = Some(node);
        status.heartbeat = Some(Instant::now());
        true
    }

    /// Says once that the source is in trouble, and once that it is back.
    fn note<T>(&self, answer: Result<T>) -> Option<T> {
        let before = std::mem::replace(&mut self.status.lock().trouble, answer.as_ref().err().map(ToString::to_string));
        match &answer {
            Err(SourceError::Denied(refusal)) => self.stop_for(StopReason::Denied(refusal.clone())),
            Err(cause) if before.is_none() => tracing::warn!("{cause}; trying again"),
            Ok(_) if before.is_some() => tracing::info!("the source answers again"),
            _ => {}
        }
        answer.ok()
    }

    async fn join(&self, source: &impl JobSource) {
        self.status.lock().activity = Activity::Joining;
        for pause in AFTER_ERRORS.build() {
            if self.announce(source).await {
                break;
            }
            tokio::time::sleep(pause).await;
        }
        let gpus = self.report.lock().gpus.len();
        let mut status = self.status.lock();
        status.activity = Activity::Working;
        tracing::info!(source = status.source, node = status.node, slots = status.slots, gpus, "working");
    }

    async fn keep_announcing(&self, source: &impl JobSource) -> Infallible {
        loop {
            tokio::time::timeout(HEARTBEAT, self.has_changed.notified()).await.ok();
            self.announce(source).await;
        }
    }

    fn begin<S: JobSource>(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        source: &Arc<S>,
        (ticket, stored): Assignment<S>,
        history: History,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        let job = ticket.job().to_owned();
        let task = RunningTask {
            label: ticket.label(),
            attempt: ticket.attempt(),
            since: Instant::now(),
            gpus: ticket.gpus(),
        };
        let news = match history {
            History::Claimed => "claimed",
            History::Adopted => "adopted",
            History::Left => "left by an earlier start",
        };
        tracing::info!(task = task.label, attempt = task.attempt, job, "{news}");
        self.status.lock().running.insert(job.clone(), task);
        let attempt = Attempt {
            manager: self.manager.clone(),
            node: self.manager.node(),
            lost: CancellationToken::new(),
            background: self.background.clone(),
        };
        let attendant = Attendant::new(source.clone(), (ticket, stored), attempt, self.control.hand_back.clone());
        let this = self.clone();
        tasks.spawn(async move {
            let attended = AssertUnwindSafe(attendant.attend(history)).catch_unwind().await;
            if let Ok(Err(refusal)) = &attended {
                this.stop_for(StopReason::Denied(refusal.clone()));
            }
            // After a panic nothing renews the job's lease, so it must not run on.
            if let Some(job) = this.manager.active(&job).filter(|_| attended.is_err()) {
                job.control.disown(EarlyEnd::Quit, "a bug in Berth left nothing to renew its lease".into());
            }
            let settlement = attended.ok().and_then(Result::ok).unwrap_or(Settlement::Kept);
            this.status.lock().count(&job, &settlement);
            if let Some(permit) = permit.filter(|_| settlement.is_final()) {
                this.control.count_result(permit);
            }
        });
    }

    async fn take_work<S: JobSource>(self: &Arc<Self>, tasks: &mut JoinSet<()>, source: &Arc<S>) {
        let hand_back = &self.control.hand_back;
        let of_manager = self.manager.draining();
        let drained = async || of_manager.run_until_cancelled(self.control.drain.cancelled()).await;
        let max_streak = self.settings.max_consecutive_failures;
        let mut idle = WHILE_IDLE.build();
        let mut errors = AFTER_ERRORS.build();
        while !of_manager.is_cancelled() && !self.control.drain.is_cancelled() {
            let status = self.status();
            if max_streak != 0 && status.streak >= max_streak {
                tracing::warn!("{} failures in a row; checking this node again", status.streak);
                self.examine::<S>().await;
                self.announce(&**source).await;
                continue;
            }
            self.follow_gpus::<S>().await;
            if self.next_check.lock().take_if(|time| *time <= Instant::now()).is_some() {
                self.examine::<S>().await;
                continue;
            }
            let slotless =
                status.running.keys().filter(|job| !S::DELIVERY_TAKES_SLOT && self.manager.is_publishing(job));
            let has_slot = tasks.len() < status.slots + slotless.count();
            let permit = self.control.permit().filter(|_| has_slot && self.next_check.lock().is_none());
            let rest =
                status.rest.as_ref().map_or(Duration::ZERO, |rest| rest.length.saturating_sub(rest.since.elapsed()));
            let mut is_idle = false;
            let pause = match permit {
                None => Some(MAX_POLL_INTERVAL),
                Some(_) if !rest.is_zero() => Some(rest),
                Some(_) if !self.manager.node().engine.answers().await => {
                    tracing::warn!("the engine does not answer, so nothing is claimed");
                    tokio::time::timeout(errors.next().unwrap_or_default(), drained()).await.ok();
                    self.status.lock().streak += 1;
                    continue;
                }
                Some(permit) => {
                    let claimed = hand_back.run_until_cancelled(source.claim(&self.snapshot(), &status)).await;
                    self.status.lock().standing = source.standing();
                    match claimed.and_then(|claimed| self.note(claimed)) {
                        Some(Some(ticket)) => {
                            self.begin(tasks, source, (ticket, None), History::Claimed, Some(permit));
                            idle = WHILE_IDLE.build();
                            errors = AFTER_ERRORS.build();
                            continue;
                        }
                        Some(None) => {
                            errors = AFTER_ERRORS.build();
                            is_idle = true;
                            idle.next()
                        }
                        None => errors.next(),
                    }
                }
            };
            tokio::select! {
                biased;
                Some(_) = tasks.join_next() => {}
                _ = drained() => {}
                () = source.news(), if is_idle => {}
                () = tokio::time::sleep(pause.unwrap_or(MAX_POLL_INTERVAL)) => {}
            }
        }
    }

    fn set_activity(&self, activity: Activity) {
        self.status.lock().activity = activity;
        self.has_changed.notify_one();
    }

    /// Sees a drain through, and gives whether the work has ended. It has not if the manager's drain is cancelled.
    async fn drain<S: JobSource>(self: &Arc<Self>, tasks: &mut JoinSet<()>, source: &Arc<S>) -> bool {
        self.set_activity(Activity::Draining);
        self.wind_down(tasks, source).await;
        // Until the node's other jobs have ended too, the source's clients can still cancel the drain.
        let is_finished = tasks.is_empty()
            && self.control.drain.run_until_cancelled(self.manager.finish_drain()).await.unwrap_or(true);
        if !is_finished {
            self.set_activity(Activity::Working);
        }
        is_finished
    }

    /// Waits for the tasks, withdraws from the source, and sees to any work that has come before that.
    /// It returns early if the manager's drain is cancelled while tasks run.
    async fn wind_down<S: JobSource>(self: &Arc<Self>, tasks: &mut JoinSet<()>, source: &Arc<S>) {
        loop {
            while !tasks.is_empty() {
                tokio::select! {
                    _ = tasks.join_next() => {}
                    () = self.manager.until_not_draining(), if !self.control.drain.is_cancelled() => return,
                }
            }
            let giving_up = async {
                self.control.hand_back.cancelled().await;
                tokio::time::sleep(HAND_BACK_TIMEOUT).await;
            };
            let withdrawn = tokio::select! {
                withdrawn = self.withdraw(&**source) => withdrawn,
                () = giving_up => Err(SourceError::Unreachable("it has not answered in time".into())),
            };
            match withdrawn {
                Ok(Some(ticket)) => self.begin(tasks, source, (ticket, None), History::Claimed, None),
                Ok(None) => return,
                Err(cause) => {
                    let refusal = Diagnostic::from(cause).context("the source may still hand this node work");
                    let refusal = refusal.with_help("once it answers, start the node again and drain it");
                    if self.stop_reason.set(StopReason::Denied(refusal.clone())).is_err() {
                        tracing::error!("{}", refusal.message);
                    }
                    return;
                }
            }
        }
    }

    /// Tries to withdraw until the source has answered. A node that stops for a fault tries only a few times.
    async fn withdraw<S: JobSource>(&self, source: &S) -> Result<Option<S::Ticket>> {
        let snapshot = self.snapshot();
        let pauses = if self.stop_reason.get().is_some() { AFTER_ERRORS.with_max_times(2) } else { AFTER_ERRORS };
        (|| source.withdraw(&snapshot))
            .retry(pauses)
            .when(|error| matches!(error, SourceError::Unreachable(_)))
            .notify(|cause, _| tracing::warn!("cannot tell the source yet that this node is leaving: {cause}"))
            .await
    }
}

/// Renews the leases of results that an earlier process could not hand in, which must last until this one can.
async fn keep_leases_of_results<S: JobSource>(source: &S, left: &[Assignment<S>]) -> Infallible {
    let keep = async |(ticket, _): &Assignment<S>| {
        while !matches!(source.renew(ticket).await, Err(SourceError::Lost)) {
            tokio::time::sleep(ticket.renewal()).await;
        }
    };
    futures_util::future::join_all(left.iter().filter(|(_, outcome)| outcome.is_some()).map(keep)).await;
    std::future::pending().await
}
