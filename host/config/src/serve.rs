//! The `[serve]` table of `berth.toml`.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use berth_job::units::Span;
use berth_net::Pattern;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::exposure::listen;

/// The daemon.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(extend("dependencies" = {"certificate": ["key"], "key": ["certificate"]}))]
pub struct ServeSettings {
    /// The API's address.
    #[serde(deserialize_with = "listen")]
    #[schemars(with = "crate::exposure::Address")]
    pub listen: SocketAddr,
    /// A PEM file, which turns TLS on. Beyond loopback the node makes its own if none is named.
    pub certificate: Option<PathBuf>,
    /// The certificate's key, as a PEM file.
    pub key: Option<PathBuf>,
    /// Serve without TLS beyond loopback, so that anyone on the way can read a token.
    pub plain_http: bool,
    /// The SSH gateway's address, or `false`. The default is used if it is free.
    #[serde(deserialize_with = "ssh")]
    #[schemars(with = "serde_json::Value", extend("type" = ["string", "integer", "boolean"]))]
    pub ssh: Option<Option<SocketAddr>>,
    /// Jobs that run at once.
    pub slots: NonZeroUsize,
    /// Jobs that may wait.
    pub queue: usize,
    /// An owner's signature must cover a recent time as well as the job.
    pub strict_auth: bool,
    /// An owner's signature of Nosana's fixed greeting, which names no job, reads logs and stops.
    pub nosana_greeting: bool,
    /// To the API; more wait.
    pub connections: NonZeroUsize,
    /// For each user, and each address of others. The operator and admins are exempt.
    pub requests_per_second: NonZeroU32,
    /// For how long ended jobs are kept, with their logs.
    pub keep: Span,
    /// How many ended jobs are kept. No limit by default.
    pub keep_jobs: Option<u32>,
    /// Between stored samples; at least 1 s.
    pub stats_interval: Span,
    /// Where a confidential job may make the node connect.
    #[schemars(with = "Vec<String>")]
    pub logistics: Vec<Pattern>,
    /// Between the four tries of such a call.
    pub logistics_interval: Span,
}

impl ServeSettings {
    /// The API's usual address. The usual ports are Nosana's.
    pub const USUAL_API: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 5001);
    pub const USUAL_SSH: SocketAddr = SocketAddr::new(Self::USUAL_API.ip(), 5002);

    pub fn uses_tls(&self) -> bool {
        self.certificate.is_some() || !(self.plain_http || self.listen.ip().to_canonical().is_loopback())
    }

    pub(crate) fn fault(&self) -> Option<(&'static str, &'static str)> {
        if self.certificate.is_some() != self.key.is_some() {
            Some(("`serve.certificate` and `serve.key` go together", "name both PEM files, or neither"))
        } else if self.plain_http && self.certificate.is_some() {
            Some(("`serve.plain-http` turns off the TLS that `serve.certificate` turns on", "remove one of them"))
        } else if self.strict_auth && self.nosana_greeting {
            Some(("`serve.strict-auth` wants a signed time, which `serve.nosana-greeting` lacks", "remove one of them"))
        } else {
            (self.stats_interval.0.as_secs() == 0).then_some(("`serve.stats-interval` is under 1s", "give 1s or more"))
        }
    }
}

impl Default for ServeSettings {
    fn default() -> Self {
        Self {
            listen: Self::USUAL_API,
            certificate: None,
            key: None,
            plain_http: false,
            ssh: None,
            slots: NonZeroUsize::MIN.saturating_add(3),
            queue: 10_000,
            strict_auth: false,
            nosana_greeting: false,
            connections: NonZeroUsize::MIN.saturating_add(2047),
            requests_per_second: NonZeroU32::MIN.saturating_add(99),
            keep: Span::seconds(7 * 24 * 3600),
            keep_jobs: None,
            stats_interval: Span::seconds(5),
            logistics: vec![Pattern::Public],
            logistics_interval: Span::seconds(10),
        }
    }
}

/// Reads the SSH setting: an address, `true` for the usual one, or `false` for none.
fn ssh<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<SocketAddr>>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::Boolean(is_on) => Ok(Some(is_on.then_some(ServeSettings::USUAL_SSH))),
        address => listen(address).map(|it| Some(Some(it))).map_err(|cause| serde::de::Error::custom(cause.message())),
    }
}
