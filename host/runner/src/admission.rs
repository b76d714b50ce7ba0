//! Asks a node's admission plugins about a job.
//!
//! Invariant: a job is allowed only if each of them has said so. One that cannot be loaded or gives no answer refuses.

use berth_job::admission::{AdmissionRequest, GpuCount, Named, OpSummary, OwnerKind, PortSummary, Submitter};
use berth_job::definition::Op;
use berth_job::{Diagnostic, quote};
use berth_sandbox::{Decision, Declared, Exposed, Failure, Gpus, Needs, Plugins, State, digest_of};
use serde_json::json;

use crate::op_needs::Examined;
use crate::output_plan::PlannedOutput;
use crate::{Job, Overrides, PlannedResource, Result};

/// The question about one job.
pub struct Admission<'a> {
    plugins: &'a Plugins,
    request: AdmissionRequest,
}

/// Describes what an op has declared.
pub(crate) fn summary_of(op: &Op, needs: &Needs, examined: &Examined) -> OpSummary {
    let names = |all: &[Declared<String>]| Vec::from_iter(all.iter().map(|declared| declared.need.clone()));
    let port = |&Declared { need: Exposed { ports, private }, .. }: &Declared<Exposed>| PortSummary {
        first: ports.first,
        last: ports.last,
        private,
    };
    let resource = |PlannedResource { want, .. }: &PlannedResource| Named::new(&want.type_name, &want.name);
    let output = |output: &PlannedOutput| output.to.as_ref().map(|to| Named::new(to.type_name(), to.name()));
    let capacity = needs.capacity();
    OpSummary {
        id: op.id.clone(),
        type_name: op.type_name.clone().unwrap_or_default(),
        images: needs.images.iter().map(|image| image.need.reference.clone()).collect(),
        gpus: match needs.gpus.as_ref().map(|gpus| gpus.need) {
            Some(Gpus::All) => GpuCount::All,
            Some(Gpus::Count(count)) => GpuCount::Exactly(count),
            None => GpuCount::Exactly(0),
        },
        gpu_memory: needs.gpu_memory.as_ref().map_or(0, |memory| memory.need),
        cpus: capacity.millicpus,
        memory: capacity.memory,
        disk: capacity.disk,
        ports: needs.exposed.iter().map(port).collect(),
        resources: examined.resources.iter().map(resource).collect(),
        outputs: examined.outputs.iter().map(|planned| output(planned).unwrap_or_default()).collect(),
        volumes: names(&needs.volumes),
        kept_volumes: names(&needs.kept_volumes),
        folders: needs.folders.iter().map(|folder| folder.need.name.clone()).collect(),
        trusted_execution: needs.trusted_execution.as_ref().map(|kind| kind.need.clone()),
    }
}

impl<'a> Admission<'a> {
    /// The question about a job whose definition has not come yet.
    pub fn of_stub(plugins: &'a Plugins, submitter: Submitter) -> Self {
        Self { plugins, request: AdmissionRequest::new(submitter, Vec::new()) }
    }

    pub fn of(plugins: &'a Plugins, submitter: Submitter, job: &Job, overrides: Option<&Overrides>) -> Self {
        let datasets = overrides.iter().flat_map(|overrides| &overrides.datasets);
        let datasets = Vec::from_iter(datasets.map(|dataset| Named::new("flashml-dataset", &dataset.name)));
        let mut ops = Vec::from_iter(job.ops.iter().map(|op| op.summary.clone()));
        ops.iter_mut().for_each(|op| op.resources.extend_from_slice(&datasets));
        Self { plugins, request: AdmissionRequest::new(submitter, ops) }
    }

    /// The same question, with other needs for some of the ops, by their positions.
    pub(crate) fn with_ops(mut self, changed: impl IntoIterator<Item = (usize, OpSummary)>) -> Self {
        for (position, summary) in changed {
            if let Some(op) = self.request.ops.get_mut(position) {
                *op = summary;
            }
        }
        self
    }

    /// A digest of the question and of the plugins that it is put to. `None` if the node has none.
    /// An answer holds for as long as this stays the same.
    pub fn fingerprint(&self) -> Option<String> {
        let mut askers = Vec::new();
        for entry in self.plugins.entries() {
            let digest = match &entry.state {
                State::On(plugin) if plugin.is_admission() => Some(&plugin.digest),
                // A component that is lost for now is still the one that its table pins.
                State::Broken(_) if entry.config.admission => entry.config.digest.as_ref(),
                _ => continue,
            };
            askers.push(json!([entry.name, digest, entry.config.settings]));
        }
        (!askers.is_empty()).then(|| digest_of(json!([askers, self.request]).to_string().as_bytes()))
    }

    /// Fails with the first refusal.
    pub async fn ask(&self) -> Result<()> {
        let plugins = self.plugins.admission_plugins().map_err(|(name, failure)| self.undecided(name, failure))?;
        let job = json!(self.request);
        for plugin in plugins {
            let decision = plugin.admit(&job).await.map_err(|failure| self.undecided(&plugin.name, &failure))?;
            if let Decision::Refuse(reason) = decision {
                let message = format!("this node's rule {} refuses the job: {reason}", quote(&plugin.name));
                return Err(Diagnostic::invalid(message, "change the job, or run it on another node"));
            }
        }
        Ok(())
    }

    /// The refusal of a plugin that gave no decision. Its cause may name the operator's servers, so no one else sees it.
    fn undecided(&self, name: &str, failure: &Failure) -> Diagnostic {
        let message = format!("the job is refused, since this node's rule {} could not decide", quote(name));
        if self.request.submitter.owner.kind == OwnerKind::Operator {
            return Diagnostic::from(failure.clone()).context(message);
        }
        tracing::warn!("{message}: {}", failure.message.escape_debug());
        Diagnostic::invalid(message, "try later, or tell the node's operator, whose log has the cause")
    }
}
