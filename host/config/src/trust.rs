//! The `[trust]` table of `berth.toml`.

use berth_provenance::PublicKey;
use schemars::JsonSchema;
use serde::Deserialize;

/// Whose plugins the node runs.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TrustSettings {
    /// OpenSSH public keys. If set, a plugin that is not bundled must be signed by one of them.
    #[schemars(with = "Option<Vec<String>>")]
    pub plugin_keys: Option<Vec<PublicKey>>,
}
