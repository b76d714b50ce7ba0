//! Publishes the node's own API through the frp server, with a client for each name that leads to it.
//!
//! The clients share a network of the pool, from which they can reach one port of this machine and no other. They
//! belong to a job that has no ops, so that a sweep finds them after a crash.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use berth_config::TunnelSettings;
use berth_engine::firewall::Guarded;
use berth_engine::{Allowed, Launch, Network, Reach};
use berth_job::state::FlowState;
use berth_job::units::now_ms;
use berth_job::{Capacity, Code, Diagnostic};
use berth_store::{JobOrigin, JobRecord, Lock, StoredDefinition, random_job_id};
use serde_json::json;

use super::{RESTART_DELAYS, client_spec, last_words};
use crate::images::{ImageFetch, Requester};
use crate::limits::DefaultLimits;
use crate::{Events, MachineLimits, Node, Result};

pub struct ApiTunnel {
    node: Arc<Node>,
    settings: TunnelSettings,
    job: String,
    _lock: Lock,
}

impl ApiTunnel {
    /// Records the job that the clients will belong to.
    pub fn new(node: Arc<Node>, settings: TunnelSettings) -> Result<Self> {
        let flow = FlowState::started(random_job_id()?.to_string(), now_ms());
        let job = flow.id.clone();
        let lock =
            node.home.lock_job(&job)?.ok_or_else(|| Diagnostic::new(Code::Conflict, "the new job's id is taken"))?;
        let record = JobRecord::new(flow, JobOrigin::Tunnel, "the API's tunnel", &node.engine.key());
        node.store.add_job(&record, &StoredDefinition::default())?;
        Ok(Self { node, settings, job, _lock: lock })
    }

    async fn network(&self) -> Result<Network> {
        self.node.networks.lease(&self.job).await
    }

    /// The address at which the clients reach this machine.
    pub async fn gateway(&self) -> Result<Ipv4Addr> {
        let network = self.network().await?;
        if self.node.engine.reach(&network, &self.node.config.network)? != Reach::Address {
            let help = "use an engine that runs as root on this machine, or give posters the API's own address";
            return Err(Diagnostic::invalid("this engine's containers cannot reach the node", help));
        }
        Ok(network.gateway())
    }

    fn container(&self, name: &str) -> String {
        format!("frpc-api-{}-{name}", self.job)
    }

    /// Keeps `NAME.DOMAIN` leading to `api`, which is a port of the gateway.
    pub async fn keep_publishing(&self, name: &str, api: SocketAddrV4) -> Infallible {
        let mut delay = *RESTART_DELAYS.start();
        loop {
            let cause = self.run_client(name, api).await.unwrap_or_else(|cause| cause.message);
            tracing::warn!(name, "the tunnel to the API starts again in {delay:?}: {cause}");
            tokio::time::sleep(delay).await;
            delay = (delay * 2).min(*RESTART_DELAYS.end());
        }
    }

    /// Runs a client, and says how it has ended.
    async fn run_client(&self, name: &str, api: SocketAddrV4) -> Result<String> {
        let Node { engine, config, .. } = &*self.node;
        let events = Events::logged();
        let image = &self.settings.image;
        self.node.store.pin_image(&self.job, &image.to_string())?;
        let fetch =
            ImageFetch { images: &self.node.images, image, events: &events, op: None, requester: Requester::Config };
        let image = fetch.obtain_unlisted(None).await?;
        let network = self.network().await?;
        let mut rules = config.network.clone();
        rules.allow.push(Allowed::from(api));
        self.node.networks.guard_with(&network, &rules, Guarded::Job(&self.job), &events).await?;
        let proxy = json!({
            "name": format!("API-{name}"), "localIp": api.ip(), "localPorts": api.port().to_string(),
            "customDomain": self.settings.site().host(name),
        });
        let limits = DefaultLimits::new(engine.machine().await.ok().map(MachineLimits), None, 1);
        let launch = Launch {
            name: &self.container(name),
            job: Some(&self.job),
            image_id: &image.id,
            network: Some(&network.name),
            mounts: &[],
            spec: &client_spec(&self.settings, name, vec![proxy], Vec::new()),
            policy: &limits.apply(&config.containers, Capacity::default()),
            published: &[],
            gpus: None,
            runtime: None,
            engine_log: None,
            wants_gate: false,
        };
        self.unpublish(name).await?;
        let id = engine.create_container(&launch).await?;
        let output = engine.attach(&id).await?;
        engine.start_container(&id).await?;
        let said = last_words(output).await;
        Ok(format!("its client ended with exit code {}{said}", engine.wait_for_exit(&id).await?.code))
    }

    /// Removes a name's client.
    pub async fn unpublish(&self, name: &str) -> Result<()> {
        Ok(self.node.engine.remove_container(&self.container(name)).await?)
    }

    /// Removes all clients, and gives the network back.
    pub async fn close(self) -> Result<()> {
        let Self { node, job, _lock: lock, .. } = self;
        drop(lock);
        node.cleaner.forget(&job).await
    }
}
