//! The `[images]` table of `berth.toml`.

use berth_job::units::Span;
use berth_net::Pattern;
use serde::Deserialize;

use crate::ImagePattern;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ImageSettings {
    /// Absent admits every image.
    pub allow: Option<Vec<ImagePattern>>,
    /// How long a tag that Berth pulled is trusted not to have moved.
    pub refresh_after: Span,
    /// Where the registries that jobs name may be. Absent is anywhere for `berth run`, and `public` for the daemon.
    pub registries: Option<Vec<Pattern>>,
}

impl Default for ImageSettings {
    fn default() -> Self {
        Self { allow: None, refresh_after: Span::seconds(24 * 3600), registries: None }
    }
}
