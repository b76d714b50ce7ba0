//! A job that has a driver in this process.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use berth_job::event::{Event, Phase, Transfer};
use berth_job::history::HistoryKind;
use berth_runner::{Control, CourierSlot, Events, JobSnapshot, Node, ReplicaReport, RunHandle};
use berth_store::{JobOrigin, JobRecord};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::metrics::Counters;
use crate::stats::Sampler;

/// A job that has just started or been resumed has its runner within this time.
const RUNNER_TIMEOUT: Duration = Duration::from_secs(10);

/// How far the driver has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    AwaitingDefinition,
    /// The job is queued or waiting.
    InLine,
    /// The job has its slot and its reservation.
    Admitted,
    /// The job's ops have ended and it holds nothing. Its outputs are on their way.
    Publishing,
    /// The job has its outcome, and still holds what it had.
    CleaningUp,
    Delivering,
    /// The driver is done.
    Over,
}

/// A limit on what a job may write.
#[derive(Debug, Clone, Copy)]
pub(crate) enum DiskLimit {
    /// The bytes that the job's ops state, for all that it writes.
    Stated(u64),
    /// The bytes that the host allows in the job's task folder.
    TaskFolder(u64),
}

pub struct ActiveJob {
    pub id: String,
    pub origin: JobOrigin,
    pub(crate) owner: Option<String>,
    pub control: Control,
    /// Where a source that takes the job's outputs puts its courier.
    pub courier: CourierSlot,
    /// What a replica tells its service. Any other job tells nothing here.
    pub(crate) replica_report: watch::Sender<ReplicaReport>,
    /// The node as it was configured when the driver started.
    pub(crate) node: Arc<Node>,
    /// Where the job's events go.
    pub(crate) events: OnceLock<Events>,
    pub(crate) stage: watch::Sender<Stage>,
    /// Changes with every event.
    pub(crate) changed: watch::Sender<()>,
    pub(crate) runner: watch::Sender<Option<RunHandle>>,
    /// Lets a waiting job fetch its images and resources.
    pub(crate) may_prefetch: CancellationToken,
    pub(crate) disk_limit: OnceLock<DiskLimit>,
    /// The state with which the runner ended, which the database may have had no room for.
    pub(crate) last_state: OnceLock<JobSnapshot>,
    pub(crate) sampler: Sampler,
    /// Is told when an op ends.
    pub(crate) op_ended: Notify,
    has_container_started: CancellationToken,
    /// The layers and resources that are on their way, by op and name.
    transfers: Mutex<BTreeMap<(Option<usize>, String), Transfer>>,
    /// What each op is doing, and since when.
    phases: Mutex<BTreeMap<usize, (HistoryKind, Instant)>>,
}

impl ActiveJob {
    pub(crate) fn new(record: &JobRecord, node: Arc<Node>, stage: Stage) -> Arc<Self> {
        Arc::new(Self {
            id: record.flow.id.clone(),
            origin: record.origin,
            owner: record.owner.clone(),
            control: Control::default(),
            courier: CourierSlot::default(),
            replica_report: watch::Sender::default(),
            node,
            events: OnceLock::new(),
            stage: watch::Sender::new(stage),
            changed: watch::Sender::default(),
            runner: watch::Sender::default(),
            may_prefetch: CancellationToken::new(),
            disk_limit: OnceLock::new(),
            last_state: OnceLock::new(),
            sampler: Sampler::default(),
            op_ended: Notify::new(),
            has_container_started: CancellationToken::new(),
            transfers: Mutex::default(),
            phases: Mutex::default(),
        })
    }

    pub(crate) fn stage(&self) -> Stage {
        *self.stage.borrow()
    }

    /// Moves on to `stage`, unless the job has come further.
    pub(crate) fn advance(&self, stage: Stage) {
        self.stage.send_modify(|now| *now = stage.max(*now));
        self.changed.send_replace(());
    }

    pub(crate) async fn reach(&self, stage: Stage) {
        self.stage.subscribe().wait_for(|now| *now >= stage).await.ok();
    }

