//! Decides which key a plugin's table gets.
//!
//! Invariant: a component takes the name or the types of a plugin that has a key only if that key has signed it, or
//! the operator says that the key is to change.

use berth_job::{Diagnostic, quote};
use berth_provenance::{Provenance, PublicKey};
use berth_sandbox::{Plugins, State, check_signer};

/// What the operator says of a component's key.
#[derive(Default)]
pub struct KeyChoice {
    /// The key that must have signed it.
    pub key: Option<PublicKey>,
    /// Whether it may succeed a plugin that has another key.
    pub may_change: bool,
}

impl KeyChoice {
    /// Checks what can be checked before the component is compiled.
    pub(super) fn verify(&self, plugins: &Plugins, component: &[u8]) -> Result<(), Diagnostic> {
        verify(component, self.key.as_ref(), plugins.node_keys())
    }

    /// The key for a verified component that takes the table `name` and turns the plugins `replaces` off.
    pub(super) fn resolve(
        &self,
        plugins: &Plugins,
        provenance: &Provenance,
        name: &str,
        replaces: &[String],
    ) -> Result<Option<PublicKey>, Diagnostic> {
        let mut is_known = self.key.is_some() || plugins.node_keys().is_some();
        for entry in plugins.entries() {
            let is_ousted = replaces.contains(&entry.name) && !matches!(entry.state, State::Off(_));
            let Some(key) = entry.config.key.as_ref().filter(|_| entry.name == name || is_ousted) else { continue };
            if provenance.signer() == Some(key) {
                is_known = true;
            } else if !self.may_change {
                let signer = provenance.describe_signer();
                return Err(Diagnostic::invalid(
                    format!(
                        "the component is refused: {signer}, and the key of {} is {}",
                        quote(&entry.name),
                        key.fingerprint()
                    ),
                    "get one that this key has signed; or, if you mean to give up that key, add --change-key",
                ));
            }
        }
        Ok(provenance.signer().filter(|_| is_known).cloned())
    }
}

pub(super) fn verify(
    component: &[u8],
    key: Option<&PublicKey>,
    node_keys: Option<&[PublicKey]>,
) -> Result<(), Diagnostic> {
    let checked = Provenance::of(component).and_then(|provenance| check_signer(&provenance, key, node_keys));
    checked.map_err(|error| error.context("the component is refused"))
}
