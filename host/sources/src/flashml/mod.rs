//! A FlashML coordinator as a source of tasks.
//!
//! Invariants: a task runs only in a hardened container, never as root; whatever goes wrong with a task that is still
//! leased, the coordinator hears of it.

mod checkpoints;
mod client;
mod delivery;
mod evidence;
mod folder;
mod inputs;
mod lease;
mod login;
mod logs;
mod task;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use berth_doctor::Scope;
use berth_engine::gpu::{Gpu, machine_mebibytes};
use berth_job::Diagnostic;
use berth_manager::{ActiveJob, JobRequest};
use berth_runner::{JobSnapshot, Node};
use berth_sandbox::Kind;
use berth_store::random_job_id;
use http::{HeaderName, Method};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use self::client::{Api, secret_header};
use self::lease::Lease;
pub use self::login::{DeviceCode, Login};
use self::task::Outcome;
use crate::source::{Attempt, JobSource, NodeSnapshot, Renewal, Settlement};
use crate::{Activity, Result, SourceError, WorkStatus};

const TOKEN: &str = "FLASHML_TOKEN";
const JOIN_CODE: &str = "FLASHML_JOIN_CODE";
const TRANSFER_RETRY: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(3);

pub struct Coordinator {
    api: Api,
    join_code: Option<SecretString>,
    /// What the coordinator calls this node, and what it was told of it.
    registered: tokio::sync::Mutex<Option<(String, Value)>>,
    registrations: AtomicU64,
}

/// Repeats a call while the coordinator is unreachable. The call must do no harm if it is made twice.
async fn with_retries<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    call.retry(TRANSFER_RETRY).when(|error| matches!(error, SourceError::Unreachable(_))).await
}

async fn registration(NodeSnapshot { node, report, .. }: &NodeSnapshot) -> Value {
    let config = &node.config;
    let can_run =
        node.plugins.require(Kind::Operation, task::OPERATION).is_ok_and(|plugin| !report.has_withdrawn(&plugin.name));
    let driver = if report.gpus.is_empty() { None } else { node.gpus.inventory().await.driver_version.clone() };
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
    async fn register(&self, snapshot: &NodeSnapshot, forgotten: Option<u64>) -> Result<String> {
        let about = registration(snapshot).await;
        let mut registered = self.registered.lock().await;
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

    /// Repeats a call for as long as the coordinator is away, but gives up on one that keeps failing while it is there.
    async fn insist<T, F: Future<Output = Result<T>>>(&self, lease: &Lease, call: impl Fn() -> F) -> Result<T> {
        // Once may be a restart that has just ended.
        let mut has_failed_before = false;
        loop {
            match with_retries(&call).await {
                Err(SourceError::Unreachable(cause)) => match self.renew(lease).await {
                    Ok(_) if has_failed_before => return Err(SourceError::Unreachable(cause)),
                    Ok(_) => has_failed_before = true,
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
        snapshot: &NodeSnapshot,
        build: impl Fn(&str) -> (Vec<&str>, Value),
    ) -> Result<(String, client::Reply)> {
        let mut forgotten = None;
        loop {
            let id = self.register(snapshot, forgotten).await?;
            let registrations = self.registrations.load(Ordering::SeqCst);
            let (path, body) = build(&id);
            let reply = self.api.post(&path, Some(&body)).await?;
            if !matches!(reply.status, 403 | 404) || forgotten.replace(registrations).is_some() {
                return Ok((id, reply));
            }
        }
    }
}

#[async_trait]
impl JobSource for Coordinator {
    type Ticket = Lease;
    type Outcome = Outcome;
    const SCOPE: Scope<'static> = Scope::Tasks;

    fn name(&self) -> &str {
        &self.api.name
    }

    /// Sends the node's heartbeat. It has no timestamp, so this machine's clock cannot make the node look offline.
    async fn announce(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<String> {
        let word = if status.activity == Activity::Draining { "draining" } else { "online" };
        let (id, reply) = self
            .as_node(snapshot, |id| (vec!["nodes", id, "heartbeat"], json!({"node_id": id, "status": word})))
            .await?;
        reply.ok().map(|_| id)
    }

    async fn claim(&self, snapshot: &NodeSnapshot, status: &WorkStatus) -> Result<Option<Lease>> {
        // A task cannot be declined, so one may have to wait for GPUs. A second would only be kept from other nodes.
        let promised = status.running.values().fold(0_u64, |sum, task| sum.saturating_add(task.gpus));
        if promised > snapshot.report.gpus.len() as u64 && !snapshot.node.config.gpus.are_shared() {
            return Ok(None);
        }
        let job = random_job_id()?.to_string();
        let (_, reply) = self.as_node(snapshot, |id| (vec!["leases", "claim"], json!({"node_id": id}))).await?;
        let malformed = || SourceError::Rejected(format!("{} answered a claim with no lease", self.api.name));
        (reply.status != 204).then(|| Lease::read(job, reply.ok()?).ok_or_else(malformed)).transpose()
    }

    async fn renew(&self, lease: &Lease) -> Result<Renewal> {
        self.api.post(&["attempts", &lease.id, "heartbeat"], None).await?.under_lease().map(|_| Renewal::GoOn)
    }

    async fn request(&self, lease: &Lease, attempt: &Attempt) -> Result<JobRequest, Outcome> {
        self.make_job(lease, &attempt.node).await.map_err(Outcome::from)
    }

    async fn report(&self, lease: &Lease, job: &ActiveJob, attempt: &Attempt) -> Infallible {
        self.watch(lease, job, attempt).await
    }

    async fn outcome(&self, lease: &Lease, ended: Result<JobSnapshot, Diagnostic>, attempt: &Attempt) -> Outcome {
        let concluded = ended.map_err(SourceError::from).and_then(|state| task::conclude(lease, &state, &attempt.node));
        concluded.unwrap_or_else(Outcome::from)
    }

    async fn settle(&self, lease: &Lease, outcome: &Outcome, attempt: &Attempt) -> Result<Settlement> {
        self.answer_for(lease, outcome, attempt).await
    }

    /// Reports the task as failed, which costs it one of its attempts, since no call gives a lease back.
    async fn hand_back(&self, lease: &Lease, has_crashed: bool, attempt: &Attempt) -> Result<()> {
        let cause =
            if has_crashed { "the node's process died while the task ran" } else { "the node is shutting down" };
        self.fail(lease, &format!("handed back: {cause}"), attempt).await
    }
}
