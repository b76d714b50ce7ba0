//! Finds the jobs that have been kept for long enough, and removes them.

use rusqlite::params;

use crate::outputs::IS_STRANGERS;
use crate::{JobOrigin, Result, Store};

/// The SQL condition for a job that is finished and cleaned up, and whose source has its result.
pub(crate) const REMOVABLE: &str = "finished_at IS NOT NULL AND cleaned AND outcome IS NOT NULL
    AND id NOT IN (SELECT job FROM assignments WHERE settled_at IS NULL)";

/// How long the finished jobs of one origin are kept. Times are Unix milliseconds.
pub struct Retention {
    pub origin: JobOrigin,
    /// A job that finished before this time goes.
    pub finished_before: i64,
    /// A job that is not among this many of the last to finish goes too, unless its result is on offer.
    pub max_count: Option<u32>,
    /// The count spares a job that finished after this time, whose result may not have been read yet.
    pub spared_since: i64,
}

impl Store {
    /// Up to 200 of the jobs that `retention` no longer keeps. A job of the operator or a user stays while the node has
    /// the only copy of one of its outputs.
    pub fn expired_jobs(&self, retention: &Retention) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT id FROM jobs WHERE origin = ?1 AND {REMOVABLE} AND (NOT is_offered OR finished_at < ?2)
             AND ({IS_STRANGERS} OR NOT EXISTS (SELECT 1 FROM outputs WHERE job = id AND NOT is_published))
             AND finished_at < max(?2, min(?4, coalesce((
                 SELECT finished_at + 1 FROM jobs WHERE origin = ?1 AND finished_at IS NOT NULL AND ?3 IS NOT NULL
                 ORDER BY finished_at DESC LIMIT 1 OFFSET coalesce(?3, 0)), 0)))
             LIMIT 200"
        );
        let Retention { origin, finished_before, max_count, spared_since } = retention;
        self.rows(&sql, params![origin.name(), finished_before, max_count, spared_since], |row| row.get(0))
    }

    /// The jobs whose logs may be evicted, each with its owner. The oldest come first, and results on offer last.
    pub fn jobs_with_evictable_logs(&self) -> Result<Vec<(String, Option<String>)>> {
        let sql = format!("SELECT id, owner FROM jobs WHERE {REMOVABLE} ORDER BY is_offered, finished_at");
        self.rows(&sql, [], |row| row.try_into())
    }

    /// The jobs that have ended, and whose logs must stay until they have been sent.
    pub fn jobs_in_delivery(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM jobs WHERE cleaned AND finished_at IS NULL
             UNION SELECT id FROM assignments JOIN jobs ON id = job WHERE cleaned AND settled_at IS NULL";
        self.rows(sql, [], |row| row.get(0))
    }

    /// When the daemon's last job finished.
    pub fn last_finish(&self) -> Result<Option<i64>> {
        let sql = "SELECT max(finished_at) FROM jobs WHERE origin IN ('api', 'service', 'source') AND finished_at IS NOT NULL";
        self.read(|db| db.prepare_cached(sql)?.query_one([], |row| row.get(0)))
    }

    pub fn forget_jobs(&self, jobs: &[String]) -> Result<()> {
        self.write(|db| jobs.iter().try_for_each(|job| db.execute("DELETE FROM jobs WHERE id = ?", [job]).map(drop)))
    }
}
