//! What a revision's replicas are made from.

use berth_job::Diagnostic;
use berth_manager::PassedSecrets;
use berth_runner::{Job, Node, check_stored};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;

/// A job's definition and its secrets. It is stored encrypted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Template {
    pub definition: Value,
    pub secrets: PassedSecrets,
}

/// Reads a revision's job, and checks it with the plugins that the node has now.
pub(crate) async fn job_of(node: &Node, service: &str, revision: u32) -> Result<(Job, PassedSecrets)> {
    let stored = node.store.template_of(service, revision)?.and_then(|text| serde_json::from_str(&text).ok());
    let damaged = || Diagnostic::invalid("the revision's stored definition is damaged", "deploy it again");
    let Template { definition, secrets } = stored.ok_or_else(damaged)?;
    let job = check_stored(&definition, &node.plugins).await;
    Ok((job.map_err(|errors| Diagnostic::invalid(errors.join("; "), "mend its file, and deploy that"))?, secrets))
}
