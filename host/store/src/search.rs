//! Finds the newest jobs that meet a filter, in a time that does not grow with the jobs that do not.
//!
//! Each condition has an index that gives its jobs by rowid. The indexes take turns to skip to each other's next job,
//! so the rarest condition sets the pace, whichever that is. They may give too many jobs, and the filter has the last word.

use berth_job::filter::{JobFilter, StateFilter};
use berth_job::labels::{self, Labels};
use berth_job::{OPERATOR, default_name};
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use rusqlite_migration::HookResult;

use crate::jobs::{RECORD, record};
use crate::liveness::abandon;
use crate::{JobOrigin, JobRecord, Result, Store};

/// How many rowids are read from an index at one time.
const BATCH: usize = 32;
/// The index of text knows nothing shorter.
const MIN_INDEXED_CHARACTERS: usize = 3;
/// The index of text is the dearest to ask, and common text does not need it. It joins in once this many jobs were unfit.
const MISSES_BEFORE_TEXT_INDEX: usize = 8;
/// With this many jobs since a time, a page is full long before the search has passed them all.
const MANY_JOBS: usize = 2000;

/// What a job's text is searched in.
pub(crate) fn words(name: &str, source: &str, labels: &Labels) -> String {
    let lines = [name, source].map(String::from).into_iter().chain(labels::written(labels));
    Vec::from_iter(lines.map(|line| line.to_lowercase())).join("\n")
}

/// The rowids of the jobs that may meet one condition.
struct Index {
    sql: String,
    key: String,
    /// The rowids that have been read and not passed, in rising order.
    unpassed: Vec<i64>,
    is_exhausted: bool,
}

impl Index {
    /// `source` is a table with a condition, in which `?2` is `key`. `column` holds the rowid.
    fn new(source: &str, column: &str, key: &str) -> Self {
        let sql = format!("SELECT {column} FROM {source} AND {column} <= ?1 ORDER BY {column} DESC LIMIT {BATCH}");
        Self { sql, key: key.into(), unpassed: Vec::new(), is_exhausted: false }
    }

    fn of_jobs(index: &str, condition: &str, key: &str) -> Self {
        Self::new(&format!("jobs INDEXED BY {index} WHERE {condition}"), "rowid", key)
    }

    fn of_state(state: StateFilter) -> Self {
        let unended = |is_in_line| format!("outcome IS NULL AND (phase IN ('queued', 'waiting')) = {is_in_line}");
        let failed = "(outcome IN ('failed', 'expired') OR (outcome IS NULL AND recovery = 'abandon'))
            AND (outcome IS 'succeeded') = 0";
        match state {
            StateFilter::Queued => Self::of_jobs("jobs_by_state", &unended(1), ""),
            StateFilter::Running => Self::of_jobs("jobs_by_state", &unended(0), ""),
            StateFilter::Failed => Self::of_jobs("jobs_maybe_failed", failed, ""),
        }
    }

    fn of_owner(owner: &str) -> Self {
        match owner {
            OPERATOR => Self::of_jobs("jobs_of_operator", "is_operators AND is_operators = 1", ""),
            other => Self::of_jobs("jobs_by_owner", "owner = ?2", other),
        }
    }

    fn of_text(text: &str) -> Self {
        let text = text.to_lowercase();
        if text.chars().count() < MIN_INDEXED_CHARACTERS {
            return Self::new("jobs WHERE instr(words, ?2)", "rowid", &text);
        }
        Self::new("job_search WHERE job_search MATCH ?2", "rowid", &format!("\"{}\"", text.replace('"', "\"\"")))
    }

    /// The indexes of all conditions but the text.
    fn all_of(filter: &JobFilter) -> Vec<Self> {
        let of_label = |label: String| Self::new("job_labels WHERE label = ?2", "job", &label);
        // The `+` keeps SQLite on the index of ids.
        let of_prefix = |prefix| Self::new("jobs WHERE id >= ?2 AND id < ?2 || '~'", "+rowid", prefix);
        let mut all = Vec::from_iter(labels::written(&filter.labels).map(of_label));
        all.extend(filter.name.as_deref().map(|name| Self::of_jobs("jobs_by_name", "name = ?2", name)));
        all.extend(filter.state.map(Self::of_state));
        all.extend(filter.owner.as_deref().map(Self::of_owner));
        all.extend(filter.id_prefix.as_deref().map(of_prefix));
        if all.is_empty() {
            all.push(Self::new("jobs WHERE true", "rowid", ""));
        }
        all
    }

