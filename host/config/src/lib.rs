//! `berth.toml`. A node with no such file runs on the defaults.

mod data;
mod exposure;
mod gpus;
mod health;
mod image_pattern;
mod images;
mod logs;
mod market;
mod notify;
mod required;
mod schema;
mod serve;
mod trust;
mod work;
mod workers;

use std::collections::BTreeMap;
use std::io::ErrorKind;

use berth_cache::CacheSettings;
use berth_engine::{ContainerPolicy, NetworkSettings};
use berth_job::{Diagnostic, settings, text};
use berth_net::RateLimit;
use berth_sandbox::PluginConfig;
use berth_store::Home;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::data::DataSettings;
pub use self::exposure::{IngressSettings, TunnelSettings, listen_address};
pub use self::gpus::{Assign, GpuSelection, GpuSettings};
pub use self::health::HealthSettings;
pub use self::image_pattern::ImagePattern;
pub use self::images::ImageSettings;
pub use self::logs::LogSettings;
pub use self::market::{MarketSettings, Network};
pub use self::notify::NotifySettings;
pub use self::required::RequiredSettings;
pub use self::schema::schema;
pub use self::serve::ServeSettings;
pub use self::trust::TrustSettings;
pub use self::work::{FlashMlSettings, NatsSettings, WorkSettings, is_label};
pub use self::workers::WorkerSettings;

const MAX_BYTES: u64 = 1 << 20;
const KEYS_HELP: &str = "docs/configuration.md describes every key";
const READ_ONCE: [&str; 14] = [
    "cache.peers",
    "cache.peer-listen",
    "serve.listen",
    "serve.certificate",
    "serve.key",
    "serve.plain-http",
    "serve.ssh",
    "serve.connections",
    "serve.requests-per-second",
    "ingress",
    "tunnel",
    "work",
    "nats",
    "market",
];

/// A Berth node's configuration. Every table is optional. Relative paths start at the node's folder.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "berth.toml")]
pub struct Config {
    pub containers: ContainerPolicy,
    pub network: NetworkSettings,
    pub images: ImageSettings,
    pub cache: CacheSettings,
    pub data: DataSettings,
    pub required: RequiredSettings,
    pub gpus: GpuSettings,
    pub health: HealthSettings,
    pub ingress: IngressSettings,
    pub tunnel: Option<TunnelSettings>,
    pub logs: LogSettings,
    pub serve: ServeSettings,
    pub work: WorkSettings,
    pub flashml: FlashMlSettings,
    pub nats: NatsSettings,
    pub market: MarketSettings,
    pub workers: WorkerSettings,
    /// A table for each receiver of the node's events.
    pub notify: Vec<NotifySettings>,
    pub http: berth_net::Settings,
    pub trust: TrustSettings,
    /// A table for each plugin, by its name.
    pub plugins: BTreeMap<String, PluginConfig>,
}

/// Marks an error as one in the folder's `berth.toml`.
pub fn in_config_file(home: &Home, error: Diagnostic) -> Diagnostic {
    error.context(home.config().display())
}

fn mistake(home: &Home, message: impl ToString, help: impl ToString) -> Diagnostic {
    in_config_file(home, Diagnostic::invalid(message, help))
}

impl Config {
    pub fn load(home: &Home) -> Result<Self, Diagnostic> {
        Self::parse(home, &Self::text(home)?)
    }

    /// The text of `berth.toml`, which is empty if there is no file.
    pub fn text(home: &Home) -> Result<String, Diagnostic> {
        let bytes = match berth_store::read_file(home.config(), MAX_BYTES) {
            Ok(bytes) => bytes,
            // A link to nothing must not pass for "no limits wanted".
            Err(cause) if cause.kind() == ErrorKind::NotFound && !home.config().is_symlink() => Vec::new(),
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => {
                return Err(mistake(home, cause, KEYS_HELP));
            }
            Err(cause) => return Err(mistake(home, cause, "check the path and its permissions")),
        };
        text::decode(&bytes).map_err(|cause| mistake(home, cause, "berth.toml is TOML text"))
    }

    /// The keys that a daemon reads only at its start, each with what the file says now.
    pub fn read_once(home: &Home) -> Vec<(&'static str, Option<String>)> {
        let file: toml::Value = Self::text(home).ok().and_then(|text| toml::from_str(&text).ok()).unwrap_or(0.into());
        let value = |key: &str| key.split('.').try_fold(&file, |table, part| table.get(part)).map(ToString::to_string);
        READ_ONCE.into_iter().map(|key| (key, value(key))).collect()
    }

