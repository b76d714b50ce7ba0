//! A job's way through the queue: its request, its place in line, and what it holds once it has started.

use berth_job::Capacity;
use berth_job::ssh::SshKey;
use berth_job::state::{EarlyEnd, FlowState, JobPhase, OpState, Status};
use berth_job::units::now_ms;
use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::database::{from_json, to_json};
use crate::gpus::insert_leases;
use crate::jobs::{RECORD, read_flow, record, update_flow};
use crate::seal::Seal;
use crate::services::insert_replica;
use crate::ssh_keys::insert_keys;
use crate::uploads::insert_upload;
use crate::{GpuGrant, JobOrigin, JobRecord, JobUpload, ReplicaOf, Result, Store};

/// The longest timeout that is stored: a number that SQLite and JavaScript both hold exactly.
const MAX_TIMEOUT_MS: u128 = 1 << 52;
const IN_LINE: &str = "phase IN ('queued', 'waiting')";

/// What a job's definition brings to the store.
#[derive(Default)]
pub struct StoredDefinition<'a> {
    pub ops: &'a [OpState],
    /// What the job needs in order to start, which only the scheduler reads.
    pub needs: Option<Value>,
    /// What it takes to start or resume the job. It is stored encrypted, and only for a job that outlives its process.
    pub request: Option<String>,
    pub ssh_keys: &'a [SshKey],
    pub upload: Option<&'a JobUpload>,
    pub replica: Option<&'a ReplicaOf>,
}

/// A job that has its definition and has not started.
#[derive(Debug, Clone)]
pub struct LineEntry<T> {
    pub id: String,
    pub priority: i32,
    /// Counts up in the order of submission.
    pub sequence: i64,
    pub needs: Option<T>,
    pub waiting_for: Option<String>,
    pub owner: Option<String>,
    pub origin: JobOrigin,
}

/// What a job holds of the machine from its start until it is cleaned up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub capacity: Capacity,
    /// The most processes in all of the job's containers together.
    pub processes: u64,
    /// Set if the job started while an earlier one waited.
    pub passing: Option<Passing>,
}

/// Where in the line a job was when it passed others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passing {
    pub priority: i32,
    pub sequence: i64,
    /// The sequence number of the newest job that it passed.
    pub newest_waiter: i64,
}

/// All that a job gets when it starts.
pub struct Admission<'a> {
    pub job: &'a str,
    pub engine: &'a str,
    pub reservation: Reservation,
    pub gpus: &'a GpuGrant,
    /// The name and digest of each plugin, so that a resumed job has the same ones.
    pub plugins: &'a [(String, String)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AdmissionOutcome {
    Admitted,
    /// The job has ended meanwhile.
    Gone,
    /// Another process has started a job meanwhile, so the decision must be made again.
    Outdated,
}

fn label(job: &str) -> String {
    format!("definition of job {job}")
}

fn insert_definition(
    db: &Connection,
    job: &str,
    definition: &StoredDefinition<'_>,
    sealed: Option<&[u8]>,
) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO ops (job, position, state) VALUES (?, ?, ?)")?;
    for (position, op) in definition.ops.iter().enumerate() {
        insert.execute(params![job, position, to_json(op)?])?;
    }
    if let Some(sealed) = sealed {
        db.execute("INSERT OR REPLACE INTO requests VALUES (?, ?)", params![job, sealed])?;
    }
    definition.upload.map_or(Ok(()), |upload| insert_upload(db, job, upload))?;
    definition.replica.map_or(Ok(()), |replica| insert_replica(db, job, replica))?;
    insert_keys(db, job, definition.ssh_keys)
}

impl Store {
    fn seal_request(&self, job: &str, definition: &StoredDefinition<'_>) -> Result<Option<Vec<u8>>> {
        definition.request.as_ref().map(|request| self.seal("")?.close(&label(job), request.as_bytes())).transpose()
    }

    /// Stores a job, or returns `false` if the id is taken. A job with a request is on the disk when this returns.
    /// For any other the caller holds the job's lock already, or a sweep would take it for abandoned.
    pub fn add_job(&self, job: &JobRecord, definition: &StoredDefinition<'_>) -> Result<bool> {
        let id = &job.flow.id;
        let sealed = self.seal_request(id, definition)?;
        let add = |db: &Connection| {
            let sql = "INSERT OR IGNORE INTO jobs
                       (id, recovery, origin, owner, source, engine, priority, timeout_ms, start_time, state, needs,
                        is_operators, name, labels, words)
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
            let values = params![
                id,
                job.recovery.name(),
                job.origin.name(),
                job.owner,
                job.source,
                job.engine,
                job.priority,
                job.timeout.and_then(|timeout| u64::try_from(timeout.as_millis().min(MAX_TIMEOUT_MS)).ok()),
                job.submitted_at,
                to_json(&job.flow)?,
                definition.needs.as_ref().map(Value::to_string),
                job.is_operators,
                job.name,
                to_json(&job.labels)?,
                crate::search::words(&job.name, &job.source, &job.labels),
            ];
            if db.prepare_cached(sql)?.execute(values)? == 0 {
                return Ok(false);
            }
            insert_definition(db, id, definition, sealed.as_deref()).map(|()| true)
        };
        if sealed.is_some() { self.write_durably(add) } else { self.write(add) }
    }

