//! Leases each job a network of its own from a pool, since making one takes as long as a short job.

use berth_engine::firewall::{FirewallError, Guarded, Mode};
use berth_engine::{EngineError, Network, host_routes};
use berth_store::PooledNetwork;

use crate::{Events, Node, NodeError, random_text};

/// Stands for a job on the containers that take rules away, since no job holds the network then.
const NO_JOB: &str = "idle-network";

/// The cure for rules that cannot be set, and the line that waives them.
pub(crate) fn firewall_help(cause: &FirewallError) -> String {
    format!("{}; or, to run jobs without isolation, put `network.firewall = \"warn\"` in berth.toml", cause.help())
}

impl Node {
    /// The lease ends when the job is marked as cleaned.
    pub(crate) async fn lease_network(&self, job: &str) -> Result<Network, NodeError> {
        if let Some(network) = self.own_network(job).await? {
            return Ok(network);
        }
        while let Some(PooledNetwork { name, subnet }) = self.store.lease_network(&self.engine_key(), job)? {
            if let Ok(subnet) = subnet.parse() {
                let network = Network { name: name.clone(), subnet };
                if self.engine.network_fits(&network, &self.config.network).await? == Some(true) {
                    return Ok(network);
                }
            }
            self.retire_network(&name).await?;
        }
        self.add_network(job).await
    }

    /// The one that a resumed job has already, whatever today's settings. It may not have been created yet.
    async fn own_network(&self, job: &str) -> Result<Option<Network>, NodeError> {
        let Some(PooledNetwork { name, subnet }) = self.store.network_of(job)? else { return Ok(None) };
        if let Ok(subnet) = subnet.parse() {
            let (network, settings) = (Network { name: name.clone(), subnet }, &self.config.network);
            // The first request to create it may still be at work, and make the second fail.
            if self.engine.network_fits(&network, settings).await?.is_some()
                || self.engine.create_network(&network, settings).await.is_ok_and(|is_made| is_made)
                || self.engine.network_fits(&network, settings).await?.is_some()
            {
                return Ok(Some(network));
            }
        }
        self.retire_network(&name).await.map(|()| None)
    }

    pub(crate) async fn retire_network(&self, name: &str) -> Result<(), NodeError> {
        self.engine.remove_network(name).await?;
        self.engine.unguard_network(name, Guarded::Job(NO_JOB)).await;
        Ok(self.store.forget_network(&self.engine_key(), name)?)
    }

    async fn add_network(&self, job: &str) -> Result<Network, NodeError> {
        let (settings, engine) = (&self.config.network, self.engine_key());
        let (mut subnets, routes) = (settings.subnets(), host_routes());
        // A route that covers the whole range, such as a VPN's 10.0.0.0/8, is no reason to refuse every job.
        let is_routed = |subnet: &ipnet::Ipv4Net| {
            let mut within = routes.iter().map(|(_, route)| route).filter(|route| settings.range.contains(*route));
            within.any(|route| route.contains(subnet) || subnet.contains(route))
        };
        // Nodes that share an engine would otherwise all try the same subnets.
        let first = getrandom::u32().unwrap_or(0) as usize % subnets.len().max(1);
        subnets.rotate_left(first);
        for subnet in subnets.into_iter().filter(|subnet| !is_routed(subnet)) {
            let network = Network { name: format!("berth{}", random_text(10, 16)?), subnet };
            let pooled = PooledNetwork { name: network.name.clone(), subnet: subnet.to_string() };
            if !self.store.add_network(&engine, &pooled, job)? {
                continue;
            }
            if self.engine.create_network(&network, settings).await? {
                return Ok(network);
            }
            self.store.forget_network(&engine, &network.name)?;
        }
        let help = "run `berth prune`, or set `network.range` in berth.toml to an unused range";
        Err(NodeError::Refused(format!("no subnet of {} is free\nhelp: {help}", settings.range)))
    }

    pub(crate) async fn guard_network(
        &self,
        network: &Network,
        guarded: Guarded<'_>,
        events: &Events,
    ) -> Result<(), NodeError> {
        let settings = &self.config.network;
        if settings.firewall == Mode::Off {
            self.engine.unguard_network(&network.name, guarded).await;
            return Ok(());
        }
        match self.engine.guard_network(network, settings, guarded).await {
            Ok(()) => Ok(()),
            Err(FirewallError::Engine(outage)) if self.is_outage(&outage).await => Err(outage.into()),
            Err(cause) if settings.firewall == Mode::Require => {
                let refusal = "the job cannot be kept from this machine and its private networks";
                Err(NodeError::Refused(format!("{refusal}: {cause}\nhelp: {}", firewall_help(&cause))))
            }
            Err(cause) => {
                let risk = "no firewall rules were set, so this job may reach this machine and its private networks";
                events.warn(None, format!("{risk}: {cause}\nhelp: {}", cause.help()));
                Ok(())
            }
        }
    }

    /// An engine that is shutting down refuses calls before it goes.
    async fn is_outage(&self, error: &EngineError) -> bool {
        matches!(error, EngineError::Unreachable { .. }) || !self.engine.answers().await
    }
}
