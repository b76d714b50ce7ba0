//! Keeps a job's network from reaching the host, private ranges and other jobs.
//!
//! Invariant: every rule sits behind a match on that network's own bridge, so no other traffic is touched. The rules
//! stay with the pooled network, and are checked each time that it is leased. A rootless Podman's rules last only
//! while it has containers, so there they are checked before each start.

mod error;
mod iptables;
mod name_servers;
mod nftables;
mod place;
mod refusals;
mod rules;

use std::fs::File;

pub use self::error::FirewallError;
pub use self::refusals::{Refusal, RefusalRecord};

use self::place::{Place, namespace_paths};
use self::refusals::Site;
use self::rules::{Chains, HostNetwork};
use crate::{Engine, Kind, Network, NetworkSettings};

/// The job or container that firewall rules are set for.
#[derive(Debug, Clone, Copy)]
pub enum Guarded<'a> {
    /// A job, once its network exists.
    Job(&'a str),
    /// A container that is about to start, where [`Engine::guards_each_start`].
    Container(&'a str),
    /// Such a container of a job that has had its rules set before. The job's record of refusals is kept.
    LaterContainer(&'a str),
}

/// Sets a bridge's rules, and gives the record of their refusals if they keep one.
async fn set_rules(
    place: Place<'_>,
    bridge: &str,
    chains: &Chains,
    keeps_record: bool,
) -> Result<Option<RefusalRecord>, FirewallError> {
    match nftables::apply(place, bridge, chains, keeps_record).await {
        Ok(()) => Ok(site_of(place).map(|site| RefusalRecord { bridge: bridge.into(), site })),
        Err(FirewallError::NoTool) => iptables::apply(place, bridge, chains).await.map(|()| None),
        // A kernel may lack nftables and still have the older tables.
        Err(first @ FirewallError::Failed { .. }) => match iptables::apply(place, bridge, chains).await {
            Err(FirewallError::NoTool | FirewallError::Failed { .. }) => Err(first),
            other => other.map(|()| None),
        },
        Err(other) => Err(other),
    }
}

fn site_of(place: Place<'_>) -> Option<Site> {
    match place {
        Place::Here => Some(Site::Here),
        Place::Helper { .. } => Some(Site::Helper),
        Place::RootlessNamespace(process) => {
            let [network, user] = namespace_paths(process).map(File::open);
            Some(Site::Namespaces([network.ok()?, user.ok()?].into()))
        }
        Place::HeldNamespaces(_) => None,
    }
}

/// Removes a bridge's rules, and returns whether a firewall tool could be used at `place`.
async fn remove(place: Place<'_>, bridge: &str) -> bool {
    let has_nftables = nftables::remove(place, bridge).await.is_ok();
    // Each look through the engine costs a container.
    if has_nftables && matches!(place, Place::Helper { .. }) {
        return true;
    }
    iptables::remove(place, bridge).await.is_ok() || has_nftables
}

impl Engine {
    /// Whether rules must be set for each container as it starts, and cannot be set for a job.
    pub fn guards_each_start(&self) -> bool {
        self.kind == Kind::Podman && self.peer.is_some_and(|peer| peer.uid() != 0)
    }

    /// Sets the network's firewall rules. Call it before a container on the network starts.
    pub async fn guard_network(
        &self,
        network: &Network,
        settings: &NetworkSettings,
        guarded: Guarded<'_>,
    ) -> Result<Option<RefusalRecord>, FirewallError> {
        let keeps_record = matches!(guarded, Guarded::LaterContainer(_));
        let apply = |place, machine: HostNetwork| async move {
            set_rules(place, &network.name, &rules::chains(network, settings, &machine), keeps_record).await
        };
        let helper = match guarded {
            Guarded::Job(job) => Place::Helper { engine: self, job },
            Guarded::Container(id) | Guarded::LaterContainer(id) => {
                let place = self.rootless_place(&network.name, id).await?;
                return apply(place, HostNetwork::outside(self.local_name_servers())).await;
            }
        };
        if self.shares_our_interfaces(network) {
            return match apply(Place::Here, HostNetwork::shared(self.local_name_servers())).await {
                Ok(record) => Ok(record),
                Err(_) => apply(helper, HostNetwork::shared(self.local_name_servers())).await,
            };
        }
        apply(helper, HostNetwork::outside(name_servers::read_through(helper).await?)).await
    }

    /// Takes the rules of a network away, which may be gone already. Rules that are not there are no error.
    pub async fn unguard_network(&self, name: &str, guarded: Guarded<'_>) {
        match guarded {
            Guarded::Job(_) if self.guards_each_start() => {}
            Guarded::Job(job) => {
                let is_local = self.peer.is_some_and(|peer| peer.uid() == 0);
                if !(remove(Place::Here, name).await && is_local) {
                    remove(Place::Helper { engine: self, job }, name).await;
                }
            }
            Guarded::Container(id) | Guarded::LaterContainer(id) => {
                if let Ok(place) = self.rootless_place(name, id).await {
                    remove(place, name).await;
                }
            }
        }
    }
}
