//! A FlashML coordinator as a source of tasks.
//!
//! Invariants: a task runs only in a hardened container, never as root; whatever goes wrong with a task that is still
//! leased, the coordinator hears of it.

mod checkpoints;
mod client;
mod datasets;
mod delivery;
mod evidence;
mod folder;
mod inputs;
mod lease;
mod login;
mod logs;
mod task;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use berth_engine::gpu::{Gpu, machine_mebibytes};
use berth_node::doctor::Scope;
use berth_node::{Node, Wants, random_text};
use http::{HeaderName, Method};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use self::client::{Api, secret_header};
use self::lease::Lease;
pub use self::login::{DeviceCode, Login};
use self::task::Outcome;
use crate::attempt::Attempt;
use crate::source::{Ending, Station};
use crate::{Activity, Result, Source, SourceError, Status};

const TOKEN: &str = "FLASHML_TOKEN";
const JOIN_CODE: &str = "FLASHML_JOIN_CODE";
/// Between the tries of a transfer.
const PAUSES_MS: [u64; 3] = [500, 1000, 2000];

pub struct Coordinator {
    api: Api,
    join_code: Option<SecretString>,
    /// What the coordinator calls this node, and what it was told of it.
    registered: tokio::sync::Mutex<Option<(String, Value)>>,
    registrations: AtomicU64,
}

/// For a call that does no harm if it is made twice.
async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    for pause in PAUSES_MS {
        match call().await {
            Err(SourceError::Unreachable(_)) => tokio::time::sleep(Duration::from_millis(pause)).await,
            other => return other,
        }
    }
    call().await
}

async fn registration(Station { node, report }: &Station) -> Value {
    let (config, can_run) = (&node.config, node.has_room_for(&Wants::operation(task::OPERATION), report).await);
    let driver = if report.gpus.is_empty() { None } else { node.gpus().await.driver_version.clone() };
    let gpu = |(index, gpu): (usize, &Gpu)| {
        json!({
            "index": index, "name": gpu.name, "memory_total_mb": gpu.mebibytes,
            "driver_version": driver.clone().unwrap_or_default(), "compute_capability": gpu.compute_capability.clone().unwrap_or_default(),
        })
    };
    let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    json!({
        "schema_version": "v1alpha1", "node_id": login::node_id(&node.store), "kubernetes_node": "", "hostname": crate::host_name(),
        "capabilities": {
            "cpu_cores": std::thread::available_parallelism().map_or(1, usize::from), "memory_bytes": machine_mebibytes() << 20,
            "gpus": Vec::from_iter(report.gpus.iter().enumerate().map(gpu)), "dataset_cache_bytes": config.flashml.max_datasets.0,
            "pools": config.work.pools, "os": std::env::consts::OS, "architecture": architecture,
        },
        "environment": "local", "sandbox_capable": can_run, "argv_capable": can_run, "unsandboxed_argv_capable": false,
        "module_capable": can_run && !config.flashml.modules.is_empty(), "can_install_dependencies": false,
        "local_datasets": Vec::from_iter(config.flashml.local_data.keys()),
        "agent_version": concat!("berth-", env!("CARGO_PKG_VERSION")),
    })
}

impl Coordinator {
    pub fn new(node: &Node, url: &str) -> Result<Self> {
        let mut api = Api::new(node.client.clone(), url)?;
        api.token = node.store.secret(&login::token_name(&api))?.or(node.store.secret(TOKEN)?);
        Ok(Self {
            api,
            join_code: node.store.secret(JOIN_CODE)?,
            registered: Default::default(),
            registrations: 0.into(),
        })
    }

    /// Registers if the coordinator has not had this, or has `forgotten` it. Gives the node's id, which a token decides.
    async fn register(&self, station: &Station, forgotten: Option<u64>) -> Result<String> {
        let (about, mut registered) = (registration(station).await, self.registered.lock().await);
        let is_known = forgotten != Some(self.registrations.load(Ordering::SeqCst));
        if let Some((id, _)) = registered.as_ref().filter(|(_, told)| is_known && *told == about) {
            return Ok(id.clone());
        }
        let mut request = self.api.request(Method::POST, ["nodes", "register"])?;
        let code = self
            .join_code
            .as_ref()
            .map(|code| secret_header(HeaderName::from_static("x-flashml-join-code"), code.expose_secret()));
        request.headers.extend(code.transpose()?);
        let reply = self.api.send(request, Some(&about)).await;
        let help = match reply.as_ref().map(|reply| reply.status) {
            Ok(403) => format!("store the coordinator's join code with `berth secret set {JOIN_CODE}`"),
            _ => "check that this is the address of a FlashML coordinator".into(),
        };
        let id = match reply.and_then(|reply| reply.ok()) {
            Err(SourceError::Rejected(message)) => return Err(SourceError::denied(message, help)),
            other => other?.get("node_id").and_then(Value::as_str).map(String::from),
        };
        let id = id.ok_or_else(|| SourceError::denied(format!("{} gave this node no id", self.api.name), help))?;
        self.registrations.fetch_add(1, Ordering::SeqCst);
        Ok(registered.insert((id, about)).0.clone())
    }

