//! What jobs are about to create, written down first so that it can be found after a crash.

use berth_job::schedule::Turn;
use berth_job::state::OpState;
use rusqlite::{Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{from_json, to_json};
use crate::{Result, Store};

/// One run of one op. Calling a plugin again keeps the attempt.
#[derive(Debug, Clone, Copy)]
pub struct Attempt<'a> {
    pub job: &'a str,
    pub op: usize,
    pub number: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JournalEntry {
    /// What the plugin calls it.
    pub name: String,
    /// The container's name on the engine.
    pub container: String,
    pub ordinal: u32,
    pub is_started: bool,
    pub restarts: u32,
    pub exit_code: Option<i32>,
}

const ENTRIES: &str = "SELECT name, container, ordinal, is_started, restarts, exit_code FROM journal WHERE job = ? AND op = ? AND attempt = ?";

/// The name of an op's first container, which is the one that `%%ops.ID.host%%` promises.
pub fn first_container(job: &str, op: usize) -> String {
    format!("{job}-{op}")
}

fn entry(row: &Row<'_>) -> rusqlite::Result<JournalEntry> {
    let (name, container, ordinal, is_started, restarts, exit_code) = row.try_into()?;
    Ok(JournalEntry { name, container, ordinal, is_started, restarts, exit_code })
}

impl Store {
    /// The entry for what the plugin calls `name`, which is added if it is new.
    pub fn journal_container(&self, attempt: Attempt<'_>, name: &str) -> Result<JournalEntry> {
        let Attempt { job, op, number } = attempt;
        self.write(|db| {
            let count = "SELECT count(*) FROM journal WHERE job = ? AND op = ? AND attempt = ?";
            let earlier: u32 = db.query_one(count, params![job, op, number], |row| row.get(0))?;
            let first = first_container(job, op);
            let container = if earlier == 0 { first } else { format!("{first}-{earlier}") };
            db.execute(
                "INSERT OR IGNORE INTO journal (job, op, attempt, name, container, ordinal) VALUES (?, ?, ?, ?, ?, ?)",
                params![job, op, number, name, container, earlier + 1],
            )?;
            db.query_one(&format!("{ENTRIES} AND name = ?"), params![job, op, number, name], entry)
        })
    }

    /// The attempt's containers that were started, and whose end has not been recorded.
    pub fn unfinished_containers(&self, Attempt { job, op, number }: Attempt<'_>) -> Result<Vec<JournalEntry>> {
        self.rows(&format!("{ENTRIES} AND is_started AND exit_code IS NULL"), params![job, op, number], entry)
    }

    /// Records a container's start.
    /// It is on the disk before the container starts, so that not even a power cut has it run twice.
    pub fn journal_start(&self, attempt: Attempt<'_>, name: &str, restarts: u32) -> Result<()> {
        let sql =
            "UPDATE journal SET is_started = 1, restarts = ? WHERE job = ? AND op = ? AND attempt = ? AND name = ?";
        self.change_durably(sql, params![restarts, attempt.job, attempt.op, attempt.number, name]).map(drop)
    }

    /// Stores ops' turns.
    /// An op that begins another attempt comes with its fresh state, and forgets what the last one kept.
    pub fn save_turns(&self, job: &str, turns: &[(usize, Turn, Option<OpState>)]) -> Result<()> {
        let sql = "UPDATE ops SET turn = ?1, state = coalesce(?2, state), kept = iif(?2 IS NULL, kept, NULL)
                   WHERE job = ?3 AND position = ?4";
        self.write(|db| {
            turns.iter().try_for_each(|(op, turn, fresh)| {
                let values = params![to_json(turn)?, fresh.as_ref().map(to_json).transpose()?, job, op];
                db.prepare_cached(sql)?.execute(values).map(drop)
            })
        })
    }

    pub fn turns(&self, job: &str) -> Result<Vec<(usize, Turn)>> {
        let sql = "SELECT position, turn FROM ops WHERE job = ? AND turn IS NOT NULL";
        self.rows(sql, [job], |row| Ok((row.get(0)?, from_json(row, 1)?)))
    }

    /// The most times that one of a job's ops has been started.
    pub fn attempts(&self, job: &str) -> Result<u32> {
        Ok(self.turns(job)?.iter().map(|(_, turn)| turn.attempts).max().unwrap_or(0))
    }

    pub fn save_resume_state(&self, job: &str, op: usize, state: &impl Serialize) -> Result<()> {
        let sql = "UPDATE ops SET kept = ? WHERE job = ? AND position = ?";
        self.write(|db| db.prepare_cached(sql)?.execute(params![to_json(state)?, job, op]).map(drop))
    }

    pub fn resume_state<T: DeserializeOwned>(&self, job: &str, op: usize) -> Result<Option<T>> {
        let sql = "SELECT kept FROM ops WHERE job = ? AND position = ? AND kept IS NOT NULL";
        Ok(self.rows(sql, params![job, op], |row| from_json(row, 0))?.pop())
    }

    pub fn journal_exit(&self, attempt: Attempt<'_>, name: &str, exit_code: i32) -> Result<()> {
        self.change(
            "UPDATE journal SET exit_code = ? WHERE job = ? AND op = ? AND attempt = ? AND name = ?",
            params![exit_code, attempt.job, attempt.op, attempt.number, name],
        )
    }

    pub fn journal_volume(&self, job: &str, volume: &str) -> Result<()> {
        self.change("INSERT OR IGNORE INTO job_volumes VALUES (?, ?)", [job, volume])
    }

    pub fn journalled_volumes(&self, job: &str) -> Result<Vec<String>> {
        self.rows("SELECT volume FROM job_volumes WHERE job = ?", [job], |row| row.get(0))
    }
}
