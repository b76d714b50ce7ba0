//! A network's rules for machines without `nft`. They go in the mangle table, which comes before the filter table
//! where the engines put their own rules first.

use super::FirewallError;
use super::place::Place;
use super::rules::{Chains, Hook, Rule};
use crate::Allowed;

const HOOKS: [Hook; 3] = [Hook::ToHost, Hook::Outward, Hook::Inward];

#[derive(Clone, Copy)]
struct Family {
    list: &'static str,
    restore: &'static str,
}

const V4: Family = Family { list: "iptables", restore: "iptables-restore" };
const V6: Family = Family { list: "ip6tables", restore: "ip6tables-restore" };

impl Family {
    async fn listing(self, place: Place<'_>) -> Result<String, FirewallError> {
        place.run(self.list, &["--wait", "-t", "mangle", "-S"], "").await
    }

    async fn commit(self, place: Place<'_>, lines: &str) -> Result<(), FirewallError> {
        place.run(self.restore, &["--wait", "--noflush"], &format!("*mangle\n{lines}COMMIT\n")).await.map(drop)
    }

    async fn apply(self, place: Place<'_>, bridge: &str, chains: &Chains) -> Result<(), FirewallError> {
        let listing = self.listing(place).await?;
        let mut lines = String::new();
        for (hook, rules) in chains {
            let (chain, jump) = entry(bridge, *hook);
            lines += &format!(":{chain} - [0:0]\n-A {chain} -m conntrack --ctstate ESTABLISHED,RELATED -j RETURN\n");
            lines.extend(rules.iter().flat_map(rule).map(|rule| format!("-A {chain} {rule}\n")));
            if !listing.contains(&jump) {
                lines += &format!("-I {jump}\n");
            }
        }
        self.commit(place, &lines).await
    }
}

pub(super) async fn apply(place: Place<'_>, bridge: &str, chains: &Chains) -> Result<(), FirewallError> {
    let ipv6 = async {
        if !std::path::Path::new("/proc/net/if_inet6").exists() {
            return Ok(());
        }
        let refuse_all = |hook| (hook, vec![Rule::Refuse(ipnet::Ipv4Net::default())]);
        V6.apply(place, bridge, &HOOKS.map(refuse_all)).await
    };
    // Neither is dropped half way, which would leave a helper container behind.
    let (ipv4, ipv6) = tokio::join!(V4.apply(place, bridge, chains), ipv6);
    ipv4.and(ipv6)
}

pub(super) async fn remove(place: Place<'_>, bridge: &str) -> Result<(), FirewallError> {
    for family in [V4, V6] {
        let listing = family.listing(place).await?;
        let entries = HOOKS.map(|hook| entry(bridge, hook)).into_iter().filter(|(_, jump)| listing.contains(jump));
        let lines: String = entries.map(|(chain, jump)| format!("-D {jump}\n-F {chain}\n-X {chain}\n")).collect();
        if !lines.is_empty() {
            family.commit(place, &lines).await?;
        }
    }
    Ok(())
}

/// A hook's chain, and the rule that jumps to it, spelt as `iptables -S` prints it.
fn entry(bridge: &str, hook: Hook) -> (String, String) {
    let (suffix, traffic) = match hook {
        Hook::ToHost => ("host", format!("INPUT -i {bridge}")),
        Hook::Outward => ("out", format!("FORWARD -i {bridge} ! -o {bridge}")),
        Hook::Inward => ("in", format!("FORWARD ! -i {bridge} -o {bridge}")),
    };
    (format!("{bridge}-{suffix}"), format!("{traffic} -j {bridge}-{suffix}"))
}

fn rule(rule: &Rule) -> Vec<String> {
    match rule {
        Rule::Pass(Allowed { range, port: None }) => vec![format!("-d {range} -j RETURN")],
        Rule::Pass(Allowed { range, port: Some(port) }) => {
            ["tcp", "udp"].map(|protocol| format!("-d {range} -p {protocol} --dport {port} -j RETURN")).into()
        }
        Rule::Refuse(range) if range.prefix_len() == 0 => vec!["-j DROP".into()],
        Rule::Refuse(range) => vec![format!("-d {range} -j DROP")],
    }
}
