//! Makes a task into a job of one hardened container, watches that, and reads its outcome.

use std::convert::Infallible;
use std::io::Read;
use std::time::{Duration, Instant};

use berth_files::Folder;
use berth_job::JobTerms;
use berth_job::admission::Door;
use berth_job::state::{EarlyEnd, FlowState, OpState, Outcome as JobOutcome};
use berth_manager::{ActiveJob, JobRequest};
use berth_runner::{Dataset, Deadline, JobSnapshot, Node, Overrides, check_stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::checkpoints::Writer;
use super::coordinator::{Coordinator, OPERATION};
use super::evidence::{self, Evidence};
use super::folder::{outputs, work_folder};
use super::lease::{Lease, refuse};
use super::logs;
use crate::SourceError;
use crate::error::Result;
use crate::source::{Attempt, Ticket};

const METRICS: &str = "out/metrics.json";
/// How often a task's output folder is measured.
/// Its size and its checkpoints are polled, since no event tells of a folder filling up, or of a file that is whole.
const SIZE_INTERVAL: Duration = Duration::from_millis(500);
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done { metrics_sha256: String, evidence: Evidence },
    Failed(String),
}

impl From<SourceError> for Outcome {
    fn from(cause: SourceError) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl Coordinator {
    /// Fills the task's folder, and gives the job that runs it.
    pub(super) async fn make_job(&self, lease: &Lease, attempt: &Attempt) -> Result<JobRequest> {
        let node = &attempt.node;
        let settings = &node.config.flashml;
        let payload = lease.payload()?;
        let spec = payload.container(settings)?;
        Dataset::plan_all(&payload.datasets, settings, &node.client)?;
        let definition =
            json!({"ops": [{"type": OPERATION, "id": "task", "args": {"image": spec.image, "gpu": lease.gpus()}}]});
        let job = check_stored(&definition, &node.plugins).await.or_else(|errors| refuse(errors.join("; ")))?;
        let overrides = Overrides {
            spec,
            cpus: settings.cpus,
            memory: settings.memory.0,
            max_disk: settings.max_disk.0,
            mounts: Vec::new(),
            datasets: payload.datasets.clone(),
        };
        let terms = JobTerms { source: format!("FlashML {}", lease.label()), ..JobTerms::default() };
        let mut request = JobRequest {
            overrides: Some(overrides.clone()),
            has_courier: true,
            ..JobRequest::new(lease.job.parse()?, Door::Flashml, terms, job)
        };
        attempt.manager.admit(&mut request).await?;
        let mounts = self.fill_folder(node, lease, &payload).await?;
        Ok(JobRequest { overrides: Some(Overrides { mounts, ..overrides }), ..request })
    }

    /// Relays the running task's checkpoints, measures it, and stops it if it passes a limit.
    pub(super) async fn watch(&self, lease: &Lease, job: &ActiveJob, attempt: &Attempt) -> Infallible {
        let node = &attempt.node;
        let folder = work_folder(node, lease);
        let while_running = async {
            job.container_started().await;
            let start = evidence::container_start(node, job);
            tokio::select! {
                (cause, error) = until_over_limit(node, start, &folder) => job.control.fail(cause, error),
                never = evidence::keep_measuring(&lease.evidence, node, job, start) => match never {},
            }
            std::future::pending().await
        };
        tokio::select! {
            never = while_running => never,
            never = self.keep_relaying(lease, &folder, attempt) => match never {},
            () = job.control.delivery_begun() => {}
        }
        std::future::pending().await
    }

    async fn keep_relaying(&self, lease: &Lease, folder: &Folder, attempt: &Attempt) -> Infallible {
        while lease.has_checkpoints && !attempt.lost.is_cancelled() {
            tokio::time::sleep(CHECKPOINT_INTERVAL).await;
            match self.relay_checkpoint(lease, folder, Writer::Running).await {
                Ok(()) => {}
                Err(SourceError::Lost) => attempt.lost.cancel(),
                Err(cause) => {
                    tracing::debug!(job = lease.job, "cannot relay a checkpoint: {cause}");
                    tokio::time::sleep(CHECKPOINT_INTERVAL * 5).await;
                }
            }
        }
        std::future::pending().await
    }
}

/// Waits until the task has run for too long or written too much to `out/`. Its container started at `start`.
async fn until_over_limit(node: &Node, start: i64, folder: &Folder) -> (EarlyEnd, String) {
    let settings = &node.config.flashml;
    let filling = async {
        let mut pause = SIZE_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            let folder = folder.clone();
            let max_output = settings.max_output;
            if let Ok(Err(fault)) = tokio::task::spawn_blocking(move || outputs(&folder, max_output)).await {
                return fault.to_string();
            }
            // Many files must not keep a core busy with counting them.
            pause = SIZE_INTERVAL.max(began.elapsed() * 10);
        }
    };
    let deadline = Deadline { store: &node.store, timeout: Some(settings.timeout.0), start };
    tokio::select! {
        error = filling => (EarlyEnd::OutOfSpace, error),
        () = deadline.passed(false) => {
            (EarlyEnd::Quit, format!("the task ran longer than this node's `flashml.timeout` of {}", settings.timeout))
        }
    }
}

/// Reads the outcome of a task whose job has ended.
pub(super) fn conclude(lease: &Lease, JobSnapshot { flow, ops }: &JobSnapshot, node: &Node) -> Result<Outcome> {
    let folder = work_folder(node, lease);
    tokio::task::block_in_place(|| match ops.first() {
        Some(op) if flow.outcome == Some(JobOutcome::Succeeded) => {
            outputs(&folder, node.config.flashml.max_output)?;
            let image_id = berth_runner::image_id_of(&node.store, &flow.id, 0)?.unwrap_or_default();
            let evidence = lease.evidence.lock().clone().completed(image_id, op);
            Ok(Outcome::Done { metrics_sha256: hash_metrics(&folder)?, evidence })
        }
        op => refuse(why_failed(node, flow, op)),
    })
}

fn hash_metrics(folder: &Folder) -> Result<String> {
    let Some(mut file) = folder.open(METRICS)? else {
        return refuse(format!("task exited 0, and left no regular file {METRICS}"));
    };
    let mut hash = Sha256::new();
    let mut piece = vec![0; 64 << 10];
    while let length @ 1.. = file.read(&mut piece)? {
        hash.update(piece.split_at(length).0);
    }
    Ok(hex::encode(hash.finalize()))
}

fn why_failed(node: &Node, flow: &FlowState, op: Option<&OpState>) -> String {
    let of_node = flow.errors.first().or(op.and_then(|op| op.errors.first()).map(|error| &error.message));
    let state = op.and_then(|op| op.diagnostics.state.as_ref());
    let memory =
        if state.and_then(|it| it.get("OOMKilled")) == Some(&Value::Bool(true)) { ", out of memory" } else { "" };
    match (of_node, op.and_then(|op| op.exit_code)) {
        (Some(error), _) => error.replace('\n', "; "),
        (None, Some(code)) if flow.outcome == Some(JobOutcome::Failed) => {
            format!("task exited {code}{memory}: {}", logs::last_words(node, &flow.id))
        }
        _ => "the node's operator stopped the task".into(),
    }
}
