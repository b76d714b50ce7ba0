//! The `[http]` table of `berth.toml`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use crate::{Pin, RateLimit};

/// Berth's own requests and its plugins'; not containers or image pulls.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(rename = "HttpSettings")]
pub struct Settings {
    /// A proxy's URL, or empty for none. Defaults to `HTTPS_PROXY`, then `HTTP_PROXY`.
    pub proxy: Option<String>,
    /// Names, addresses and ranges that are reached directly.
    pub no_proxy: Vec<String>,
    /// For a name, the `ADDRESS:PORT` to connect to in place of DNS.
    pub hosts: BTreeMap<String, SocketAddr>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The one certificate to trust, for a client of another node.
    #[serde(skip)]
    pub pinned: Option<Arc<Pin>>,
    /// The socket that takes every request, for a client of this machine's daemon.
    #[serde(skip)]
    pub unix_socket: Option<PathBuf>,
    /// What `cache.max-rate` sets, which every body that is sent or read keeps to.
    #[serde(skip)]
    pub rate_limit: Option<Arc<RateLimit>>,
}

pub(crate) fn literal_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

impl Settings {
    /// Whether `hosts` maps the URL's host.
    /// A URL with a port of its own is not mapped, or it could reach any port of the mapped machine.
    pub(crate) fn is_mapped(&self, url: &Url) -> bool {
        url.port().is_none() && url.domain().is_some_and(|name| self.hosts.contains_key(name))
    }

    pub(crate) fn proxy_for(&self, url: &Url) -> Option<&str> {
        let name = url.domain().unwrap_or_default();
        let address = literal_address(url);
        let is_listed = |entry: &str| match (entry.parse::<IpNet>(), address) {
            (Ok(range), Some(address)) => range.contains(&address),
            (_, Some(address)) => entry.parse() == Ok(address),
            (_, None) => name
                .strip_suffix(entry.trim_start_matches(['*', '.']))
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
        };
        let is_direct = self.is_mapped(url)
            || address.is_some_and(|address| address.is_loopback())
            || self.no_proxy.iter().map(String::as_str).chain(["localhost"]).any(is_listed);
        self.proxy.as_deref().filter(|_| !is_direct)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_and_local_hosts_skip_the_proxy() {
        let no_proxy = vec![".corp.example".into(), "10.0.0.0/8".into(), "203.0.113.7".into()];
        let settings = Settings { proxy: Some("http://proxy.example".into()), no_proxy, ..Settings::default() };
        let is_proxied = |host: &str| settings.proxy_for(&format!("http://{host}/").parse().unwrap()).is_some();
        assert_eq!(
            ["corp.example", "a.corp.example", "10.1.1.1", "203.0.113.7", "localhost:1", "[::1]"].map(is_proxied),
            [false; 6]
        );
        assert_eq!(["xcorp.example", "203.0.113.8"].map(is_proxied), [true; 2]);
    }
}
