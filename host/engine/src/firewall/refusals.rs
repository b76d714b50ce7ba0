//! The connections that a network's rules have refused. Only nftables keeps a record of them.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::place::Place;
use crate::Engine;
use crate::connect::items;

/// The name of the set in which the rules record each address and port that they refuse.
pub(super) const SET: &str = "refused";
/// How long an entry stays after its last refusal. What is left of that tells its age.
pub(super) const ENTRY_LIFETIME: Duration = Duration::from_secs(24 * 3600);
pub(super) const MAX_ENTRIES: usize = 64;

/// Where the record of one network's refusals is read.
#[derive(Clone)]
pub struct RefusalRecord {
    pub(super) bridge: String,
    pub(super) site: Site,
}

#[derive(Clone)]
pub(super) enum Site {
    Here,
    /// The network and user namespaces of a rootless Podman. They are held open, since they go with its last container.
    Namespaces(Arc<[File; 2]>),
    Helper,
}

/// A destination that was refused.
pub struct Refusal {
    pub destination: SocketAddrV4,
    /// The time since it was last refused, in whole seconds and never more than it is.
    pub age: Duration,
}

fn refusal(element: &Value) -> Option<Refusal> {
    let address: Ipv4Addr = element.pointer("/elem/val/concat/0")?.as_str()?.parse().ok()?;
    let port = element.pointer("/elem/val/concat/1")?.as_u64()?.try_into().ok()?;
    let left = Duration::from_secs(element.pointer("/elem/expires")?.as_u64()?.saturating_add(1));
    Some(Refusal { destination: SocketAddrV4::new(address, port), age: ENTRY_LIFETIME.saturating_sub(left) })
}

impl RefusalRecord {
    /// Whether reading takes a few milliseconds, as opposed to a container.
    pub fn is_cheap(&self) -> bool {
        !matches!(self.site, Site::Helper)
    }

    /// What has been refused since the network was leased. It is empty if the record cannot be read.
    pub async fn read(&self, engine: &Engine, job: &str) -> Vec<Refusal> {
        let place = match &self.site {
            Site::Here => Place::Here,
            Site::Namespaces(files) => Place::HeldNamespaces(files),
            Site::Helper => Place::Helper { engine, job },
        };
        let listing = place.run("nft", &["--json", "list", "set", "inet", &self.bridge, SET], "").await;
        let listing: Value = listing.ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        items(&listing, "/nftables").flat_map(|object| items(object, "/set/elem")).filter_map(refusal).collect()
    }
}
