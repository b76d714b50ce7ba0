//! A plugin's settings under its schema: their types, their defaults, and what is wrong with them.
//!
//! Invariants: no message holds a setting's value. A default grants nothing by itself: if it is the URL of a
//! `setting:NAME` grant, its origin joins what the manifest asks for, and the operator sees it there.

use std::collections::BTreeMap;

use berth_fields::quote;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::validator::{Mismatch, MismatchKind, Validator};
use super::wording::expected;
use super::{Schema, allows_type, alternatives, default_of, list, properties};
use crate::{Failure, FailureKind, Manifest, PluginConfig};

type Settings = BTreeMap<String, Value>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingsSchema {
    pub schema: Schema,
    pub(super) defaults: Settings,
    /// Whether the defaults alone match, so that a table without settings is loaded without a check.
    pub(super) has_enough_defaults: bool,
}

/// One way in which settings do not match.
#[derive(Debug, PartialEq, Eq)]
pub struct SettingFault {
    /// The setting, unless the fault is in how several go together.
    pub key: Option<String>,
    pub is_missing: bool,
    pub message: String,
}

/// The schema that `schema` gives to the key or position `step`.
fn child<'a>(schema: &'a Value, step: &str) -> Option<&'a Value> {
    let own = schema.get("properties").and_then(|properties| properties.get(step));
    let of_parts = || alternatives(schema).chain(list(schema, "allOf")).find_map(|part| child(part, step));
    let of_any = || schema.get("items").or(schema.get("additionalProperties"));
    own.or_else(of_parts).or_else(of_any)
}

impl SettingsSchema {
    /// The error follows the words "the schema".
    fn parse(text: &str, declared: &[(String, String)]) -> Result<Self, String> {
        let schema = Schema::parse(text)?;
        let required = list(&schema.0, "required").iter().filter_map(Value::as_str);
        let named = Vec::from_iter(properties(&schema.0).map(|(name, _)| name.as_str()).chain(required));
        if let Some(name) = named.into_iter().find(|name| declared.iter().all(|(declared, _)| declared != name)) {
            return Err(format!("has {}, which the manifest does not declare", quote(name)));
        }
        let defaults = properties(&schema.0).filter_map(|(name, it)| Some((name.clone(), default_of(it)?.clone())));
        let defaults = Settings::from_iter(defaults);
        let mismatches = Validator::new(&schema.0)?.mismatches(&Map::from_iter(defaults.clone()).into());
        if let Some(name) = mismatches.iter().find_map(|mismatch| mismatch.path.first()) {
            return Err(format!("does not take its own default for {}", quote(name)));
        }
        Ok(Self { schema, defaults, has_enough_defaults: mismatches.is_empty() })
    }

    fn fault(&self, Mismatch { path, kind }: Mismatch) -> SettingFault {
        let root = &self.schema.0;
        let wanted = |path: &[String]| path.iter().try_fold(root, |schema, step| child(schema, step)).map(expected);
        let place = quote(&path.join("."));
        let (key, message) = match (path.first(), &kind) {
            (None, MismatchKind::Missing(key)) => {
                let wanted = wanted(std::slice::from_ref(key)).map(|it| format!(" ({it})")).unwrap_or_default();
                (Some(key), format!("{} is missing{wanted}", quote(key)))
            }
            (None, MismatchKind::UnknownKey(key)) => (Some(key), format!("{} is not allowed", quote(key))),
            (None, MismatchKind::Keyword(keyword)) => (None, format!("together they fail its schema's `{keyword}`")),
            (key, MismatchKind::Missing(inner)) => (key, format!("{place} lacks {}", quote(inner))),
            (key, MismatchKind::UnknownKey(inner)) => (key, format!("{place} has the unknown key {}", quote(inner))),
            (key, MismatchKind::Keyword(keyword)) => match wanted(&path) {
                Some(wanted) if IN_THE_WORDING.contains(keyword) => (key, format!("{place} must be {wanted}")),
                _ => (key, format!("{place} fails its schema's `{keyword}`")),
            },
        };
        let is_missing = path.is_empty() && matches!(kind, MismatchKind::Missing(_));
        SettingFault { key: key.cloned(), is_missing, message }
    }
}

/// The keywords that [`expected`] puts into words.
const IN_THE_WORDING: [&str; 13] = [
    "anyOf",
    "const",
    "enum",
    "false",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "oneOf",
    "pattern",
    "type",
];

