//! Hands a plugin the secrets that `grants.secrets` names.

use berth_fields::quote;

use crate::bindings::berth::plugin::{secrets, types};
use crate::call::Call;
use crate::context::{Access, grant_help};
use crate::{Failure, FailureKind};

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
