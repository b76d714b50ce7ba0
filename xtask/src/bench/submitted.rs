//! Jobs that are submitted to a running daemon, against `docker run --rm`.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::jobs::op;
use super::{OWN_NETWORK, Options, medians, seconds, verdict};
use crate::daemon::Daemon;
use crate::image;
use crate::shell::{Run, command, target_folder};

/// Each case's name, and how many ops it runs in turn.
const CASES: [(&str, usize); 2] = [("submitted: one `echo` op", 1), ("submitted: chain of 10 ops", 10)];
const ECHO: [&str; 2] = ["echo", "hello"];
const TARGET: f64 = 0.7;

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let cases = Vec::from_iter(CASES.into_iter().filter(|(name, _)| options.wants("jobs", name)));
    if cases.is_empty() {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(target_folder())?;
    let home = folder.path();
    let daemon = Daemon::start(berth, home, 1)?;
    let mut submitted = 0;
    println!(
        "\n| Case | Baseline | Berth | Ratio | Target | Against `--network` | Until the job's recorded end |\n|---|---|---|---|---|---|---|"
    );
    for (name, count) in cases {
        let ops = Vec::from_iter((0..count).map(|id| op(id, &ECHO, id)));
        std::fs::write(home.join("job.json"), json!({"ops": ops}).to_string())?;
        let [baseline, ours, recorded, isolated] = medians(options.rounds, || {
            let baseline = docker_runs(count, &[])?;
            let [ours, recorded] = submit(berth, home, count)?;
            submitted += 1;
            daemon.finish(submitted)?;
            Ok([baseline, ours, recorded, docker_runs(count, &["--network", OWN_NETWORK])?])
        })?
        .map(|seconds| seconds * 1000.0);
        let ratio = ours / baseline;
        println!(
            "| {name} | {baseline:.0} ms | {ours:.0} ms | {ratio:.2}× | {TARGET}×, {} | {:.2}× | {recorded:.0} ms |",
            verdict(ratio <= TARGET),
            ours / isolated
        );
    }
    Ok(())
}

fn docker_runs(count: usize, run_options: &[&str]) -> Result<f64> {
    let args = [&["run", "--rm"], run_options, &[image::NAME], &ECHO].concat();
    seconds((0..count).map(|_| vec![command("docker", &args)]))
}

fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}

/// The seconds from calling `berth submit --follow` until it exits, and until the end that the job's state records.
fn submit(berth: &Path, home: &Path, ops: usize) -> Result<[f64; 2]> {
    let mut submit = command(berth, &["submit", "--follow", "--json", "job.json"]);
    submit.current_dir(home).env("BERTH_HOME", home);
    let began = now()?;
    let printed = submit.read()?;
    let exited = now()?;
    let state: Value = serde_json::from_str(&printed)?;
    let has_echoed = |op| state.pointer(&format!("/opStates/{op}/logs/0/log")).is_some_and(|line| line == "hello\n");
    ensure!((0..ops).all(has_echoed), "an op's output is missing: {state}");
    let ended = state.get("endTime").and_then(Value::as_f64).context("the job has no end")? / 1000.0;
    Ok([exited - began, ended - began])
}
