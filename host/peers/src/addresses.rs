//! Chooses the addresses at which the other nodes reach this one.

use std::net::{IpAddr, Ipv4Addr};

use berth_net::address::is_public;

/// The most addresses that a node announces, and that are tried of another.
pub(crate) const MAX_ADDRESSES: usize = 8;
/// How engines and Berth begin the names of their bridges, which only this machine's containers are on.
const CONTAINER_BRIDGES: [&str; 5] = ["berth", "docker", "br-", "podman", "cni"];

/// The machine's addresses, each with the name of its interface.
pub(crate) fn of_machine() -> Vec<(String, IpAddr)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces.filter(|it| !it.is_link_local()).map(|it| (it.name.clone(), it.ip())).collect()
}

/// The addresses that another machine could reach and that `is_wanted` accepts, or else loopback.
pub(crate) fn choose(all: Vec<(String, IpAddr)>, is_wanted: impl Fn(IpAddr) -> bool) -> Vec<IpAddr> {
    let is_bridge = |name: &str| CONTAINER_BRIDGES.iter().any(|start| name.starts_with(start));
    let usable = all.into_iter().filter(|(name, address)| !is_bridge(name) && !address.is_loopback());
    let mut chosen = Vec::from_iter(usable.map(|(_, address)| address).filter(|address| is_wanted(*address)));
    chosen.sort_by_key(|address| (is_public(*address), address.is_ipv6(), *address));
    chosen.dedup();
    chosen.truncate(MAX_ADDRESSES);
    if chosen.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { chosen }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn private_of(all: &[(&str, &str)]) -> String {
        let all = all.iter().map(|(name, address)| ((*name).into(), address.parse().unwrap())).collect();
        Vec::from_iter(choose(all, |address| !is_public(address)).iter().map(ToString::to_string)).join(" ")
    }

    #[test]
    fn a_node_listens_neither_on_the_internet_nor_where_its_containers_are() {
        let rented =
            [("lo", "127.0.0.1"), ("eth0", "203.0.113.7"), ("docker0", "172.17.0.1"), ("berth0a1", "10.211.0.1")];
        assert_eq!(private_of(&rented), "127.0.0.1");
        let more = [("tailscale0", "fd7a::1"), ("tailscale0", "100.64.0.9"), ("br0", "192.168.1.5")];
        assert_eq!(private_of(&[&rented[..], &more].concat()), "100.64.0.9 192.168.1.5 fd7a::1");
    }
}
