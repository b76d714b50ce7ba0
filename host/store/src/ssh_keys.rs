//! The keys that open a shell in a job. They go when the job is cleaned up.

use berth_job::ssh::{self, SshKey};
use rusqlite::{Connection, params};

use crate::{Result, Store};

const UNEXPIRED: &str = "(expires_at IS NULL OR expires_at > ?2)";

/// The lines of a job's unexpired keys, each with its expiry.
fn keys(db: &Connection, job: &str, now: i64) -> rusqlite::Result<Vec<(String, Option<i64>)>> {
    let sql = format!("SELECT line, expires_at FROM ssh_keys WHERE job = ?1 AND {UNEXPIRED} ORDER BY rowid");
    db.prepare_cached(&sql)?.query_map(params![job, now], |row| row.try_into())?.collect()
}

/// Adds a key, or returns `false` if the job has no room for it.
/// A key that it has already gets the new comment and expiry.
fn insert(db: &Connection, job: &str, key: &SshKey, expires_at: Option<i64>, now: i64) -> rusqlite::Result<bool> {
    db.execute(&format!("DELETE FROM ssh_keys WHERE job = ?1 AND NOT {UNEXPIRED}"), params![job, now])?;
    let mut others = db.prepare_cached("SELECT line FROM ssh_keys WHERE job = ? AND blob != ?")?;
    let others: Vec<String> = others.query_map(params![job, key.blob], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let fits = ssh::fit(others.iter().chain([&key.line]).map(String::as_str));
    if fits {
        db.execute(
            "INSERT OR REPLACE INTO ssh_keys (job, blob, line, expires_at) VALUES (?, ?, ?, ?)",
            params![job, key.blob, key.line, expires_at],
        )?;
    }
    Ok(fits)
}

pub(crate) fn insert_keys(db: &Connection, job: &str, keys: &[SshKey]) -> rusqlite::Result<()> {
    keys.iter().try_for_each(|key| insert(db, job, key, None, 0).map(drop))
}

impl Store {
    /// Adds a key to a job, for `user` if a user asks. Returns `false` if the job has no room for it.
    pub fn authorize_key(
        &self,
        job: &str,
        key: &SshKey,
        user: Option<&str>,
        expires_at: Option<i64>,
        now: i64,
    ) -> Result<bool> {
        self.write_durably(|db| {
            let is_added = insert(db, job, key, expires_at, now)?;
            let sql = "UPDATE ssh_keys SET added_by = ? WHERE job = ? AND blob = ? AND ?";
            db.execute(sql, params![user, job, key.blob, is_added]).map(|_| is_added)
        })
    }

    pub fn revoke_key(&self, job: &str, key: &SshKey) -> Result<()> {
        self.change_durably("DELETE FROM ssh_keys WHERE job = ? AND blob = ?", params![job, key.blob]).map(drop)
    }

    /// The lines of a job's unexpired keys, each with its expiry.
    pub fn ssh_keys(&self, job: &str, now: i64) -> Result<Vec<(String, Option<i64>)>> {
        self.read(|db| keys(db, job, now))
    }

    pub fn jobs_opened_by(&self, blob: &[u8], now: i64) -> Result<Vec<String>> {
        self.rows(&format!("SELECT job FROM ssh_keys WHERE blob = ?1 AND {UNEXPIRED}"), params![blob, now], |row| {
            row.get(0)
        })
    }
}
