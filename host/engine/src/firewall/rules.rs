//! The rules for one network, in no tool's syntax.

use std::net::Ipv4Addr;

use berth_net::address::NOT_PUBLIC;
use ipnet::Ipv4Net;
use serde::Deserialize;

use crate::{Network, NetworkSettings};

/// An address or a range, with a port or without: `192.168.1.5`, `10.1.0.0/16`, `192.168.1.5:9000`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Allowed {
    pub(super) range: Ipv4Net,
    pub(super) port: Option<u16>,
}

impl TryFrom<String> for Allowed {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let (range, port) = text.split_once(':').map_or((text.as_str(), None), |(range, port)| (range, Some(port)));
            let range = range.parse().or_else(|_| range.parse::<Ipv4Addr>().map(Ipv4Net::from)).ok()?;
            Some(Self { range: Ipv4Net::trunc(&range), port: port.map(str::parse).transpose().ok()? })
        };
        parse().ok_or("expected an IPv4 address or range, with a port or without, such as \"192.168.1.5:9000\"")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hook {
    /// From the bridge to this machine.
    ToHost,
    /// From the bridge to anywhere else.
    Outward,
    /// From anywhere else to the bridge.
    Inward,
}

/// Replies, and traffic within the bridge, are let through before any of these is tried. IPv6 is refused.
#[derive(Debug, Clone, Copy)]
pub(super) enum Rule {
    Pass(Allowed),
    Refuse(Ipv4Net),
}

pub(super) type Chains = [(Hook, Vec<Rule>); 3];

pub(super) fn chains(network: &Network, settings: &NetworkSettings, resolvers: &[Ipv4Addr]) -> Chains {
    let dns = |server: &Ipv4Addr| Rule::Pass(Allowed { range: (*server).into(), port: Some(53) });
    let allowed = || resolvers.iter().map(dns).chain(settings.allow.iter().copied().map(Rule::Pass));
    let everything = Rule::Refuse(Ipv4Net::default());
    [
        // Podman answers DNS on the gateway.
        (Hook::ToHost, allowed().chain([dns(&network.gateway()), everything]).collect()),
        // Other jobs come first, so that no allowed range opens them.
        (
            Hook::Outward,
            [Rule::Refuse(settings.range.trunc())]
                .into_iter()
                .chain(allowed())
                .chain(NOT_PUBLIC.map(Rule::Refuse))
                .collect(),
        ),
        (Hook::Inward, vec![everything]),
    ]
}

/// Docker asks these from inside the container's network, and they often have private addresses.
pub(super) fn resolvers() -> Vec<Ipv4Addr> {
    let files = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"].map(std::fs::read_to_string);
    let server = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse::<Ipv4Addr>().ok();
    files
        .iter()
        .flatten()
        .flat_map(|text| text.lines().filter_map(server))
        .filter(|server| !server.is_loopback())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(hook: Hook, address: &str, port: u16) -> bool {
        let allow = ["10.0.0.0/8", "192.168.1.5:9000"].map(|text| Allowed::try_from(text.to_owned()).unwrap()).into();
        let network = Network { name: "n".into(), subnet: "10.187.3.0/24".parse().unwrap() };
        let chains =
            chains(&network, &NetworkSettings { allow, ..Default::default() }, &["192.168.1.1".parse().unwrap()]);
        let address: Ipv4Addr = address.parse().unwrap();
        let verdict = |rule: &Rule| match rule {
            Rule::Pass(to) => (to.range.contains(&address) && to.port.is_none_or(|only| only == port)).then_some(true),
            Rule::Refuse(range) => range.contains(&address).then_some(false),
        };
        chains.iter().find(|(it, _)| *it == hook).unwrap().1.iter().find_map(verdict).unwrap_or(true)
    }

    #[test]
    fn only_the_internet_dns_and_allowed_places_pass() {
        for (address, port) in [("203.0.113.7", 443), ("192.168.1.1", 53), ("192.168.1.5", 9000), ("10.1.1.1", 22)] {
            assert!(passes(Hook::Outward, address, port), "{address}:{port}");
        }
        for (address, port) in [("169.254.169.254", 80), ("192.168.1.1", 80), ("192.168.1.5", 22), ("10.187.4.2", 80)] {
            assert!(!passes(Hook::Outward, address, port), "{address}:{port}");
        }
        assert!(!passes(Hook::ToHost, "203.0.113.7", 22) && !passes(Hook::Inward, "10.187.3.2", 80));
    }
}
