//! Sends the outputs that only this node has to the fleet's servers.

use std::path::Path;

use berth_data::{archive_of_output, note_delivered};
use berth_fleet::{Fleet, FleetOutput, ON_FLEET};
use berth_job::output::OutputStatus;
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic};
use berth_runner::Node;
use berth_store::OutputId;

use super::delivery::Delivery;

/// Sends each output that was kept or not delivered, and notes in `ops` where it is. One that the servers refuse stays
/// on the node, which then keeps its job. This fails only if the servers cannot be reached.
pub(super) async fn send(
    fleet: &Fleet,
    delivery: &Delivery,
    node: &Node,
    ops: &mut [OpState],
) -> Result<(), Diagnostic> {
    for (op, OpState { outputs, warnings, .. }) in ops.iter_mut().enumerate() {
        for (position, state) in outputs.iter_mut().enumerate() {
            let id = OutputId { job: delivery.job.clone(), op, position };
            let is_only_here = matches!(state.status, OutputStatus::Kept | OutputStatus::Failed);
            if !is_only_here || state.place == ON_FLEET {
                continue;
            }
            let output = FleetOutput { job: &delivery.id, attempt: delivery.attempt, op, position, state };
            let sent = match archive_of_output(&node.store, &id, Path::new("")).await {
                Ok(Some(archive)) => fleet.put_output(&output, archive).await,
                Ok(None) => continue,
                Err(error) => Err(error),
            };
            match sent {
                Ok(()) if state.status == OutputStatus::Kept => {
                    state.place = ON_FLEET.into();
                    let noted = tokio::task::block_in_place(|| note_delivered(&node.store, &id));
                    if let Err(cause) = noted {
                        tracing::warn!("an output's files stay on the node: {cause}");
                    }
                }
                Ok(()) => {}
                Err(error) if error.code == Code::Unreachable => return Err(error),
                Err(error) => warnings.push(format!(
                    "only `berth cp {}:{} .` on node {} can fetch that output: {error}",
                    delivery.job,
                    state.path,
                    node.store.node_id()
                )),
            }
        }
    }
    Ok(())
}
