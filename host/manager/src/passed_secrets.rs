//! The secrets that were passed for a job, and where they came from.

use std::collections::BTreeMap;

use berth_job::secrets::Secrets;
use berth_job::{Code, Diagnostic};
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

    /// The secrets for running the job again. Stored ones are read anew for the one whose they are.
    /// An admin, who could read them in the job, gets them as they were. Nobody else gets them.
    pub(crate) fn refreshed(self, keyring: Keyring<'_>, is_admin: bool) -> Result<Self> {
        if keyring.user != self.user.as_deref() {
            if is_admin || self.values.names().next().is_none() {
                return Ok(self);
            }
            let error = Diagnostic::new(Code::Forbidden, "the job has secrets that someone else passed");
            return Err(error.with_help("ask them to run it again, or submit its file with your own"));
        }
        for name in &self.stored {
            if keyring.get(name)?.is_none() {
                let help = format!("store it again with `berth secret set {name}`, or submit the job's file");
                return Err(Diagnostic::invalid(format!("the job's secret {name} is no longer stored"), help));
            }
        }
        let given = |name: &String| self.values.expose(name).filter(|_| !self.stored.contains(name)).map(String::from);
        Self::resolve(&self.values.names().map(|name| (name.clone(), given(name))).collect(), keyring)
    }
}
