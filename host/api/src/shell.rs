//! Finds the container in which a shell is to open.

use berth_engine::TerminalSize;
use berth_job::quote;
use berth_manager::JobManager;
use berth_runner::RunHandle;

const MAX_CELLS: u16 = 1000;

/// The terminal size for a client's request. Zero, which a client sends when it does not know, means the default.
pub(crate) fn size(columns: u32, rows: u32) -> TerminalSize {
    let cells =
        |asked: u32, usual| if asked == 0 { usual } else { u16::try_from(asked).unwrap_or(u16::MAX).min(MAX_CELLS) };
    TerminalSize { columns: cells(columns, 80), rows: cells(rows, 24) }
}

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

/// Types Ctrl-C and Ctrl-D, which end most programs. An engine leaves a process running when its client goes.
pub(crate) async fn hang_up(input: &mut (impl tokio::io::AsyncWrite + Unpin)) {
    for key in [b"\x03", b"\x04"] {
        let pause = std::time::Duration::from_millis(100);
        tokio::join!(
            tokio::time::timeout(pause, tokio::io::AsyncWriteExt::write_all(input, key)),
            tokio::time::sleep(pause)
        )
        .0
        .ok();
    }
}