    /// The largest rowid that is no larger than `ceiling`. The ceiling never rises.
    fn seek(&mut self, db: &Connection, ceiling: i64) -> rusqlite::Result<Option<i64>> {
        self.unpassed.truncate(self.unpassed.partition_point(|rowid| *rowid <= ceiling));
        if self.unpassed.is_empty() && !self.is_exhausted {
            let mut query = db.prepare_cached(&self.sql)?;
            let values = params![ceiling, self.key];
            let values = values.get(..query.parameter_count()).unwrap_or_default();
            self.unpassed = query.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?;
            self.unpassed.reverse();
            self.is_exhausted = self.unpassed.len() < BATCH;
        }
        Ok(self.unpassed.last().copied())
    }
}

/// The largest rowid from `floor` to `ceiling` that every index has.
fn next_common(db: &Connection, indexes: &mut [Index], floor: i64, mut ceiling: i64) -> rusqlite::Result<Option<i64>> {
    loop {
        let before = ceiling;
        for index in indexes.iter_mut() {
            match index.seek(db, ceiling)?.filter(|rowid| *rowid >= floor) {
                Some(rowid) => ceiling = rowid,
                None => return Ok(None),
            }
        }
        if ceiling == before {
            return Ok(Some(ceiling));
        }
    }
}

/// A rowid below which no job was submitted since `time`. `None` if no job was.
fn floor_since(db: &Connection, time: i64) -> rusqlite::Result<Option<i64>> {
    let sql = format!(
        "SELECT iif(count(*) < {MANY_JOBS}, min(job), 0)
         FROM (SELECT rowid AS job FROM jobs INDEXED BY jobs_by_start WHERE start_time >= ? LIMIT {MANY_JOBS})"
    );
    db.prepare_cached(&sql)?.query_one([time], |row| row.get(0))
}

impl Store {
    /// Up to `limit` of the jobs that meet `filter`, newest first. With `before`, only those that came before that job.
    pub fn find_jobs(&self, filter: &JobFilter, before: Option<&str>, limit: usize) -> Result<Vec<JobRecord>> {
        self.read(|db| {
            let _snapshot = db.unchecked_transaction()?;
            let ceiling = before.map_or(Ok(Some(i64::MAX)), |job| {
                db.prepare_cached("SELECT rowid - 1 FROM jobs WHERE id = ?")?
                    .query_one([job], |row| row.get(0))
                    .optional()
            })?;
            let floor = filter.since.map_or(Ok(Some(0)), |time| floor_since(db, time))?;
            let Some((floor, mut ceiling)) = floor.zip(ceiling) else { return Ok(Vec::new()) };
            let mut indexes = Index::all_of(filter);
            let mut read = db.prepare_cached(&format!("{RECORD} WHERE rowid = ?"))?;
            let mut found = Vec::new();
            let mut misses = 0;
            while found.len() < limit
                && let Some(rowid) = next_common(db, &mut indexes, floor, ceiling)?
            {
                match read.query_one([rowid], record).optional()?.filter(|job| self.is_listed(job, filter)) {
                    Some(job) => found.push(job),
                    None => {
                        misses += 1;
                        let text = filter.text.as_deref().filter(|_| misses == MISSES_BEFORE_TEXT_INDEX);
                        indexes.extend(text.map(Index::of_text));
                    }
                }
                ceiling = rowid - 1;
            }
            Ok(found)
        })
    }

    fn is_listed(&self, job: &JobRecord, filter: &JobFilter) -> bool {
        if matches!(job.origin, JobOrigin::Doctor | JobOrigin::Tunnel) {
            return false;
        }
        let mut flow = job.flow.clone();
        if filter.state.is_some() && self.has_lost_its_process(job) {
            abandon(&mut flow, &mut []);
        }
        filter.admits(&flow, &job.facts())
    }
}

