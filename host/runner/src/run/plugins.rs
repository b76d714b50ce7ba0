//! A running job's dealings with its plugins as a whole: which have served it, and whether they still allow it.

use berth_job::admission::OpSummary;
use berth_job::state::{ErrorEvent, FlowState, OpError, UsedPlugin};
use berth_sandbox::{Kind, Plugin};

use super::context::Run;
use super::host::OpHost;
use crate::Admission;

fn used(plugin: &Plugin) -> UsedPlugin {
    let digest = format!("sha256:{}", plugin.digest);
    UsedPlugin { name: plugin.name.clone(), version: plugin.manifest.version.clone(), digest }
}

fn add_to(flow: &mut FlowState, plugins: Vec<UsedPlugin>) {
    flow.plugins.extend(plugins);
    flow.plugins.sort();
    flow.plugins.dedup();
}

impl Run {
    fn providers_of(&self, types: impl IntoIterator<Item = (Kind, String)>) -> Vec<UsedPlugin> {
        let providers = types.into_iter().filter_map(|(kind, name)| self.node.plugins.require(kind, &name).ok());
        providers.map(|plugin| used(plugin)).collect()
    }

    /// `flow`, with the plugins of the types that the definition writes out, and those that have allowed the job.
    pub(super) fn with_known_plugins(&self, mut flow: FlowState) -> FlowState {
        // A resumed job was allowed by the plugins of its time, which its state has.
        if !self.options.is_resumed {
            add_to(&mut flow, self.node.plugins.of_kind(Kind::Admission).map(|plugin| used(plugin)).collect());
        }
        add_to(&mut flow, self.providers_of(self.job.types().cloned()));
        flow
    }

    /// Adds the plugins of types that only a literal has revealed to the job's state.
    pub(super) fn note_types(&self, types: impl IntoIterator<Item = (Kind, String)>) {
        let mut plugins = self.providers_of(types);
        plugins.retain(|plugin| !self.state.lock().flow.plugins.contains(plugin));
        if !plugins.is_empty() {
            self.state.update_flow(|flow| add_to(flow, plugins));
        }
    }
}

impl OpHost {
    /// Asks the admission plugins again, if the op needs something else than what they have allowed.
    pub(super) async fn admit(&self, needs: OpSummary, allowed: &OpSummary) -> Result<(), OpError> {
        let run = &self.run;
        if needs == *allowed {
            return Ok(());
        }
        // Ops take turns, so that a rule about the whole job sees what the others have got.
        let mut changes = run.allowed_changes.lock().await;
        let changed = changes.clone().into_iter().chain([(self.index, needs.clone())]);
        let overrides = run.options.overrides.as_ref();
        let admission = Admission::of(&run.node.plugins, run.options.submitter.clone(), &run.job, overrides);
        if !self.resume_state()?.is_allowed {
            let asked = admission.with_ops(changed).ask_masked(&run.masker).await;
            asked.map_err(|refusal| OpError::of(ErrorEvent::Operation, refusal))?;
            run.state.update_resume_state(self.index, |kept| kept.is_allowed = true);
        }
        changes.insert(self.index, needs);
        Ok(())
    }
}
