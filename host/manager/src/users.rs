//! Adds, changes and removes a node's users, with or without a daemon.

use berth_config::ServeSettings;
use berth_job::{Code, Diagnostic, OPERATOR, is_user_name, quote, suggest};
use berth_net::Fingerprint;
use berth_store::{Store, User, UserRights, random_text};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Certificate, Result};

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
    /// The ids of the user's jobs that have not ended. They go on.
    pub jobs: Vec<String>,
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
        if self.store.users()?.len() >= MAX_USERS {
            return Err(Diagnostic::invalid(format!("a node may have {MAX_USERS} users"), "remove one"));
        }
        let token = self.new_token()?;
        if !self.store.add_user(name, &token, rights)? {
            let error = Diagnostic::new(Code::Conflict, format!("there is a user called {name} already"));
            return Err(error.with_help(format!("choose another name; `berth user token {name}` makes a new token")));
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
        self.store.remove_user(&name)?;
        let jobs = self.store.open_jobs_of(&name)?.into_iter().map(|(job, _)| job).collect();
        Ok(RemovedUser { name, jobs })
    }
}
