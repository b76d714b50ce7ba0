//! Runs a job from the queue, with its state and logs going to the server as it does.

use std::convert::Infallible;
use std::time::Duration;

use berth_job::state::{EarlyEnd, ErrorEvent, FlowState, OpState, Outcome as JobOutcome, Status};
use berth_job::units::now_ms;
use berth_node::doctor::Fitness;
use berth_node::{Commission, Finished, Node, NodeError, Purpose, RunOptions, Verdict};
use serde::{Deserialize, Serialize};

use super::logs::subject;
use super::worker::{Delivery, Worker};
use crate::attempt::{Attempt, Launched};
use crate::source::Ending;
use crate::{Result, Source, SourceError};

/// A job that prints fast changes without end.
const LEAST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Ended {
        flow: FlowState,
        ops: Vec<OpState>,
    },
    /// It goes back to the queue. Unless `is_loss`, the fault is known to be this node's, and costs the job nothing.
    NotRun {
        reason: String,
        is_loss: bool,
    },
}

/// Under the fleet's id for the job.
fn renamed(mut flow: FlowState, id: &str) -> FlowState {
    let endpoints = flow.secrets.remove(&std::mem::replace(&mut flow.id, id.into()));
    flow.secrets.extend(endpoints.map(|endpoints| (id.into(), endpoints)));
    flow
}

impl Worker {
    pub(super) async fn run_job(&self, delivery: &Delivery, attempt: &Attempt) -> Result<Outcome, NodeError> {
        let (node, Delivery { id, job: own_id, order, .. }) = (&attempt.node, delivery);
        let (job, verdict) =
            Verdict::on("job.json", delivery.definition.to_string().as_bytes(), &node.stock.plugins, Purpose::Queue)
                .await;
        let Some(job) = job else {
            let mut flow = FlowState { errors: verdict.errors(), ..FlowState::started(id.clone(), now_ms()) };
            flow.finish(&[], Some(EarlyEnd::Quit), now_ms());
            return Ok(Outcome::Ended { flow: FlowState { status: Status::ValidationError, ..flow }, ops: Vec::new() });
        };
        let options = RunOptions {
            owner: order.owner.clone().unwrap_or_else(|| node.key.address()),
            timeout: order.timeout,
            fail_fast: order.fail_fast,
            site: self.site.clone(),
            published: Vec::new(),
            commission: Some(Commission { id: own_id.clone(), confinement: None }),
        };
        let launched = attempt.launch(job, &format!("NATS {:.200}", order.source), options).await?;
        let Finished { flow, ops } = tokio::select! {
            finished = launched.ended() => finished,
            never = self.keep_sending(delivery, node, &launched) => match never {},
        };
        let may_be_nodes = ops.iter().flat_map(|op| &op.errors).find(|error| error.event != ErrorEvent::Operation);
        if let Some(error) = may_be_nodes.filter(|_| !attempt.control.stop.is_cancelled()) {
            let report = node.examine(Self::SCOPE, &attempt.background).await;
            if report.fitness() == Fitness::Unfit || (delivery.wants_gpus && report.gpus.is_empty()) {
                return Ok(Outcome::NotRun { reason: error.message.clone(), is_loss: false });
            }
        }
        Ok(Outcome::Ended { flow: renamed(flow, id), ops })
    }

    /// Whatever fails here is sent with the result.
    async fn keep_sending(&self, delivery: &Delivery, node: &Node, launched: &Launched) -> Infallible {
        let (mut changes, mut last) = (launched.changes.clone(), None);
        loop {
            tokio::time::sleep(LEAST_PAUSE).await;
            changes.mark_unchanged();
            let Finished { flow, ops } = launched.run.state();
            let flow = renamed(flow, &delivery.id);
            let sent = async {
                self.send_logs(delivery, node, ops.len()).await?;
                if flow.outcome.is_none() && last.as_ref().is_none_or(|(was, were)| (was, were) != (&flow, &ops)) {
                    self.amend_own(delivery, |record| (record.flow, record.ops) = (flow.clone(), ops.clone())).await?;
                }
                Ok::<_, SourceError>(())
            };
            if sent.await.is_ok() {
                last = Some((flow, ops));
                changes.changed().await.ok();
            }
        }
    }

    async fn send_logs(&self, delivery: &Delivery, node: &Node, ops: usize) -> Result<Vec<u32>> {
        let (sent, logs) =
            (&mut *delivery.sent.lock().await, (0..ops).map(|op| node.home.log(&delivery.job, op)).collect());
        self.fleet()
            .await?
            .send_logs(&subject(&delivery.id, delivery.attempt), logs, sent, self.settings.log_cap.0)
            .await
    }

    pub(super) async fn send_result(
        &self,
        delivery: &Delivery,
        flow: &FlowState,
        ops: &[OpState],
        node: &Node,
    ) -> Result<Ending> {
        let (fleet, mut ops) = (self.fleet().await?, ops.to_vec());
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
        if fleet.is_too_large(&ops) {
            fleet.send_states(&subject(&delivery.id, delivery.attempt), &ops).await?;
        }
        let record = self
            .amend_own(delivery, |record| {
                (record.flow, record.ops, record.is_abridged) = (flow.clone(), ops.clone(), false)
            })
            .await?;
        record.filter(|record| record.flow == *flow && record.attempt == delivery.attempt).ok_or(SourceError::Lost)?;
        // Without this the job is only delivered once more, to a node that finds its result.
        self.settle(delivery, "+ACK").await.ok();
        let failed = ops.iter().find(|op| op.is_failure()).map(|op| match op.errors.first() {
            Some(error) => format!("op {}: {}", op.operation_id, error.message),
            None => format!("op {} exited {}", op.operation_id, op.exit_code.unwrap_or_default()),
        });
        Ok(match flow.outcome {
            Some(JobOutcome::Succeeded) => Ending::Accepted,
            other => Ending::FailedForGood(
                flow.errors.first().cloned().or(failed).unwrap_or(other.map_or("", JobOutcome::name).into()),
            ),
        })
    }
}
