//! Jobs, and the state of their ops.

use std::time::Duration;

use berth_job::JobFacts;
use berth_job::labels::Labels;
use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::database::{from_json, to_json};
use crate::{Result, Store};

/// The door through which a job came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobOrigin {
    /// `berth run`.
    Run,
    /// The daemon's API, and so `berth submit`.
    Api,
    /// A service, whose replica the job is.
    Service,
    /// A job source, such as a fleet's queue.
    Source,
    /// The doctor, whose containers need a job so that a sweep finds them. It is not listed.
    Doctor,
    /// The tunnel to the API, whose containers need a job for the same reason. It is not listed.
    Tunnel,
}

/// What becomes of a job when its process dies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Its containers go on, and the next daemon resumes it.
    Resume,
    /// It has failed, and the next sweep removes its containers.
    Abandon,
}

impl JobOrigin {
    /// Whether the job came from someone with a token, so that a user's limits and a drain bind it.
    pub fn is_from_token_holder(self) -> bool {
        matches!(self, Self::Api | Self::Service)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Api => "api",
            Self::Service => "service",
            Self::Source => "source",
            Self::Doctor => "doctor",
            Self::Tunnel => "tunnel",
        }
    }
}

impl Recovery {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Resume => "resume",
            Self::Abandon => "abandon",
        }
    }
}

impl FromSql for JobOrigin {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let name = value.as_str()?;
        let all = [Self::Run, Self::Api, Self::Service, Self::Source, Self::Doctor, Self::Tunnel];
        all.into_iter().find(|origin| origin.name() == name).ok_or(FromSqlError::InvalidType)
    }
}

impl FromSql for Recovery {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(if value.as_str()? == Self::Resume.name() { Self::Resume } else { Self::Abandon })
    }
}

/// A job's row.
#[derive(Debug, Clone)]
pub struct JobRecord {
    pub flow: FlowState,
    /// The file or URL that the job came from, without credentials.
    pub source: String,
    /// The address of the job's engine. It is empty for a daemon's job that has not started.
    pub engine: String,
    pub origin: JobOrigin,
    pub recovery: Recovery,
    /// A user's name, or a public key in base58. Release 0.1 stored it only for the daemon's jobs.
    pub owner: Option<String>,
    /// Whether the job is the operator's own. Its `owner` is then the node's key.
    pub is_operators: bool,
    pub name: String,
    pub labels: Labels,
    /// When the job was submitted, in Unix milliseconds.
    pub submitted_at: i64,
    pub priority: i32,
    pub timeout: Option<Duration>,
    /// Why the job must stop, if that has been asked for.
    pub ending: Option<EarlyEnd>,
    /// How many daemons in a row have died soon after they resumed the job.
    pub crashes: u32,
    /// Whether the job has ended, and its result is delivered or on offer.
    pub is_finished: bool,
    /// Whether the job's owner has yet to fetch its result.
    pub is_offered: bool,
}

impl JobRecord {
    /// A job with no terms of its own, which is abandoned if its process dies.
    pub fn new(flow: FlowState, origin: JobOrigin, source: &str, engine: &str) -> Self {
        Self {
            name: berth_job::default_name(source, None),
            labels: Labels::new(),
            submitted_at: flow.start_time,
            is_operators: false,
            flow,
            source: source.into(),
            engine: engine.into(),
            origin,
            recovery: Recovery::Abandon,
            owner: None,
            priority: 0,
            timeout: None,
            ending: None,
            crashes: 0,
            is_finished: false,
            is_offered: false,
        }
    }

    pub fn facts(&self) -> JobFacts {
        JobFacts {
            name: self.name.clone(),
            labels: self.labels.clone(),
            source: self.source.clone(),
            owner: self.owner.clone(),
            is_operators: self.is_operators,
            priority: self.priority,
            timeout: self.timeout.map(|timeout| timeout.as_secs_f64()),
            submitted_at: self.submitted_at,
        }
    }

    /// Whose kept volumes and warm caches the job gets. The operator's do not depend on the node's key.
    pub fn data_owner(&self) -> &str {
        self.owner.as_deref().filter(|_| !self.is_operators).unwrap_or(berth_job::OPERATOR)
    }

    /// Whether the job goes on, or will when a daemon next starts.
    pub fn awaits_daemon(&self) -> bool {
        self.recovery == Recovery::Resume && self.flow.outcome.is_none()
    }
}

pub(crate) const RECORD: &str = "SELECT state, source, engine, origin, recovery, owner, priority, timeout_ms,
    coalesce(ending, 'null'), crashes, finished_at IS NOT NULL, is_offered, is_operators, name, labels, start_time
    FROM jobs";

pub(crate) fn record(row: &Row<'_>) -> rusqlite::Result<JobRecord> {
    Ok(JobRecord {
        flow: from_json(row, 0)?,
        source: row.get(1)?,
        engine: row.get(2)?,
        origin: row.get(3)?,
        recovery: row.get(4)?,
        owner: row.get(5)?,
        priority: row.get(6)?,
        timeout: row.get::<_, Option<u64>>(7)?.map(Duration::from_millis),
        ending: from_json(row, 8)?,
        crashes: row.get(9)?,
        is_finished: row.get(10)?,
        is_offered: row.get(11)?,
        is_operators: row.get(12)?,
        name: row.get(13)?,
        labels: from_json(row, 14)?,
        submitted_at: row.get(15)?,
    })
}