    /// Gives a job that awaits its definition the real one, and queues it. Gives `false` if it awaits none.
    pub fn define_job(&self, id: &str, definition: &StoredDefinition<'_>) -> Result<bool> {
        let sealed = self.seal_request(id, definition)?;
        self.write_durably(|db| {
            let Some(mut flow) = read_flow(db, id)?.filter(FlowState::awaits_definition) else { return Ok(false) };
            flow.status = Status::Init;
            flow.enter(JobPhase::Queued);
            update_flow(db, &flow)?;
            db.execute(
                "UPDATE jobs SET needs = ? WHERE id = ?",
                params![definition.needs.as_ref().map(Value::to_string), id],
            )?;
            insert_definition(db, id, definition, sealed.as_deref()).map(|()| true)
        })
    }

    /// The request that was stored for a job, if one was.
    pub fn request_of(&self, job: &str) -> Result<Option<String>> {
        let sealed: Option<Vec<u8>> =
            self.rows("SELECT sealed FROM requests WHERE job = ?", [job], |row| row.get(0))?.pop();
        sealed.map(|sealed| Seal::for_reading(&self.home)?.open(&label(job), &sealed)).transpose()
    }

    /// The first `limit` jobs that could start next, in the order in which they should. `from_api` chooses between the
    /// daemon's queue, which may be long, and all other jobs.
    pub fn line<T: DeserializeOwned>(&self, from_api: bool, limit: usize) -> Result<Vec<LineEntry<T>>> {
        let sql = format!(
            "SELECT id, priority, rowid, coalesce(needs, 'null'), state ->> 'waitingFor', owner, origin FROM jobs
             WHERE {IN_LINE} AND (origin = 'api') = ? AND ending IS NULL AND state ->> 'status' = 'init'
             ORDER BY priority DESC, rowid LIMIT ?"
        );
        self.rows(&sql, params![from_api, i64::try_from(limit).unwrap_or(-1)], |row| {
            Ok(LineEntry {
                id: row.get(0)?,
                priority: row.get(1)?,
                sequence: row.get(2)?,
                needs: from_json(row, 3)?,
                waiting_for: row.get(4)?,
                owner: row.get(5)?,
                origin: row.get(6)?,
            })
        })
    }

    pub fn set_priority(&self, job: &str, priority: i32) -> Result<()> {
        self.change("UPDATE jobs SET priority = ? WHERE id = ?", params![priority, job])
    }

    /// Stores the needs of a job that has none yet.
    pub fn set_needs(&self, job: &str, needs: &Value) -> Result<()> {
        self.change("UPDATE jobs SET needs = ? WHERE id = ?", params![needs.to_string(), job])
    }

    /// How many of the daemon's jobs are queued, and how many are waiting.
    pub fn count_unstarted(&self) -> Result<(usize, usize)> {
        let sql = format!(
            "SELECT count(*) FILTER (WHERE phase = 'queued'), count(*) FILTER (WHERE phase = 'waiting') FROM jobs
             INDEXED BY jobs_in_line WHERE {IN_LINE} AND recovery = 'resume'"
        );
        self.read(|db| db.prepare_cached(&sql)?.query_one([], |row| row.try_into()))
    }

    /// Records what each of these jobs waits for. `None` is a slot. A job that has left the line is passed over.
    pub fn save_waits(&self, waits: &[(String, Option<String>)]) -> Result<()> {
        self.write(|db| {
            for (job, reason) in waits {
                let Some(mut flow) = read_flow(db, job)?.filter(FlowState::is_unstarted) else { continue };
                match reason {
                    Some(reason) => flow.wait_for(reason.clone()),
                    None => flow.enter(JobPhase::Queued),
                }
                update_flow(db, &flow)?;
            }
            Ok(())
        })
    }

    /// The jobs that hold a reservation, each with its engine.
    pub fn reservations(&self) -> Result<Vec<(String, String, Reservation)>> {
        let sql = "SELECT id, engine, reservation FROM jobs WHERE NOT cleaned AND reservation IS NOT NULL";
        self.rows(sql, [], |row| Ok((row.get(0)?, row.get(1)?, from_json(row, 2)?)))
    }

