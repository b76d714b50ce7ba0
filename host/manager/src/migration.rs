//! The part of the migration to format 2 that needs the plugins and the key of the stored definitions.
//!
//! Format 1 stored nothing of what a queued job needs, and let a confidential job ask for its definition only when its
//! turn had come.

use berth_job::state::Status;
use berth_runner::{JobNeeds, Node, check_stored};
use serde::de::IgnoredAny;

use crate::Result;
use crate::request::StoredRequest;

/// Stores what each queued job needs, where that is missing. A job that is damaged is left for its driver to report.
pub(crate) async fn complete_queued_jobs(node: &Node) -> Result<()> {
    let store = &node.store;
    for entry in store.line::<IgnoredAny>(true, usize::MAX)?.into_iter().filter(|entry| entry.needs.is_none()) {
        let Ok(request) = StoredRequest::load(store, &entry.id) else { continue };
        if request.logistics.send.is_some() && store.op(&entry.id, 0)?.is_none() {
            store.change_job(&entry.id, |flow, _| {
                flow.status = Status::WaitingForJobDefinition;
                flow.start_time = berth_job::units::now_ms();
                flow.wait_for("its definition".into());
            })?;
        } else if let Ok(job) = check_stored(&request.definition, &node.plugins).await {
            store.set_needs(&entry.id, &serde_json::json!(JobNeeds::of(&job)))?;
        }
    }
    Ok(())
}
