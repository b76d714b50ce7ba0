//! The work loop, which is the same for every source.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use berth_node::doctor::{Fitness, Report};
use berth_node::{Events, Node, NodeError, WorkSettings, locked};
use berth_store::Lock;
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::attend::Past;
use crate::source::{Ending, Station, Ticket};
use crate::{Activity, Result, Running, Source, SourceError, Status};

const HEARTBEAT: Duration = Duration::from_secs(5);
const LONGEST_POLL: Duration = Duration::from_secs(1);
const CHORE_INTERVAL: Duration = Duration::from_secs(600);
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

/// Why work has ended unasked.
#[derive(Clone)]
pub enum Stoppage {
    Unfit(Arc<Report>),
    Source(SourceError),
}

pub struct Shift {
    /// Gives the node as it is configured now.
    nodes: Box<dyn Fn() -> Arc<Node> + Send + Sync>,
    settings: WorkSettings,
    most_tasks: u64,
    /// Claim no more, and finish.
    pub drain: CancellationToken,
    /// After `drain`: kill what runs, and give it back.
    pub hand_back: CancellationToken,
    pub(crate) background: TaskTracker,
    status: Mutex<Status>,
    report: Mutex<Arc<Report>>,
    stoppage: OnceLock<Stoppage>,
    /// The source should hear from the node now.
    has_changed: Notify,
}

pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn after_errors() -> Self {
        Self { next: Duration::from_secs(1), longest: Duration::from_secs(30) }
    }

    fn while_idle() -> Self {
        Self { next: LONGEST_POLL / 8, longest: LONGEST_POLL }
    }

    pub fn next(&mut self) -> Duration {
        let doubled = (self.next * 2).min(self.longest);
        std::mem::replace(&mut self.next, doubled)
    }
}

impl Shift {
    pub fn new(
        nodes: impl Fn() -> Arc<Node> + Send + Sync + 'static,
        most_tasks: Option<NonZeroU64>,
        drain: CancellationToken,
    ) -> Arc<Self> {
        let (hand_back, background, status, report, stoppage, has_changed) = Default::default();
        let (settings, most_tasks) = (nodes().config.work.clone(), most_tasks.map_or(u64::MAX, NonZeroU64::get));
        Arc::new(Self {
            nodes: Box::new(nodes),
            settings,
            most_tasks,
            drain,
            hand_back,
            background,
            status,
            report,
            stoppage,
            has_changed,
        })
    }

    pub fn status(&self) -> Status {
        locked(&self.status).clone()
    }

    pub(crate) fn node(&self) -> Arc<Node> {
        (self.nodes)()
    }

    fn station(&self) -> Station {
        Station { node: self.node(), report: locked(&self.report).clone() }
    }

    pub(crate) fn stop_for(&self, stoppage: Stoppage) {
        self.stoppage.get_or_init(|| stoppage);
        self.drain.cancel();
    }

    /// Works until it is drained, has had its number of tasks, or cannot go on.
    pub async fn work<S: Source>(self: &Arc<Self>, source: S) -> Result<(), Stoppage> {
        let source = Arc::new(source);
        *locked(&self.status) =
            Status { source: source.name().into(), slots: self.settings.slots.get(), ..Status::default() };
        let _lock = self.lock(source.name()).map_err(Stoppage::Source)?;
        // The checks tell of an engine that cannot be swept.
        self.node().sweep().await.ok();
        self.examine::<S>().await;
        if self.drain.run_until_cancelled(self.join(&*source)).await.is_some() {
            tokio::select! {
                () = self.take_work(&source) => {}
                never = self.keep_announcing(&*source) => match never {},
                never = self.do_chores() => match never {},
            }
            tokio::time::timeout(TIME_TO_LEAVE, source.leave()).await.ok();
        }
        self.background.close();
        self.background.wait().await;
        self.stoppage.get().cloned().map_or(Ok(()), Err)
    }

    /// With it, whatever is stored for this source is this process's to answer for.
    fn lock(&self, source: &str) -> Result<Lock> {
        let home = &self.node().home;
        home.lock_role(&format!("work-{:.16}", berth_cache::fingerprint([source])))?.ok_or_else(|| {
            let message = format!("another process on {} works for {source} already", home.path().display());
            SourceError::denied(message, "give that one more --slots, or name another folder with --config")
        })
    }

    async fn examine<S: Source>(&self) {
        let before = std::mem::replace(&mut locked(&self.status).activity, Activity::Checking);
        let report = Arc::new(self.node().examine(S::SCOPE, &self.background).await);
        let fitness = report.fitness();
        for check in report.failures().filter(|_| fitness == Fitness::Reduced) {
            tracing::warn!(fix = check.finding.fix, "working without {}: {}", check.title(), check.finding.detail);
        }
        match fitness {
            Fitness::Unfit => self.stop_for(Stoppage::Unfit(report)),
            Fitness::Fit | Fitness::Reduced => *locked(&self.report) = report,
        }
        let mut status = locked(&self.status);
        (status.activity, status.streak) = (before, 0);
    }

    /// Whether the source has heard.
    async fn announce(&self, source: &impl Source) -> bool {
        let answer = source.announce(&self.station(), &self.status()).await;
        let Some(node) = self.note(answer) else { return false };
        let mut status = locked(&self.status);
        (status.node, status.heartbeat) = (Some(node), Some(Instant::now()));
        true
    }

