//! A file of JSON values, one to a line, that is only ever added to: a job's history, or its samples of usage.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use berth_job::state::{FlowState, OpState};
use berth_job::timeline::{self, TimelineSpan};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Appends a value as a line, unless the file is `max_bytes` long.
/// It is one write, so that a reader never sees half a line for good.
pub fn append(path: &Path, value: &impl Serialize, max_bytes: u64) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    if file.metadata()?.len() >= max_bytes {
        return Ok(());
    }
    file.write_all(&[serde_json::to_vec(value)?, b"\n".into()].concat())
}

/// Reads such a file's values in order. It holds the file open only while there is more to read.
pub struct Reader {
    path: PathBuf,
    offset: u64,
    file: Option<BufReader<File>>,
}

impl Reader {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0, file: None }
    }

    /// The next value, or `None` if there is no more now. A line that a full disk has spoilt is passed over.
    pub fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        let open = || File::open(&self.path).and_then(|mut file| file.seek(SeekFrom::Start(self.offset)).map(|_| file));
        let mut file = self.file.take().or_else(|| open().ok().map(BufReader::new))?;
        loop {
            let mut line = Vec::new();
            self.offset += file.read_until(b'\n', &mut line).ok().filter(|_| line.ends_with(b"\n"))? as u64;
            if let Ok(value) = serde_json::from_slice(&line) {
                self.file = Some(file);
                return Some(value);
            }
        }
    }
}

impl crate::Home {
    pub fn timeline(&self, flow: &FlowState, ops: &[OpState]) -> Vec<TimelineSpan> {
        let mut reader = Reader::new(self.history(&flow.id));
        let ids = ops.iter().map(|op| &*op.operation_id);
        let mut stretches = timeline::of(std::iter::from_fn(|| reader.read()), &ids.collect::<Vec<_>>(), flow.end_time);
        // The history has an op's end from when the node learnt of it, which may be long after.
        for stretch in &mut stretches {
            let op = ops.iter().find(|op| Some(&op.operation_id) == stretch.op.as_ref());
            if let Some(end) = op.and_then(|op| op.end_time).filter(|end| *end >= stretch.start) {
                stretch.end = stretch.end.map(|history_entry| history_entry.min(end));
            }
        }
        stretches
    }
}
