//! Leases each job a network of its own from a pool, since making one takes as long as a short job.

use std::sync::Arc;

use berth_config::Config;
use berth_engine::Mode;
use berth_engine::firewall::{FirewallError, Guarded, RefusalRecord};
use berth_engine::{Engine, EngineError, Network, NetworkSettings, host_routes};
use berth_job::Diagnostic;
use berth_store::{PooledNetwork, Store, random_text};

use crate::Events;

/// The job id on containers that take firewall rules away, since no job holds the network then.
const NO_JOB: &str = "idle-network";

/// The cure for rules that cannot be set, and the line that waives them.
pub fn firewall_help(cause: &FirewallError) -> String {
    format!("{}; or, to run jobs without isolation, put `network.firewall = \"warn\"` in berth.toml", cause.help())
}

/// The networks that this node has made on its engine.
#[derive(Clone)]
pub struct NetworkPool {
    config: Arc<Config>,
    store: Arc<Store>,
    engine: Engine,
}

impl NetworkPool {
    pub(crate) fn new(config: Arc<Config>, store: Arc<Store>, engine: Engine) -> Self {
        Self { config, store, engine }
    }

    /// Removes the networks that no job holds, with their firewall rules, and gives their names.
    pub(crate) async fn prune(&self) -> Result<Vec<String>, Diagnostic> {
        let mut removed = Vec::new();
        // Taking it out of the pool first keeps a job that starts now from leasing it.
        while let Some(idle) = self.store.take_idle_network(&self.engine.key())? {
            if let Err(error) = self.retire(&idle.name).await {
                self.store.return_network(&self.engine.key(), &idle)?;
                return Err(error);
            }
            removed.push(idle.name);
        }
        // The engine may finish a create whose reply was lost after that network has been given up.
        for name in self.engine.owned_networks().await? {
            if !self.store.has_network(&name)? {
                self.retire(&name).await?;
                removed.push(name);
            }
        }
        Ok(removed)
    }

    /// Leases a network to the job. The lease ends when the job is marked as cleaned.
    pub async fn lease(&self, job: &str) -> Result<Network, Diagnostic> {
        if let Some(network) = self.own_network(job).await? {
            return Ok(network);
        }
        while let Some(PooledNetwork { name, subnet }) = self.store.lease_network(&self.engine.key(), job)? {
            if let Ok(subnet) = subnet.parse() {
                let network = Network { name: name.clone(), subnet };
                if self.engine.network_fits(&network, &self.config.network).await? == Some(true) {
                    return Ok(network);
                }
            }
            self.retire(&name).await?;
        }
        self.add_network(job).await
    }

    /// The network that a resumed job has already, whatever today's settings. It may not have been created yet.
    async fn own_network(&self, job: &str) -> Result<Option<Network>, Diagnostic> {
        let Some(PooledNetwork { name, subnet }) = self.store.network_of(job)? else { return Ok(None) };
        if let Ok(subnet) = subnet.parse() {
            let network = Network { name: name.clone(), subnet };
            let settings = &self.config.network;
            // The first request to create it may still be at work, and make the second fail.
            if self.engine.network_fits(&network, settings).await?.is_some()
                || self.engine.create_network(&network, settings).await.is_ok_and(|is_made| is_made)
                || self.engine.network_fits(&network, settings).await?.is_some()
            {
                return Ok(Some(network));
            }
        }
        self.retire(&name).await.map(|()| None)
    }

    async fn retire(&self, name: &str) -> Result<(), Diagnostic> {
        self.engine.remove_network(name).await?;
        self.engine.unguard_network(name, Guarded::Job(NO_JOB)).await;
        Ok(self.store.forget_network(&self.engine.key(), name)?)
    }

    async fn add_network(&self, job: &str) -> Result<Network, Diagnostic> {
        let settings = &self.config.network;
        let engine = self.engine.key();
        let mut subnets = settings.subnets();
        let routes = host_routes();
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
        Err(Diagnostic::invalid(format!("no subnet of {} is free", settings.range), help))
    }

    pub(crate) async fn guard(
        &self,
        network: &Network,
        guarded: Guarded<'_>,
        events: &Events,
    ) -> Result<Option<RefusalRecord>, Diagnostic> {
        self.guard_with(network, &self.config.network, guarded, events).await
    }

    pub(crate) async fn guard_with(
        &self,
        network: &Network,
        settings: &NetworkSettings,
        guarded: Guarded<'_>,
        events: &Events,
    ) -> Result<Option<RefusalRecord>, Diagnostic> {
        if settings.firewall == Mode::Off {
            self.engine.unguard_network(&network.name, guarded).await;
            return Ok(None);
        }
        match self.engine.guard_network(network, settings, guarded).await {
            Ok(record) => Ok(record),
            Err(FirewallError::Engine(outage)) if self.is_outage(&outage).await => Err(outage.into()),
            Err(cause) if settings.firewall == Mode::Require => {
                let refusal = "the job cannot be kept from this machine and its private networks";
                Err(Diagnostic::invalid(format!("{refusal}: {cause}"), firewall_help(&cause)))
            }
            Err(cause) => {
                let risk = "no firewall rules were set, so this job may reach this machine and its private networks";
                events.warn(None, Diagnostic::invalid(format!("{risk}: {cause}"), cause.help()).to_string());
                Ok(None)
            }
        }
    }

    /// Whether `error` comes of an engine outage. An engine that is shutting down refuses calls before it goes.
    async fn is_outage(&self, error: &EngineError) -> bool {
        matches!(error, EngineError::Unreachable { .. }) || !self.engine.answers().await
    }
}
