//! What a user can ask of a worker that exists. Asking for the state that it is in is no error.

use berth_job::units::now_ms;
use berth_store::WorkerState::{self, Provisioning, Resuming, Running, Stopped, Stopping, Terminated, Terminating};
use futures_util::future::join_all;

use crate::clouds::Pace;
use crate::locked::{LockedWorker, changed};
use crate::worker::{Facts, is_ending, unfit};
use crate::{Result, Worker, WorkerError, WorkerManager};

impl LockedWorker<'_> {
    pub(crate) async fn refresh_patiently(&mut self) -> Result<Option<String>> {
        let mut pace = Pace::new(&self.manager.settings);
        loop {
            match self.refresh().await {
                Err(error) => pace.after_failure(error).await?,
                news => return news,
            }
        }
    }

    async fn reach(mut self, goal: WorkerState) -> Result<Worker> {
        self.drive().await?;
        let Worker { name, state, facts, .. } = &self.row;
        let reason = facts.note.as_deref().unwrap_or_default();
        let help = match state {
            _ if *state == goal => return Ok(self.row),
            Stopped => "its disk is kept; try again later",
            _ => "rent another with `berth worker provision`",
        };
        Err(WorkerError::failed(format!("{name} is {state}: {reason}"), help))
    }
}

impl WorkerManager {
    async fn hold_living(&self, worker: &Worker, deed: &str) -> Result<LockedWorker<'_>> {
        let is_fit = |it: &Worker| if is_ending(it) { Err(unfit(it, deed)) } else { Ok(()) };
        is_fit(worker)?;
        let held = self.hold(worker).await?;
        is_fit(&held.row).map(|()| held)
    }

    /// Returns the worker after one look at the cloud, or as it is if another command is busy with it.
    pub async fn status(&self, worker: Worker) -> Result<Worker> {
        if worker.state == Terminated {
            return Ok(worker);
        }
        let Some(mut held) = self.try_hold(&worker.id)? else { return Ok(worker) };
        held.apply_requests()?;
        held.refresh().await?;
        held.step().await?;
        Ok(held.row)
    }

    pub async fn stop(&self, worker: &Worker) -> Result<Worker> {
        let mut held = self.hold_living(worker, "stop").await?;
        if held.row.state == Stopped {
            held.refresh_patiently().await?;
        }
        match held.row.state {
            Provisioning => return Err(unfit(&held.row, "stop")),
            Running | Resuming => held.enter(Stopping, None)?,
            _ => {}
        }
        held.reach(Stopped).await
    }

    pub async fn resume(&self, worker: &Worker) -> Result<Worker> {
        let mut held = self.hold_living(worker, "resume").await?;
        match held.row.state {
            Running => held.refresh_patiently().await.map(drop)?,
            Stopping => held.drive().await?,
            _ => {}
        }
        if held.row.state == Stopped {
            held.enter(Resuming, None)?;
        }
        held.reach(Running).await
    }

    /// Terminates a worker. Once this has begun, whoever next has the worker goes on with it.
    pub async fn terminate(&self, worker: &Worker) -> Result<Worker> {
        if worker.state == Terminated {
            return Ok(worker.clone());
        }
        self.store().doom_worker(&worker.id)?;
        match self.lock(worker).await? {
            Some((row, lock)) => LockedWorker::new(self, row, lock)?.reach(Terminated).await,
            None => Ok(Worker { state: Terminated, ..worker.clone() }),
        }
    }

    /// Marks a worker as terminated without asking the cloud, on the user's word that nothing of it is left.
    pub async fn forget(&self, worker: &Worker) -> Result<Worker> {
        let Some((row, _lock)) = self.lock(worker).await? else { return Err(unfit(worker, "forget")) };
        let note = Some("it was forgotten without the cloud's word that it is gone".into());
        let row = changed(&changed(&row, Terminating, None)?, Terminated, note)?;
        self.store().save_worker(&row)?;
        Ok(row)
    }

    /// A worker, or else an orphan with this mark, which then gets a row.
    pub async fn find_to_terminate(&self, name: &str) -> Result<Worker> {
        let is_mark = name.strip_prefix(&self.mark_prefix()).is_some_and(berth_config::is_label);
        let unknown = match self.registry.find(name) {
            Err(unknown @ WorkerError::Own(berth_job::Diagnostic { code: berth_job::Code::Invalid, .. }))
                if is_mark =>
            {
                unknown
            }
            found => return found,
        };
        let clouds = self.clouds(&[], [])?;
        let listings = join_all(clouds.iter().map(|cloud| self.listing(cloud))).await;
        let mut error = unknown;
        for (cloud, listing) in clouds.into_iter().zip(listings) {
            match listing.map(|items| items.into_iter().find(|item| item.handle.mark == name)) {
                Ok(Some(item)) => {
                    let now = now_ms();
                    let rate = item.price.unwrap_or(0.0);
                    let note = Some("it was an orphan".into());
                    let account = cloud.account;
                    let cloud = cloud.name;
                    let facts =
                        Facts { cloud, account, created_at: now, changed_at: now, rate, note, ..Facts::default() };
                    self.store().add_worker(&facts.into_row(name, name, Terminating), "{}")?;
                    return self.registry.find(name);
                }
                Ok(None) => {}
                Err(failure) => error = failure,
            }
        }
        Err(error)
    }
}
