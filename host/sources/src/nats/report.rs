//! Makes a job of a delivery, and sends the job's state, logs and result to the server.

use std::convert::Infallible;
use std::time::Duration;

use berth_doctor::{Fitness, Scope};
use berth_fleet::{FleetRecord, FleetTerms, Recipient, SealedSecrets};
use berth_job::admission::Door;
use berth_job::secrets::Secrets;
use berth_job::state::{EarlyEnd, ErrorEvent, FlowState, OpState, Outcome as JobOutcome, Status};
use berth_job::units::now_ms;
use berth_job::{Diagnostic, JobTerms};
use berth_manager::{ActiveJob, JobRequest};
use berth_runner::{JobSnapshot, Node, check_stored};
use berth_store::OpWithResults;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::delivery::Delivery;
use super::source::FleetSource;
use crate::SourceError;
use crate::error::Result;
use crate::source::{Attempt, Settlement};

/// The least pause between reports of progress, since a job that prints fast changes without end.
const MIN_PAUSE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Ended {
        flow: FlowState,
        ops: Vec<OpState>,
    },
    /// The job goes back to the queue.
    /// Unless `is_loss`, the fault is known to be this node's, and costs the job nothing.
    NotRun {
        reason: String,
        is_loss: bool,
    },
}

/// The flow state under `id`, the fleet's id for the job.
fn renamed(mut flow: FlowState, id: &str) -> FlowState {
    let endpoints = flow.secrets.remove(&std::mem::replace(&mut flow.id, id.into()));
    flow.secrets.extend(endpoints.map(|endpoints| (id.into(), endpoints)));
    flow
}

pub(super) fn not_run(cause: &Diagnostic) -> Outcome {
    Outcome::NotRun { reason: cause.to_string(), is_loss: true }
}

/// Opens the secrets of the fleet's job called `id`.
pub(super) fn secrets_of(
    id: &str,
    order: &FleetTerms,
    definition: &Value,
    sealed: &SealedSecrets,
    node: &Node,
) -> Result<Secrets, Diagnostic> {
    let recipient = Recipient { job: id, owner: order.terms.owner.as_deref(), definition };
    sealed.open(node.store.node_id(), &node.home, &recipient)
}

/// Makes the request for the fleet's job called `id`, which this node calls `id_on_node`.
pub(super) async fn request_of(
    id: &str,
    id_on_node: &str,
    order: &FleetTerms,
    definition: &Value,
    sealed: &SealedSecrets,
    node: &Node,
) -> Result<JobRequest, Outcome> {
    let job = check_stored(definition, &node.plugins).await.map_err(|errors| {
        let mut flow = FlowState { errors, ..FlowState::started(id.into(), now_ms()) };
        flow.finish(&[], Some(EarlyEnd::Quit), now_ms());
        Outcome::Ended { flow: FlowState { status: Status::ValidationError, ..flow }, ops: Vec::new() }
    })?;
    order.check().map_err(|cause| not_run(&cause))?;
    let secrets = secrets_of(id, order, definition, sealed, node).map_err(|cause| not_run(&cause))?;
    let terms = &order.terms;
    let name = Some(terms.name_or_default(job.first_op_id()));
    let terms = JobTerms { source: format!("NATS {:.200}", terms.source), name, ..terms.clone() };
    let id = id_on_node.parse().map_err(|cause| not_run(&cause))?;
    Ok(JobRequest {
        secrets: secrets.into(),
        has_courier: job.has_outputs(),
        ..JobRequest::new(id, Door::Nats, terms, job)
    })
}

/// Makes the outcome of a job that has ended or was refused.
/// A job whose GPU has failed, or that failed on a node which then fails its checks, goes back to the queue.
pub(super) async fn outcome(delivery: &Delivery, ended: Result<JobSnapshot, Diagnostic>, attempt: &Attempt) -> Outcome {
    let JobSnapshot { flow, ops } = match ended {
        Ok(state) => state,
        Err(refusal) => return not_run(&refusal),
    };
    // It counts as a loss, so that a job which makes GPUs fail does not go through the whole fleet.
    if flow.hardware_failed {
        return Outcome::NotRun { reason: flow.failure(&ops).unwrap_or_default(), is_loss: true };
    }
    let may_be_nodes = ops.iter().flat_map(|op| &op.errors).find(|error| error.event != ErrorEvent::Operation);
    if let Some(error) = may_be_nodes.filter(|_| flow.outcome != Some(JobOutcome::Stopped)) {
        let report = berth_doctor::examine(&attempt.node, Scope::Jobs, &attempt.background).await;
        if report.fitness() == Fitness::Unfit || (delivery.wants_gpus && report.gpus.is_empty()) {
            return Outcome::NotRun { reason: error.message.clone(), is_loss: false };
        }
    }
    Outcome::Ended { flow: renamed(flow, &delivery.id), ops }
}

