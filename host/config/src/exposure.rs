//! How exposed ports are reached from outside: the `[ingress]` and `[tunnel]` tables of `berth.toml`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use berth_job::endpoint::Site;
use berth_job::image::ImageRef;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

const MIN_TOKEN_BYTES: usize = 16;

/// The proxy that serves the jobs' URLs.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(extend("dependencies" = {"certificate": ["key"], "key": ["certificate"]}))]
pub struct IngressSettings {
    /// Port 0 is any free one.
    #[serde(deserialize_with = "listen")]
    #[schemars(with = "Address")]
    pub listen: SocketAddr,
    /// URLs are `ID.DOMAIN`. Any but `localhost` needs a wildcard in DNS.
    #[schemars(with = "String")]
    pub domain: Domain,
    /// A PEM file for `*.DOMAIN`, which turns HTTPS on.
    pub certificate: Option<PathBuf>,
    /// The certificate's key, as a PEM file.
    pub key: Option<PathBuf>,
    /// What every request must bring. Not with `[tunnel]`.
    #[serde(deserialize_with = "token")]
    #[schemars(with = "Option<String>", pattern("^[!-~]{16,}$"))]
    pub token: Option<SecretString>,
}

impl Default for IngressSettings {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let domain = Domain("localhost".into());
        Self { listen, domain, certificate: None, key: None, token: None }
    }
}

impl IngressSettings {
    pub fn site(&self) -> Site {
        Site { is_secure: self.certificate.is_some(), domain: self.domain.0.clone(), port: self.listen.port() }
    }
}

/// Parses an address to listen on: `IP:PORT`; or, for loopback, `localhost:PORT` or a bare port.
pub fn listen_address(text: &str) -> Option<SocketAddr> {
    let on_loopback = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    text.parse().or(on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into())).ok()
}

pub(crate) fn listen<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    listen_address(&value.as_str().map_or_else(|| value.to_string(), String::from))
        .ok_or_else(|| serde::de::Error::custom("expected an IP address and a port, such as \"0.0.0.0:8080\""))
}

/// Reads a token. It takes any value first, since the parser's own complaint about a number would quote it.
fn token<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SecretString>, D::Error> {
    let token = SecretString::from(toml::Value::deserialize(deserializer)?.as_str().unwrap_or_default());
    let text = token.expose_secret();
    if text.len() < MIN_TOKEN_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        let wanted = format!("the token must be text of {MIN_TOKEN_BYTES} or more letters, digits and signs");
        return Err(serde::de::Error::custom(wanted + ", such as `openssl rand -hex 16` prints"));
    }
    Ok(Some(token))
}

/// A domain name, in lower case.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(pub String);

impl TryFrom<String> for Domain {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if text.len() > 200 || !text.split('.').all(is_label) {
            return Err("expected a host name such as \"jobs.example.org\", with no scheme, port or `*`");
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// URLs on an frp server, in place of the ingress.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TunnelSettings {
    /// The server's name.
    #[schemars(with = "String")]
    pub server: Domain,
    /// The server's port.
    #[serde(default = "usual_frp_port")]
    pub port: u16,
    /// Of the URLs. Defaults to the server's name.
    #[schemars(with = "Option<String>")]
    pub domain: Option<Domain>,
    /// The frp client's image.
    #[serde(deserialize_with = "image")]
    #[schemars(with = "String")]
    pub image: ImageRef,
    /// The client's command. `[]` keeps the image's.
    #[serde(default = "usual_client_command")]
    pub command: Vec<String>,
    /// More variables for the client.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

fn usual_frp_port() -> u16 {
    7000
}

fn usual_client_command() -> Vec<String> {
    vec!["/entrypoint.sh".into()]
}

fn image<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ImageRef, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

impl TunnelSettings {
    /// Whether the client, which is on the job's network, could take this alias for the server and log in to it.
    pub fn is_imitated_by(&self, alias: &str) -> bool {
        format!("{}.", alias.to_ascii_lowercase()).starts_with(&format!("{}.", self.server.0))
    }

    /// Where the tunnel's URLs are served. They are HTTPS, since the server ends TLS.
    pub fn site(&self) -> Site {
        Site { is_secure: true, domain: self.domain.as_ref().unwrap_or(&self.server).0.clone(), port: 443 }
    }
}

/// Stands for an address to listen on, which may be a bare port.
pub(crate) struct Address;

impl JsonSchema for Address {
    fn schema_name() -> Cow<'static, str> {
        "Address".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"], "minimum": 0, "maximum": 65535, "examples": ["127.0.0.1:8080"]})
    }
}
