//! A running job's dealings with its plugins as a whole: which have served it, and whether they still allow it.

use berth_job::admission::OpSummary;
use berth_job::state::{ErrorEvent, FlowState, OpError, UsedPlugin};
use berth_sandbox::{Kind, Plugin, Plugins, digest_of};
use serde_json::json;

use super::Runner;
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

    pub(super) fn admission<'a>(&self, plugins: &'a Plugins) -> Admission<'a> {
        Admission::of(plugins, self.options.submitter.clone(), &self.job, self.options.overrides.as_ref())
    }

    /// Adds the plugins of the types that the definition writes out to the job's state. They are stored with its next
    /// change, and found again after a crash.
    pub(super) fn note_known_types(&self) {
        let plugins = self.providers_of(self.job.types().cloned());
        add_to(&mut self.state.lock().flow, plugins);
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

impl Runner {
    /// The question about this job to a node's admission plugins, which may be newer than the job's own.
    pub fn admission<'a>(&self, plugins: &'a Plugins) -> Admission<'a> {
        self.0.admission(plugins)
    }

    /// Whether any of the job's ops has started.
    pub fn has_started_an_op(&self) -> bool {
        self.0.state.lock().ops.iter().any(|op| op.start_time.is_some())
    }

    /// Stores that the admission plugins among `plugins` have allowed the job.
    pub fn note_allowed_by(&self, plugins: &Plugins) {
        let rules = Vec::from_iter(plugins.of_kind(Kind::Admission).map(|plugin| used(plugin)));
        if !rules.is_empty() {
            self.0.state.update_flow(|flow| add_to(flow, rules));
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
        // After a crash the literals are filled in anew, and may have other values.
        let digest = Some(digest_of(json!(needs).to_string().as_bytes()));
        if self.resume_state()?.allowed != digest {
            let asked = run.admission(&run.node.plugins).with_ops(changed).ask().await;
            asked.map_err(|refusal| OpError::of(ErrorEvent::Operation, refusal))?;
            run.state.update_resume_state(self.index, |kept| kept.allowed = digest);
        }
        changes.insert(self.index, needs);
        Ok(())
    }
}
