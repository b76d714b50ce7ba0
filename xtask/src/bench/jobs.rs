//! Jobs, against the `docker` command on the same engine.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{MOST_MEBIBYTES, OWN_NETWORK, Options, median, seconds, verdict, with_peak_mebibytes};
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

fn cases() -> Vec<Case> {
    let op = |id: usize, cmd: &[&str], group: usize| {
        let args = json!({"image": image::NAME, "cmd": cmd});
        json!({"type": "container/run", "id": format!("op{id}"), "args": args, "execution": {"group": format!("g{group}")}})
    };
    let docker_run = |cmd: &[&str]| ["run", "--rm", image::NAME].iter().chain(cmd).map(|word| (*word).into()).collect();
    let (echo, last) = (["echo", "hello"], LINES.to_string());
    let (echo_run, count): (Vec<String>, _) = (docker_run(&echo), ["seq", "1", &last]);
    let mut counter = op(0, &count, 0);
    counter.as_object_mut().map(|op| op.insert("results".into(), json!({"last": format!("^{LINES}")})));
    let run = |name, target, ops, baseline| Case { name, target, verb: "run", ops, baseline };
    vec![
        run("one `echo` op", 1.15, vec![op(0, &echo, 0)], vec![vec![echo_run.clone()]]),
        run("chain of 10 ops", 1.0, (0..10).map(|id| op(id, &echo, id)).collect(), vec![vec![echo_run.clone()]; 10]),
        run("10 parallel ops", 1.05, (0..10).map(|id| op(id, &echo, 0)).collect(), vec![vec![echo_run; 10]]),
        run("1,000,000 log lines", 1.2, vec![counter], vec![vec![docker_run(&count)]]),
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
        let (name, ratio, target) = (case.name, ours / baseline, case.target);
        let verdict = verdict(ratio <= target);
        let like_for_like = if case.verb == "run" { format!("{:.2}×", ours / isolated) } else { String::new() };
        println!("| {name} | {baseline:.0} ms | {ours:.0} ms | {ratio:.2}× | {target}×, {verdict} | {like_for_like} |");
        if name.contains("log lines") {
            check_log_case(berth, home.path(), &job)?;
        }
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
        verdict(peak < MOST_MEBIBYTES)
    );
    Ok(())
}
