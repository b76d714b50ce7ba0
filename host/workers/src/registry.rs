//! The workers and profiles in the database.

use berth_job::units::now_ms;
use berth_job::{quote, suggest};
use berth_store::{Store, WorkerState};
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::worker::{Worker, is_ending, unfit};
use crate::{Profile, Result, WorkerError};

/// The stored workers and profiles.
pub struct WorkerRegistry(pub Arc<Store>);

impl WorkerRegistry {
    /// Every worker, oldest first.
    pub fn all(&self) -> Result<Vec<Worker>> {
        Ok(self.0.workers()?)
    }

    /// Finds a worker by name or mark.
    /// A name is free again once its worker is ending, and then means the newest that had it.
    pub fn find(&self, name: &str) -> Result<Worker> {
        let all = self.all()?;
        let help = match Vec::from_iter(all.iter().filter(|it| !is_ending(it)).map(|it| &it.name)) {
            none if none.is_empty() => "`berth worker list --all` shows the names".into(),
            names => suggest(name, &names),
        };
        let named = all.into_iter().filter(|it| it.name == name || it.id == name);
        let unknown = || WorkerError::refused(format!("there is no worker {}", quote(name)), help);
        named.max_by_key(|it| (!is_ending(it), it.state != WorkerState::Terminated)).ok_or_else(unknown)
    }

    pub fn attached(&self) -> Result<Option<Worker>> {
        Ok(self.all()?.into_iter().find(|it| it.is_attached))
    }

    pub fn find_or_attached(&self, name: Option<&str>) -> Result<Worker> {
        let none = || WorkerError::refused("no worker is attached", "name one, or run `berth worker attach NAME`");
        name.map_or_else(|| self.attached()?.ok_or_else(none), |name| self.find(name))
    }

    pub fn attach(&self, name: &str) -> Result<Worker> {
        let worker = self.find(name)?;
        if worker.state != WorkerState::Running || worker.is_terminate_requested {
            return Err(unfit(&worker, "attach"));
        }
        self.0.attach_worker(Some(&worker.id))?;
        self.touch(self.find(&worker.id)?)
    }

    /// Detaches the attached worker, and returns it.
    pub fn detach(&self) -> Result<Option<Worker>> {
        let attached = self.attached()?;
        self.0.attach_worker(None)?;
        Ok(attached)
    }

    /// Starts a worker's idle time anew.
    pub fn touch(&self, worker: Worker) -> Result<Worker> {
        if is_ending(&worker) || matches!(worker.state, WorkerState::Stopping | WorkerState::Stopped) {
            return Err(unfit(&worker, "touch"));
        }
        let now = now_ms();
        self.0.touch_worker(&worker.id, now)?;
        Ok(Worker { last_activity_at: now, ..worker })
    }

    /// The variables that it was given, and that only the sealed part of its row holds.
    pub(crate) fn secrets(&self, worker: &Worker) -> Result<BTreeMap<String, String>> {
        Ok(self.0.worker_secrets(&worker.id)?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
    }

    pub fn token(&self, worker: &Worker) -> Result<String> {
        self.secrets(worker)?.remove(&worker.facts.profile.token_env).ok_or_else(|| unfit(worker, "give the token of"))
    }
}

impl WorkerRegistry {
    pub fn add_profile(&self, profile: &Profile) -> Result<()> {
        profile.check()?;
        let Profile { name, .. } = profile;
        let help = format!("choose another name, or first run `berth worker profile remove {name}`");
        let taken = || WorkerError::refused(format!("the profile {name} exists already"), help);
        self.0.add_profile(name, profile)?.then_some(()).ok_or_else(taken)
    }

    pub fn profiles(&self) -> Result<Vec<Profile>> {
        Ok(self.0.profiles()?)
    }

    pub fn profile(&self, name: &str) -> Result<Profile> {
        let all = self.profiles()?;
        let help = match Vec::from_iter(all.iter().map(|it| &it.name)) {
            none if none.is_empty() => "make one with `berth worker profile add`".into(),
            names => suggest(name, &names),
        };
        let unknown = || WorkerError::refused(format!("there is no profile {}", quote(name)), help);
        all.into_iter().find(|it| it.name == name).ok_or_else(unknown)
    }

    /// Removes a profile. Its workers keep their own copy, limits included.
    pub fn remove_profile(&self, name: &str) -> Result<()> {
        Ok(self.0.remove_profile(&self.profile(name)?.name)?)
    }
}
