//! Rented machines, and the profiles that they are made from. Every change is on the disk when it returns.

use rusqlite::{Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database::{from_json, to_json};
use crate::seal::Seal;
use crate::{Result, Store};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Provisioning,
    Running,
    Stopping,
    Stopped,
    Resuming,
    Terminating,
    Terminated,
}

#[derive(Debug, Clone)]
pub struct WorkerRow<T> {
    pub id: String,
    pub name: String,
    pub state: WorkerState,
    /// Whether the worker is to be terminated, whatever is being done with it.
    pub is_terminate_requested: bool,
    pub is_attached: bool,
    pub last_activity_at: i64,
    pub facts: T,
}

const WORKER: &str = "SELECT id, name, state, is_doomed, is_attached, last_activity_at, facts FROM workers";

impl WorkerState {
    pub fn may_become(self, next: Self) -> bool {
        use WorkerState::{Provisioning, Resuming, Running, Stopped, Stopping, Terminated, Terminating};
        matches!(
            (self, next),
            (_, Terminating)
                | (Provisioning | Resuming | Stopped, Running)
                | (Running | Resuming, Stopping)
                | (Running | Stopping, Stopped)
                | (Stopped, Resuming)
                | (Terminating, Terminated)
        )
    }
}

impl std::fmt::Display for WorkerState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

fn worker<T: DeserializeOwned>(row: &Row<'_>) -> rusqlite::Result<WorkerRow<T>> {
    Ok(WorkerRow {
        id: row.get(0)?,
        name: row.get(1)?,
        state: from_json(row, 2)?,
        is_terminate_requested: row.get(3)?,
        is_attached: row.get(4)?,
        last_activity_at: row.get(5)?,
        facts: from_json(row, 6)?,
    })
}

fn label(id: &str) -> String {
    format!("secrets of worker {id}")
}

impl Store {
    /// Stores a profile. Returns `false` if the name is taken.
    pub fn add_profile(&self, name: &str, profile: &impl Serialize) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO worker_profiles VALUES (?, ?)";
        self.write_durably(|db| db.execute(sql, [name, &to_json(profile)?])).map(|rows| rows > 0)
    }

    pub fn profiles<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.rows("SELECT profile FROM worker_profiles ORDER BY name", [], |row| from_json(row, 0))
    }

    pub fn remove_profile(&self, name: &str) -> Result<()> {
        self.change_durably("DELETE FROM worker_profiles WHERE name = ?", [name]).map(drop)
    }

    /// Stores a worker, with its secrets encrypted. Returns `false` if the name or the id is taken.
    pub fn add_worker(&self, row: &WorkerRow<impl Serialize>, secrets: &str) -> Result<bool> {
        let sealed = self.seal("")?.close(&label(&row.id), secrets.as_bytes())?;
        self.write_durably(|db| {
            let state = to_json(&row.state)?;
            let facts = to_json(&row.facts)?;
            let values = params![row.id, row.name, state, row.last_activity_at, facts, sealed];
            db.execute("INSERT OR IGNORE INTO workers VALUES (?, ?, ?, 0, 0, ?, ?, ?)", values).map(|rows| rows > 0)
        })
    }

    /// Stores a worker's state and facts. Only a running worker stays attached.
    pub fn save_worker(&self, row: &WorkerRow<impl Serialize>) -> Result<()> {
        let sql = "UPDATE workers SET state = ?, facts = ?, is_attached = is_attached AND ?,
                   sealed = iif(?, NULL, sealed) WHERE id = ?";
        let is_running = row.state == WorkerState::Running;
        let is_over = row.state == WorkerState::Terminated;
        self.write_durably(|db| {
            db.execute(sql, params![to_json(&row.state)?, to_json(&row.facts)?, is_running, is_over, row.id]).map(drop)
        })
    }

    /// Every worker, oldest first.
    pub fn workers<T: DeserializeOwned>(&self) -> Result<Vec<WorkerRow<T>>> {
        self.rows(&format!("{WORKER} ORDER BY rowid"), [], worker)
    }

    pub fn worker<T: DeserializeOwned>(&self, id: &str) -> Result<Option<WorkerRow<T>>> {
        Ok(self.rows(&format!("{WORKER} WHERE id = ?"), [id], worker)?.pop())
    }

    /// A worker's secrets, decrypted. `None` once it is terminated.
    pub fn worker_secrets(&self, id: &str) -> Result<Option<String>> {
        let sealed = self.rows("SELECT sealed FROM workers WHERE id = ?", [id], |row| row.get(0))?.pop().flatten();
        sealed.map(|sealed: Vec<u8>| Seal::for_reading(&self.home)?.open(&label(id), &sealed)).transpose()
    }

    /// Attaches a worker, and detaches every other.
    /// With no id, or that of a worker that is not running, none is attached.
    pub fn attach_worker(&self, id: Option<&str>) -> Result<()> {
        let sql = "UPDATE workers SET is_attached = (id IS ?1 AND state = ?2) WHERE is_attached OR id IS ?1";
        self.write_durably(|db| db.execute(sql, params![id, to_json(&WorkerState::Running)?]).map(drop))
    }

    /// Records a worker's last activity.
    /// A later stored time stays, unless it is in the future because the clock was set back.
    pub fn touch_worker(&self, id: &str, time: i64) -> Result<()> {
        let sql = "UPDATE workers SET last_activity_at = max(min(last_activity_at, ?), ?) WHERE id = ?";
        self.change_durably(sql, params![berth_job::units::now_ms(), time, id]).map(drop)
    }

    pub fn doom_worker(&self, id: &str) -> Result<()> {
        self.change_durably("UPDATE workers SET is_doomed = 1 WHERE id = ?", [id]).map(drop)
    }

    /// Removes a worker's row, after an attempt that is known to have made nothing.
    pub fn forget_worker(&self, id: &str) -> Result<()> {
        self.change_durably("DELETE FROM workers WHERE id = ?", [id]).map(drop)
    }
}
