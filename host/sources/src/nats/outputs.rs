//! Sends the outputs that only this node has to the fleet's servers.

use std::path::Path;

use berth_data::{OutputArchive, archive_of_output, note_delivered};
use berth_fleet::{Fleet, FleetOutput, ON_FLEET};
use berth_job::output::OutputStatus;
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic};
use berth_runner::Node;
use berth_store::{OutputId, Store};
use tokio::task::block_in_place;

use super::delivery::Delivery;
use super::report::Outcome;

/// Sends each output that was kept or not delivered, and notes in `outcome` where it is. One that the servers refuse
/// stays on the node, which then keeps its job. This fails only if the servers cannot be reached.
pub(super) async fn send(
    fleet: &Fleet,
    delivery: &Delivery,
    node: &Node,
    node_name: &str,
    outcome: &mut Outcome,
) -> Result<(), Diagnostic> {
    let Outcome::Ended { ops, .. } = outcome else { return Ok(()) };
    let mut on_fleet = Vec::new();
    for (op, OpState { outputs, warnings, .. }) in ops.iter_mut().enumerate() {
        for (position, state) in outputs.iter_mut().enumerate() {
            let id = OutputId { job: delivery.job.clone(), op, position };
            if state.place == ON_FLEET {
                on_fleet.push(id);
                continue;
            }
            if !matches!(state.status, OutputStatus::Kept | OutputStatus::Failed) {
                continue;
            }
            let output = FleetOutput { job: &delivery.id, attempt: delivery.attempt, op, position, state };
            let sent = match archive_of_output(&node.store, &id, Path::new("")).await {
                Ok(Some(OutputArchive { bytes, fault })) => fleet.put_output(&output, bytes).await.map(|()| fault),
                Ok(None) => continue,
                Err(error) => Err(error),
            };
            let path = &state.path;
            if let Some(fault) = sent.as_ref().ok().and_then(|fault| fault.get()) {
                warnings.push(format!("{path}: {fault}"));
                state.digest = None;
            }
            let warning = match sent {
                Ok(_) if state.status == OutputStatus::Kept => {
                    state.place = ON_FLEET.into();
                    state.held = false;
                    on_fleet.push(id);
                    continue;
                }
                Ok(_) => {
                    format!("the fleet has that output, and `berth cp --nats {}:{path} .` fetches it", delivery.id)
                }
                Err(error) if error.code == Code::Unreachable => return Err(error),
                Err(error) => format!(
                    "only `berth cp {}:{path} .` on node {node_name} can fetch that output: {error}",
                    delivery.job
                ),
            };
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
    // The new places are stored first, since a held output cannot be sent again once it has been let go.
    if !on_fleet.is_empty() && node.store.save_assignment_result(&delivery.job, outcome).is_ok() {
        for cause in on_fleet.iter().filter_map(|id| block_in_place(|| note_on_fleet(&node.store, id)).err()) {
            tracing::warn!(job = delivery.job, "an output's files stay on the node: {cause}");
        }
    }
    Ok(())
}

/// Has the node's own job say where an output now is, and lets go of its files. Blocks.
fn note_on_fleet(store: &Store, id: &OutputId) -> Result<(), Diagnostic> {
    store.change_output(id, |output| {
        output.place = ON_FLEET.into();
        output.held = false;
    })?;
    note_delivered(store, id).map(drop)
}
