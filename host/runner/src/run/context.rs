//! A running job, as its ops share it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_engine::ContainerPolicy;
use berth_engine::gpu::Gpu;
use berth_job::admission::{OpSummary, Submitter};
use berth_job::endpoint::Site;
use berth_job::mask::Masker;
use berth_job::schedule::Schedule;
use berth_job::secrets::Secrets;
use berth_job::state::{EarlyEnd, FlowState, JobPhase};
use tokio::sync::{Notify, OnceCell, watch};
use tokio_util::task::TaskTracker;

use super::background::Background;
use super::delivery::Deliveries;
use super::delivery_terms::DeliveryTerms;
use super::images::JobImages;
use super::launcher::Launcher;
use super::network::JobNetwork;
use super::resources::JobResources;
use super::scope::JobScope;
use super::state::JobState;
use super::volumes::JobVolumes;
use crate::images::Requester;
use crate::results::ResultBudget;
use crate::{Control, CourierSlot, Deadline, EngineRetry, Events, Job, Node, Overrides, ReplicaLink, Result};

/// All that the runner is told of a job beside its definition.
pub struct RunOptions {
    /// Whose job it is. Only jobs of one owner share a deployment's URL.
    pub owner: String,
    /// What admission plugins are told of where the job is from.
    pub submitter: Submitter,
    /// Whether the owner has the operator's rights, and so may use the images that are only on the engine.
    pub has_operators_rights: bool,
    /// Whose kept volumes and warm caches the job gets.
    pub data_owner: String,
    pub delivery: DeliveryTerms,
    /// Set if the job's source takes its outputs.
    pub courier: Option<CourierSlot>,
    pub secrets: Secrets,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    /// Where the job's URLs are served.
    pub site: Site,
    /// What private URLs are derived from.
    pub url_secret: String,
    pub published: Vec<Published>,
    pub overrides: Option<Overrides>,
    /// Set if the job is a service's replica.
    pub replica: Option<ReplicaLink>,
    /// Whether the job is to outlive this process. That costs an fsync and the engine's log for each container.
    pub is_resumable: bool,
    /// Whether an earlier process has run a part of the job.
    pub is_resumed: bool,
    /// The phase that the job enters when it has its outcome.
    pub next_phase: JobPhase,
}

/// A port that the operator wants at an address of their own.
pub struct Published {
    pub op: usize,
    pub port: u16,
    /// Is told where the port is, while the op's container runs.
    pub address: watch::Sender<Option<SocketAddr>>,
}

/// The parts of one running job. Each has its own lock, and none is held while another is taken.
pub(super) struct Run {
    scope: JobScope,
    pub job: Job,
    pub options: RunOptions,
    pub masker: Masker,
    pub control: Control,
    pub state: JobState,
    /// Tells the schedule's loop that the job's owner has changed the schedule.
    pub steered: Notify,
    pub launcher: Launcher,
    pub network: JobNetwork,
    pub images: JobImages,
    pub volumes: JobVolumes,
    pub resources: JobResources,
    pub results: ResultBudget,
    /// The bytes that the recorded answers to its plugins take.
    pub answer_bytes: AtomicU64,
    /// The needs of the ops whose literals have changed them, by op, once they have been allowed.
    pub allowed_changes: tokio::sync::Mutex<HashMap<usize, OpSummary>>,
    /// Has a token for each op whose outputs are being collected.
    pub collections: TaskTracker,
    pub deliveries: Deliveries,
    /// How the schedule ended, for a job that has outputs to deliver after that.
    pub early_end: OnceLock<Option<EarlyEnd>>,
    /// The job's GPUs, smallest first.
    pub gpus: OnceCell<Vec<Gpu>>,
}

impl Deref for Run {
    type Target = JobScope;

    fn deref(&self) -> &JobScope {
        &self.scope
    }
}

impl Run {
    pub fn new(
        node: Arc<Node>,
        job: Job,
        flow: FlowState,
        options: RunOptions,
        control: Control,
        events: Events,
    ) -> Result<Self> {
        let masker = options.secrets.masker()?;
        let events = events.masked(masker.clone());
        let retry = EngineRetry::new(node.engine.clone(), options.is_resumable.then(|| control.kill.clone()));
        let scope = JobScope {
            id: flow.id.clone(),
            node: node.clone(),
            events: events.clone(),
            retry,
            background: Background::default(),
        };
        let requester = match &options.overrides {
            Some(_) => Requester::Task,
            None if options.has_operators_rights => Requester::OperatorsJob,
            None => Requester::StrangersJob,
        };
        let with_results = job.definition.ops.iter().enumerate().filter(|(_, op)| op.results.is_some());
        let known = options.replica.as_ref().map(|link| link.spec.artifacts.clone()).unwrap_or_default();
        Ok(Self {
            results: ResultBudget::new(&node.home, &scope.id, with_results.map(|(position, _)| position)),
            state: JobState::load(node.store.clone(), flow, Schedule::new(&job.plan, options.fail_fast), events)?,
            steered: Notify::new(),
            launcher: Launcher::new(scope.clone(), options.overrides.as_ref(), options.is_resumable)?,
            network: JobNetwork::new(scope.clone(), options.overrides.is_none()),
            images: JobImages::new(scope.clone(), requester, known.images),
            volumes: JobVolumes::new(scope.clone(), &job, &options),
            answer_bytes: AtomicU64::new(0),
            allowed_changes: Default::default(),
            collections: TaskTracker::new(),
            deliveries: Deliveries::default(),
            early_end: OnceLock::new(),
            resources: JobResources::new(scope.clone(), known.trees),
            gpus: OnceCell::new(),
            scope,
            job,
            options,
            masker,
            control,
        })
    }

    /// The whole job's deadline.
    pub fn deadline(&self) -> Deadline<'_> {
        Deadline { store: &self.node.store, timeout: self.options.timeout, start: self.state.lock().flow.start_time }
    }

    /// The policy for an op's containers.
    pub fn policy(&self, op: usize) -> ContainerPolicy {
        self.launcher.policy(self.job.ops.get(op).map(|op| op.capacity).unwrap_or_default())
    }
}
