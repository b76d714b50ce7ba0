//! Finds the container in which a shell is to open.

use berth_job::quote;
use berth_manager::JobManager;
use berth_runner::RunHandle;

/// Finds the container of `op`, which is an id or a position, or else that of the first running op. The error is worded
/// for the job's owner.
pub(crate) async fn container(
    manager: &JobManager,
    job: &str,
    op: Option<&str>,
) -> Result<(RunHandle, String), String> {
    let run = match manager.active(job) {
        Some(active) => active.runner().await,
        None => None,
    };
    let run = run.ok_or("the job is not running")?;
    let running_ops = run.running_ops();
    let named = running_ops.iter().find(|running| op.is_none_or(|op| running.op_id == op));
    let found = named.or_else(|| running_ops.iter().find(|running| op == Some(&running.op.to_string())));
    let container = found.and_then(|running| running.containers.first()).ok_or_else(|| match op {
        Some(op) => format!("the op {} has no running container", quote(op)),
        None => "the job has no running container yet".into(),
    })?;
    Ok((run, container.clone()))
}
