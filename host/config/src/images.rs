//! The `[images]` table of `berth.toml`.

use berth_job::units::Span;
use berth_net::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ImagePattern;

/// Which images jobs may run.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ImageSettings {
    /// Patterns with `*` and `?`. Every image by default.
    #[schemars(with = "Option<Vec<String>>")]
    pub allow: Option<Vec<ImagePattern>>,
    /// A tag that Berth pulled is pulled again after this long.
    pub refresh_after: Span,
    /// Where a job's registry may be. By default `public`, and any for `berth run`.
    #[schemars(with = "Option<Vec<String>>")]
    pub registries: Option<Vec<Pattern>>,
}

impl Default for ImageSettings {
    fn default() -> Self {
        Self { allow: None, refresh_after: Span::seconds(24 * 3600), registries: None }
    }
}
