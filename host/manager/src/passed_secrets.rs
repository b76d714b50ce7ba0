//! The secrets that were passed for a job, and where they came from.

use std::collections::BTreeMap;

use berth_job::secrets::Secrets;
use berth_store::{Keyring, resolve_secrets};
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PassedSecrets {
    pub(crate) values: Secrets,
    /// The names of those that came from the submitter's stored secrets.
    stored: Vec<String>,
    /// The submitter, or `None` for the operator.
    user: Option<String>,
}

impl From<Secrets> for PassedSecrets {
    fn from(values: Secrets) -> Self {
        Self { values, ..Self::default() }
    }
}

impl PassedSecrets {
    /// Takes each secret that came with no value from the submitter's `keyring`.
    pub fn resolve(passed: &BTreeMap<String, Option<String>>, keyring: Keyring<'_>) -> Result<Self> {
        Ok(Self {
            values: resolve_secrets(passed, Some(keyring))?,
            stored: passed.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone()).collect(),
            user: keyring.user.map(String::from),
        })
    }

    /// The secrets for running the job again. Stored ones are read anew, but only for the one whose they are.
    pub(crate) fn refreshed(self, keyring: Keyring<'_>) -> Result<Self> {
        if keyring.user != self.user.as_deref() {
            return Ok(self);
        }
        let given = |name: &String| self.values.expose(name).filter(|_| !self.stored.contains(name)).map(String::from);
        Self::resolve(&self.values.names().map(|name| (name.clone(), given(name))).collect(), keyring)
    }
}
