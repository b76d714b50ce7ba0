//! A `[plugins.NAME]` table of `berth.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use berth_job::units::{Size, Span};
use berth_net::{Pattern, Policy};
use berth_provenance::PublicKey;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PluginConfig {
    /// Whether it is loaded.
    pub enabled: bool,
    /// A `.wasm` component, or a pinned URL or `oci://` reference. Defaults to the bundled one.
    pub source: Option<String>,
    /// The component's digest. Any other is not loaded.
    #[serde(deserialize_with = "digest")]
    #[schemars(with = "Option<String>")]
    pub digest: Option<String>,
    /// The OpenSSH public key that must have signed it, and its upgrades.
    #[schemars(with = "Option<String>")]
    pub key: Option<PublicKey>,
    /// The file that `berth plugin add` copied it from. Adding from there again is an upgrade.
    #[serde(rename = "added-from")]
    pub added_from: Option<String>,
    /// Tells it from other plugins that have had its name. `berth plugin add` sets it.
    pub lineage: Option<String>,
    /// Plugins that are off while this one is enabled.
    pub replaces: Vec<String>,
    /// Whether it is an admission plugin, so that no job is taken while it is broken. `berth plugin add` sets it.
    pub admission: bool,
    /// Keys that the plugin's manifest declares.
    pub settings: BTreeMap<String, Value>,
    /// For a setting, the variable that gives its default.
    #[serde(rename = "settings-from-env")]
    pub settings_from_env: BTreeMap<String, String>,
    /// The settings that did get their values from the environment, each with its variable.
    #[serde(skip)]
    pub taken_from_env: BTreeMap<String, String>,
    /// What the plugin may use.
    pub grants: Grants,
    /// For one call.
    pub limits: Limits,
}

impl Default for PluginConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            source: None,
            digest: None,
            key: None,
            added_from: None,
            lineage: None,
            replaces: Vec::new(),
            admission: false,
            settings: BTreeMap::new(),
            settings_from_env: BTreeMap::new(),
            taken_from_env: BTreeMap::new(),
            grants: Grants::default(),
            limits: Limits::default(),
        }
    }
}

fn digest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?.to_ascii_lowercase();
    let hex = text.strip_prefix("sha256:").filter(|hex| hex.len() == 64 && hex.bytes().all(|b| b.is_ascii_hexdigit()));
    hex.map(|hex| Some(hex.into())).ok_or_else(|| de::Error::custom("expected \"sha256:\" and 64 hex digits"))
}

/// What the plugin may use.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// Origins, patterns, `public` or `setting:NAME`. Replaces a bundled list.
    #[schemars(with = "Option<Vec<String>>")]
    pub http: Option<Vec<HttpGrant>>,
    /// Names of secrets that it may read.
    pub secrets: Option<Vec<String>>,
}

impl Grants {
    pub fn secrets(&self) -> &[String] {
        self.secrets.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum HttpGrant {
    Pattern(Pattern),
    /// `setting:NAME`: exactly the origin of the URL in that setting.
    Setting(String),
}

impl TryFrom<String> for HttpGrant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.strip_prefix("setting:")
            .map_or_else(|| text.parse().map(Self::Pattern), |name| Ok(Self::Setting(name.into())))
    }
}

impl fmt::Display for HttpGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => pattern.fmt(f),
            Self::Setting(name) => write!(f, "setting:{name}"),
        }
    }
}

impl PluginConfig {
    /// The `source`, if it must be fetched.
    pub fn remote(&self) -> Option<&str> {
        self.source
            .as_deref()
            .filter(|source| ["oci://", "http://", "https://"].iter().any(|it| source.starts_with(it)))
    }

    /// Where the component is, or where the node keeps its copy of a remote one.
    pub fn file(&self, name: &str, node_folder: &Path) -> Option<PathBuf> {
        let copy = |source| {
            let id = berth_cache::fingerprint([source, self.digest.as_deref().unwrap_or_default()]);
            format!("plugins/{name}-{id:.16}.wasm")
        };
        self.remote().map(copy).or_else(|| self.source.clone()).map(|path| node_folder.join(path))
    }

    /// Whether the `source` is remote, and could give another component tomorrow.
    pub fn lacks_pin(&self) -> bool {
        let names_digest = |source: &str| source.starts_with("oci://") && source.contains("@sha256:");
        self.digest.is_none() && self.remote().is_some_and(|source| !names_digest(source))
    }

    pub(crate) fn complete(mut self, defaults: Self) -> Self {
        self.grants.http = self.grants.http.or(defaults.grants.http);
        self.grants.secrets = self.grants.secrets.or(defaults.grants.secrets);
        for (setting, variable) in self.settings_from_env.clone().into_iter().chain(defaults.settings_from_env) {
            let value = std::env::var(&variable).ok().filter(|value| !value.is_empty());
            if let Some(value) = value.filter(|_| !self.settings.contains_key(&setting)) {
                self.settings.insert(setting.clone(), value.into());
                self.taken_from_env.insert(setting, variable);
            }
        }
        self
    }

    /// What the plugin called `name` is known by in all that outlasts it, such as the cache's entries. It is the same
    /// after an upgrade, and differs for another plugin that takes the name.
    pub(crate) fn identity(&self, name: &str) -> String {
        match (&self.source, &self.lineage) {
            (Some(_), Some(lineage)) => format!("{name} {lineage}"),
            (Some(_), None) if crate::bundled::find(name).is_some() => format!("{name} added"),
            _ => name.into(),
        }
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy::new(self.http_patterns())
    }

    /// Where it may connect, with each `setting:NAME` resolved.
    pub(crate) fn http_patterns(&self) -> Vec<Pattern> {
        let pattern = |grant: &HttpGrant| match grant {
            HttpGrant::Pattern(pattern) => Some(pattern.clone()),
            HttpGrant::Setting(name) => {
                berth_net::parse_url(self.settings.get(name)?.as_str()?).ok().map(Pattern::Origin)
            }
        };
        self.grants.http.iter().flatten().filter_map(pattern).collect()
    }
}

/// For one call.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    /// Of the plugin's instance.
    pub memory: Size,
    /// Time on a CPU.
    pub cpu: Span,
    /// Time on the clock, but for an op's run and a probe.
    pub call_timeout: Span,
    /// Held at once.
    pub handles: usize,
    /// Its own log, and what it prints to the op's.
    pub log: Size,
    /// A value passed to the host, or an HTTP body.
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
