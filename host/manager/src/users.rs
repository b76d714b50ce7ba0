//! Adds, changes and removes a node's users, with or without a daemon.

use berth_config::ServeSettings;
use berth_job::state::EarlyEnd;
use berth_job::{Code, Diagnostic, OPERATOR, is_user_name, quote, suggest};
use berth_net::Fingerprint;
use berth_store::{Store, User, UserRights, random_text};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Certificate, JobManager, Result};

const MAX_USERS: usize = 10_000;
const TOKEN_PREFIX: &str = "berth_";

/// A user's token, which is shown this once.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    /// The user's name.
    pub name: String,
    /// The token.
    pub token: String,
}

/// A user who has been removed.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RemovedUser {
    /// The user's name.
    pub name: String,
    /// The ids of the user's jobs that run. They go on.
    pub jobs: Vec<String>,
    /// The ids of those that had not started. They are stopped.
    pub stopped: Vec<String>,
    /// The names of the user's services. They are removed.
    pub services: Vec<String>,
}

/// The fingerprint that a user's token ends with. With it a client knows the node, given nothing but its URL.
pub fn fingerprint_in(token: &SecretString) -> Option<Fingerprint> {
    token.expose_secret().strip_prefix(TOKEN_PREFIX)?.split_once('_')?.1.parse().ok()
}

pub struct UserRegistry<'a> {
    pub store: &'a Store,
    pub settings: &'a ServeSettings,
}

pub(crate) fn find_user(store: &Store, name: &str) -> Result<User> {
    if let Some(user) = store.user(name)? {
        return Ok(user);
    }
    let names = Vec::from_iter(store.users()?.into_iter().map(|user| user.name));
    let help = if names.is_empty() { "add one with `berth user add NAME`".into() } else { suggest(name, &names) };
    Err(Diagnostic::new(Code::NotFound, format!("no user is called {}", quote(name))).with_help(help))
}

impl UserRegistry<'_> {
    fn new_token(&self) -> Result<SecretString> {
        let fingerprint = Certificate::of_node(self.store.home(), self.settings)?.fingerprint()?;
        Ok(format!("{TOKEN_PREFIX}{}_{}", random_text(40, 36)?, fingerprint.hex()).into())
    }

    pub fn add(&self, name: &str, rights: UserRights) -> Result<IssuedToken> {
        if !is_user_name(name) {
            let help =
                format!("use 1 to 31 letters, digits and `_-.`, with no sign at the start; `{OPERATOR}` is taken");
            return Err(Diagnostic::invalid(format!("{} cannot name a user", quote(name)), help));
        }
        let taken = |name: &str| {
            let error = Diagnostic::new(Code::Conflict, format!("there is a user called {name} already"));
            error.with_help(format!("choose another name; `berth user token {name}` makes a new token"))
        };
        let users = self.store.users()?;
        if let Some(user) = users.iter().find(|user| user.name.eq_ignore_ascii_case(name)) {
            return Err(taken(&user.name));
        }
        if users.len() >= MAX_USERS {
            return Err(Diagnostic::invalid(format!("a node may have {MAX_USERS} users"), "remove one"));
        }
        self.check_no_namesake_runs(name)?;
        let token = self.new_token()?;
        if !self.store.add_user(name, &token, rights)? {
            return Err(taken(name));
        }
        Ok(IssuedToken { name: name.into(), token: token.expose_secret().into() })
    }

    /// Gives a user a new token, in place of the old one.
    pub fn renew_token(&self, name: &str) -> Result<IssuedToken> {
        let User { name, .. } = find_user(self.store, name)?;
        let token = self.new_token()?;
        self.store.set_user_token(&name, &token)?;
        Ok(IssuedToken { name, token: token.expose_secret().into() })
    }

    pub fn set_rights(&self, name: &str, rights: UserRights) -> Result<User> {
        self.store.set_user_rights(name, rights)?;
        find_user(self.store, name)
    }

    pub fn remove(&self, name: &str) -> Result<RemovedUser> {
        let User { name, .. } = find_user(self.store, name)?;
        // With no user there are no limits, so these jobs would all start at once.
        let services = self.store.services_of(&name)?;
        let mut removed = RemovedUser { name, jobs: Vec::new(), stopped: Vec::new(), services };
        for (job, is_unstarted) in self.store.open_jobs_of(&removed.name)? {
            if self.store.replica_of(&job)?.is_some() {
                continue;
            }
            if is_unstarted {
                self.store.request_end(&job, EarlyEnd::Stopped)?;
                removed.stopped.push(job);
            } else {
                removed.jobs.push(job);
            }
        }
        self.store.remove_user(&removed.name)?;
        Ok(removed)
    }

    /// Fails while a former user of this name has a job running, since it would count against the new user's limits.
    fn check_no_namesake_runs(&self, name: &str) -> Result<()> {
        for (job, is_unstarted) in self.store.open_jobs_of(name)? {
            if !is_unstarted && self.store.job(&job)?.is_some_and(|job| job.flow.outcome.is_none()) {
                let error =
                    Diagnostic::new(Code::Conflict, format!("a former user called {name} still has a job running"));
                return Err(error.with_help(format!("choose another name, or run `berth stop --owner {name}`")));
            }
        }
        Ok(())
    }
}

impl JobManager {
    /// Removes a user, and stops those of their jobs that have not started.
    pub async fn remove_user(&self, name: &str) -> Result<RemovedUser> {
        let removed = self.change_users(|users| {
            let removed = users.remove(name)?;
            // This comes before the scheduler hears of the change.
            removed
                .stopped
                .iter()
                .filter_map(|job| self.active(job))
                .for_each(|job| job.control.end(EarlyEnd::Stopped));
            Ok(removed)
        })?;
        for job in &removed.stopped {
            self.stop(job, EarlyEnd::Stopped, false).await?;
        }
        Ok(removed)
    }
}
