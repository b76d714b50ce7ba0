//! The `[logs]` table of `berth.toml`.

use berth_job::units::Size;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct LogSettings {
    /// On disk, for each op.
    pub cap: Size,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { cap: Size::mebibytes(1024) }
    }
}
