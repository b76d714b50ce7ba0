//! All that an operator can know of a plugin.

use std::sync::Arc;

use berth_sandbox::{Entry, Failure, Kind, Plugin, PluginConfig, Plugins, State};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    /// `on`, `off`, `broken`, or `conflict` while another plugin claims one of its types.
    pub state: &'static str,
    pub reason: Option<String>,
    pub help: Option<String>,
    /// `bundled`, or as `berth.toml` has it, less any credentials.
    pub source: String,
    pub version: Option<String>,
    pub summary: Option<String>,
    pub digest: Option<String>,
    pub pinned: bool,
    pub wit_version: Option<String>,
    pub types: Vec<Provided>,
    pub replaces: Vec<String>,
    pub grants: Vec<Grant>,
    pub settings: Vec<Setting>,
    pub limits: Value,
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

#[derive(Serialize)]
pub struct Provided {
    pub kind: Kind,
    pub name: String,
}

#[derive(Serialize)]
pub struct Grant {
    /// `http` or `secret`.
    pub kind: &'static str,
    pub name: String,
    pub asked: bool,
    pub given: bool,
}

/// Its value is left out, since operators do put tokens there.
#[derive(Serialize)]
pub struct Setting {
    pub name: String,
    pub description: String,
    pub set: bool,
}

fn grants(kind: &'static str, asked: &[String], given: &[String]) -> Vec<Grant> {
    let all = asked.iter().chain(given.iter().filter(|name| !asked.contains(name)));
    all.map(|name| Grant { kind, name: name.clone(), asked: asked.contains(name), given: given.contains(name) })
        .collect()
}

impl Report {
    pub fn of(name: &str, config: &PluginConfig, loaded: Result<&Arc<Plugin>, &Failure>) -> Self {
        let (plugin, failure, limits) = (loaded.ok(), loaded.err(), config.limits);
        let manifest = plugin.map(|it| it.manifest.clone()).unwrap_or_default();
        let contract = plugin.map(|it| it.contract.clone()).unwrap_or_default();
        let spelt_alike =
            |text: &String| berth_sandbox::HttpGrant::try_from(text.clone()).ok().map(|it| it.to_string());
        let asked: Vec<String> = manifest.wants_http.iter().filter_map(spelt_alike).collect();
        let given: Vec<String> = config.grants.http.iter().flatten().map(ToString::to_string).collect();
        let shown =
            |source: &String| berth_net::parse_url(source).map_or(source.clone(), |url| berth_net::redacted(&url));
        let setting =
            |(name, description): (String, _)| Setting { set: config.settings.contains_key(&name), name, description };
        let secrets = grants("secret", &manifest.wants_secrets, config.grants.secrets());
        Self {
            name: name.into(),
            state: if plugin.is_some() { "on" } else { "broken" },
            reason: failure.map(|failure| failure.message.clone()),
            help: failure.and_then(|failure| failure.help.clone()),
            source: config.source.as_ref().map_or("bundled".into(), shown),
            version: plugin.map(|_| manifest.version),
            summary: plugin.map(|_| manifest.summary),
            digest: plugin.map(|plugin| format!("sha256:{}", plugin.digest)),
            pinned: config.digest.is_some(),
            wit_version: contract.wit_version().map(String::from),
            types: manifest.provides.into_iter().map(|(kind, name)| Provided { kind, name }).collect(),
            replaces: config.replaces.clone(),
            grants: grants("http", &asked, &given).into_iter().chain(secrets).collect(),
            settings: manifest.settings.into_iter().map(setting).collect(),
            limits: json!({
                "memory": limits.memory.to_string(), "cpu": limits.cpu.to_string(),
                "call-timeout": limits.call_timeout.to_string(), "handles": limits.handles.to_string(),
                "log": limits.log.to_string(), "reply": limits.reply.to_string(),
            }),
            imports: contract.imports,
            exports: contract.exports,
        }
    }

    /// One that is off is loaded for this, with no grants.
    pub async fn of_entry(plugins: &Plugins, entry: &Entry) -> Self {
        let of = |loaded| Self::of(&entry.name, &entry.config, loaded);
        match &entry.state {
            State::On(plugin) => match plugins.conflict_of(plugin) {
                Some(it) => Self { state: "conflict", reason: Some(it.message), help: it.help, ..of(Ok(plugin)) },
                None => of(Ok(plugin)),
            },
            State::Broken(failure) => of(Err(failure)),
            State::Off(reason) => {
                let described = Self::of(&entry.name, &entry.config, plugins.examine(entry).await.as_ref());
                Self { state: "off", reason: Some(reason.clone()), help: None, ..described }
            }
        }
    }

    pub async fn of_all(plugins: &Plugins) -> Vec<Self> {
        futures_util::future::join_all(plugins.entries().iter().map(|entry| Self::of_entry(plugins, entry))).await
    }
}
