//! Fetches the upload of a fleet's job before the job is submitted.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_job::state::{EarlyEnd, FlowState};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic};
use berth_runner::Node;

use super::delivery::Delivery;
use super::report::Outcome;
use super::source::FleetSource;

/// The retries while the servers are away. Each goes on from the files that have come.
const FETCH_RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(10);

impl FleetSource {
    /// Fetches what this node lacks of a job's upload. One that the servers have lost fails the job, and any other
    /// trouble gives the job to another node.
    pub(super) async fn fetch_upload(&self, delivery: &Delivery, node: &Node) -> Result<(), Outcome> {
        let terms = &delivery.order.terms;
        let Some(id) = &terms.upload else { return Ok(()) };
        let fetch = || async { self.fleet().await?.fetch_upload(terms.owner.as_deref(), id.parse()?, node).await };
        let fetched = fetch.retry(FETCH_RETRY).when(|error: &Diagnostic| error.code == Code::Unreachable).await;
        fetched.map_err(|cause| {
            if cause.code != Code::NotFound {
                return Outcome::NotRun { reason: cause.to_string(), is_loss: true };
            }
            let mut flow = FlowState::started(delivery.id.clone(), now_ms());
            flow.errors.push(cause.to_string());
            flow.finish(&[], Some(EarlyEnd::Quit), now_ms());
            Outcome::Ended { flow, ops: Vec::new() }
        })
    }
}