    /// Outlasts any time for which the coordinator is away, but not a call that keeps failing while it is there.
    async fn insist<T, F: Future<Output = Result<T>>>(&self, lease: &Lease, call: impl Fn() -> F) -> Result<T> {
        // Once may be a restart that has just ended.
        let mut has_failed_before = false;
        loop {
            match patiently(&call).await {
                Err(SourceError::Unreachable(cause)) => match self.renew(lease).await {
                    Ok(()) if has_failed_before => return Err(SourceError::Unreachable(cause)),
                    Ok(()) => has_failed_before = true,
                    Err(SourceError::Unreachable(_)) => {}
                    Err(other) => return Err(other),
                },
                other => return other,
            }
        }
    }

    /// Makes the call that `build` gives for the node's id, and again if the coordinator no longer knows the node.
    async fn as_node(
        &self,
        station: &Station,
        build: impl Fn(&str) -> (Vec<&str>, Value),
    ) -> Result<(String, client::Reply)> {
        let mut forgotten = None;
        loop {
            let id = self.register(station, forgotten).await?;
            let (registrations, (path, body)) = (self.registrations.load(Ordering::SeqCst), build(&id));
            let reply = self.api.post(&path, Some(&body)).await?;
            if !matches!(reply.status, 403 | 404) || forgotten.replace(registrations).is_some() {
                return Ok((id, reply));
            }
        }
    }
}

#[async_trait]
impl Source for Coordinator {
    type Ticket = Lease;
    type Outcome = Outcome;
    const SCOPE: Scope<'static> = Scope::Tasks;

    fn name(&self) -> &str {
        &self.api.name
    }

    /// It has no timestamp, so this machine's clock cannot make the node look offline.
    async fn announce(&self, station: &Station, status: &Status) -> Result<String> {
        let word = if status.activity == Activity::Draining { "draining" } else { "online" };
        let (id, reply) = self
            .as_node(station, |id| (vec!["nodes", id, "heartbeat"], json!({"node_id": id, "status": word})))
            .await?;
        reply.ok().map(|_| id)
    }

    async fn claim(&self, station: &Station, status: &Status) -> Result<Option<Lease>> {
        // A task cannot be declined, so one may have to wait for GPUs. A second would only be kept from other nodes.
        let promised = status.running.values().fold(0_u64, |sum, task| sum.saturating_add(task.gpus));
        if promised > station.report.gpus.len() as u64 && !station.node.config.gpus.are_shared() {
            return Ok(None);
        }
        let (job, (_, reply)) = (
            random_text(32, 36)?,
            self.as_node(station, |id| (vec!["leases", "claim"], json!({"node_id": id}))).await?,
        );
        let malformed = || SourceError::Rejected(format!("{} answered a claim with no lease", self.api.name));
        (reply.status != 204).then(|| Lease::read(job, reply.ok()?).ok_or_else(malformed)).transpose()
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.api.post(&["attempts", &lease.id, "heartbeat"], None).await?.under_lease().map(drop)
    }

    async fn perform(&self, lease: &Lease, attempt: &Attempt) -> Outcome {
        self.run_task(lease, attempt).await.unwrap_or_else(|cause| Outcome::Failed(cause.to_string()))
    }

    async fn deliver(&self, lease: &Lease, outcome: &Outcome, attempt: &Attempt) -> Result<Ending> {
        self.answer_for(lease, outcome, attempt).await
    }

    /// No call gives a lease back, so this costs the task one of its attempts.
    async fn hand_back(&self, lease: &Lease, has_crashed: bool, attempt: &Attempt) -> Result<()> {
        let cause =
            if has_crashed { "the node's process died while the task ran" } else { "the node is shutting down" };
        self.fail(lease, &format!("handed back: {cause}"), attempt).await
    }
}
