//! The values of literals in a running job.

use berth_job::endpoint;
use berth_job::expand::Found;
use berth_job::literal::{Global, OpPath, Target};
use berth_job::results::Extracted;

use super::shared::Run;
use crate::locked;

const DOMAIN: &str = "localhost";

impl Run {
    pub(super) fn look_up(&self, target: Target<'_>) -> Option<Found> {
        let definition = &self.job.definition;
        let (id, path) = match target {
            Target::Global(Global::Job) => return Some(Found::Text(self.id.clone())),
            // The node owns the jobs that it is given directly.
            Target::Global(Global::Host | Global::Project) => return Some(Found::Text(self.node.address.clone())),
            Target::Global(Global::Domain) => return Some(Found::Text(DOMAIN.into())),
            Target::Variable(name) => return definition.variables.get(name).cloned().map(Found::Text),
            Target::Op { id, path } => (id, OpPath::parse(path)?),
        };
        let index = definition.op_index(id)?;
        let exposed = &self.job.ops.get(index)?.exposed;
        let url_id = match path {
            OpPath::Host => return Some(Found::Text(format!("{}-{index}", self.id))),
            OpPath::Result { name, index: position } => return self.result(index, name, position),
            OpPath::Endpoint(ports) => match exposed.iter().find(|exposed| exposed.ports.to_string() == ports)? {
                exposed if exposed.private => endpoint::private_id(&self.secret, index, exposed.ports),
                exposed => endpoint::public_id(&self.id, index, exposed.ports),
            },
            OpPath::DeploymentEndpoint => {
                let deployment = definition.deployment_id.as_ref().filter(|_| !exposed.is_empty())?;
                endpoint::deployment_id(deployment, &self.node.address, id)
            }
        };
        Some(Found::Text(format!("{url_id}.{DOMAIN}")))
    }

    fn result(&self, op: usize, name: &str, position: Option<usize>) -> Option<Found> {
        let ops = locked(&self.ops);
        let Extracted::Matches(matches) = ops.get(op)?.results.as_ref()?.get(name)? else { return None };
        let chosen = position.map_or(Some(&matches[..]), |position| matches.get(position..=position))?;
        Some(Found::Matches(chosen.iter().map(|found| found.clone().unwrap_or_default()).collect()))
    }
}
