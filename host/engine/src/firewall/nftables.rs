//! A network's rules as an nftables table of its own. A refusal there holds whatever the engine's tables accept.

use crate::Allowed;
use sha2::{Digest, Sha256};

use super::FirewallError;
use super::place::Place;
use super::refusals::{ENTRY_LIFETIME, MAX_ENTRIES, SET};
use super::rules::{Chains, Hook, Rule};

pub(super) async fn apply(
    place: Place<'_>,
    bridge: &str,
    chains: &Chains,
    keeps_record: bool,
) -> Result<(), FirewallError> {
    // Listing is several times quicker than changing, and the rules are nearly always there.
    let stamp = hex::encode(Sha256::digest(table(bridge, chains, "")));
    let listing = place.run("nft", &["list", "table", "inet", bridge], "").await;
    // A record of refusals that a job finds is the last job's, which it must not be told of.
    let has_stale_record = |listing: &str| !keeps_record && listing.contains("elements");
    if listing.is_ok_and(|listing| listing.matches(&stamp).count() == chains.len() && !has_stale_record(&listing)) {
        return Ok(());
    }
    place.run("nft", &["-f", "-"], &(deletion(bridge) + &table(bridge, chains, &stamp))).await.map(drop)
}

pub(super) async fn remove(place: Place<'_>, bridge: &str) -> Result<(), FirewallError> {
    place.run("nft", &["-f", "-"], &deletion(bridge)).await.map(drop)
}

/// The commands that delete a bridge's table. They declare it first, so that they succeed even if it is missing.
fn deletion(bridge: &str) -> String {
    format!("table inet {bridge}\ndelete table inet {bridge}\n")
}

fn table(bridge: &str, chains: &Chains, stamp: &str) -> String {
    let chain = |(hook, rules): &(Hook, Vec<Rule>)| {
        let rules: String = rules.iter().map(|it| rule(it, *hook)).collect();
        let (name, hook, others) = match hook {
            Hook::ToHost => ("to_host", "input", format!("iifname != \"{bridge}\" accept")),
            Hook::Outward => {
                ("outward", "forward", format!("iifname != \"{bridge}\" accept\noifname \"{bridge}\" accept"))
            }
            Hook::Inward => {
                ("inward", "forward", format!("oifname != \"{bridge}\" accept\niifname \"{bridge}\" accept"))
            }
        };
        format!(
            "chain {name} {{\ntype filter hook {hook} priority -10; policy accept;\n{others}\n\
             ct state established,related accept comment \"{stamp}\"\nmeta nfproto ipv6 drop\n{rules}}}\n"
        )
    };
    let seconds = ENTRY_LIFETIME.as_secs();
    let set = format!(
        "set {SET} {{\ntype ipv4_addr . inet_service; flags dynamic, timeout; timeout {seconds}s; size {MAX_ENTRIES};\n}}\n"
    );
    format!("table inet {bridge} {{\n{set}{}}}\n", chains.iter().map(chain).collect::<String>())
}

fn rule(rule: &Rule, hook: Hook) -> String {
    match rule {
        Rule::Pass(Allowed { range, port: None }) => format!("ip daddr {range} accept\n"),
        Rule::Pass(Allowed { range, port: Some(port) }) => {
            format!("ip daddr {range} tcp dport {port} accept\nip daddr {range} udp dport {port} accept\n")
        }
        Rule::Refuse(range) => {
            // Recording is a rule of its own, since a full set ends the rule that would add to it.
            let record =
                format!("ip daddr {range} meta l4proto {{ tcp, udp }} update @{SET} {{ ip daddr . th dport }}\n");
            let record = if hook == Hook::Inward { "" } else { &record };
            format!("{record}ip daddr {range} reject with icmp type admin-prohibited\n")
        }
    }
}
