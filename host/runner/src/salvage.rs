//! Collects the outputs of a job whose process died, before its containers are removed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_data::{Collected, Collector, EndedContainer, note_delivered};
use berth_engine::{Engine, Life};
use berth_job::output::OutputStatus;
use berth_store::{OutputId, StoreError, first_container};
use tokio::task::block_in_place;

use crate::{ArtifactStore, Result};

/// The time that a container which still runs gets to save its work.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// Keeps each waiting output on the node. None is published, since the job's credentials went with its process.
pub(crate) async fn collect_outputs(artifacts: &Arc<ArtifactStore>, engine: &Engine, job: &str) -> Result<()> {
    let store = &artifacts.store;
    for (op, mut state) in store.ops(job)?.into_iter().enumerate() {
        // A process may have died between publishing an output and noting that its files are spare.
        for (position, _) in state.outputs.iter().enumerate().filter(|(_, it)| it.status == OutputStatus::Published) {
            block_in_place(|| note_delivered(store, &OutputId { job: job.into(), op, position }))?;
        }
        if !state.has_output(OutputStatus::Waiting) {
            continue;
        }
        let container = engine.find_container(&first_container(job, op)).await?;
        if let Some(container) = container.as_ref().filter(|it| it.life == Life::Running) {
            engine.stop_container(&container.id, STOP_GRACE).await?;
        }
        let container = EndedContainer::of(container.as_ref(), &state);
        let collector = Collector { store, engine, room: artifacts.room_for_outputs(), container };
        for (position, output) in state.outputs.iter_mut().enumerate() {
            if output.status == OutputStatus::Waiting {
                let id = OutputId { job: job.into(), op, position };
                let Collected { output: collected, warnings, .. } =
                    collector.collect(&id, output, &BTreeSet::new()).await?;
                *output = collected;
                output.give_up();
                state.warnings.extend(warnings);
            }
        }
        store.save_op(job, op, &state).or_else(StoreError::unless_full)?;
    }
    Ok(())
}
