//! Puts each job to the operator's rules, which are the node's admission plugins.
//!
//! They are asked before a job is stored, and again before it fetches anything if they or the job have changed since.

use berth_job::admission::{Door, OwnerKind, OwnerSummary, Price, Submitter};
use berth_job::is_address;
use berth_runner::{Admission, Node, Wanted};
use berth_store::Recovery;

use crate::{JobManager, JobRequest, Result};

/// Describes where a job is from. `owner` is that of its terms or of its record.
pub(crate) fn submitter(node: &Node, owner: Option<&str>, door: Door, price: Option<Price>) -> Submitter {
    let name = owner.filter(|owner| *owner != node.key.address());
    let kind = match name {
        // A coordinator does not say whose task it is.
        _ if door == Door::Flashml => OwnerKind::Stranger,
        None => OwnerKind::Operator,
        Some(name) if is_address(name) => OwnerKind::Stranger,
        Some(_) => OwnerKind::User,
    };
    Submitter { owner: OwnerSummary { kind, name: name.map(String::from) }, origin: door, price }
}

/// Asks a question, unless it is the one that was `allowed`. Gives its fingerprint.
pub(crate) async fn ask_if_new(admission: Admission<'_>, allowed: Option<&str>) -> Result<Option<String>> {
    let fingerprint = admission.fingerprint();
    if fingerprint.is_some() && fingerprint.as_deref() != allowed {
        admission.ask().await?;
    }
    Ok(fingerprint)
}

pub(crate) async fn ask_about(node: &Node, request: &JobRequest, recovery: Recovery) -> Result<Option<String>> {
    let JobRequest { job, terms, door, price, overrides, allowed, .. } = request;
    // A submission that is repeated after a lost reply must not be refused while its job runs.
    if node.store.job(request.id.as_str())?.is_some() {
        return Ok(None);
    }
    let submitter = submitter(node, terms.owner.as_deref(), *door, price.clone());
    let admission = match recovery == Recovery::Resume && job.definition.logistics.send.is_some() {
        true => Admission::of_stub(&node.plugins, submitter),
        false => Admission::of(&node.plugins, submitter, job, overrides.as_ref()),
    };
    ask_if_new(admission, allowed.as_deref()).await
}

impl JobManager {
    /// Asks about a job ahead of its submission, for a door that has to fetch something first.
    pub async fn admit(&self, request: &mut JobRequest) -> Result<()> {
        request.allowed = ask_about(&self.node(), request, self.recovery()).await?;
        Ok(())
    }

    /// Whether the rules let the node fetch what a job wants, before it has taken that job.
    pub async fn allows_fetching(&self, request: &JobRequest, wanted: &Wanted) -> bool {
        let node = self.node();
        let admission = || {
            let submitter = submitter(&node, request.terms.owner.as_deref(), request.door, request.price.clone());
            Admission::of(&node.plugins, submitter, &request.job, request.overrides.as_ref())
        };
        admission().ask().await.is_ok() && wanted.is_allowed(admission()).await
    }
}
