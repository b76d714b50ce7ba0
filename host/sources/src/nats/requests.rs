//! Answers the requests that a fleet's clients send to this node, and judges whether it fits a job.

use berth_fleet::{JobClass, NodeAnswer, NodeRequest};

use super::pulls::Pulls;
use crate::source::NodeSnapshot;

/// Why this node takes no job of the class, whatever is free. It leaves out what the manager checks.
pub(super) fn unmet_need(class: &JobClass, NodeSnapshot { node, report, .. }: &NodeSnapshot) -> Option<String> {
    if let Some(pool) = class.pool.as_ref().filter(|pool| !node.config.work.pools.contains(pool)) {
        return Some(format!("the job needs the pool {pool}, and this node is not in it"));
    }
    if !class.nodes.is_empty() && !class.nodes.contains(node.store.node_id()) {
        return Some("the job's secrets were sealed before this node joined; stop it, and submit it again".into());
    }
    if class.wants.has_gpus() && report.gpus.is_empty() {
        return Some("the job needs a GPU, and this node has none that works".into());
    }
    class.wants.unmet_by(node, |plugin| report.has_withdrawn(plugin))
}

pub(super) async fn answer(request: &[u8], snapshot: &NodeSnapshot, pulls: &Pulls) -> NodeAnswer {
    let manager = &snapshot.manager;
    let mut pull = None;
    let refusal = match serde_json::from_slice(request) {
        Err(_) => Some("this node's Berth does not know what is asked; upgrade it".into()),
        Ok(NodeRequest::Status) => None,
        Ok(NodeRequest::Drain { deadline }) => {
            tracing::info!(user = "the fleet", ?deadline, "asked to drain");
            manager.drain(deadline);
            None
        }
        Ok(NodeRequest::CancelDrain) => {
            tracing::info!(user = "the fleet", "asked to cancel the drain");
            manager.cancel_drain().err().map(|error| error.message)
        }
        Ok(NodeRequest::Pull { id, spec }) => {
            let state = pulls.follow(&id, &spec, &snapshot.node).await;
            pull = state.as_ref().ok().cloned();
            state.err().map(|error| error.to_string())
        }
        Ok(NodeRequest::Fit(class)) => match unmet_need(&class, snapshot) {
            None if manager.is_draining() => Some("no job starts, since this node is draining".into()),
            None => manager.check_needs(&class.wants.needs()).await.err().map(|error| error.message),
            unmet => unmet,
        },
    };
    NodeAnswer { is_draining: manager.is_draining(), running: manager.count_unfinished().unwrap_or(0), refusal, pull }
}
