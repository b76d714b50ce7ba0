//! The daemon's queue: its jobs, with what it takes to start or resume each.

use berth_job::ssh::SshKey;
use berth_job::state::{EarlyEnd, FlowState, OpState};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use crate::database::{from_json, to_json};
use crate::jobs::{insert_job, insert_ops, insert_plugins, update_flow};
use crate::seal::Seal;
use crate::ssh_keys::insert_keys;
use crate::{NewJob, Result, Store};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Queued,
    /// It waits for its real definition.
    Awaiting,
    Running,
    /// It has ended, and its result is being sent.
    Delivering,
    /// It has ended, and its owner has not fetched the result yet.
    Offering,
    Done,
}

#[derive(Debug, Clone)]
pub struct Order {
    pub job: String,
    /// A public key in base58.
    pub owner: String,
    pub stage: Stage,
    pub timeout_ms: Option<u64>,
    /// Why it must stop, if that has been asked for.
    pub ending: Option<EarlyEnd>,
}

/// What a definition brings with it.
pub struct Defined<'a> {
    /// Stored encrypted.
    pub content: &'a str,
    pub ssh_keys: &'a [SshKey],
}

const ORDER: &str = "SELECT job, owner, stage, timeout_ms, coalesce(ending, 'null') FROM orders";

fn order(row: &Row<'_>) -> rusqlite::Result<Order> {
    let (stage, ending) = (from_json(row, 2)?, from_json(row, 4)?);
    Ok(Order { job: row.get(0)?, owner: row.get(1)?, stage, timeout_ms: row.get(3)?, ending })
}

fn label(job: &str) -> String {
    format!("definition of job {job}")
}