    pub fn reservation_of(&self, job: &str) -> Result<Option<Reservation>> {
        let sql = "SELECT reservation FROM jobs WHERE id = ? AND reservation IS NOT NULL";
        Ok(self.rows(sql, [job], |row| from_json(row, 0))?.pop())
    }

    /// Starts a job's time, and gives it what it is to hold. `is_known` tells whether the decision took a job that
    /// holds something into account.
    pub fn admit_job(&self, admission: &Admission<'_>, is_known: impl Fn(&str) -> bool) -> Result<AdmissionOutcome> {
        let Admission { job, engine, reservation, gpus, plugins } = *admission;
        self.write(|db| {
            if read_flow(db, job)?.is_none_or(|flow| !flow.is_unstarted()) {
                return Ok(AdmissionOutcome::Gone);
            }
            let sql = "SELECT id FROM jobs WHERE NOT cleaned AND reservation IS NOT NULL UNION ALL SELECT job FROM gpu_leases";
            for holder in db.prepare_cached(sql)?.query_map([], |row| row.get::<_, String>(0))? {
                if !is_known(&holder?) {
                    return Ok(AdmissionOutcome::Outdated);
                }
            }
            let flow = FlowState::started(job.into(), now_ms());
            let sql = "UPDATE jobs SET state = ?, engine = ?, reservation = ? WHERE id = ?";
            db.prepare_cached(sql)?.execute(params![to_json(&flow)?, engine, to_json(&reservation)?, job])?;
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO job_plugins VALUES (?, ?, ?)")?;
            for (name, digest) in plugins {
                insert.execute([job, name, digest])?;
            }
            insert_leases(db, job, gpus).map(|()| AdmissionOutcome::Admitted)
        })
    }

    /// Records that a job must stop. The first cause stands.
    pub fn request_end(&self, job: &str, cause: EarlyEnd) -> Result<()> {
        let sql = "UPDATE jobs SET ending = coalesce(ending, ?) WHERE id = ?";
        self.write_durably(|db| db.execute(sql, params![to_json(&cause)?, job]).map(drop))
    }

    /// Records a stop of a job that is delivering its outputs, which leaves them one more try.
    pub fn request_last_try(&self, job: &str) -> Result<()> {
        self.write_durably(|db| db.execute("UPDATE jobs SET has_last_try = 1 WHERE id = ?", [job]).map(drop))
    }

    pub fn has_last_try(&self, job: &str) -> Result<bool> {
        Ok(self.rows("SELECT has_last_try FROM jobs WHERE id = ?", [job], |row| row.get(0))?.contains(&true))
    }

    /// Stores the last state of a job that has ended. Retention counts from the first call.
    pub fn finish_job(&self, flow: &FlowState, is_offered: bool) -> Result<()> {
        let sql = "UPDATE jobs SET state = ?, is_offered = ?, finished_at = coalesce(finished_at, ?) WHERE id = ?";
        self.write(|db| db.execute(sql, params![to_json(flow)?, is_offered, flow.end_time, flow.id]).map(drop))
    }

    /// The jobs that a daemon must attend to when it starts. It finds those that only wait their turn in the line.
    pub fn jobs_to_resume(&self) -> Result<Vec<JobRecord>> {
        let sql = format!(
            "{RECORD} WHERE recovery = 'resume' AND finished_at IS NULL
             AND (state ->> 'status' != 'init' OR ending IS NOT NULL OR origin != 'api') ORDER BY crashes, rowid"
        );
        self.rows(&sql, [], record)
    }

    pub fn set_crashes(&self, job: &str, crashes: u32) -> Result<()> {
        self.change("UPDATE jobs SET crashes = ? WHERE id = ?", params![crashes, job])
    }

    /// Gives up a daemon's job, so that a sweep removes what is left of it.
    pub fn abandon_job(&self, job: &str, engine: &str) -> Result<()> {
        let sql = "UPDATE jobs SET recovery = 'abandon', engine = iif(engine = '', ?, engine) WHERE id = ?";
        self.change(sql, [engine, job])
    }

    /// The name and digest of each plugin that the job began with.
    pub fn plugins_of(&self, job: &str) -> Result<Vec<(String, String)>> {
        self.rows("SELECT name, digest FROM job_plugins WHERE job = ?", [job], |row| row.try_into())
    }

    /// The digests of the plugins of jobs that may be resumed.
    pub fn pinned_digests(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT digest FROM job_plugins WHERE job IN (SELECT id FROM jobs WHERE NOT cleaned
            UNION SELECT id FROM jobs WHERE recovery = 'resume' AND finished_at IS NULL)";
        self.rows(sql, [], |row| row.get(0))
    }
}
