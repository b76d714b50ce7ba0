//! Times a release build against the `docker` command on the same engine, turn and turn about.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::engine::{self, Kind};
use crate::shell::{Run, build, command, target_folder};
use crate::{image, packages};

/// Berth gives each job a network of its own, which costs the engine more than its default one.
const OWN_NETWORK: &str = "baseline";
const LINES: usize = 1_000_000;
const MOST_LOG_CASE_KIB: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "docker")]
    engine: Kind,
    /// Rounds for each case, after one to warm up
    #[arg(long, default_value_t = 11)]
    rounds: usize,
    /// Only the cases with this in their names
    #[arg(default_value = "")]
    filter: String,
    #[arg(long, hide = true)]
    berth: Option<OsString>,
}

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

pub fn run(options: &Options) -> Result<()> {
    packages::install_missing(&[("docker", "docker-cli"), ("/usr/bin/time", "time")])?;
    let berth = build(&["build", "--release", "-p", "berth"], "berth")?;
    let rounds = options.rounds.to_string();
    let args = ["measure", "--rounds", &rounds, &options.filter, "--berth"].map(OsString::from);
    engine::run_beside(options.engine, &[&[std::env::current_exe()?.into()], &args[..], &[berth.into()]].concat())
}

fn seconds(batches: impl IntoIterator<Item = Vec<Command>>) -> Result<f64> {
    let started = Instant::now();
    for batch in batches {
        let spawn = |mut command: Command| command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        for mut child in batch.into_iter().map(spawn).collect::<Result<Vec<Child>, _>>()? {
            ensure!(child.wait()?.success(), "a measured command failed");
        }
    }
    Ok(started.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

pub fn measure(options: &Options) -> Result<()> {
    let berth = Path::new(options.berth.as_ref().context("--berth is missing")?);
    let home = tempfile::tempdir_in(target_folder())?;
    let job = home.path().join("job.json");
    println!(
        "| Case | Baseline | Berth | Ratio | Target | Ratio to a baseline with `--network` |\n|---|---|---|---|---|---|"
    );
    command("docker", &["network", "create", OWN_NETWORK]).read()?;
    for case in cases().into_iter().filter(|case| case.name.contains(&options.filter)) {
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
        let verdict = if ratio <= target { "met" } else { "MISSED" };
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
    let peak = home.join("peak");
    let mut timed = command("/usr/bin/time", &["-f", "%M", "-o"]);
    let state: Value = serde_json::from_str(
        &timed.arg(&peak).arg(berth).args(["run", "--json"]).arg(job).env("BERTH_HOME", home).read()?,
    )?;
    let found = state.pointer("/opStates/0/results/last");
    ensure!(found == Some(&json!([LINES.to_string()])), "the result on the last line was {found:?}");
    let id = state.get("id").and_then(Value::as_str).context("the state has no id")?;
    let log = command(berth, &["logs", id]).env("BERTH_HOME", home).read()?;
    ensure!(log.lines().map(str::parse).eq((1..=LINES).map(Ok)), "lines were lost");
    let kib: u64 = std::fs::read_to_string(peak)?.trim().parse()?;
    let verdict = if kib < MOST_LOG_CASE_KIB { "met" } else { "MISSED" };
    println!("| the same: peak memory, all lines kept | | {} MiB | | 64 MiB, {verdict} | |", kib >> 10);
    Ok(())
}