    /// Says once that the source is in trouble, and once that it is back.
    fn note<T>(&self, answer: Result<T>) -> Option<T> {
        let before =
            std::mem::replace(&mut locked(&self.status).trouble, answer.as_ref().err().map(ToString::to_string));
        match &answer {
            Err(denied @ SourceError::Denied { .. }) => self.stop_for(Stoppage::Source(denied.clone())),
            Err(cause) if before.is_none() => tracing::warn!("{cause}; trying again"),
            Ok(_) if before.is_some() => tracing::info!("the source answers again"),
            _ => {}
        }
        answer.ok()
    }

    async fn join(&self, source: &impl Source) {
        locked(&self.status).activity = Activity::Joining;
        let mut backoff = Backoff::after_errors();
        while !self.announce(source).await {
            tokio::time::sleep(backoff.next()).await;
        }
        let (gpus, mut status) = (locked(&self.report).gpus.len(), locked(&self.status));
        status.activity = Activity::Working;
        tracing::info!(source = status.source, node = status.node, slots = status.slots, gpus, "working");
    }

    async fn keep_announcing(&self, source: &impl Source) -> Infallible {
        loop {
            tokio::time::timeout(HEARTBEAT, self.has_changed.notified()).await.ok();
            self.announce(source).await;
        }
    }

    async fn do_chores(&self) -> Infallible {
        self.node().prefetch_required(&Events::logged()).await;
        loop {
            let node = self.node();
            let tidy = async {
                let time = node.store.clock()?.time_ago(self.settings.keep.0);
                for job in node.store.assignments_settled_before(time)? {
                    berth_cache::remove_tree(&node.stock.cache.task_of(&job)).ok();
                    if node.forget(&job).await.is_ok() {
                        node.store.forget_assignment(&job)?;
                    }
                }
                tokio::time::sleep(CHORE_INTERVAL).await;
                node.sweep().await.map(drop)
            };
            if let Err::<(), NodeError>(cause) = tidy.await {
                tracing::warn!("cannot tidy up: {cause}");
                tokio::time::sleep(CHORE_INTERVAL).await;
            }
        }
    }

    fn begin<S: Source>(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        source: &Arc<S>,
        ticket: S::Ticket,
        past: Past<S::Outcome>,
    ) {
        let (label, attempt, job) = (ticket.label(), ticket.attempt(), ticket.job().to_owned());
        tracing::info!(
            task = label,
            attempt,
            job,
            "{}",
            if matches!(past, Past::Claimed) { "claimed" } else { "left by an earlier start" }
        );
        let running = Running { label, attempt, since: Instant::now(), gpus: ticket.gpus() };
        locked(&self.status).running.insert(job.clone(), running);
        let (shift, source) = (self.clone(), source.clone());
        tasks.spawn(async move {
            let attending = std::panic::AssertUnwindSafe(shift.attend(&*source, &ticket, past)).catch_unwind();
            let ending = attending.await.unwrap_or(Ending::Kept);
            locked(&shift.status).count(&job, &ending);
        });
    }

    async fn take_work<S: Source>(self: &Arc<Self>, source: &Arc<S>) {
        let mut tasks = JoinSet::new();
        let left = self.note(self.node().store.unsettled_assignments(source.name()).map_err(Into::into));
        left.into_iter()
            .flatten()
            .for_each(|(ticket, outcome)| self.begin(&mut tasks, source, ticket, Past::Left(outcome)));
        let (mut idle, mut errors) = (Backoff::while_idle(), Backoff::after_errors());
        loop {
            let status = self.status();
            if self.drain.is_cancelled() || status.concluded >= self.most_tasks {
                break;
            }
            if (1..=status.streak).contains(&self.settings.max_consecutive_failures) {
                tracing::warn!("{} failures in a row; checking this node again", status.streak);
                self.examine::<S>().await;
                self.announce(&**source).await;
                continue;
            }
            let has_room = tasks.len() < status.slots
                && status.concluded.saturating_add(status.running.len() as u64) < self.most_tasks;
            let rest =
                status.rest.as_ref().map_or(Duration::ZERO, |rest| rest.length.saturating_sub(rest.since.elapsed()));
            let (pause, is_idle) = match () {
                () if !has_room => (CHORE_INTERVAL, false),
                () if !rest.is_zero() => (rest, false),
                () if !self.node().engine.answers().await => {
                    tracing::warn!("the engine does not answer, so nothing is claimed");
                    self.drain.run_until_cancelled(tokio::time::sleep(errors.next())).await;
                    locked(&self.status).streak += 1;
                    continue;
                }
                () => match self
                    .hand_back
                    .run_until_cancelled(source.claim(&self.station(), &status))
                    .await
                    .and_then(|it| self.note(it))
                {
                    Some(Some(ticket)) => {
                        self.begin(&mut tasks, source, ticket, Past::Claimed);
                        (idle, errors) = (Backoff::while_idle(), Backoff::after_errors());
                        continue;
                    }
                    Some(None) => {
                        errors = Backoff::after_errors();
                        (idle.next(), true)
                    }
                    None => (errors.next(), false),
                },
            };
            tokio::select! {
                biased;
                Some(_) = tasks.join_next() => {}
                () = self.drain.cancelled() => {}
                () = source.news(), if is_idle => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
        locked(&self.status).activity = Activity::Draining;
        self.has_changed.notify_one();
        tasks.join_all().await;
    }
}
