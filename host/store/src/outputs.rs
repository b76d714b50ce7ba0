//! The outputs whose files are on the node, and what each owner keeps there.

use berth_job::output::OutputState;
use rusqlite::{Row, params};

use crate::retention::REMOVABLE;
use crate::{Result, Store};

/// A job's owner, as kept data names it.
const OWNER: &str = "iif(is_operators, 'operator', coalesce(owner, ''))";

/// The SQL condition for a job of a stranger.
pub(crate) const IS_STRANGERS: &str = "(NOT is_operators AND length(owner) >= 32 AND owner NOT LIKE '% (former)'
    AND owner NOT IN (SELECT name FROM users))";

/// Names one output: the position of its op in the job, and its own in the op.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutputId {
    pub job: String,
    pub op: usize,
    pub position: usize,
}

#[derive(Debug, Clone)]
pub struct StoredOutput {
    pub id: OutputId,
    pub bytes: u64,
    /// Whether its destination has it, so that the node's files are only a copy.
    pub is_published: bool,
    /// The ended container that holds its files, if the node has no copy of them.
    pub container: Option<String>,
    /// When its job finished, or 0.
    pub finished_at: i64,
}

fn output(row: &Row<'_>) -> rusqlite::Result<StoredOutput> {
    let (job, op, position, bytes, is_published, container, finished_at) = row.try_into()?;
    Ok(StoredOutput { id: OutputId { job, op, position }, bytes, is_published, container, finished_at })
}

fn select(condition: &str) -> String {
    format!(
        "SELECT job, op, position, bytes, is_published, container, coalesce(finished_at, 0)
        FROM outputs CROSS JOIN jobs ON id = job WHERE {condition} ORDER BY finished_at, job, op, position"
    )
}

impl Store {
    /// Records an output that the node has the only copy of. `container` holds it, unless its folder does.
    pub fn save_output(&self, id: &OutputId, bytes: u64, container: Option<&str>) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?, 0, ?)";
        self.change(sql, params![id.job, id.op, id.position, bytes, container])
    }

    pub fn resize_output(&self, id: &OutputId, bytes: u64) -> Result<()> {
        let sql = "UPDATE outputs SET bytes = ? WHERE job = ? AND op = ? AND position = ?";
        self.change(sql, params![bytes, id.job, id.op, id.position])
    }

    pub fn mark_output_published(&self, id: &OutputId) -> Result<()> {
        let sql = "UPDATE outputs SET is_published = 1 WHERE job = ? AND op = ? AND position = ?";
        self.change(sql, params![id.job, id.op, id.position])
    }

    /// The ids of the containers that hold outputs: those of one job, or of all.
    pub fn held_containers(&self, job: Option<&str>) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT container FROM outputs WHERE container IS NOT NULL AND (?1 IS NULL OR job = ?1)";
        self.rows(sql, [job], |row| row.get(0))
    }

    /// The jobs on an engine whose clean-up has spared a container that held an output.
    pub fn partly_cleaned_jobs(&self, engine: &str) -> Result<Vec<String>> {
        self.rows("SELECT id FROM jobs WHERE is_partly_cleaned AND engine = ?", [engine], |row| row.get(0))
    }

    pub fn is_partly_cleaned(&self, job: &str, engine: &str) -> Result<bool> {
        Ok(self.partly_cleaned_jobs(engine)?.iter().any(|other| other == job))
    }

    /// Changes what the state of an ended op says of one of its outputs.
    pub fn change_output(&self, id: &OutputId, change: impl FnOnce(&mut OutputState)) -> Result<()> {
        let Some(mut op) = self.op(&id.job, id.op)? else { return Ok(()) };
        let Some(output) = op.outputs.get_mut(id.position) else { return Ok(()) };
        change(output);
        self.save_op(&id.job, id.op, &op)
    }

    pub fn forget_output(&self, id: &OutputId) -> Result<()> {
        let sql = "DELETE FROM outputs WHERE job = ? AND op = ? AND position = ?";
        self.change(sql, params![id.job, id.op, id.position])
    }

    pub fn outputs_of_job(&self, job: &str) -> Result<Vec<StoredOutput>> {
        self.rows(&select("job = ?"), [job], output)
    }

    /// The outputs of one owner, or of all, that the node has the only copy of.
    pub fn kept_outputs(&self, owner: Option<&str>) -> Result<Vec<StoredOutput>> {
        self.rows(&select(&format!("NOT is_published AND (?1 IS NULL OR {OWNER} = ?1)")), [owner], output)
    }

    /// The outputs of finished jobs that may be evicted: those that are published, and those of strangers.
    pub fn evictable_outputs(&self) -> Result<Vec<StoredOutput>> {
        self.rows(&select(&format!("{REMOVABLE} AND (is_published OR {IS_STRANGERS})")), [], output)
    }

    /// The bytes that an owner keeps on the node: kept volumes as they were last measured, and outputs. A running
    /// job's newest and held ones are left out, since their containers may still count.
    pub fn kept_bytes(&self, owner: &str) -> Result<u64> {
        let volumes = self.kept_volumes(Some(owner))?.into_iter().filter(|volume| !volume.is_cache);
        let is_older =
            "op != (SELECT op FROM outputs AS newest WHERE newest.job = jobs.id ORDER BY rowid DESC LIMIT 1)";
        let condition = format!("NOT is_published AND {OWNER} = ? AND (cleaned OR container IS NULL AND {is_older})");
        let outputs = self.rows(&select(&condition), [owner], output)?.into_iter();
        Ok(volumes.map(|it| it.bytes).chain(outputs.map(|it| it.bytes)).fold(0, u64::saturating_add))
    }

    /// The jobs that are not resumed, and that had outputs to deliver when they were last heard of.
    pub fn foreground_jobs_in_delivery(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM jobs WHERE outcome IS NULL AND recovery = 'abandon' AND cleaned";
        self.rows(sql, [], |row| row.get(0))
    }
}
