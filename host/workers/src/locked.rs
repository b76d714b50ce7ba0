//! A worker that this process has the lock of, and the changes of its state.

use std::time::{Duration, Instant};

use berth_job::units::{Span, now_ms};
use berth_sandbox::provider::{Handle, Item, Status};
use berth_store::Lock;
use berth_store::WorkerState::{self, Provisioning, Resuming, Running, Stopped, Stopping, Terminated, Terminating};

use crate::clouds::{Cloud, Pace};
use crate::worker::unfit;
use crate::{Result, Worker, WorkerError, WorkerManager};

const LOCK_INTERVAL: Duration = Duration::from_millis(50);
const UNFINISHED: &str =
    "it may still be billed: run the command again, or `berth worker reap`; `berth serve` does that by itself";

pub(crate) struct LockedWorker<'a> {
    pub manager: &'a WorkerManager,
    pub cloud: Cloud,
    pub row: Worker,
    /// Whether the row cannot be written, and what was begun is being undone all the same.
    is_off_record: bool,
    taken_at: Instant,
    /// When it entered its state, if that was in this process.
    pub entered_at: Option<Instant>,
    _lock: Lock,
}

pub(crate) fn time_since(time: i64) -> Duration {
    Duration::from_millis(now_ms().saturating_sub(time).try_into().unwrap_or(0))
}

pub(crate) fn passed(limit: Option<u64>, since: i64) -> Option<Span> {
    limit.map(Span::seconds).filter(|limit| time_since(since) >= limit.0)
}

/// The reason to end a worker that is past its lifetime.
pub(crate) fn old_age(worker: &Worker) -> Option<String> {
    let limit = passed(worker.facts.profile.lifetime_seconds, worker.facts.created_at)?;
    Some(format!("it reached its lifetime of {limit}"))
}

impl WorkerManager {
    /// Locks a worker without waiting. `None` if another has it, or its row is no more.
    pub(crate) fn try_hold(&self, id: &str) -> Result<Option<LockedWorker<'_>>> {
        let Some(lock) = self.home.lock_worker(id)? else { return Ok(None) };
        self.store().worker(id)?.map(|row| LockedWorker::new(self, row, lock)).transpose()
    }

    /// Waits for a worker's lock, and returns it with the row. `None` if the row is no more.
    pub(crate) async fn lock(&self, worker: &Worker) -> Result<Option<(Worker, Lock)>> {
        let start = Instant::now();
        let mut has_said = false;
        while start.elapsed() < self.settings.patience.0 {
            if let Some(lock) = self.home.lock_worker(&worker.id)? {
                return Ok(self.store().worker(&worker.id)?.map(|row| (row, lock)));
            }
            if start.elapsed() > 10 * LOCK_INTERVAL && !std::mem::replace(&mut has_said, true) {
                (self.listener)(&worker.name, "waiting for another command that is busy with it");
            }
            tokio::time::sleep(LOCK_INTERVAL).await;
        }
        let message = format!("another command is busy with {}", worker.name);
        Err(WorkerError::failed(message, "see `berth worker list`, and try again"))
    }

    pub(crate) async fn hold(&self, worker: &Worker) -> Result<LockedWorker<'_>> {
        let never = || WorkerError::failed(format!("{} was never rented", worker.name), "see `berth worker list`");
        self.lock(worker).await?.ok_or_else(never).and_then(|(row, lock)| LockedWorker::new(self, row, lock))
    }
}

/// The row as it is after the change, with its cost brought up to now.
pub(crate) fn changed(row: &Worker, state: WorkerState, note: Option<String>) -> Result<Worker> {
    if !row.state.may_become(state) {
        return Err(unfit(row, "change"));
    }
    let mut next = Worker { state, is_attached: row.is_attached && state == Running, ..row.clone() };
    let now = now_ms();
    let facts = &mut next.facts;
    facts.spent = facts.cost_at(now);
    facts.changed_at = now;
    facts.note = note;
    match state {
        Running | Resuming => facts.rate = facts.offer.price,
        Stopped => (facts.rate, facts.url) = (facts.offer.stopped_price, None),
        Terminated => (facts.rate, facts.url) = (0.0, None),
        Provisioning | Stopping | Terminating => {}
    }
    if state == Terminated && facts.machine.is_none() {
        facts.spent = 0.0;
    }
    Ok(next)
}

impl<'a> LockedWorker<'a> {
    pub fn new(manager: &'a WorkerManager, row: Worker, lock: Lock) -> Result<Self> {
        let mut cloud = manager.cloud(&row.facts.cloud)?;
        // A key that no longer opens its secrets must not keep it from being destroyed.
        cloud.provider = cloud.provider.hiding(manager.registry.secrets(&row).unwrap_or_default().values());
        Ok(Self { manager, cloud, row, is_off_record: false, taken_at: Instant::now(), entered_at: None, _lock: lock })
    }

    /// How long ago `time` was.
    /// If the clock was set back to before it, this counts from when the lock was taken, so that no wait is endless.
    pub fn waited_since(&self, time: i64) -> Duration {
        if time > now_ms() { self.taken_at.elapsed() } else { time_since(time) }
    }

    pub fn tell(&self, news: &str) {
        (self.manager.listener)(&self.row.name, news);
    }

