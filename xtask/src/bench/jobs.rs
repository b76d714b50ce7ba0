//! Jobs, against the `docker` command on the same engine.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{MAX_MEBIBYTES, OWN_NETWORK, Options, median, seconds, verdict, with_peak_mebibytes};
use crate::image;
use crate::shell::{Run, command, target_folder};

const LINES: usize = 1_000_000;

struct Case {
    name: &'static str,
    target: f64,
    verb: &'static str,
    ops: Vec<Value>,
    /// Batches run in turn; the commands of a batch run at once.
    baseline: Vec<Vec<Vec<String>>>,
}

pub fn op(id: usize, cmd: &[&str], group: usize) -> Value {
    let args = json!({"image": image::NAME, "cmd": cmd});
    json!({"type": "container/run", "id": format!("op{id}"), "args": args, "execution": {"group": format!("g{group}")}})
}

fn counter(lines: usize) -> Value {
    let mut counter = op(0, &["seq", "1", &lines.to_string()], 0);
    counter.as_object_mut().map(|op| op.insert("results".into(), json!({"last": format!("^{lines}")})));
    counter
}

fn cases() -> Vec<Case> {
    let docker_run = |cmd: &[&str]| ["run", "--rm", image::NAME].iter().chain(cmd).map(|word| (*word).into()).collect();
    let echo = ["echo", "hello"];
    let last = LINES.to_string();
    let echo_run: Vec<String> = docker_run(&echo);
    let count = ["seq", "1", &last];
    let run = |name, target, ops, baseline| Case { name, target, verb: "run", ops, baseline };
    vec![
        run("one `echo` op", 1.0, vec![op(0, &echo, 0)], vec![vec![echo_run.clone()]]),
        run("chain of 10 ops", 0.85, (0..10).map(|id| op(id, &echo, id)).collect(), vec![vec![echo_run.clone()]; 10]),
        run("10 parallel ops", 1.05, (0..10).map(|id| op(id, &echo, 0)).collect(), vec![vec![echo_run; 10]]),
        run("1,000,000 log lines", 1.2, vec![counter(LINES)], vec![vec![docker_run(&count)]]),
        Case {
            verb: "validate",
            ..run("`berth validate`", 1.5, vec![op(0, &echo, 0)], vec![vec![vec!["--help".into()]]])
        },
    ]
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let home = tempfile::tempdir_in(target_folder())?;
    let job = home.path().join("job.json");
    println!(
        "| Case | Baseline | Berth | Ratio | Target | Ratio to a baseline with `--network` |\n|---|---|---|---|---|---|"
    );
    for case in cases().into_iter().filter(|case| options.wants("jobs", case.name)) {
        std::fs::write(&job, json!({"version": "0.1", "ops": case.ops}).to_string())?;
        let ours = || {
            let mut ours = command(berth, &[case.verb]);
            ours.arg(&job).env("BERTH_HOME", home.path());
            ours
        };
        let theirs = |run_options: &[&str]| {
            let docker = |args: &Vec<String>| {
                let mut docker = command("docker", &[]);
                docker
                    .args(args.first())
                    .args(run_options.iter().filter(|_| case.verb == "run"))
                    .args(args.iter().skip(1));
                docker
            };
            seconds(case.baseline.iter().map(|batch| batch.iter().map(docker).collect()))
        };
        let round = |_| Ok([theirs(&[])?, seconds([vec![ours()]])?, theirs(&["--network", OWN_NETWORK])?]);
        let rounds: Vec<[f64; 3]> = (0..=options.rounds).map(round).collect::<Result<_>>()?;
        let column =
            |side| median(rounds.iter().skip(1).filter_map(|round| round.get(side).copied()).collect()) * 1000.0;
        let [baseline, ours, isolated] = [0, 1, 2].map(column);
        let name = case.name;
        let ratio = ours / baseline;
        let target = case.target;
        let verdict = verdict(ratio <= target);
        let like_for_like = if case.verb == "run" { format!("{:.2}×", ours / isolated) } else { String::new() };
        println!("| {name} | {baseline:.0} ms | {ours:.0} ms | {ratio:.2}× | {target}×, {verdict} | {like_for_like} |");
        if name.contains("log lines") {
            check_log_case(berth, home.path(), &job)?;
        }
    }
    measure_growth(options, berth, home.path())
}

/// The same ops through `docker run`, on a network like Berth's.
fn bare(ops: &[Value]) -> Result<f64> {
    let docker_run = |op: &Value| {
        let mut docker = command("docker", &["run", "--rm", "--network", OWN_NETWORK, image::NAME]);
        docker.args(op.pointer("/args/cmd").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str));
        docker
    };
    seconds(
        ops.chunk_by(|a, b| a.get("execution") == b.get("execution"))
            .map(|group| group.iter().map(docker_run).collect()),
    )
}

/// Single runs, at a case's size and at ten times that.
fn measure_growth(options: &Options, berth: &Path, home: &Path) -> Result<()> {
    let chain = |count| Vec::from_iter((0..count).map(|id| op(id, &["echo", "hello"], id)));
    let parallel = |count| Vec::from_iter((0..count).map(|id| op(id, &["echo", "hello"], 0)));
    let cases = [
        ("tenfold: a chain of 100 ops", [10, 100].map(chain)),
        ("tenfold: 100 parallel ops", [10, 100].map(parallel)),
        ("tenfold: 10,000,000 lines", [LINES, 10 * LINES].map(|lines| vec![counter(lines)])),
    ];
    for (name, [small, large]) in cases.into_iter().filter(|(name, _)| options.wants("jobs", name)) {
        let run = |ops: &[Value]| {
            let job = home.join("job.json");
            std::fs::write(&job, json!({"ops": ops}).to_string())?;
            let started = Instant::now();
            let (_, peak) = with_peak_mebibytes(command(berth, &["run", "--json"]).arg(job).env("BERTH_HOME", home))?;
            anyhow::Ok((started.elapsed().as_secs_f64() * 1000.0, peak))
        };
        let (before, small_peak) = run(&small).and_then(|_| run(&small))?;
        let (after, large_peak) = run(&large)?;
        let ratio = after / before;
        let verdict = verdict(after <= 10.0 * before && large_peak <= 10 * small_peak);
        let engines = bare(&large)? / bare(&small)?;
        println!(
            "| {name} | {before:.0} ms, {small_peak} MiB | {after:.0} ms, {large_peak} MiB | {ratio:.1}× | 10×, {verdict} | the engine's own: {engines:.1}× |"
        );
    }
    Ok(())
}

/// Speed counts only if every line was kept and the result was found.
fn check_log_case(berth: &Path, home: &Path, job: &Path) -> Result<()> {
    let (state, peak) = with_peak_mebibytes(command(berth, &["run", "--json"]).arg(job).env("BERTH_HOME", home))?;
    let state: Value = serde_json::from_str(&state)?;
    let found = state.pointer("/opStates/0/results/last");
    ensure!(found == Some(&json!([LINES.to_string()])), "the result on the last line was {found:?}");
    let id = state.get("id").and_then(Value::as_str).context("the state has no id")?;
    let log = command(berth, &["logs", id]).env("BERTH_HOME", home).read()?;
    ensure!(log.lines().map(str::parse).eq((1..=LINES).map(Ok)), "lines were lost");
    println!(
        "| the same: peak memory, all lines kept | | {peak} MiB | | 64 MiB, {} | |",
        verdict(peak < MAX_MEBIBYTES)
    );
    Ok(())
}
