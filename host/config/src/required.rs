//! The `[required]` table of `berth.toml`: what the node fetches before any job asks, and never evicts.

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequiredSettings {
    pub images: Vec<String>,
    /// Each is a short form or a table.
    pub resources: Vec<Value>,
}
