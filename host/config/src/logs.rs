//! The `[logs]` table of `berth.toml`.

use berth_job::units::Size;
use schemars::JsonSchema;
use serde::Deserialize;

/// The ops' logs.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct LogSettings {
    /// The most that one op's log takes on disk.
    pub cap: Size,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { cap: Size::mebibytes(1024) }
    }
}