    fn write(&self, row: &Worker) -> Result<()> {
        match self.manager.store().save_worker(row) {
            Err(error) if !self.is_off_record => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn save(&self) -> Result<()> {
        self.write(&self.row)
    }

    pub fn enter(&mut self, state: WorkerState, note: Option<String>) -> Result<()> {
        let mut next = changed(&self.row, state, note)?;
        if state == Running {
            next.last_activity_at = next.facts.changed_at;
            self.manager.store().touch_worker(&next.id, next.last_activity_at)?;
        }
        self.write(&next)?;
        self.row = next;
        self.entered_at = Some(Instant::now());
        Ok(())
    }

    /// Enters `state`, and keeps the row's note.
    pub fn arrive(&mut self, state: WorkerState) -> Result<()> {
        self.enter(state, self.row.facts.note.clone())
    }

    /// Gives up a rent or a resume.
    pub fn undo(&mut self, reason: impl ToString) -> Result<()> {
        self.enter(if self.row.state == Resuming { Stopping } else { Terminating }, Some(reason.to_string()))
    }

    /// Records that this account has the worker, and which machine it is, so these are the credentials to go by.
    pub fn saw(&mut self, machine: Option<&str>) -> Result<()> {
        let facts = &mut self.row.facts;
        if facts.account == self.cloud.account && machine.is_none_or(|id| facts.machine.as_deref() == Some(id)) {
            return Ok(());
        }
        facts.account.clone_from(&self.cloud.account);
        if let Some(id) = machine {
            facts.machine = Some(id.into());
            facts.unanswered_since = None;
        }
        self.save()
    }

    /// Fails unless this is the account in which the worker was last seen. Its absence from another proves nothing.
    pub fn trust_absence(&self) -> Result<()> {
        if self.row.facts.account == self.cloud.account {
            return Ok(());
        }
        let name = &self.row.name;
        let cloud = &self.cloud.name;
        Err(WorkerError::failed(
            format!("{cloud} does not show {name}, but its secrets or settings have changed since it last did"),
            format!(
                "restore them; or, if the vendor's console shows it gone, run `berth worker terminate {name} --forget`"
            ),
        ))
    }

    pub fn handle(&self) -> Result<Handle> {
        self.row.facts.handle(&self.row.id).ok_or_else(|| unfit(&self.row, "find"))
    }

    pub async fn read(&mut self) -> Result<Item> {
        let item = self.cloud.provider.read(&self.handle()?).await?;
        self.follow_latest_reply()?;
        if item.status == Status::Gone { self.trust_absence() } else { self.saw(Some(&item.handle.id)) }.map(|()| item)
    }

    /// Applies what other processes and the user have asked for meanwhile.
    pub fn apply_requests(&mut self) -> Result<()> {
        let stored = self.manager.store().worker::<serde::de::IgnoredAny>(&self.row.id).ok().flatten();
        self.row.is_terminate_requested |= stored.is_some_and(|row| row.is_terminate_requested);
        match self.row.state {
            Provisioning | Resuming if self.manager.cancel.is_cancelled() => self.undo("it was interrupted"),
            Terminating | Terminated => Ok(()),
            _ if self.row.is_terminate_requested => {
                // The reaper also dooms a row, when another process holds it.
                let reason = old_age(&self.row).unwrap_or_else(|| "it was terminated on request".into());
                self.enter(Terminating, Some(reason))
            }
            _ => Ok(()),
        }
    }

    async fn drive_on_record(&mut self) -> Result<()> {
        let settings = &self.manager.settings;
        let start = Instant::now();
        let mut pace = Pace::new(settings);
        let mut told = String::new();
        loop {
            let state = self.apply_requests().map(|()| self.row.state)?;
            if matches!(state, Running | Stopped | Terminated) {
                return Ok(());
            }
            let awaited = match self.step().await {
                Ok(Some(awaited)) => awaited,
                Ok(None) => continue,
                Err(error) => {
                    pace.after_failure(error).await?;
                    continue;
                }
            };
            let waited = self.waited_since(self.row.facts.changed_at).min(start.elapsed());
            if matches!(state, Stopping | Terminating) && waited > settings.patience.0 + settings.unknown_outcome_wait.0
            {
                return Err(WorkerError::failed(awaited, UNFINISHED));
            }
            if told != awaited {
                self.tell(&format!("{state}: {awaited}"));
                told = awaited;
            }
            pace.after_answer().await;
        }
    }

    /// Undoes a rent or a resume whose row cannot be written, since nobody could account for a machine that started
    /// now.
    pub async fn undo_off_record(&mut self, cause: WorkerError) -> WorkerError {
        self.is_off_record = true;
        let undone = async {
            self.undo("its row could not be written")?;
            self.drive_on_record().await
        };
        let end = match undone.await {
            Ok(()) => format!("so {} was {}", self.row.name, self.row.state),
            Err(error) => format!("and {} may still be billed, as {}: {error}", self.row.name, self.row.id),
        };
        WorkerError::failed(format!("{cause}, {end}"), cause.help())
    }

    /// Takes steps until the worker is running, stopped or terminated. After an error its row says what is left to do.
    pub async fn drive(&mut self) -> Result<()> {
        match self.drive_on_record().await {
            Err(cause @ WorkerError::Store(_)) if matches!(self.row.state, Provisioning | Resuming) => {
                Err(self.undo_off_record(cause).await)
            }
            Err(cause) => {
                let help = if cause.passes_after().is_some() { UNFINISHED } else { cause.help() };
                Err(WorkerError::failed(format!("{} is still {}: {cause}", self.row.name, self.row.state), help))
            }
            Ok(()) => Ok(()),
        }
    }
}
