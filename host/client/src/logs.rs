//! A job's output as every client gives it, and the reading of it from a folder.

use async_trait::async_trait;
use berth_job::state::OpState;
use berth_job::{Code, Diagnostic, quote, suggest};
use berth_store::Home;
use berth_store::log::{Chunk, Cursor, Merged};

use crate::Result;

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
}

impl FolderLogs {
    pub fn open(home: &Home, job: &str, ops: &[OpState], wanted: Option<&str>) -> Result<Self> {
        let (positions, ids): (Vec<usize>, _) = choose_ops(job, ops, wanted)?.into_iter().unzip();
        let cursors = positions.into_iter().map(|op| Cursor::new(home.log(job, op), 0));
        Ok(Self { ids, merged: Merged::new(cursors.enumerate()) })
    }

    /// The next chunk that is there now.
    pub fn next_now(&mut self) -> Result<Option<LogItem>> {
        let unreadable = |cause| {
            Diagnostic::new(Code::Storage, format!("the output is incomplete: {cause}"))
                .with_help("check the node's folder")
        };
        Ok(self.merged.next_chunk().map_err(unreadable)?.map(|(op, chunk, _)| LogItem::Output { op, chunk }))
    }
}
