//! A `[plugins.NAME]` table of `berth.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use berth_job::units::{Size, Span};
use berth_net::Pattern;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginConfig {
    pub enabled: bool,
    /// A `.wasm` component. Without one, the name must be that of a bundled plugin.
    pub source: Option<PathBuf>,
    pub settings: BTreeMap<String, Value>,
    pub grants: Grants,
    pub limits: Limits,
}

impl Default for PluginConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            source: None,
            settings: BTreeMap::new(),
            grants: Grants::default(),
            limits: Limits::default(),
        }
    }
}

/// What is absent is denied.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub http: Vec<Pattern>,
    pub secrets: Vec<String>,
}

/// For one call.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    pub memory: Size,
    pub cpu: Span,
    /// An operation's `run` has the op's deadline, and this for each HTTP request.
    pub call_timeout: Span,
    pub handles: usize,
    pub log: Size,
    /// The largest value that crosses to the host, and the most that the host holds for the call.
    pub reply: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: Size::mebibytes(128),
            cpu: Span::seconds(10),
            call_timeout: Span::seconds(30),
            handles: 1024,
            log: Size::mebibytes(4),
            reply: Size::mebibytes(16),
        }
    }
}
