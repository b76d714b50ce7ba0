//! The format of a case.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_job::{quote, suggest};
use berth_sandbox::{Grants, HttpGrant, Kind, Limits, Manifest, PluginConfig, SettingFault};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use crate::files::Result;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    #[default]
    Check,
    Run,
    Resolve,
    Authorize,
    Explain,
    FromShortForm,
    Probe,
    Offers,
    Create,
    Read,
    List,
    Stop,
    Resume,
    Terminate,
    Publish,
    Abort,
    StoredSize,
    Notify,
    Admit,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    /// In a trial, how one of its replies was changed.
    #[serde(skip)]
    pub(super) spoilt: Option<String>,
    pub call: Call,
    /// Chooses between the kinds of a plugin that all have the call.
    pub(super) kind: Option<Kind>,
    #[serde(rename = "type")]
    pub(super) type_name: Option<String>,
    #[serde(default, deserialize_with = "object")]
    pub input: Map<String, Value>,
    #[serde(default, deserialize_with = "object")]
    pub global: Map<String, Value>,
    #[serde(default)]
    pub(super) unresolved: Vec<String>,
    /// Whether the resource is optional.
    #[serde(default)]
    pub(super) optional: bool,
    /// The text that a `from-short-form` call is given.
    #[serde(default)]
    pub(super) text: String,
    #[serde(default)]
    pub(super) context: String,
    /// The file that a publisher's call is about.
    #[serde(default)]
    pub(super) file: CaseFile,
    /// What a notifier's event has in place of the sample's keys.
    #[serde(default, deserialize_with = "object")]
    pub(super) event: Map<String, Value>,
    /// The state of the upload that an `abort` call is given.
    pub(super) state: Option<String>,
    pub(super) request: Option<Message>,
    pub(super) response: Option<Message>,
    #[serde(default)]
    pub(super) settings: BTreeMap<String, Value>,
    pub(super) grants: Option<Grants>,
    #[serde(default)]
    pub(super) limits: Limits,
    #[serde(default)]
    pub(super) secrets: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "times")]
    pub(super) clock: Vec<Duration>,
    #[serde(default)]
    pub(super) seed: u64,
    pub(super) expect: Option<Map<String, Value>>,
    #[serde(default)]
    pub(super) host: Vec<Step>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CaseFile {
    pub path: String,
    pub body: String,
    /// The size to which `body` is padded with zeros, so that a large file needs no large case.
    pub size: Option<usize>,
}

impl Default for CaseFile {
    fn default() -> Self {
        Self { path: "file".into(), body: String::new(), size: None }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub expect: Map<String, Value>,
    #[serde(default)]
    pub reply: Message,
}

/// A request, or the answer to any call to the host.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Message {
    pub method: Option<String>,
    pub url: Option<String>,
    pub status: Option<u16>,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
    pub json: Option<Value>,
    #[serde(deserialize_with = "base64")]
    pub body_base64: Option<String>,
    pub silent: Option<bool>,
    /// Whether the file that is read is not there.
    pub missing: Option<bool>,
    pub lines: Vec<String>,
    pub exit_code: Option<i32>,
    pub name: Option<String>,
    /// The call fails as `unavailable`, with this message.
    pub error: Option<String>,
}

impl Message {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        match super::shapes::as_text(bytes) {
            Some(text) => Self { body: Some(text.to_owned()).filter(|text| !text.is_empty()), ..Self::default() },
            None => Self { body_base64: Some(BASE64_STANDARD.encode(bytes)), ..Self::default() },
        }
    }

    pub fn failure(message: impl ToString) -> Self {
        Self { error: Some(message.to_string()), ..Self::default() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let text = self.body.clone().or_else(|| self.json.as_ref().map(Value::to_string));
        let decoded = || BASE64_STANDARD.decode(self.body_base64.as_ref()?).ok();
        text.map(String::into_bytes).or_else(decoded).unwrap_or_default()
    }

    pub fn header_list(&self) -> Vec<(String, String)> {
        self.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect()
    }
}

