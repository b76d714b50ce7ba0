//! The answers that an op's plugin has had, so that it gets the same ones when its `run` is called again after a crash.
//!
//! A row is not synced by itself. It reaches the disk no later than the start of any container that follows from it.

use rusqlite::params;

use crate::seal::Seal;
use crate::{Attempt, Result, Store};

/// What a row takes beside its text.
pub const ANSWER_ROW_BYTES: u64 = 128;

/// The answers that one call got in a row of times, which are counted from 0.
pub struct AnswerRow {
    pub first: u64,
    pub last: u64,
    pub text: String,
}

fn label(job: &str) -> String {
    format!("the answers of job {job}")
}

impl Store {
    /// The row that has the answer to the call with this digest, when it was made for the time `number`.
    pub fn answers_at(&self, attempt: Attempt<'_>, call: &[u8], number: u64) -> Result<Option<AnswerRow>> {
        let sql = "SELECT first, last, sealed FROM answers
                   WHERE job = ? AND op = ? AND attempt = ? AND call = ? AND first <= ? ORDER BY first DESC LIMIT 1";
        let values = params![attempt.job, attempt.op, attempt.number, call, number];
        let row: Option<(u64, u64, Vec<u8>)> = self.rows(sql, values, |row| row.try_into())?.pop();
        let Some((first, last, sealed)) = row.filter(|(_, last, _)| *last >= number) else { return Ok(None) };
        let text = Seal::for_reading(&self.home)?.open(&label(attempt.job), &sealed)?;
        Ok(Some(AnswerRow { first, last, text }))
    }

    /// Adds a row, or replaces the one that has its `first`.
    pub fn save_answers(&self, attempt: Attempt<'_>, call: &[u8], row: &AnswerRow) -> Result<()> {
        let sealed = Seal::for_writing(&self.home)?.close(&label(attempt.job), row.text.as_bytes())?;
        let values = params![attempt.job, attempt.op, attempt.number, call, row.first, row.last, sealed];
        self.change("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", values)
    }

    /// Records that the last answer of the row with this `first` has stayed the same up to the time `last`.
    pub fn repeat_answer(&self, attempt: Attempt<'_>, call: &[u8], first: u64, last: u64) -> Result<()> {
        let sql = "UPDATE answers SET last = ? WHERE job = ? AND op = ? AND attempt = ? AND call = ? AND first = ?";
        self.change(sql, params![last, attempt.job, attempt.op, attempt.number, call, first])
    }

    /// Removes the answers of an op's attempts before this one.
    pub fn forget_earlier_answers(&self, Attempt { job, op, number }: Attempt<'_>) -> Result<()> {
        self.change("DELETE FROM answers WHERE job = ? AND op = ? AND attempt < ?", params![job, op, number])
    }

    /// The bytes that all of a job's answers take.
    pub fn answer_bytes(&self, job: &str) -> Result<u64> {
        let sql = "SELECT coalesce(sum(? + length(sealed)), 0) FROM answers WHERE job = ?";
        Ok(self.rows(sql, params![ANSWER_ROW_BYTES, job], |row| row.get(0))?.pop().unwrap_or(0))
    }
}