impl Store {
    /// It is on the disk when this returns. `false` if the id is taken.
    pub fn enqueue(
        &self,
        job: &NewJob<'_>,
        owner: &str,
        timeout_ms: Option<u64>,
        defined: &Defined<'_>,
    ) -> Result<bool> {
        let id = &job.flow.id;
        let sealed = self.seal("")?.close(&label(id), defined.content.as_bytes())?;
        self.write_durably(|db| {
            if db.prepare_cached("SELECT 1 FROM jobs WHERE id = ?")?.exists([id])? {
                return Ok(false);
            }
            insert_job(db, job, "daemon")?;
            let values = params![id, owner, to_json(&Stage::Queued)?, timeout_ms, sealed];
            db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, NULL, NULL, ?)", values)?;
            insert_keys(db, id, defined.ssh_keys).map(|()| true)
        })
    }

    /// Takes a job from the queue, on this engine and with these plugins.
    pub fn begin_order(
        &self,
        flow: &FlowState,
        stage: Stage,
        engine: &str,
        plugins: &[(String, String)],
    ) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE orders SET stage = ? WHERE job = ?", [&to_json(&stage)?, &flow.id])?;
            db.execute("UPDATE jobs SET engine = ? WHERE id = ?", [engine, &flow.id])?;
            update_flow(db, flow).and_then(|()| insert_plugins(db, &flow.id, plugins))
        })
    }

    /// Gives a job that awaits its definition the real one. `false` if it awaits none.
    pub fn define_order(&self, flow: &FlowState, ops: &[OpState], defined: &Defined<'_>) -> Result<bool> {
        let id = &flow.id;
        let sealed = self.seal("")?.close(&label(id), defined.content.as_bytes())?;
        self.write_durably(|db| {
            let values = params![to_json(&Stage::Running)?, sealed, id, to_json(&Stage::Awaiting)?];
            if db.execute("UPDATE orders SET stage = ?, sealed = ? WHERE job = ? AND stage = ?", values)? == 0 {
                return Ok(false);
            }
            db.execute("DELETE FROM ops WHERE job = ?", [id])?;
            insert_ops(db, id, ops).and_then(|()| insert_keys(db, id, defined.ssh_keys))?;
            update_flow(db, flow).map(|()| true)
        })
    }

    /// For a job that has ended. Retention counts from the first call.
    pub fn settle_order(&self, flow: &FlowState, stage: Stage) -> Result<()> {
        self.write(|db| {
            let sql = "UPDATE orders SET stage = ?, ended_at = coalesce(ended_at, ?) WHERE job = ?";
            db.execute(sql, params![to_json(&stage)?, flow.end_time, flow.id]).and_then(|_| update_flow(db, flow))
        })
    }

    /// The first cause stands.
    pub fn end_order(&self, job: &str, cause: EarlyEnd) -> Result<()> {
        let sql = "UPDATE orders SET ending = coalesce(ending, ?) WHERE job = ?";
        self.write_durably(|db| db.execute(sql, params![to_json(&cause)?, job]).map(drop))
    }

    pub fn order(&self, job: &str) -> Result<Option<Order>> {
        Ok(self.rows(&format!("{ORDER} WHERE job = ?"), [job], order)?.pop())
    }

    /// Oldest first.
    pub fn orders_in(&self, stage: Stage, most: usize) -> Result<Vec<Order>> {
        let values = params![serde_json::json!(stage).to_string(), i64::try_from(most).unwrap_or(-1)];
        self.rows(&format!("{ORDER} WHERE stage = ? ORDER BY rowid LIMIT ?"), values, order)
    }

    pub fn count_orders(&self, stage: Stage) -> Result<usize> {
        self.with(|db| {
            db.query_one("SELECT count(*) FROM orders WHERE stage = ?", [to_json(&stage)?], |row| row.get(0))
        })
    }

    pub fn last_order_end(&self) -> Result<Option<i64>> {
        self.with(|db| {
            db.query_one("SELECT max(ended_at) FROM orders WHERE ended_at IS NOT NULL", [], |row| row.get(0))
        })
    }

    pub fn order_content(&self, job: &str) -> Result<String> {
        let sealed: Vec<u8> =
            self.with(|db| db.query_one("SELECT sealed FROM orders WHERE job = ?", [job], |row| row.get(0)))?;
        Seal::for_reading(&self.home)?.open(&label(job), &sealed)
    }

    /// Each plugin's name and digest.
    pub fn plugins_of(&self, job: &str) -> Result<Vec<(String, String)>> {
        self.rows("SELECT name, digest FROM job_plugins WHERE job = ?", [job], |row| row.try_into())
    }

    /// The digests of the plugins of jobs that may be resumed.
    pub fn pinned_digests(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT digest FROM job_plugins WHERE job IN (SELECT id FROM jobs WHERE NOT cleaned)";
        self.rows(sql, [], |row| row.get(0))
    }

    /// Some of the jobs that ended before `time`; and of those that are not among the last `count` to end, unless they
    /// ended after `lately` or their result is still on offer.
    pub fn outdated_orders(&self, time: i64, count: Option<u32>, lately: i64) -> Result<Vec<String>> {
        let sql = "SELECT job FROM orders JOIN jobs ON id = job WHERE cleaned AND stage != ?3
                   AND (stage != ?4 OR ended_at < ?1) AND ended_at < max(?1, min(?5, coalesce(
                       (SELECT ended_at + 1 FROM orders WHERE ended_at IS NOT NULL AND ?2 IS NOT NULL
                        ORDER BY ended_at DESC LIMIT 1 OFFSET coalesce(?2, 0)), 0))) LIMIT 200";
        let [delivering, offering] = [Stage::Delivering, Stage::Offering].map(|it| serde_json::json!(it).to_string());
        self.rows(sql, params![time, count, delivering, offering, lately], |row| row.get(0))
    }

    pub fn forget_jobs(&self, jobs: &[String]) -> Result<()> {
        self.write(|db| jobs.iter().try_for_each(|job| db.execute("DELETE FROM jobs WHERE id = ?", [job]).map(drop)))
    }
}
