//! The small bridge networks that jobs lease.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use http::Method;
use ipnet::Ipv4Net;
use serde_json::json;

use crate::connect::{items, text};
use crate::error::found;
use crate::{Engine, Kind, NODE_LABEL, NetworkSettings, Result};

#[derive(Debug, Clone)]
pub struct Network {
    /// The name of the network and of its bridge, so at most 15 bytes.
    pub name: String,
    pub subnet: Ipv4Net,
}

impl Network {
    pub fn gateway(&self) -> Ipv4Addr {
        self.subnet.hosts().next().unwrap_or(self.subnet.addr())
    }
}

impl Engine {
    /// Whether the network was made with the current settings, or `None` if it is gone.
    pub async fn network_fits(&self, network: &Network, settings: &NetworkSettings) -> Result<Option<bool>> {
        let record = found(self.call(Method::GET, &format!("/networks/{}", network.name), None).await)?;
        let mtu = settings.mtu().to_string();
        Ok(record
            .map(|record| text(&record, "/Labels/berth.mtu") == Some(&mtu) && settings.range.contains(&network.subnet)))
    }

    /// Creates the network. Returns `false` if the engine has given the subnet to something else.
    pub async fn create_network(&self, network: &Network, settings: &NetworkSettings) -> Result<bool> {
        let name = &network.name;
        let subnet = network.subnet.to_string();
        let gateway = network.gateway().to_string();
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
