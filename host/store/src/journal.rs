//! What jobs are about to create, written down first so that it can be found after a crash.

use rusqlite::params;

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
    /// The container's name on the engine.
    pub container: String,
    pub exit_code: Option<i32>,
}

impl Store {
    /// The entry for what the plugin calls `name`, which is added if it is new.
    pub fn journal_container(&self, attempt: Attempt<'_>, name: &str) -> Result<JournalEntry> {
        let Attempt { job, op, number } = attempt;
        self.write(|db| {
            let count = "SELECT count(*) FROM journal WHERE job = ? AND op = ? AND attempt = ?";
            // The first container has the name that `%%ops.ID.host%%` promises.
            let container = match db.query_one(count, params![job, op, number], |row| row.get::<_, u32>(0))? {
                0 => format!("{job}-{op}"),
                earlier => format!("{job}-{op}-{earlier}"),
            };
            db.execute(
                "INSERT OR IGNORE INTO journal VALUES (?, ?, ?, ?, ?, NULL)",
                params![job, op, number, name, container],
            )?;
            db.query_one(
                "SELECT container, exit_code FROM journal WHERE job = ? AND op = ? AND attempt = ? AND name = ?",
                params![job, op, number, name],
                |row| Ok(JournalEntry { container: row.get(0)?, exit_code: row.get(1)? }),
            )
        })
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
