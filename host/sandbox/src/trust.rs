//! Holds a component's signature against the keys that the operator has given.

use berth_job::Diagnostic;
use berth_provenance::{Provenance, PublicKey};

use crate::{Plugin, Plugins};

/// Refuses a component that the key of its table, or one of the node's keys, has not signed. `None` demands nothing.
pub fn check_signer(
    provenance: &Provenance,
    table_key: Option<&PublicKey>,
    node_keys: Option<&[PublicKey]>,
) -> Result<(), Diagnostic> {
    let signer = provenance.signer();
    if let Some(key) = table_key.filter(|key| Some(*key) != signer) {
        return Err(Diagnostic::invalid(
            format!("{}, and its key is {}", provenance.describe_signer(), key.fingerprint()),
            "get a component that this key has signed, or check the key with the plugin's author",
        ));
    }
    if node_keys.is_some_and(|keys| !keys.iter().any(|key| Some(key) == signer)) {
        return Err(Diagnostic::invalid(
            format!("{}, and this node demands a key of `trust.plugin-keys`", provenance.describe_signer()),
            "list its author's key there, or sign it with one of those: `berth plugin sign FILE --key KEY`",
        ));
    }
    Ok(())
}

impl Plugins {
    /// The keys of which one must have signed each plugin that is not bundled, if the operator demands that.
    pub fn node_keys(&self) -> Option<&[PublicKey]> {
        self.node_keys.as_deref()
    }

    /// Refuses a plugin that `berth.toml` does not name, if the node demands a signature that it lacks.
    pub fn check_trusted(&self, plugin: &Plugin) -> Result<(), Diagnostic> {
        check_signer(&plugin.provenance, None, self.node_keys()).map_err(|error| error.context(plugin))
    }
}