impl Manifest {
    /// Gives the manifest the schema of its settings. The error follows the words "the schema".
    pub(crate) fn set_settings_schema(&mut self, text: &str) -> Result<(), String> {
        let schema = SettingsSchema::parse(text, &self.settings)?;
        for (name, default) in &schema.defaults {
            let url = default.as_str().and_then(|text| berth_net::parse_url(text).ok());
            let Some(url) = url.filter(|_| self.wants_http.contains(&format!("setting:{name}"))) else { continue };
            let origin = berth_net::origin(&url);
            if !matches!(origin.parse(), Ok(berth_net::Pattern::Origin(_))) {
                return Err(format!("has a default for {} that is not the URL of one host", quote(name)));
            }
            if !self.wants_http.contains(&origin) {
                self.wants_http.push(origin);
            }
        }
        self.settings_schema = Some(schema);
        Ok(())
    }

    /// The value that `text`, from `--set` or a variable, gives the setting `key`: JSON if the schema takes no text there.
    pub fn read_setting(&self, key: &str, text: &str) -> Value {
        let property = self.settings_schema.as_ref().and_then(|it| child(&it.schema.0, key));
        let json = property.filter(|it| !allows_type(it, "string")).and_then(|_| serde_json::from_str(text).ok());
        json.filter(|value: &Value| !value.is_null()).unwrap_or_else(|| text.into())
    }

    /// The settings that the plugin sees under `config`, with their types and defaults.
    pub(crate) fn settings_under(&self, config: &PluginConfig) -> Settings {
        let mut settings = self.settings_schema.as_ref().map(|it| it.defaults.clone()).unwrap_or_default();
        for (key, value) in &config.settings {
            let from_env = value.as_str().filter(|_| config.taken_from_env.contains_key(key));
            settings.insert(key.clone(), from_env.map_or_else(|| value.clone(), |text| self.read_setting(key, text)));
        }
        settings
    }

    /// Every way in which the settings of `config`, with those of its variables that are set, do not match the schema.
    pub fn setting_faults(&self, config: &PluginConfig) -> Vec<SettingFault> {
        let Some(own) = &self.settings_schema else { return Vec::new() };
        let config = config.clone().complete(PluginConfig::default());
        if own.has_enough_defaults && config.settings.is_empty() {
            return Vec::new();
        }
        let mismatches = match Validator::new(&own.schema.0) {
            Ok(validator) => validator.mismatches(&Map::from_iter(self.settings_under(&config)).into()),
            Err(cause) => {
                return vec![SettingFault { key: None, is_missing: false, message: format!("its schema {cause}") }];
            }
        };
        let mut faults = Vec::from_iter(mismatches.into_iter().map(|mismatch| own.fault(mismatch)));
        for fault in &mut faults {
            if let Some(variable) = fault.key.as_ref().and_then(|key| config.taken_from_env.get(key)) {
                fault.message += &format!(" (it comes from the variable {})", quote(variable));
            }
        }
        faults.sort_by(|one, other| (&one.key, &one.message).cmp(&(&other.key, &other.message)));
        faults.dedup();
        faults
    }

    /// Refuses the table `[plugins.name]` if its settings do not match.
    pub(crate) fn check_table(&self, name: &str, config: &PluginConfig) -> Result<(), Failure> {
        let faults = self.setting_faults(config);
        if faults.is_empty() {
            return Ok(());
        }
        let fix = match faults.iter().find_map(|fault| fault.key.as_ref()) {
            Some(key) if config.taken_from_env.contains_key(key) => "correct the variable".into(),
            Some(key) => {
                format!("write {} under [plugins.{name}] in berth.toml", quote(&format!("settings.{key} = VALUE")))
            }
            None => format!("correct them under [plugins.{name}] in berth.toml"),
        };
        let message = format!("the settings of plugin `{name}` are wrong: {}", SettingFault::sentence(&faults));
        let help = format!("{fix}; `berth plugin docs {name}` describes the settings");
        Err(Failure::new(FailureKind::Fault, message).with_help(help))
    }
}

impl SettingFault {
    /// The most faults that one message names.
    pub const MAX_SHOWN: usize = 10;

    /// The faults on one line.
    pub fn sentence(faults: &[Self]) -> String {
        Vec::from_iter(faults.iter().take(Self::MAX_SHOWN).map(|fault| fault.message.as_str())).join("; ")
    }
}
