//! Listing and finding jobs when many are stored.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{median, seconds, verdict};
use crate::daemon::Daemon;
use crate::shell::{Run, command};

const RUNS: usize = 51;
const PAGE: usize = 50;
/// Adds copies of the first job, with the numbers from the second argument to the third, submitted a second apart.
/// They have 10 owners and 5 teams, come in sweeps of 100, and every 7th has failed.
const FILL: &str = "import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute('''WITH RECURSIVE numbers(i) AS (SELECT ? UNION ALL SELECT i + 1 FROM numbers WHERE i < ?),
    copies AS MATERIALIZED (SELECT i, lower(hex(randomblob(16))) AS new, printf('train-%d-lr', i) AS called,
        printf('s%d.', i / 100) AS sweep, printf('t%d', i % 5) AS team, 1700000000000 + i * 1000 AS time FROM numbers)
    INSERT INTO jobs (id, recovery, origin, owner, source, engine, start_time, state, cleaned, finished_at, name, labels, words)
    SELECT new, recovery, origin, printf('user%d', i % 10), 'train.yaml', engine, time,
        json_set(state, '$.id', new, '$.outcome', iif(i % 7, 'succeeded', 'failed')), 1, finished_at,
        called, json_object('sweep', sweep, 'team', team),
        called || char(10) || 'train.yaml' || char(10) || 'sweep=' || sweep || char(10) || 'team=' || team
    FROM copies, (SELECT * FROM jobs LIMIT 1) ORDER BY i''', [int(number) for number in sys.argv[2:]])
db.commit()";
/// Each query, with the number of jobs that it finds among 1,000 and among 100,000. What is rare is among the oldest.
const FILTERS: [(&str, usize); 11] = [
    ("failed=true", PAGE),
    ("running=true", 0),
    ("since=2023-11-14", PAGE),
    ("since=2099-01-01", 0),
    ("owner=user3", PAGE),
    ("owner=nobody", 0),
    ("label=sweep=s2.", PAGE),
    ("name=train-17-lr", 1),
    ("text=TRAIN", PAGE),
    ("text=-17-lr", 1),
    ("failed=true&owner=user3&label=sweep=s2.&text=train", 2),
];

fn fill(home: &Path, first: usize, last: usize) -> Result<()> {
    command("python3", &["-c", FILL]).arg(home.join("berth.db")).args([first, last].map(|it| it.to_string())).run()
}

fn start_with_jobs(berth: &Path, home: &Path, count: usize) -> Result<Daemon> {
    let daemon = Daemon::start(berth, home, 4)?;
    (0..count).try_for_each(|_| daemon.call("POST /jobs", r#"{"ops": []}"#).map(drop))?;
    daemon.finish(count)?;
    Ok(daemon)
}

/// The median seconds of a `GET`.
fn time_of(daemon: &Daemon, path: &str) -> Result<f64> {
    let once = |_| {
        let started = Instant::now();
        daemon.call(&format!("GET {path}"), "").map(|_| started.elapsed().as_secs_f64())
    };
    (0..RUNS).map(once).collect::<Result<_>>().map(median)
}

fn report(name: &str, (few, few_time): (&str, f64), many_time: f64, max_ratio: f64) {
    let ratio = many_time / few_time;
    let milliseconds = many_time * 1000.0;
    let verdict = verdict(ratio <= max_ratio);
    println!(
        "| `{name}` with 100,000 stored | {milliseconds:.1} ms, {ratio:.2}× that with {few} | {max_ratio}×, {verdict} |"
    );
}

pub fn listing(berth: &Path, home: &Path) -> Result<()> {
    let daemon = start_with_jobs(berth, home, 100)?;
    let by_command = |_| {
        let mut jobs = command(berth, &["jobs"]);
        jobs.env("BERTH_HOME", home);
        seconds([vec![jobs]])
    };
    let times = || anyhow::Ok([time_of(&daemon, "/jobs")?, median((0..RUNS).map(by_command).collect::<Result<_>>()?)]);
    let few = times()?;
    fill(home, 101, 100_000)?;
    for ((name, few), many) in ["GET /jobs", "berth jobs"].into_iter().zip(few).zip(times()?) {
        report(name, ("100", few), many, 2.0);
    }
    Ok(())
}

pub fn filters(berth: &Path, home: &Path) -> Result<()> {
    let daemon = start_with_jobs(berth, home, 1)?;
    let checked_time = |(query, wanted): (&str, usize)| {
        let path = format!("/jobs?limit={PAGE}&{query}");
        let reply: Value = serde_json::from_str(&daemon.call(&format!("GET {path}"), "")?)?;
        let found = reply.as_array().context("the reply is no list")?.len();
        ensure!(found == wanted, "{query} found {found} jobs, not {wanted}");
        time_of(&daemon, &path)
    };
    let times = || FILTERS.into_iter().map(checked_time).collect::<Result<Vec<_>>>();
    fill(home, 2, 1000)?;
    let few = times()?;
    fill(home, 1001, 100_000)?;
    for (((query, _), few), many) in FILTERS.into_iter().zip(few).zip(times()?) {
        report(&format!("GET /jobs?{query}"), ("1,000", few), many, 3.0);
    }
    Ok(())
}