impl FleetSource {
    /// Sends the job's progress as it changes. Whatever fails here is sent with the result.
    pub(super) async fn keep_sending(&self, delivery: &Delivery, job: &ActiveJob, node: &Node) -> Infallible {
        let mut changes = job.changes();
        let mut last = None;
        loop {
            tokio::time::sleep(MIN_PAUSE).await;
            changes.mark_unchanged();
            if self.send_progress(delivery, node, &mut last).await.is_ok() {
                changes.changed().await.ok();
            }
        }
    }

    /// Sends new output, and the job's state if that differs from `last`.
    async fn send_progress(
        &self,
        delivery: &Delivery,
        node: &Node,
        last: &mut Option<(FlowState, Vec<OpState>)>,
    ) -> Result<()> {
        let Some(record) = node.store.job(&delivery.job)? else { return Ok(()) };
        let mut flow = renamed(record.flow, &delivery.id);
        // To the fleet, `init` means that no node has the job.
        flow.status = Status::Running;
        let state = (flow, node.store.ops(&delivery.job)?);
        self.send_logs(delivery, node, state.1.len()).await?;
        if state.0.outcome.is_none() && last.as_ref() != Some(&state) {
            let (flow, mut ops) = state.clone();
            self.load_results_if_small(delivery, node, &mut ops).await?;
            let update = |record: &mut FleetRecord| {
                record.flow = flow.clone();
                record.ops = ops.clone();
            };
            self.amend_own(delivery, update).await?;
            *last = Some(state);
        }
        Ok(())
    }

    /// Puts the ops' results into their states, if those then fit in the record. Gives whether they do.
    async fn load_results_if_small(&self, delivery: &Delivery, node: &Node, ops: &mut [OpState]) -> Result<bool> {
        let bytes = (0..ops.len()).map(|op| node.home.results_bytes(&delivery.job, op)).sum();
        let is_small = !self.fleet().await?.is_too_large(ops, bytes);
        if is_small {
            node.home.load_results(&delivery.job, ops).map_err(Diagnostic::from)?;
        }
        Ok(is_small)
    }

    async fn send_logs(&self, delivery: &Delivery, node: &Node, ops: usize) -> Result<Vec<u32>> {
        let sent = &mut *delivery.sent.lock().await;
        let logs = (0..ops).map(|op| node.home.log(&delivery.job, op)).collect();
        Ok(self.fleet().await?.send_logs(&delivery.id, delivery.attempt, logs, sent, self.settings.log_cap.0).await?)
    }

    pub(super) async fn send_result(
        &self,
        delivery: &Delivery,
        flow: &FlowState,
        ops: &[OpState],
        node: &Node,
    ) -> Result<Settlement> {
        let fleet = self.fleet().await?;
        let mut ops = ops.to_vec();
        let whole = format!("`berth logs {}` on node {} has all of it", delivery.job, node.store.node_id());
        // The logs go first, so that whoever finds the result finds all of them.
        match self.send_logs(delivery, node, ops.len()).await {
            Ok(capped) => {
                let warning = format!("its log was cut at `nats.log-cap` of {}; {whole}", self.settings.log_cap);
                (0..)
                    .zip(&mut ops)
                    .filter(|(op, _)| capped.contains(op))
                    .for_each(|(_, op)| op.warnings.push(warning.clone()));
            }
            Err(SourceError::Rejected(cause)) => {
                ops.iter_mut().for_each(|op| op.warnings.push(format!("its log may be incomplete: {cause}")))
            }
            Err(other) => return Err(other),
        }
        let is_abridged = !self.load_results_if_small(delivery, node, &mut ops).await?;
        if is_abridged {
            let whole = ops
                .iter()
                .enumerate()
                .map(|(position, op)| OpWithResults::new(&node.home, &delivery.job, position, op));
            let whole: Vec<_> = whole.collect::<Result<_, _>>().map_err(Diagnostic::from)?;
            fleet.send_states(&delivery.id, delivery.attempt, &whole).await?;
        }
        let timeline = node.home.timeline(&FlowState { id: delivery.job.clone(), ..flow.clone() }, &ops);
        let finish = |record: &mut FleetRecord| {
            record.flow = flow.clone();
            record.ops = ops.clone();
            record.timeline = timeline.clone();
            record.is_abridged = is_abridged;
        };
        let record = self.amend_own(delivery, finish).await?;
        record.filter(|record| record.flow == *flow && record.attempt == delivery.attempt).ok_or(SourceError::Lost)?;
        // Without this the job is only delivered once more, to a node that finds its result.
        self.acknowledge(delivery, "+ACK").await.ok();
        fleet.remove_idle_classes().await.ok();
        Ok(Settlement::of_result(flow, &ops))
    }
}
