//! The answers that an op's plugin has had, so that it gets the same ones when its `run` is called again after a crash.
//!
//! A row is not synced by itself. It reaches the disk no later than the start of any container that follows from it.

use rusqlite::params;

use crate::seal::Seal;
use crate::{Attempt, Result, Store};

/// What a row takes beside its answer.
const ROW_BYTES: u64 = 128;

fn label(job: &str) -> String {
    format!("an answer of job {job}")
}

impl Store {
    /// The answer to the call with this digest when it was made for the time `number`, counted from 0.
    pub fn answer(&self, attempt: Attempt<'_>, call: &[u8], number: u64) -> Result<Option<String>> {
        let sql =
            "SELECT last, sealed FROM answers WHERE job = ? AND op = ? AND attempt = ? AND call = ? AND first <= ?
                   ORDER BY first DESC LIMIT 1";
        let values = params![attempt.job, attempt.op, attempt.number, call, number];
        let row: Option<(u64, Vec<u8>)> = self.rows(sql, values, |row| row.try_into())?.pop();
        let sealed = row.filter(|(last, _)| *last >= number).map(|(_, sealed)| sealed);
        sealed.map(|sealed| Seal::for_reading(&self.home)?.open(&label(attempt.job), &sealed)).transpose()
    }

    /// Records an answer, and gives the bytes that it takes.
    pub fn add_answer(&self, attempt: Attempt<'_>, call: &[u8], number: u64, answer: &str) -> Result<u64> {
        let sealed = Seal::for_writing(&self.home)?.close(&label(attempt.job), answer.as_bytes())?;
        let values = params![attempt.job, attempt.op, attempt.number, call, number, sealed];
        self.change("INSERT INTO answers VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)", values)?;
        Ok(ROW_BYTES + sealed.len() as u64)
    }

    /// Records that the answer which a call got for the time `first` has stayed the same up to the time `last`.
    pub fn repeat_answer(&self, attempt: Attempt<'_>, call: &[u8], first: u64, last: u64) -> Result<()> {
        let sql = "UPDATE answers SET last = ? WHERE job = ? AND op = ? AND attempt = ? AND call = ? AND first = ?";
        self.change(sql, params![last, attempt.job, attempt.op, attempt.number, call, first])
    }

    /// The bytes that all of a job's answers take.
    pub fn answer_bytes(&self, job: &str) -> Result<u64> {
        let sql = "SELECT coalesce(sum(? + length(sealed)), 0) FROM answers WHERE job = ?";
        Ok(self.rows(sql, params![ROW_BYTES, job], |row| row.get(0))?.pop().unwrap_or(0))
    }
}
