//! Jobs and the state of their ops.

use berth_job::state::{FlowState, OpState};
use rusqlite::{Row, params};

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
}

fn record(row: &Row<'_>) -> rusqlite::Result<JobRecord> {
    Ok(JobRecord { flow: from_json(row, 0)?, source: row.get(1)? })
}

impl Store {
    /// The caller holds the job's lock already, or a sweep would take the job for abandoned.
    pub fn add_job(&self, job: &NewJob<'_>) -> Result<()> {
        let id = &job.flow.id;
        self.write(|db| {
            db.execute(
                "INSERT INTO jobs (id, owner, source, engine, start_time, state) VALUES (?, 'foreground', ?, ?, ?, ?)",
                params![id, job.source, job.engine, job.flow.start_time, to_json(job.flow)?],
            )?;
            for (position, op) in job.ops.iter().enumerate() {
                db.prepare_cached("INSERT INTO ops VALUES (?, ?, ?)")?.execute(params![id, position, to_json(op)?])?;
            }
            for (name, digest) in job.plugins {
                db.execute("INSERT INTO job_plugins VALUES (?, ?, ?)", params![id, name, digest])?;
            }
            Ok(())
        })
    }

    pub fn save_flow(&self, flow: &FlowState) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE jobs SET state = ? WHERE id = ?", params![to_json(flow)?, flow.id]).map(drop)
        })
    }

    pub fn save_op(&self, job: &str, position: usize, op: &OpState) -> Result<()> {
        let sql = "UPDATE ops SET state = ? WHERE job = ? AND position = ?";
        self.write(|db| db.prepare_cached(sql)?.execute(params![to_json(op)?, job, position]).map(drop))
    }

    /// Newest first.
    pub fn recent_jobs(&self, most: u32) -> Result<Vec<JobRecord>> {
        self.rows("SELECT state, source FROM jobs ORDER BY start_time DESC, rowid DESC LIMIT ?", [most], record)
    }

    /// Up to two jobs, which is enough to tell whether the prefix names one.
    pub fn jobs_starting_with(&self, prefix: &str) -> Result<Vec<JobRecord>> {
        self.rows("SELECT state, source FROM jobs WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", [prefix], record)
    }

    pub fn job(&self, id: &str) -> Result<Option<JobRecord>> {
        Ok(self.rows("SELECT state, source FROM jobs WHERE id = ?", [id], record)?.pop())
    }

    pub fn ops(&self, job: &str) -> Result<Vec<OpState>> {
        self.rows("SELECT state FROM ops WHERE job = ? ORDER BY position", [job], |row| from_json(row, 0))
    }

    /// Foreground jobs that may have something on this engine, whether their process lives or not.
    pub fn uncleaned_jobs(&self, engine: &str) -> Result<Vec<String>> {
        self.rows("SELECT id FROM jobs WHERE NOT cleaned AND engine = ? AND owner = 'foreground'", [engine], |row| {
            row.get(0)
        })
    }

    /// Records that nothing of the job is left on the engine, which frees its network, its GPUs and what it pinned.
    pub fn mark_cleaned(&self, job: &str) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE networks SET job = NULL WHERE job = ?", [job])?;
            for table in ["pins", "gpu_leases", "routes"] {
                db.execute(&format!("DELETE FROM {table} WHERE job = ?"), [job])?;
            }
            db.execute("UPDATE jobs SET cleaned = 1 WHERE id = ?", [job]).map(drop)
        })
    }
}
