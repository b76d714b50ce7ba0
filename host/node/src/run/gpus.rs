//! A running job's GPUs: leased when the first op needs them, and shared among its ops.

use berth_engine::gpu::GpuRequest;
use berth_job::event::{Event, Phase};
use berth_job::state::{ErrorEvent, OpError};

use super::shared::Run;
use crate::NodeError;
use crate::gpus::{Claim, Demand};

const WAITING: &str = "waiting for GPUs: ";

fn failed(cause: NodeError) -> OpError {
    cause.during(ErrorEvent::Resource, "get a GPU")
}

impl Run {
    /// Checked again, since a literal may have changed what the op asks.
    pub(super) async fn claim_gpus(&self, op: usize, demand: Option<Demand>) -> Result<Option<Claim>, OpError> {
        let Some(demand) = demand else { return Ok(None) };
        let demands = [self.job.gpu_demands(), vec![demand]].concat();
        let claim = self.node.claim_gpus(&demands, self.job.definition.requirements).await.map_err(failed)?;
        let warning = match &claim {
            None => Some("it asks for a GPU, and runs without one because of `--gpu none`".to_owned()),
            Some(claim) => {
                claim.ignored.as_ref().map(|lack| format!("{lack}; the operator chose to run it all the same"))
            }
        };
        if let Some(warning) = warning {
            self.update(op, |state| state.gpus = Some(Vec::new()));
            self.warn(op, warning);
        }
        Ok(claim)
    }

    pub(super) async fn lease_gpus(&self, op: usize, demand: Demand, claim: &Claim) -> Result<GpuRequest, OpError> {
        let announce = |phase| self.events.send(Event::Phase { op, phase });
        // In its state too, for `berth jobs`, and in case its time runs out meanwhile.
        let note = |holders: Option<&str>| {
            self.update(op, |state| {
                state.warnings.retain(|warning| !warning.starts_with(WAITING));
                state.warnings.extend(holders.map(|holders| format!("{WAITING}{holders}")));
            });
        };
        let waiting = |holders: String| {
            note(Some(&holders));
            announce(Phase::WaitingForGpus { holders });
        };
        let lease = || self.node.lease_gpus(&self.id, claim, waiting);
        let held = self.gpus.get_or_try_init(lease).await.map_err(failed)?;
        note(None);
        if claim.ignored.is_none() && !demand.is_met_by(held) {
            let cause = "a literal made this op ask for more than its job has leased\nhelp: write `gpu` and \
                         `required_vram` out, so that they are known from the start";
            return Err(failed(NodeError::Refused(cause.into())));
        }
        let uuids: Vec<String> = demand.share(held).iter().map(|gpu| gpu.uuid.clone()).collect();
        self.update(op, |state| state.gpus = Some(uuids.clone()));
        announce(Phase::Preparing);
        let request = || self.node.engine.gpu_request(uuids.clone(), self.node.config.gpus.docker_driver);
        self.patience.insist(request).await.map_err(failed)
    }
}
