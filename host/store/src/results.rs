//! An op's results, in a JSON file beside its log. They may be megabytes, so they are kept out of the op's row.
//!
//! Invariant: the file is written whole before the op's end is stored, and counts only once the op has ended.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::Path;

use berth_job::results::Extracted;
use berth_job::state::OpState;
use rusqlite::Transaction;
use rusqlite_migration::{HookError, HookResult};
use serde::Serialize;

use crate::{Home, Result, StoreError, create_private_dir};

pub type Results = BTreeMap<String, Extracted>;

/// Writes the file at `path` whole, in place of any that is there.
pub fn write(path: &Path, results: &impl Serialize) -> io::Result<()> {
    replace(path, |output| Ok(serde_json::to_writer(output, results)?))
}

/// Adds results to the file at `path`, which has none of their names. What it has is copied, and never held in memory.
pub fn extend(path: &Path, more: &Results) -> io::Result<()> {
    const EMPTY: &str = "{}";
    let mut old = File::open(path)?;
    if old.metadata()?.len() <= EMPTY.len() as u64 {
        return write(path, more);
    }
    replace(path, |output| {
        output.write_all(b"{")?;
        for (name, value) in more {
            write!(output, "{}:{},", serde_json::to_string(name)?, serde_json::to_string(value)?)?;
        }
        old.seek(SeekFrom::Start(1))?;
        io::copy(&mut old, output).map(drop)
    })
}

fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut output = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    fill(&mut output)?;
    let file = output.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

impl Home {
    /// The file of an op's results. `None` if it has none, or has not ended.
    pub fn open_results(&self, job: &str, position: usize, op: &OpState) -> Result<Option<File>> {
        let path = self.results(job, position);
        match op.outcome.map(|_| File::open(&path)).transpose() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map_err(StoreError::io(&path)),
        }
    }

    pub fn read_results(&self, job: &str, position: usize, op: &OpState) -> Result<Option<Results>> {
        let read = |file| serde_json::from_reader(BufReader::new(file)).map_err(io::Error::from);
        let results = self.open_results(job, position, op)?.map(read).transpose();
        results.map_err(StoreError::io(&self.results(job, position)))
    }

    /// Puts each op's results into its state, for a caller that shows them all.
    pub fn load_results(&self, job: &str, ops: &mut [OpState]) -> Result<()> {
        for (position, op) in ops.iter_mut().enumerate().filter(|(_, op)| op.results.is_none()) {
            op.results = self.read_results(job, position, op)?;
        }
        Ok(())
    }

    /// The size of an op's results, which is 0 if it has none.
    pub fn results_bytes(&self, job: &str, position: usize) -> u64 {
        self.results(job, position).metadata().map_or(0, |file| file.len())
    }
}

/// The part of the migration to format 2 that SQL cannot do. Format 1 has an op's results in its row.
pub(crate) fn move_out_of_rows(db: &Transaction<'_>, home: &Home) -> HookResult {
    let mut query =
        db.prepare("SELECT job, position, state -> 'results' FROM ops WHERE state -> 'results' IS NOT NULL")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let (job, position, text): (String, usize, String) = row.try_into()?;
        let path = home.results(&job, position);
        let moved =
            create_private_dir(&home.job(&job)).and_then(|()| write(&path, &serde_json::from_str::<Results>(&text)?));
        moved.map_err(|cause| HookError::Hook(format!("cannot write {}: {cause}", path.display())))?;
    }
    db.execute("UPDATE ops SET state = json_remove(state, '$.results') WHERE state -> 'results' IS NOT NULL", [])?;
    Ok(())
}
