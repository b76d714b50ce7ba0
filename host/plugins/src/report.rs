//! All that an operator can know of a plugin.

use std::sync::Arc;

use berth_provenance::PublicKey;
use berth_sandbox::{Entry, Failure, Kind, Plugin, PluginConfig, Plugins, State};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

/// A plugin, as commands and the API show it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginReport {
    /// Its name on this node.
    pub name: String,
    /// `on`, `off`, `broken`, or `conflict` while another plugin claims one of its types.
    pub state: &'static str,
    /// Why it is not on, or which of its kinds are skipped.
    pub reason: Option<String>,
    /// How to fix that.
    pub help: Option<String>,
    /// `bundled`, or as `berth.toml` has it, less any credentials.
    pub source: String,
    /// The version in its manifest.
    pub version: Option<String>,
    /// What its manifest says that it does.
    pub summary: Option<String>,
    /// The SHA-256 of its component.
    pub digest: Option<String>,
    /// Whether `berth.toml` fixes the digest.
    pub pinned: bool,
    /// Its authors, by its own account.
    pub authors: Option<String>,
    /// Where its source code is, by its own account.
    pub repository: Option<String>,
    /// Its licence, by its own account.
    pub license: Option<String>,
    /// Its signature, which has been checked against the component.
    pub signature: Option<PluginSignature>,
    /// The version of the WIT that it was built for.
    pub wit_version: Option<String>,
    /// The types that it provides.
    pub types: Vec<Provided>,
    /// The plugins whose types it takes over.
    pub replaces: Vec<String>,
    /// What it asks for, and what it is given.
    pub grants: Vec<Grant>,
    /// The settings that it has.
    pub settings: Vec<Setting>,
    /// Its limits, by their keys in `berth.toml`.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub limits: Value,
    /// The interfaces that it uses.
    pub imports: Vec<String>,
    /// The interfaces that it provides.
    pub exports: Vec<String>,
}

/// Who has signed a plugin.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginSignature {
    /// The OpenSSH public key.
    #[schema(value_type = String)]
    pub key: PublicKey,
    /// The key's SHA-256 fingerprint.
    pub fingerprint: String,
    /// Whether the operator has given that key. If not, the signature proves nothing.
    pub trusted: bool,
    /// The signature is over this many bytes from the component's start.
    pub signed_bytes: usize,
}

/// A type that a plugin provides.
#[derive(Serialize, ToSchema)]
pub struct Provided {
    /// `operation`, `resource`, `health`, `provider`, `publisher` or `notifier`.
    #[schema(value_type = String)]
    pub kind: Kind,
    /// The name that a job or a profile uses.
    pub name: String,
}

/// Something that a plugin may reach.
#[derive(Serialize, ToSchema)]
pub struct Grant {
    /// `http` or `secret`.
    pub kind: &'static str,
    /// The host or the secret.
    pub name: String,
    /// Whether the manifest asks for it.
    pub asked: bool,
    /// Whether the operator has given it.
    pub given: bool,
}

/// One of a plugin's settings. Its value is left out, since operators do put tokens there.
#[derive(Serialize, ToSchema)]
pub struct Setting {
    /// Its key.
    pub name: String,
    /// What the manifest says of it.
    pub description: String,
    /// Whether `berth.toml` gives it a value.
    pub set: bool,
}

fn grants(kind: &'static str, asked: &[String], given: &[String]) -> Vec<Grant> {
    let all = asked.iter().chain(given.iter().filter(|name| !asked.contains(name)));
    all.map(|name| Grant { kind, name: name.clone(), asked: asked.contains(name), given: given.contains(name) })
        .collect()
}

impl PluginReport {
    pub fn of(name: &str, config: &PluginConfig, loaded: Result<&Arc<Plugin>, &Failure>) -> Self {
        let plugin = loaded.ok();
        let failure = loaded.err();
        let limits = config.limits;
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
        let notice = manifest.notice();
        let provenance = plugin.map(|it| it.provenance.clone()).unwrap_or_default();
        let signature = provenance.signature.map(|signature| PluginSignature {
            fingerprint: signature.key.fingerprint(),
            trusted: config.key.as_ref() == Some(&signature.key),
            signed_bytes: signature.signed_bytes,
            key: signature.key,
        });
        Self {
            name: name.into(),
            state: if plugin.is_some() { "on" } else { "broken" },
            help: failure
                .map_or_else(|| notice.as_ref().map(|_| "upgrade Berth to use them".into()), |it| it.help.clone()),
            reason: failure.map(|failure| failure.message.clone()).or(notice),
            source: config.source.as_ref().map_or("bundled".into(), shown),
            version: plugin.map(|_| manifest.version),
            summary: plugin.map(|_| manifest.summary),
            digest: plugin.map(|plugin| format!("sha256:{}", plugin.digest)),
            pinned: config.digest.is_some(),
            authors: provenance.claims.authors,
            repository: provenance.claims.repository,
            license: provenance.claims.license,
            signature,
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

    /// Counts a signature by one of these keys as trusted too.
    pub fn trusting(mut self, keys: &[PublicKey]) -> Self {
        if let Some(signature) = &mut self.signature {
            signature.trusted |= keys.contains(&signature.key);
        }
        self
    }

    /// The report on an entry's plugin. One that is off is loaded for this, with no grants.
    pub async fn of_entry(plugins: &Plugins, entry: &Entry) -> Self {
        let of = |loaded| Self::of(&entry.name, &entry.config, loaded);
        let report = match &entry.state {
            State::On(plugin) => match plugins.conflict_of(plugin) {
                Some(it) => Self { state: "conflict", reason: Some(it.message), help: it.help, ..of(Ok(plugin)) },
                None => of(Ok(plugin)),
            },
            State::Broken(failure) => of(Err(failure)),
            State::Off(reason) => {
                let described = Self::of(&entry.name, &entry.config, plugins.examine(entry).await.as_ref());
                Self { state: "off", reason: Some(reason.clone()), help: None, ..described }
            }
        };
        report.trusting(plugins.node_keys().unwrap_or_default())
    }

    pub async fn of_all(plugins: &Plugins) -> Vec<Self> {
        futures_util::future::join_all(plugins.entries().iter().map(|entry| Self::of_entry(plugins, entry))).await
    }
}
