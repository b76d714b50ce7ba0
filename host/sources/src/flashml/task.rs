//! Runs one task as a job of one hardened container.

use std::convert::Infallible;
use std::io::Read;
use std::time::{Duration, Instant};

use berth_job::state::{FlowState, OpState, Outcome as JobOutcome};
use berth_node::{Commission, Confinement, Finished, Node, Purpose, RunOptions, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::checkpoints::Writer;
use super::evidence::Evidence;
use super::folder::Folder;
use super::lease::{Lease, refuse};
use super::{Coordinator, datasets, logs};
use crate::attempt::{Attempt, Launched};
use crate::source::Ticket;
use crate::{Result, SourceError};

/// Whichever plugin provides it runs the task.
pub(super) const OPERATION: &str = "container/run";
const METRICS: &str = "out/metrics.json";
/// No event tells of a folder filling up, or of a file that is whole.
const SIZE_INTERVAL: Duration = Duration::from_millis(500);
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done { metrics_sha256: String, evidence: Evidence },
    Failed(String),
}

impl Coordinator {
    pub(super) async fn run_task(&self, lease: &Lease, attempt: &Attempt) -> Result<Outcome> {
        let (node, payload, folder) = (&attempt.node, lease.payload()?, Folder::of(&attempt.node, lease));
        let settings = &node.config.flashml;
        let (spec, resources) = (payload.container(settings)?, datasets::plan(node, &payload.datasets)?);
        let definition =
            json!({"ops": [{"type": OPERATION, "id": "task", "args": {"image": spec.image, "gpu": lease.gpus()}}]});
        let (job, verdict) =
            Verdict::on("task.json", definition.to_string().as_bytes(), &node.stock.plugins, Purpose::Run).await;
        let Some(job) = job else { return refuse(verdict.errors().join("; ")) };
        let mounts = attempt
            .control
            .stop
            .run_until_cancelled(self.fill_folder(node, lease, &payload))
            .await
            .ok_or(SourceError::Lost)??;
        let policy = node.config.containers.hardened(settings.cpus, settings.memory);
        let (cpus, mut evidence) = (policy.cpus.unwrap_or(settings.cpus), Evidence::default());
        let commission = Some(Commission {
            id: lease.job.clone(),
            confinement: Some(Confinement { policy, spec, mounts, resources }),
        });
        let site = node.config.ingress.site();
        let options = RunOptions {
            owner: node.key.address(),
            timeout: None,
            fail_fast: false,
            site,
            published: Vec::new(),
            commission,
        };
        let launched = attempt.launch(job, &format!("FlashML {}", lease.label()), options).await?;
        let Finished { flow, ops } = tokio::select! {
            finished = launched.ended() => finished,
            fault = overstep(node, &launched, &folder) => {
                attempt.control.stop.cancel();
                attempt.control.kill.cancel();
                launched.ended().await;
                return Err(fault);
            }
            never = evidence.keep_measuring(node, &launched, cpus) => match never {},
            never = self.keep_relaying(lease, &folder, attempt) => match never {},
        };
        tokio::task::block_in_place(|| match ops.first() {
            Some(op) if flow.outcome == Some(JobOutcome::Succeeded) => {
                folder.outputs(settings.max_output)?;
                Ok(Outcome::Done {
                    metrics_sha256: hash_metrics(&folder)?,
                    evidence: evidence.completed(&launched, op),
                })
            }
            op => refuse(why_failed(node, &flow, op)),
        })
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

/// Ends when the running task has passed a limit.
async fn overstep(node: &Node, launched: &Launched, folder: &Folder) -> SourceError {
    let settings = &node.config.flashml;
    launched.started.cancelled().await;
    let filling = async {
        let mut pause = SIZE_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let (began, folder, most) = (Instant::now(), folder.clone(), (settings.max_disk, settings.max_output));
            if let Ok(Err(fault)) =
                tokio::task::spawn_blocking(move || folder.check_size(most.0).and_then(|()| folder.outputs(most.1)))
                    .await
            {
                return fault;
            }
            // Many files must not keep a core busy with counting them.
            pause = SIZE_INTERVAL.max(began.elapsed() * 10);
        }
    };
    let late = |_| {
        SourceError::Rejected(format!("the task ran longer than this node's `flashml.timeout` of {}", settings.timeout))
    };
    tokio::time::timeout(settings.timeout.0, filling).await.unwrap_or_else(late)
}

fn hash_metrics(folder: &Folder) -> Result<String> {
    let Some(mut file) = folder.open(METRICS)? else {
        return refuse(format!("task exited 0, and left no regular file {METRICS}"));
    };
    let (mut hash, mut piece) = (Sha256::new(), vec![0; 64 << 10]);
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
        (Some(error), _) => error.replace("\nhelp: ", "; "),
        (None, Some(code)) if flow.outcome == Some(JobOutcome::Failed) => {
            format!("task exited {code}{memory}: {}", logs::last_words(node, &flow.id))
        }
        _ => "the node's operator stopped the task".into(),
    }
}