const OPS: &str = "SELECT state FROM ops WHERE job = ? ORDER BY position";

pub(crate) fn read_flow(db: &Connection, job: &str) -> rusqlite::Result<Option<FlowState>> {
    db.prepare_cached("SELECT state FROM jobs WHERE id = ?")?.query_one([job], |row| from_json(row, 0)).optional()
}

pub(crate) fn update_flow(db: &Connection, flow: &FlowState) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE jobs SET state = ? WHERE id = ?")?.execute(params![to_json(flow)?, flow.id]).map(drop)
}

fn update_op(db: &Connection, job: &str, position: usize, op: &OpState) -> rusqlite::Result<()> {
    let sql = "UPDATE ops SET state = ? WHERE job = ? AND position = ?";
    db.prepare_cached(sql)?.execute(params![to_json(op)?, job, position]).map(drop)
}

impl Store {
    pub fn save_flow(&self, flow: &FlowState) -> Result<()> {
        self.write(|db| update_flow(db, flow))
    }

    pub fn save_op(&self, job: &str, position: usize, op: &OpState) -> Result<()> {
        self.write(|db| update_op(db, job, position, op))
    }

    /// Changes the state of a job that has not ended and has no runner, with no other change in between.
    pub fn change_job(&self, job: &str, change: impl FnOnce(&mut FlowState, &mut [OpState])) -> Result<()> {
        self.write(|db| {
            let Some(mut flow) = read_flow(db, job)?.filter(|flow| flow.outcome.is_none()) else { return Ok(()) };
            let mut ops: Vec<OpState> =
                db.prepare_cached(OPS)?.query_map([job], |row| from_json(row, 0))?.collect::<Result<_, _>>()?;
            change(&mut flow, &mut ops);
            for (position, op) in ops.iter().enumerate() {
                update_op(db, job, position, op)?;
            }
            update_flow(db, &flow)
        })
    }

    /// Up to two ids that start with `prefix`, in order, which is enough to tell whether it names one job.
    pub fn ids_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        let sql = "SELECT id FROM jobs WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT 2";
        self.rows(sql, [prefix], |row| row.get(0))
    }

    pub fn job(&self, id: &str) -> Result<Option<JobRecord>> {
        Ok(self.rows(&format!("{RECORD} WHERE id = ?"), [id], record)?.pop())
    }

    /// The job whose id is `label` in any case, as a host name has it.
    pub fn job_by_label(&self, label: &str) -> Result<Option<JobRecord>> {
        Ok(self.rows(&format!("{RECORD} WHERE id = ? COLLATE NOCASE"), [label], record)?.pop())
    }

    /// The states of a job's ops. Their results are in files of their own.
    pub fn ops(&self, job: &str) -> Result<Vec<OpState>> {
        self.rows(OPS, [job], |row| from_json(row, 0))
    }

    /// The first of a job's ops that ran and failed, in a list of its own.
    pub fn first_failed_op(&self, job: &str) -> Result<Vec<OpState>> {
        let sql = "SELECT state FROM ops WHERE job = ? AND state ->> 'outcome' IN ('failed', 'expired')
                   ORDER BY position LIMIT 1";
        self.rows(sql, [job], |row| from_json(row, 0))
    }

    pub fn op(&self, job: &str, position: usize) -> Result<Option<OpState>> {
        let sql = "SELECT state FROM ops WHERE job = ? AND position = ?";
        Ok(self.rows(sql, params![job, position], |row| from_json(row, 0))?.pop())
    }

    /// The jobs that may have something on this engine, whether their process lives or not.
    pub fn uncleaned_jobs(&self, engine: &str) -> Result<Vec<String>> {
        self.rows("SELECT id FROM jobs WHERE NOT cleaned AND engine = ?", [engine], |row| row.get(0))
    }

    /// Records that nothing of the job is left on the engine, which frees its network, its GPUs, its reservation and
    /// what it pinned. A job that is not resumed has nothing to deliver, so it is finished too.
    pub fn mark_cleaned(&self, job: &str) -> Result<()> {
        self.end_leases(job, false)
    }

    /// Marks a job as cleaned although a container holds one of its outputs. All that the container mounts stays pinned.
    pub fn mark_partly_cleaned(&self, job: &str) -> Result<()> {
        self.end_leases(job, true)
    }

    fn end_leases(&self, job: &str, is_partly_cleaned: bool) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE networks SET job = NULL WHERE job = ?", [job])?;
            let mounted = ["pins", "volume_users"].into_iter().filter(|_| !is_partly_cleaned);
            for table in ["answers", "gpu_leases", "routes", "ssh_keys"].into_iter().chain(mounted) {
                db.execute(&format!("DELETE FROM {table} WHERE job = ?"), [job])?;
            }
            let sql = "UPDATE jobs SET cleaned = 1, is_partly_cleaned = ?,
                       finished_at = coalesce(finished_at, iif(recovery = 'abandon', ?, NULL)) WHERE id = ?";
            db.execute(sql, params![is_partly_cleaned, now_ms(), job]).map(drop)
        })
    }

    /// Lets the cache evict what a job has pinned, and lets its kept volumes be removed.
    pub fn unpin_all(&self, job: &str) -> Result<()> {
        self.change("DELETE FROM pins WHERE job = ?", [job])?;
        self.change("DELETE FROM volume_users WHERE job = ?", [job])
    }
}
