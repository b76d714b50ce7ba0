//! Publishes an op's ports through an frp server, by running the operator's client image on the job's network.
//!
//! The client is a container like any other: the same policy, no mounts and no engine socket.

use std::sync::Arc;

use berth_config::TunnelSettings;
use berth_engine::{EngineError, Launch, LocalImage};
use berth_job::Capacity;
use berth_job::container::ContainerSpec;
use berth_job::endpoint;
use berth_job::state::{ErrorEvent, OpError};
use serde_json::Value;

use super::host::OpHost;
use super::service::{Entry, Service};
use crate::images::{ImageFetch, Requester};
use crate::tunnel::{RESTART_DELAYS, client_spec, last_words};

/// Whether a character is safe in a value for the client.
/// Its script writes the values into a configuration file, so a job's text must not be able to end one there.
fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

fn plain(text: &str) -> String {
    text.replace(|character| !is_plain(character), "_")
}

struct Client {
    host: Arc<OpHost>,
    name: String,
    spec: ContainerSpec,
    image: LocalImage,
}

impl OpHost {
    fn tunnel(&self, service: &Service) -> Option<&TunnelSettings> {
        // A tunnel would lead to a replica past its service's keys.
        let is_wanted = !service.entries.is_empty() && self.run.options.replica.is_none();
        self.run.node.config.tunnel.as_ref().filter(|_| is_wanted)
    }

    /// The client's image, if the op needs a client.
    pub(super) async fn fetch_tunnel(&self, service: &Service) -> Result<Option<LocalImage>, OpError> {
        let Some(settings) = self.tunnel(service) else { return Ok(None) };
        let run = &self.run;
        let image = &settings.image;
        let obtaining = async {
            run.node.store.pin_image(&run.id, &image.to_string())?;
            ImageFetch {
                images: &run.node.images,
                image,
                events: &run.events,
                op: Some(self.index),
                requester: Requester::Config,
            }
            .obtain_unlisted(None)
            .await
        };
        let doing = format!("get the tunnel's image {}", image.short());
        obtaining.await.map(Some).map_err(|cause| OpError::during(ErrorEvent::ImagePull, doing, cause))
    }

    /// Keeps the client running until the op is over.
    pub(super) fn open_tunnel(self: &Arc<Self>, service: &Arc<Service>, image: LocalImage) {
        let Some(settings) = self.tunnel(service) else { return };
        let spec = self.client_spec(settings, service);
        let name = format!("frpc-{}", self.run.host_name(self.index));
        let client = Client { host: self.clone(), name, spec, image };
        let service = service.clone();
        self.supervisors.spawn(async move {
            if let Err(error) = client.run().await {
                service.fail(error);
            }
            // Remove it at once, since the op's next attempt would use the name.
            client.host.run.launcher.remove(&client.name).await;
        });
    }

    fn client_spec(&self, settings: &TunnelSettings, service: &Service) -> ContainerSpec {
        let run = &self.run;
        let op_id = run.job.definition.ops.get(self.index).map(|op| plain(&op.id)).unwrap_or_default();
        let proxy = |entry: &Entry| {
            let id = &entry.id;
            let ports = entry.exposed.ports;
            let mut fields = vec![
                ("name", format!("{id}-{op_id}")),
                ("localIp", run.host_name(self.index)),
                ("localPorts", ports.to_string()),
                ("opId", op_id.clone()),
                ("customDomain", run.options.site.host(id)),
            ];
            if let Some(id) = run.deployment_url_id(self.index) {
                let path = entry.checks.iter().find_map(|check| check.status_path.clone());
                let path = path.filter(|path| path.chars().all(|it| is_plain(it) || "/?=&%".contains(it)));
                fields.push(("deploymentDomain", run.options.site.host(&id)));
                fields.push(("deploymentLoadBalancerGroup", format!("{id}-{ports}")));
                fields.extend(path.map(|path| ("deploymentHealthCheckPath", path)));
            }
            Value::from_iter(fields)
        };
        let deployment = run.job.definition.deployment_id.as_deref();
        let mut env = vec![("JOB_ID", run.id.clone()), ("DEPLOYMENT_ID", plain(deployment.unwrap_or_default()))];
        env.extend(deployment.map(|it| ("FRP_LB_GROUP_KEY", endpoint::deployment_hash(it, &run.options.owner))));
        client_spec(settings, &run.id, service.entries.iter().map(proxy).collect(), env)
    }
}

impl Client {
    async fn run(&self) -> Result<(), OpError> {
        let run = &self.host.run;
        let over = &self.host.over;
        let failed =
            |cause: EngineError| OpError::during(ErrorEvent::ContainerRuntime, "run the tunnel's client", cause);
        let engine = &run.node.engine;
        let network = run.network.get().await?;
        let policy = run.launcher.policy(Capacity::default());
        let launch = Launch {
            engine_log: None,
            wants_gate: false,
            ..run.launcher.launch(&self.name, &self.image.id, network.as_ref(), &self.spec, &policy)
        };
        let id = run.launcher.create(&launch).await.map_err(failed)?;
        let mut delay = *RESTART_DELAYS.start();
        while !over.is_cancelled() {
            let output = run.retry.call(|| engine.attach(&id)).await.map_err(failed)?;
            run.network.guard(&id).await?;
            run.retry.call(|| engine.start_container(&id)).await.map_err(failed)?;
            let Some(said) = over.run_until_cancelled(last_words(output)).await else { break };
            let Some(exit) = over.run_until_cancelled(run.retry.call(|| engine.wait_for_exit(&id))).await else {
                break;
            };
            let code = exit.map_err(failed)?.code;
            let message =
                format!("the tunnel's client ended with exit code {code}, and starts again in {delay:?}{said}");
            run.events.warn(Some(self.host.index), message);
            over.run_until_cancelled(tokio::time::sleep(delay)).await;
            delay = (delay * 2).min(*RESTART_DELAYS.end());
            run.retry.call(|| engine.wait_until_restartable(&id)).await.map_err(failed)?;
        }
        Ok(())
    }
}
