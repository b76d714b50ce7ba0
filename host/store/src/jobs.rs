//! Jobs and the state of their ops.

use berth_job::state::{FlowState, OpState};
use rusqlite::{Connection, Row, params};

use crate::database::{from_json, to_json};
use crate::{Result, Store};

pub struct NewJob<'a> {
    pub flow: &'a FlowState,
    pub ops: &'a [OpState],
    /// The file or URL that it came from, without credentials.
    pub source: &'a str,
    pub engine: &'a str,
    /// The name and digest of each plugin that it uses.
    pub plugins: &'a [(String, String)],
}

#[derive(Debug, Clone)]
pub struct JobRecord {
    pub flow: FlowState,
    pub source: String,
    pub engine: String,
    /// Such a job is not dead while its process is.
    pub is_daemons: bool,
}

const RECORD: &str = "SELECT state, source, engine, owner = 'daemon' FROM jobs";

fn record(row: &Row<'_>) -> rusqlite::Result<JobRecord> {
    Ok(JobRecord { flow: from_json(row, 0)?, source: row.get(1)?, engine: row.get(2)?, is_daemons: row.get(3)? })
}

pub(crate) fn insert_job(db: &Connection, job: &NewJob<'_>, owner: &str) -> rusqlite::Result<()> {
    db.execute(
        "INSERT INTO jobs (id, owner, source, engine, start_time, state) VALUES (?, ?, ?, ?, ?, ?)",
        params![job.flow.id, owner, job.source, job.engine, job.flow.start_time, to_json(job.flow)?],
    )?;
    insert_ops(db, &job.flow.id, job.ops).and_then(|()| insert_plugins(db, &job.flow.id, job.plugins))
}

pub(crate) fn insert_ops(db: &Connection, job: &str, ops: &[OpState]) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO ops (job, position, state) VALUES (?, ?, ?)")?;
    ops.iter().enumerate().try_for_each(|(position, op)| insert.execute(params![job, position, to_json(op)?]).map(drop))
}

pub(crate) fn insert_plugins(db: &Connection, job: &str, plugins: &[(String, String)]) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO job_plugins VALUES (?, ?, ?)")?;
    plugins.iter().try_for_each(|(name, digest)| insert.execute([job, name, digest]).map(drop))
}

pub(crate) fn update_flow(db: &Connection, flow: &FlowState) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE jobs SET state = ? WHERE id = ?")?.execute(params![to_json(flow)?, flow.id]).map(drop)
}

impl Store {
    /// The caller holds the job's lock already, or a sweep would take the job for abandoned.
    pub fn add_job(&self, job: &NewJob<'_>) -> Result<()> {
        self.write(|db| insert_job(db, job, "foreground"))
    }

    pub fn save_flow(&self, flow: &FlowState) -> Result<()> {
        self.write(|db| update_flow(db, flow))
    }

    pub fn save_op(&self, job: &str, position: usize, op: &OpState) -> Result<()> {
        let sql = "UPDATE ops SET state = ? WHERE job = ? AND position = ?";
        self.write(|db| db.prepare_cached(sql)?.execute(params![to_json(op)?, job, position]).map(drop))
    }

    /// Newest first. With `before`, those that came before that job.
    pub fn recent_jobs(&self, most: u32, before: Option<&str>) -> Result<Vec<JobRecord>> {
        let order = "ORDER BY start_time DESC, rowid DESC LIMIT ?";
        let earlier = "WHERE (start_time, rowid) < (SELECT start_time, rowid FROM jobs WHERE id = ?)";
        match before {
            Some(before) => self.rows(&format!("{RECORD} {earlier} {order}"), params![before, most], record),
            None => self.rows(&format!("{RECORD} {order}"), [most], record),
        }
    }

    /// Up to two jobs, which is enough to tell whether the prefix names one.
    pub fn jobs_starting_with(&self, prefix: &str) -> Result<Vec<JobRecord>> {
        self.rows(&format!("{RECORD} WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2"), [prefix], record)
    }

    pub fn job(&self, id: &str) -> Result<Option<JobRecord>> {
        Ok(self.rows(&format!("{RECORD} WHERE id = ?"), [id], record)?.pop())
    }

    pub fn ops(&self, job: &str) -> Result<Vec<OpState>> {
        self.rows("SELECT state FROM ops WHERE job = ? ORDER BY position", [job], |row| from_json(row, 0))
    }

    /// Jobs that may have something on this engine, whether their process lives or not. A queued job has no engine yet.
    pub fn uncleaned_jobs(&self, engine: &str) -> Result<Vec<String>> {
        self.rows("SELECT id FROM jobs WHERE NOT cleaned AND engine = ?", [engine], |row| row.get(0))
    }

    /// Records that nothing of the job is left on the engine, which frees its network, its GPUs and what it pinned.
    pub fn mark_cleaned(&self, job: &str) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE networks SET job = NULL WHERE job = ?", [job])?;
            for table in ["pins", "gpu_leases", "routes", "ssh_keys"] {
                db.execute(&format!("DELETE FROM {table} WHERE job = ?"), [job])?;
            }
            db.execute("UPDATE jobs SET cleaned = 1 WHERE id = ?", [job]).map(drop)
        })
    }
}
