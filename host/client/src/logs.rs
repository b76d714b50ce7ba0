//! A job's output as every client gives it, and the reading of it from a folder.

use async_trait::async_trait;
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic, quote, suggest};
use berth_store::log::{Chunk, Cursor, Merged};
use berth_store::{Home, LogWindow};

use crate::Result;

/// The part of a job's output that is wanted. The default is all that there is now.
#[derive(Clone, Default)]
pub struct LogQuery {
    /// The id of the one op whose output is wanted.
    pub op: Option<String>,
    /// Whether to go on until the job has ended.
    pub follow: bool,
    /// How many lines before the end to begin.
    pub tail: Option<u64>,
    /// The one attempt that is wanted, from 1: a fleet's delivery of the job, or on a node a run of each op.
    pub attempt: Option<u32>,
}

/// Fails if `wanted` is not among a job's `attempts`. The first may be yet to come.
pub fn check_attempt(job: &str, wanted: Option<u32>, attempts: u32) -> Result<()> {
    let last = attempts.max(1);
    match wanted.filter(|wanted| !(1..=last).contains(wanted)) {
        Some(wanted) => {
            Err(Diagnostic::invalid(format!("job {job} has had no attempt {wanted}"), format!("its last is {last}")))
        }
        None => Ok(()),
    }
}

pub enum LogItem {
    /// A chunk of an op's output. `op` is a position in [`LogStream::op_ids`].
    Output { op: usize, chunk: Chunk },
    /// Something that the reader should know of the log, such as that it begins again.
    Warning(String),
}

#[async_trait]
pub trait LogStream: Send {
    /// The ids of the ops whose output this is.
    fn op_ids(&self) -> &[String];
    /// The next item of the log, or `None` at the end.
    async fn next(&mut self) -> Result<Option<LogItem>>;
}

/// The position and id of the op that `wanted` names, or of all ops if it is `None`.
pub(crate) fn choose_ops<'a>(
    job: &str,
    ops: impl IntoIterator<Item = &'a OpState>,
    wanted: Option<&str>,
) -> Result<Vec<(usize, String)>> {
    let ids: Vec<String> = ops.into_iter().map(|op| op.operation_id.clone()).collect();
    if let Some(unknown) = wanted.filter(|wanted| !ids.iter().any(|id| id == wanted)) {
        return Err(Diagnostic::invalid(format!("job {job} has no op {}", quote(unknown)), suggest(unknown, &ids)));
    }
    Ok(ids.into_iter().enumerate().filter(|(_, id)| wanted.is_none_or(|wanted| wanted == id)).collect())
}

/// The logs of a job's ops, in a folder that is laid out as a node's.
pub(crate) struct FolderLogs {
    pub ids: Vec<String>,
    merged: Merged,
    window: LogWindow,
}

fn unreadable(cause: std::io::Error) -> Diagnostic {
    Diagnostic::new(Code::Storage, format!("the output is incomplete: {cause}")).with_help("check the node's folder")
}

impl FolderLogs {
    pub fn open(home: &Home, job: &str, ops: &[OpState], query: &LogQuery) -> Result<Self> {
        let (positions, ids): (Vec<usize>, _) = choose_ops(job, ops, query.op.as_deref())?.into_iter().unzip();
        let open = || Merged::new(positions.iter().map(|op| Cursor::new(home.log(job, *op), 0)).enumerate());
        let window = LogWindow::new(query.attempt, query.tail, open()).map_err(unreadable)?;
        Ok(Self { ids, merged: open(), window })
    }

    /// The next chunk that is there now.
    pub fn next_now(&mut self) -> Result<Option<LogItem>> {
        while let Some((op, chunk, _)) = self.merged.next_chunk().map_err(unreadable)? {
            if let Some(chunk) = self.window.pass(op, chunk) {
                return Ok(Some(LogItem::Output { op, chunk }));
            }
        }
        Ok(None)
    }
}