    pub fn parse(home: &Home, text: &str) -> Result<Self, Diagnostic> {
        let mut config: Self = settings::parse(text).map_err(|error| {
            let position = error.position.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
            let place = format!("{}{position}", home.config().display());
            Diagnostic::invalid(error.message, error.suggestion.unwrap_or(KEYS_HELP.into())).context(place)
        })?;
        let Self { http, ingress, serve, nats, flashml, data, .. } = &mut config;
        let paths =
            [&mut http.ca_file, &mut ingress.certificate, &mut ingress.key, &mut serve.certificate, &mut serve.key];
        let of_nats = [&mut nats.credentials, &mut nats.ca_file, &mut nats.certificate, &mut nats.key];
        paths
            .into_iter()
            .chain(of_nats)
            .flatten()
            .chain(flashml.local_data.values_mut())
            .chain(data.folders.values_mut())
            .for_each(|path| *path = home.path().join(&path));
        config.take_proxy_from_environment();
        config.http.rate_limit = config.cache.max_rate.map(|rate| RateLimit::new(rate, &home.rate_clocks()));
        config.nats.rate_limit = config.http.rate_limit.clone();
        notify::name_all(&mut config.notify);
        if let Some(key) = config.health.zero() {
            return Err(mistake(home, format!("`health.{key}` is 0"), "give a time above 0, or remove the key"));
        }
        config.fault().map_or(Ok(config), |(message, help)| Err(mistake(home, message, help)))
    }

    /// What a fleet and notifiers call this node.
    pub fn node_name(&self) -> String {
        self.work.name.clone().unwrap_or_else(berth_store::host_name)
    }

    /// Whether the node works for a Nosana market, which the backend chooses if none is named.
    pub fn joins_market(&self) -> bool {
        self.work.market.is_some() || self.market.backend.is_some()
    }

    /// Changes the defaults that suit only the operator's own jobs.
    pub fn guard_against_strangers(&mut self) {
        self.images.registries.get_or_insert(vec![berth_net::Pattern::Public]);
    }

    fn take_proxy_from_environment(&mut self) {
        let first_of =
            |names: &[&str]| names.iter().filter_map(|name| std::env::var(name).ok()).find(|it| !it.is_empty());
        if self.http.proxy.is_none() {
            self.http.proxy = first_of(&["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]);
            let direct = first_of(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
            self.http
                .no_proxy
                .extend(direct.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from));
        }
        self.http.proxy.take_if(|proxy| proxy.is_empty());
    }

    fn fault(&self) -> Option<(&'static str, &'static str)> {
        if self.network.subnets().is_empty() {
            Some(("`network.range` is too small", "give a /24 for each job that runs at one time, such as a /16"))
        } else if self.containers.cpus.is_some_and(|cpus| !(0.01..=1e6).contains(&cpus)) {
            Some(("`containers.cpus` must be at least 0.01", "remove it for no limit"))
        } else if self.containers.memory.is_some_and(|size| size.0 < 6 << 20) {
            Some((
                "`containers.memory` must be at least 6 MiB",
                "give a unit, as in \"8GiB\", or remove it for no limit",
            ))
        } else if self.containers.engine_timeout.0.as_secs() == 0 {
            Some(("`containers.engine-timeout` must be at least a second", "remove it for 2 minutes"))
        } else if self.cache.engine_folder.as_ref().is_some_and(|folder| folder.is_relative()) {
            Some(("`cache.engine-folder` is not an absolute path", "give the cache's folder as the engine sees it"))
        } else if self.cache.stall_timeout.0.is_zero() {
            Some(("`cache.stall-timeout` is 0", "give the time after which a silent server is tried again"))
        } else if self.ingress.domain.0.parse::<std::net::Ipv4Addr>().is_ok() {
            Some(("`ingress.domain` is an address, and nothing can go before one", "give a domain, or use --publish"))
        } else if self.ingress.certificate.is_some() != self.ingress.key.is_some() {
            Some(("`ingress.certificate` and `ingress.key` go together", "name both PEM files, or neither"))
        } else if self.tunnel.is_some() && self.ingress.token.is_some() {
            Some(("`ingress.token` would not guard the tunnel's URLs", "remove `ingress.token` or `[tunnel]`"))
        } else {
            let of_work = work::fault(&self.work, &self.flashml, &self.nats);
            let of_rest = self.market.fault().or(self.workers.fault()).or(self.data.fault());
            self.serve.fault().or(of_work).or(of_rest).or(notify::fault(&self.notify))
        }
    }
}
