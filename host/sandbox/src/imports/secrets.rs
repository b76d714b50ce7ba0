//! Hands a plugin the secrets that `grants.secrets` names.

use berth_fields::quote;

use crate::bindings::berth::plugin::{secrets, types};
use crate::call::{Access, Call};
use crate::{Failure, FailureKind};

/// The line of `berth.toml` that adds `wanted` to a grant.
pub(super) fn grant_help(plugin: &str, key: &str, granted: impl Iterator<Item = String>, wanted: &str) -> String {
    let list: Vec<String> =
        granted.chain([wanted.into()]).map(|item| serde_json::Value::from(item).to_string()).collect();
    format!("to allow it, write `grants.{key} = [{}]` under [plugins.{plugin}] in berth.toml", list.join(", "))
}

impl secrets::Host for Call {
    fn get(&mut self, name: String) -> wasmtime::Result<Result<Option<String>, types::Error>> {
        let granted = self.plugin.config.grants.secrets();
        let refusal = self.refusal(FailureKind::Denied, format!("may not read the secret {}", quote(&name)));
        Ok(if self.access < Access::Grants {
            Err(refusal
                .with_help("no secret is available while a plugin describes itself, checks input or probes")
                .into())
        } else if granted.contains(&name) {
            match self.plugin.services.secret(&name) {
                Ok(secret) => Ok(secret.inspect(|secret| self.log.hide(secret))),
                Err(cause) => Err(Failure::new(FailureKind::Unauthorized, cause).into()),
            }
        } else {
            Err(refusal.with_help(grant_help(&self.plugin.name, "secrets", granted.iter().cloned(), &name)).into())
        })
    }
}