    /// Whether the job has started, and has not been cleaned up after.
    pub fn is_running(&self) -> bool {
        matches!(self.stage(), Stage::Admitted | Stage::CleaningUp)
    }

    /// Whether the job's ops have ended, and its outputs are on their way.
    pub fn is_publishing(&self) -> bool {
        self.stage() == Stage::Publishing
    }

    /// Whether the job has yet to get its GPUs and its reservation.
    pub fn is_in_line(&self) -> bool {
        self.stage() < Stage::Admitted
    }

    pub fn has_ended_its_ops(&self) -> bool {
        self.stage() >= Stage::Publishing
    }

    /// Waits until the job has left the line.
    pub async fn admitted(&self) {
        self.reach(Stage::Admitted).await;
    }

    /// Waits until the job holds nothing any more. Its outputs may still be on their way.
    pub async fn released(&self) {
        self.stage.subscribe().wait_for(|now| *now == Stage::Publishing || *now >= Stage::Delivering).await.ok();
    }

    pub fn replica_report(&self) -> watch::Receiver<ReplicaReport> {
        self.replica_report.subscribe()
    }

    /// Waits until one of the job's containers runs.
    pub async fn container_started(&self) {
        self.has_container_started.cancelled().await;
    }

    /// Waits until the job has its outcome. Its clean-up may still go on.
    pub async fn ended(&self) {
        self.reach(Stage::CleaningUp).await;
    }

    /// A receiver that changes with each of the job's events.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn runner_now(&self) -> Option<RunHandle> {
        self.runner.borrow().clone()
    }

    /// The runner of a job that has started, which may take a moment to be there.
    pub async fn runner(&self) -> Option<RunHandle> {
        let mut runner = self.runner.subscribe();
        let is_settled = |runner: &Option<RunHandle>| runner.is_some() || !self.is_running();
        tokio::time::timeout(RUNNER_TIMEOUT, runner.wait_for(is_settled)).await.ok()?.ok()?.clone()
    }

    /// The layers and resources that are on their way, each with its op.
    pub fn transfers(&self) -> Vec<(Option<usize>, Transfer)> {
        self.transfers.lock().iter().map(|((op, _), transfer)| (*op, transfer.clone())).collect()
    }

    /// Takes in one of the job's events.
    pub(crate) fn record(&self, event: &Event, counters: &Counters) {
        match event {
            Event::Transfer { op, transfer } => self.record_transfer(*op, transfer, counters),
            Event::Phase { phase: Phase::Running, .. } => self.has_container_started.cancel(),
            Event::Ended { op, state } => {
                if self.origin == JobOrigin::Service {
                    let error = state.errors.first().map(|error| error.message.clone());
                    let how = error.or_else(|| state.failure()).unwrap_or(format!("{} has ended", state.operation_id));
                    self.replica_report.send_modify(|report| {
                        if report.first_failure.is_none() && state.failure().is_some() {
                            report.first_failure = Some(how.clone());
                        }
                        report.ended_ops.insert(*op, how);
                    });
                }
                self.transfers.lock().retain(|(other, _), _| *other != Some(*op));
                self.op_ended.notify_one();
            }
            _ => {}
        }
        if matches!(event, Event::Phase { .. } | Event::Ended { .. })
            && let Some((Some(op), what, _)) = event.history_entry()
            && let Some((before, since)) = self.phases.lock().insert(op, (what, Instant::now()))
            && before != HistoryKind::Ended
        {
            counters.phase_took(before, since.elapsed());
        }
        self.changed.send_replace(());
    }

    fn record_transfer(&self, op: Option<usize>, transfer: &Transfer, counters: &Counters) {
        let key = (op, transfer.name.clone());
        let mut transfers = self.transfers.lock();
        let before = if transfer.finished { transfers.remove(&key) } else { transfers.insert(key, transfer.clone()) };
        if let Some(before) = before.filter(|_| transfer.is_downloading) {
            counters.downloaded.inc_by(transfer.done_bytes.saturating_sub(before.done_bytes));
        }
    }
}
