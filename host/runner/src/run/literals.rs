//! The values of literals in a running job, and the names behind them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use berth_job::definition::Op;
use berth_job::endpoint;
use berth_job::expand::{ExpandError, Found, expand};
use berth_job::literal::{Global, OpPath, Target};
use berth_job::results::Extracted;
use berth_sandbox::{Exposed, OpInput};
use berth_store::results::Results;
use serde_json::Value;

use super::context::Run;

/// The results files that one op's literals have needed, by op, so that each is read once.
type LoadedResults = RefCell<HashMap<usize, Option<Results>>>;

impl Run {
    /// The op as its plugin is to see it, and its `args`, with the literals as they stand now.
    pub(super) fn input_of(&self, op: &Op) -> Result<(Arc<OpInput>, Value), String> {
        let loaded = LoadedResults::default();
        let args = Value::Object(
            expand(&op.args, &|target| self.look_up(target, &loaded)).map_err(|cause| cause.to_string())?,
        );
        let global = self.options.secrets.fill_global(&self.job.definition.global);
        let global = global.ok_or_else(|| ExpandError::TooLarge.to_string())?;
        let input = OpInput {
            type_name: op.type_name.clone().unwrap_or_default(),
            id: op.id.clone(),
            args: args.to_string(),
            global: Value::Object(global).to_string(),
            job_id: Some(self.id.clone()),
            unresolved: Vec::new(),
        };
        Ok((Arc::new(input), args))
    }

    fn look_up(&self, target: Target<'_>, loaded: &LoadedResults) -> Option<Found> {
        let definition = &self.job.definition;
        let (id, path) = match target {
            Target::Global(Global::Job) => return Some(Found::Text(self.id.clone())),
            Target::Global(Global::Host) => return Some(Found::Text(self.node.key.address())),
            Target::Global(Global::Project) => return Some(Found::Text(self.options.owner.clone())),
            Target::Global(Global::Domain) => return Some(Found::Text(self.options.site.domain.clone())),
            Target::Variable(name) => return definition.variables.get(name).cloned().map(Found::Text),
            Target::Secret(name) => return self.options.secrets.expose(name).map(|value| Found::Text(value.into())),
            Target::Op { id, path } => (id, OpPath::parse(path)?),
        };
        let index = definition.op_index(id)?;
        let checked = self.job.ops.get(index)?;
        let url_id = match path {
            OpPath::Host => return Some(Found::Text(self.host_name(index))),
            OpPath::Result { name, within } => return self.result(index, name, within, loaded),
            OpPath::Endpoint(ports) => {
                self.url_id(index, *checked.exposed.iter().find(|it| it.ports.to_string() == ports)?)
            }
            OpPath::DeploymentEndpoint => self.deployment_url_id(index).filter(|_| checked.may_expose())?,
        };
        Some(Found::Text(self.options.site.host(&url_id)))
    }

    /// The host name of the op's first container, on the job's network.
    pub(super) fn host_name(&self, op: usize) -> String {
        berth_store::first_container(&self.id, op)
    }

    pub(super) fn url_id(&self, op: usize, Exposed { ports, private }: Exposed) -> String {
        if private {
            endpoint::private_id(&self.options.url_secret, op, ports)
        } else {
            endpoint::public_id(&self.id, op, ports)
        }
    }

    pub(super) fn deployment_url_id(&self, op: usize) -> Option<String> {
        let definition = &self.job.definition;
        Some(endpoint::deployment_id(
            definition.deployment_id.as_ref()?,
            &self.options.owner,
            &definition.ops.get(op)?.id,
        ))
    }

    fn result(&self, op: usize, name: &str, within: Option<&str>, loaded: &LoadedResults) -> Option<Found> {
        let read = || self.node.home.read_results(&self.id, op, &self.state.op(op)?).ok()?;
        let mut loaded = loaded.borrow_mut();
        match loaded.entry(op).or_insert_with(read).as_ref()?.get(name)? {
            Extracted::Matches(matches) => {
                let position = within.map(str::parse::<usize>).transpose().ok()?;
                let chosen = position.map_or(Some(&matches[..]), |position| matches.get(position..=position))?;
                Some(Found::Matches(chosen.iter().map(|found| found.clone().unwrap_or_default()).collect()))
            }
            Extracted::Set(fields) => {
                let pointer = within.map(|keys| format!("/{}", keys.replace('.', "/"))).unwrap_or_default();
                Some(match Value::from(fields.clone()).pointer(&pointer)? {
                    Value::String(text) => Found::Text(text.clone()),
                    other => Found::Matches(vec![other.to_string()]),
                })
            }
            Extracted::Failed(_) => None,
        }
    }
}
