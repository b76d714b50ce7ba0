//! An op's outputs, from their declaration until their files are on the node.
//!
//! Invariant: the op's first container stays until no output is waiting, so a resumed job can still collect them.

use berth_data::{Collector, EndedContainer};
use berth_job::output::{OutputState, OutputStatus};
use berth_job::state::{ErrorEvent, OpError};
use berth_store::OutputId;

use super::context::Run;
use super::host::OpHost;
use super::open_files::OpenFiles;
use crate::Result;
use crate::output_plan::PlannedOutput;

impl Run {
    pub(super) fn output_id(&self, op: usize, position: usize) -> OutputId {
        OutputId { job: self.id.clone(), op, position }
    }

    /// The outputs of an op, with their positions.
    pub(super) fn outputs_of(&self, op: usize) -> Vec<(usize, OutputState)> {
        self.state.op(op).into_iter().flat_map(|state| state.outputs).enumerate().collect()
    }

    /// Changes an output's state, and stores it with the job's secrets masked in its error.
    pub(super) fn update_output(&self, id: &OutputId, change: impl FnOnce(&mut OutputState)) {
        self.state.update_op(id.op, |state| {
            let Some(output) = state.outputs.get_mut(id.position) else { return };
            output.error = None;
            change(output);
            output.error.iter_mut().for_each(|error| self.masker.mask_text(error));
        });
    }
}

impl OpHost {
    /// Lists the outputs in the op's state. A resumed op has them there already.
    pub fn declare_outputs(&self, outputs: &[PlannedOutput]) {
        let run = &self.run;
        if outputs.is_empty() || !run.outputs_of(self.index).is_empty() {
            return;
        }
        let mut states = Vec::from_iter(outputs.iter().map(PlannedOutput::first_state));
        states.iter_mut().for_each(|state| run.masker.mask_text(&mut state.place));
        run.state.update_op(self.index, |state| state.outputs = states);
    }

    pub fn awaits_collection(&self) -> bool {
        self.run.state.lock().ops.get(self.index).is_some_and(|state| state.has_output(OutputStatus::Waiting))
    }

    /// Copies the outputs from the op's ended container, and removes that unless it holds one. It fails only if the
    /// engine is away, and then leaves the container for a sweep to collect from.
    pub async fn collect_outputs(&self, open_files: &OpenFiles) -> Result<(), OpError> {
        if !self.awaits_collection() {
            return Ok(());
        }
        let _collecting = self.run.collections.token();
        self.run.retry.call(|| self.try_to_collect(open_files)).await.map_err(|cause| {
            self.run.launcher.note_strays();
            let cause = cause.with_help("the next `berth run` or `berth prune` collects them on the node");
            OpError::during(ErrorEvent::ContainerRuntime, "collect the outputs", cause)
        })
    }

    async fn try_to_collect(&self, open_files: &OpenFiles) -> Result<()> {
        let run = &self.run;
        let node = &run.node;
        let container = node.engine.find_container(&run.host_name(self.index)).await?;
        let Some(state) = run.state.op(self.index) else { return Ok(()) };
        // If this attempt has made no container, one of that name is the last attempt's, which is being removed.
        let own = container.as_ref().filter(|_| matches!(state.provider_id, Some(Some(_))));
        let collector = Collector {
            store: &node.store,
            engine: &node.engine,
            room: node.artifacts.room_for_outputs(),
            container: EndedContainer::of(own, &state),
        };
        for (position, output) in state.outputs.iter().enumerate().filter(|(_, it)| it.status == OutputStatus::Waiting)
        {
            let id = run.output_id(self.index, position);
            let unfinished = open_files.unfinished(position, state.exit_code);
            let collected = collector.collect(&id, output, &unfinished).await?;
            collected.warnings.into_iter().for_each(|warning| run.state.warn(self.index, warning));
            run.update_output(&id, |state| *state = collected.output);
        }
        let Some(container) = container else { return Ok(()) };
        if node.store.held_containers(Some(&run.id))?.contains(&container.id) {
            run.launcher.note_strays();
            // The job's clean-up tries again.
            node.engine.set_aside(&run.id, &container.id).await.ok();
        } else {
            run.background.spawn(run.launcher.remove(&container.id));
        }
        Ok(())
    }
}