/// The part of the migration to format 2 that names the jobs, which had no names.
pub(crate) fn name_jobs(db: &Transaction<'_>) -> HookResult {
    let sql = "SELECT id, source, (SELECT state ->> 'operationId' FROM ops WHERE job = id AND position = 0) FROM jobs";
    let jobs: Vec<(String, String, Option<String>)> =
        db.prepare(sql)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (id, source, first_op) in jobs {
        let name = default_name(&source, first_op.as_deref());
        let words = words(&name, &source, &Labels::new());
        db.prepare_cached("UPDATE jobs SET name = ?, words = ? WHERE id = ?")?.execute([name, words, id])?;
    }
    db.execute("INSERT INTO job_search (job_search) VALUES ('rebuild')", [])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_job::state::{EarlyEnd, FlowState};
    use proptest::prelude::*;
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;

    use super::*;
    use crate::{Home, Recovery, StoredDefinition};

    fn some_labels() -> impl Strategy<Value = Labels> {
        prop::collection::btree_map("[kl]", "[xy\"]", 0..3)
    }

    fn job() -> impl Strategy<Value = JobRecord> {
        let owner = prop::option::of("ann|bob");
        ("[ab]{2}[a-z]{30}", "[aB%\" ]{1,5}", owner, some_labels(), 0..5, 0..100i64).prop_map(
            |(id, name, owner, labels, state, time)| {
                let mut flow = if state == 0 { FlowState::queued(id, time) } else { FlowState::started(id, time) };
                match state {
                    2 => flow.finish(&[], None, time),
                    3 => flow.finish(&[], Some(EarlyEnd::Quit), time),
                    4 => flow.finish(&[], Some(EarlyEnd::Expired), time),
                    _ => {}
                }
                let record = JobRecord::new(flow, JobOrigin::Api, "Übung.yaml", "");
                JobRecord { recovery: Recovery::Resume, is_operators: owner.is_none(), name, owner, labels, ..record }
            },
        )
    }

    fn filter() -> impl Strategy<Value = JobFilter> {
        fn rarely<T: Strategy>(value: T) -> impl Strategy<Value = Option<T::Value>> {
            prop::option::weighted(0.25, value)
        }
        let state = rarely(prop::sample::select(&StateFilter::ALL[..]));
        let texts = (rarely("[aB]{1,2}"), rarely("[Ab%\" ]{0,4}|üBU|k=x"), rarely("[ab]{0,2}"));
        (state, rarely(0..110i64), rarely("ann|operator|nobody"), rarely(some_labels()), texts).prop_map(
            |(state, since, owner, labels, (name, text, id_prefix))| JobFilter {
                labels: labels.unwrap_or_default(),
                state,
                since,
                owner,
                name,
                text,
                id_prefix,
            },
        )
    }

    #[test]
    fn the_indexes_find_what_a_scan_of_all_jobs_does() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Home::new(folder.path())).unwrap();
        let mut runner = TestRunner::deterministic();
        let mut jobs = prop::collection::vec(job(), 400).new_tree(&mut runner).unwrap().current();
        jobs.iter().for_each(|job| assert!(store.add_job(job, &StoredDefinition::default()).unwrap()));
        store.forget_jobs(&Vec::from_iter(jobs.drain(100..150).map(|job| job.flow.id))).unwrap();
        store.check(true).unwrap();
        let ids = |jobs: &[&JobRecord]| Vec::from_iter(jobs.iter().map(|job| job.flow.id.clone()));
        let check = |(filter, before, limit): (JobFilter, usize, usize)| {
            let earlier = jobs.iter().take(before).rev();
            let wanted = Vec::from_iter(earlier.filter(|job| filter.admits(&job.flow, &job.facts())).take(limit));
            let found = store.find_jobs(&filter, jobs.get(before).map(|job| &*job.flow.id), limit).unwrap();
            prop_assert_eq!(ids(&Vec::from_iter(&found)), ids(&wanted));
            Ok(())
        };
        runner.run(&(filter(), 0..700usize, 0..120usize), check).unwrap();
    }
}
