//! One submitter's stored secrets: the operator's, which plugins read too, or a user's.
//!
//! Invariant: a keyring never falls back on this process's environment, which is no submitter's own.

use std::collections::BTreeMap;

use berth_job::secrets::{self, Secrets};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, quote, suggest};
use rusqlite::params;
use secrecy::{ExposeSecret, SecretString};

use crate::seal::Seal;
use crate::{Result, Store};

const MAX_USER_SECRETS: usize = 256;

#[derive(Clone, Copy)]
pub struct Keyring<'a> {
    pub store: &'a Store,
    /// Whose secrets they are. `None` is the operator.
    pub user: Option<&'a str>,
}

fn label(user: &str, name: &str) -> String {
    format!("secret {name} of user {user}")
}

/// The secrets that were passed for a job. One that came with no value is looked up in `keyring`.
pub fn resolve_secrets(
    passed: &BTreeMap<String, Option<String>>,
    keyring: Option<Keyring<'_>>,
) -> Result<Secrets, Diagnostic> {
    let mut values = BTreeMap::new();
    for (name, value) in passed {
        let stored = keyring.filter(|_| value.is_none()).map(|keyring| keyring.get(name)).transpose()?.flatten();
        let value = value.clone().or(stored.map(|value| value.expose_secret().into())).ok_or_else(|| {
            let message = format!("the secret {name} is not in your environment, nor among your stored secrets");
            Diagnostic::invalid(
                message,
                format!("export it, or store it with `berth secret set {name}`; for a fleet, add --local"),
            )
        })?;
        values.insert(name.clone(), value);
    }
    Secrets::new(values)
}

impl Keyring<'_> {
    /// The secrets' names, each with the time at which it was set.
    pub fn names(self) -> Result<Vec<(String, i64)>> {
        let Some(user) = self.user else { return self.store.secret_names() };
        let sql = "SELECT name, set_at FROM user_secrets WHERE user = ? ORDER BY name";
        self.store.rows(sql, [user], |row| row.try_into())
    }

    pub fn get(self, name: &str) -> Result<Option<SecretString>> {
        let Some(user) = self.user else { return self.store.stored_secret(name) };
        let sql = "SELECT sealed FROM user_secrets WHERE user = ? AND name = ?";
        let sealed: Option<Vec<u8>> = self.store.rows(sql, [user, name], |row| row.get(0))?.pop();
        sealed
            .map(|sealed| Ok(Seal::for_reading(&self.store.home)?.open(&label(user, name), &sealed)?.into()))
            .transpose()
    }

    pub fn set(self, name: &str, value: &SecretString) -> Result<(), Diagnostic> {
        secrets::check_name(name)?;
        secrets::check_value(name, value.expose_secret())?;
        let Some(user) = self.user else { return Ok(self.store.set_secret(name, value, now_ms())?) };
        if self.names()?.iter().filter(|(other, _)| other != name).count() >= MAX_USER_SECRETS {
            let message = format!("a user may store {MAX_USER_SECRETS} secrets");
            return Err(Diagnostic::invalid(message, "remove one with `berth secret remove`"));
        }
        let sealed = self.store.seal("")?.close(&label(user, name), value.expose_secret().as_bytes())?;
        let sql = "INSERT OR REPLACE INTO user_secrets SELECT name, ?, ?, ? FROM users WHERE name = ?";
        Ok(self.store.change_durably(sql, params![name, sealed, now_ms(), user]).map(drop)?)
    }

    pub fn remove(self, name: &str) -> Result<(), Diagnostic> {
        let sql = "DELETE FROM user_secrets WHERE user = ? AND name = ?";
        let was_there = match self.user {
            Some(user) => self.store.change_durably(sql, [user, name])? > 0,
            None => self.store.remove_secret(name)?,
        };
        if was_there {
            return Ok(());
        }
        let names = Vec::from_iter(self.names()?.into_iter().map(|(name, _)| name));
        let help = if names.is_empty() { "none is stored".into() } else { suggest(name, &names) };
        Err(Diagnostic::new(Code::NotFound, format!("no stored secret is called {}", quote(name))).with_help(help))
    }
}