/// Deserializes an object from a TOML table, or from JSON as text, which can hold `null`.
fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<String, Value>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Object(object) => Ok(object),
        Value::String(json) => serde_json::from_str(&json).map_err(|cause| {
            de::Error::custom(format!("the text is not a JSON object, at its column {}", cause.column()))
        }),
        _ => Err(de::Error::custom("expected a table, or a JSON object as text")),
    }
}

fn base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    BASE64_STANDARD.decode(&text).map(|_| Some(text)).map_err(|_| de::Error::custom("expected base64"))
}

fn times<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Duration>, D::Error> {
    let time = |value: &toml::Value| {
        let text = value.as_str().map(String::from).or_else(|| value.as_datetime().map(ToString::to_string));
        let time = text.and_then(|text| humantime::parse_rfc3339_weak(&text).ok()?.duration_since(UNIX_EPOCH).ok());
        time.ok_or_else(|| de::Error::custom("expected a time in UTC, such as 2026-01-31T12:00:00Z, or a list of them"))
    };
    match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values.iter().map(time).collect(),
        value => Ok(vec![time(&value)?]),
    }
}

impl Case {
    /// A check of one type, with an empty input.
    pub(super) fn about(kind: Kind, type_name: &str) -> Self {
        Self { kind: Some(kind), type_name: Some(type_name.into()), ..Self::default() }
    }

    /// The kind and name of the plugin's type that the case tests.
    pub fn subject(&self, manifest: &Manifest) -> Result<(Kind, String), String> {
        let of_kind = manifest.provides.iter().filter(|(kind, _)| self.kind.is_none_or(|wanted| wanted == *kind));
        let fitting = of_kind.filter(|(kind, _)| match self.call {
            Call::Check => !matches!(kind, Kind::Provider | Kind::Admission),
            Call::Run => *kind == Kind::Operation,
            Call::Probe => *kind == Kind::Health,
            Call::Resolve | Call::Authorize | Call::Explain => *kind == Kind::Resource,
            Call::FromShortForm => matches!(kind, Kind::Resource | Kind::Publisher),
            Call::Publish | Call::Abort | Call::StoredSize => *kind == Kind::Publisher,
            Call::Notify => *kind == Kind::Notifier,
            Call::Admit => *kind == Kind::Admission,
            _ => *kind == Kind::Provider,
        });
        let names: Vec<&String> = fitting.clone().map(|(_, name)| name).collect();
        let found = fitting.clone().find(|(_, name)| self.type_name.as_ref().is_none_or(|wanted| wanted == name));
        found.cloned().ok_or_else(|| match &self.type_name {
            Some(wanted) if !names.is_empty() => {
                format!("the plugin has no type {}: {}", quote(wanted), suggest(wanted, &names))
            }
            _ => format!("a plugin of this kind has no call {}", serde_json::json!(self.call)),
        })
    }

    /// The plugin's configuration for this case. Without `grants`, the plugin has what its manifest asks for, as after
    /// `berth plugin add`.
    pub(super) fn config(&self, manifest: &Manifest) -> Result<PluginConfig, String> {
        let known: Vec<&String> = manifest.settings.iter().map(|(name, _)| name).collect();
        if let Some(unknown) = self.settings.keys().find(|name| !known.contains(name)) {
            return Err(format!("the manifest declares no setting {}: {}", quote(unknown), suggest(unknown, &known)));
        }
        let http = manifest.wants_http.iter().filter_map(|text| HttpGrant::try_from(text.clone()).ok()).collect();
        let grants =
            self.grants.clone().unwrap_or(Grants { http: Some(http), secrets: Some(manifest.wants_secrets.clone()) });
        let config =
            PluginConfig { settings: self.settings.clone(), grants, limits: self.limits, ..PluginConfig::default() };
        match &manifest.setting_faults(&config)[..] {
            [] => Ok(config),
            faults => Err(format!("a node would refuse these `settings`: {}", SettingFault::sentence(faults))),
        }
    }
}
