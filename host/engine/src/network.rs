//! The small bridge networks that jobs lease, and the `[network]` table of `berth.toml`.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use http::Method;
use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::connect::{items, text};
use crate::firewall::{Allowed, Mode};
use crate::{Engine, Kind, NODE_LABEL, Reach, Result, found};

const SUBNET_PREFIX: u8 = 24;
const USUAL_MTU: u16 = 1500;

/// The jobs' networks, and what they may reach.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NetworkSettings {
    /// Cut into a /24 for each job that runs at one time.
    #[schemars(with = "String")]
    pub range: Ipv4Net,
    /// Addresses or ranges, with a port or without, that jobs may reach too.
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<Allowed>,
    /// If the rules cannot be set, `require` refuses the job and `warn` runs it. `off` sets none.
    pub firewall: Mode,
    /// Defaults to that of the default route, at most 1500.
    pub mtu: Option<u16>,
    /// How probes and the ingress reach a container. Detected by default.
    pub reach: Option<Reach>,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            range: Ipv4Net::new_assert(Ipv4Addr::new(10, 187, 0, 0), 16),
            allow: Vec::new(),
            firewall: Mode::Require,
            mtu: None,
            reach: None,
        }
    }
}

impl NetworkSettings {
    /// Empty if the range is smaller than one subnet.
    pub fn subnets(&self) -> Vec<Ipv4Net> {
        self.range.subnets(SUBNET_PREFIX).into_iter().flatten().take(1 << 16).collect()
    }

    /// A bridge with larger packets than the way out makes downloads stall, which is common on cloud machines.
    fn mtu(&self) -> u16 {
        let of_default_route = || {
            let (interface, _) = host_routes().into_iter().find(|(_, route)| route.prefix_len() == 0)?;
            std::fs::read_to_string(format!("/sys/class/net/{interface}/mtu")).ok()?.trim().parse::<u16>().ok()
        };
        self.mtu.unwrap_or_else(|| of_default_route().map_or(USUAL_MTU, |mtu| mtu.min(USUAL_MTU)))
    }
}

#[derive(Debug, Clone)]
pub struct Network {
    /// Also the name of its bridge, so at most 15 bytes.
    pub name: String,
    pub subnet: Ipv4Net,
}

impl Network {
    pub fn gateway(&self) -> Ipv4Addr {
        self.subnet.hosts().next().unwrap_or(self.subnet.addr())
    }
}

/// This machine's IPv4 routes, each with its interface.
pub fn host_routes() -> Vec<(String, Ipv4Net)> {
    let address = |hex| u32::from_str_radix(hex, 16).ok().map(|bits| Ipv4Addr::from(bits.to_ne_bytes()));
    let table = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let route = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [interface, to, _, _, _, _, _, mask, ..] => {
            Some((interface.into(), Ipv4Net::with_netmask(address(to)?, address(mask)?).ok()?))
        }
        _ => None,
    };
    table.lines().filter_map(route).collect()
}

impl Engine {
    /// `None` if the network is gone, else whether it was made with today's settings.
    pub async fn network_fits(&self, network: &Network, settings: &NetworkSettings) -> Result<Option<bool>> {
        let record = found(self.call(Method::GET, &format!("/networks/{}", network.name), None).await)?;
        let mtu = settings.mtu().to_string();
        Ok(record
            .map(|record| text(&record, "/Labels/berth.mtu") == Some(&mtu) && settings.range.contains(&network.subnet)))
    }

    /// `false` if the engine has given the subnet to something else.
    pub async fn create_network(&self, network: &Network, settings: &NetworkSettings) -> Result<bool> {
        let (name, subnet, gateway) = (&network.name, network.subnet.to_string(), network.gateway().to_string());
        let mtu = settings.mtu().to_string();
        let mut labels = self.labels(None);
        labels.insert("berth.mtu".into(), mtu.clone());
        let created = if self.kind == Kind::Podman {
            // Only Podman's own API names the bridge, which the firewall needs before the bridge exists.
            let request = json!({
                "name": name, "driver": "bridge", "network_interface": name, "dns_enabled": true, "labels": labels,
                "subnets": [{"subnet": subnet, "gateway": gateway}], "options": {"isolate": "true", "mtu": mtu},
            });
            self.call(Method::POST, "/v4.0.0/libpod/networks/create", Some(request)).await.map(drop)
        } else {
            let options = [("com.docker.network.bridge.name", name.clone()), ("com.docker.network.driver.mtu", mtu)];
            let addresses = IpamConfig { subnet: Some(subnet), gateway: Some(gateway), ..Default::default() };
            let request = NetworkCreateRequest {
                name: name.clone(),
                driver: Some("bridge".into()),
                ipam: Some(Ipam { config: Some(vec![addresses]), ..Default::default() }),
                options: Some(HashMap::from(options.map(|(key, value)| (key.to_owned(), value)))),
                labels: Some(labels),
                ..Default::default()
            };
            self.docker.create_network(request).await.map(drop).map_err(|cause| self.error(cause))
        };
        match created {
            // Neither engine has a code for this.
            Err(error) if ["overlap", "already used"].iter().any(|words| error.to_string().contains(words)) => {
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    /// The names of this node's networks.
    pub async fn owned_networks(&self) -> Result<Vec<String>> {
        let list = self.call(Method::GET, "/networks", None).await?;
        let label = format!("/Labels/{NODE_LABEL}");
        let own = items(&list, "").filter(|network| text(network, &label) == Some(&self.node));
        Ok(own.filter_map(|network| text(network, "/Name").map(String::from)).collect())
    }

    pub async fn remove_network(&self, name: &str) -> Result<()> {
        found(self.docker.remove_network(name).await.map_err(|cause| self.error(cause))).map(drop)
    }
}
