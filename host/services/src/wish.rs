//! What a service's owner wants of it, as it is stored. Nothing here does I/O.

use std::net::SocketAddr;
use std::time::Duration;

use berth_runner::{Artifacts, ServedPort};
use serde::{Deserialize, Serialize};

/// How many revisions are kept, beside any older one that serves or served last.
const MAX_REVISIONS: usize = 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Wish {
    pub settings: Settings,
    /// The revision that serves. There is none until one has been healthy.
    pub current: Option<u32>,
    /// The revision that served before it.
    pub previous: Option<u32>,
    pub rollout: Option<Rollout>,
    /// The oldest first.
    pub revisions: Vec<Revision>,
}

/// What holds for a service whichever revision serves.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub replicas: u32,
    /// How long it stays awake with no request. `None` if it never sleeps.
    pub idle: Option<Duration>,
    /// Its own port.
    pub listen: Option<SocketAddr>,
    pub needs_key: bool,
}

/// A revision that is on trial, with the settings that come into force if it gets healthy.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Rollout {
    pub revision: u32,
    pub settings: Settings,
}

/// One deployed job definition, without the definition itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub number: u32,
    /// The file that it came from.
    pub source: String,
    /// When it was deployed, in Unix milliseconds.
    pub created_at: i64,
    pub models: Vec<String>,
    pub port: ServedPort,
    /// How long a replica gets from its container's start until it is healthy.
    pub start_timeout: Duration,
    pub artifacts: Artifacts,
    pub was_healthy: bool,
    /// Why its last rollout did not succeed.
    pub failure: Option<String>,
    /// The job that failed then, whose log may say more.
    pub failed_job: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { replicas: 1, idle: None, listen: None, needs_key: true }
    }
}

impl Wish {
    pub fn revision(&self, number: u32) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    pub fn revision_mut(&mut self, number: u32) -> Option<&mut Revision> {
        self.revisions.iter_mut().find(|revision| revision.number == number)
    }

    pub fn on_trial(&self) -> Option<u32> {
        self.rollout.map(|rollout| rollout.revision)
    }

    /// The revision that serves, and the one on trial.
    pub fn revisions_in_use(&self) -> impl Iterator<Item = &Revision> {
        self.current.into_iter().chain(self.on_trial()).filter_map(|number| self.revision(number))
    }

    /// The revision whose models the service is known by.
    pub fn shown_revision(&self) -> Option<&Revision> {
        self.revisions_in_use().next()
    }

    /// The settings that hold, and those that may come into force.
    pub fn all_settings(&self) -> impl Iterator<Item = Settings> + use<> {
        [self.settings].into_iter().chain(self.rollout.map(|rollout| rollout.settings))
    }

    /// The settings that were asked for last.
    pub fn newest_settings(&self) -> Settings {
        self.rollout.map_or(self.settings, |rollout| rollout.settings)
    }

    /// Changes a setting now, and for after a rollout too.
    pub fn change_settings(&mut self, change: impl Fn(&mut Settings)) {
        change(&mut self.settings);
        self.rollout.iter_mut().for_each(|rollout| change(&mut rollout.settings));
    }

    pub fn next_number(&self) -> u32 {
        self.revisions.last().map_or(1, |newest| newest.number.saturating_add(1))
    }

    /// Puts a revision on trial, in place of any other.
    pub fn begin_rollout(&mut self, rollout: Rollout) {
        if self.on_trial() != Some(rollout.revision) {
            self.end_rollout(format!("revision {} took its place", rollout.revision), None);
        }
        if let Some(revision) = self.revision_mut(rollout.revision) {
            revision.failure = None;
            revision.failed_job = None;
        }
        if self.current.is_none() {
            self.settings = rollout.settings;
        }
        self.rollout = Some(rollout);
        let oldest_kept = self.revisions.iter().rev().nth(MAX_REVISIONS - 1).map_or(0, |revision| revision.number);
        let needed = [self.current, self.previous, Some(rollout.revision)];
        self.revisions.retain(|revision| revision.number >= oldest_kept || needed.contains(&Some(revision.number)));
    }

    /// Gives up the revision on trial, if there is one.
    pub fn end_rollout(&mut self, why: String, failed_job: Option<String>) {
        if let Some(revision) = self.rollout.take().and_then(|rollout| self.revision_mut(rollout.revision)) {
            revision.failure = Some(why);
            revision.failed_job = failed_job;
        }
    }

    /// Makes the revision on trial the one that serves.
    pub fn promote(&mut self) {
        let Some(Rollout { revision, settings }) = self.rollout.take() else { return };
        self.previous = self.current.replace(revision);
        self.settings = settings;
        if let Some(revision) = self.revision_mut(revision) {
            revision.was_healthy = true;
        }
    }
}
