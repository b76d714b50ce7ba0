//! Services that sleep: the time to a real model's first token, and what a hundred of them cost.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::ingress::Nginx;
use super::ollama::{OLLAMA_ENV, ask, docker_run, has_model};
use super::services::checked;
use super::{Options, median, verdict};
use crate::daemon::{Daemon, until};
use crate::image;
use crate::inference::{self, IMAGE, MODELS};
use crate::shell::{Run, command, servers_folder, target_folder};

pub const FIRST_TOKEN: &str = "first token";
/// These are free in this private network namespace.
const SOURCE: &str = "127.0.0.1:19081";
const BY_HAND: &str = "127.0.0.1:19082";
const SERVICE: &str = "127.0.0.1:19083";
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SLEEPERS: usize = 100;
const REST: Duration = Duration::from_secs(20);

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    if options.wants("services", FIRST_TOKEN) && servers_folder().join("bin/ollama").exists() {
        first_token(options, berth)?;
    }
    if options.wants("services", "sleeping services") { sleepers(berth) } else { Ok(()) }
}

/// Has Ollama convert the model once, into `folder/models`, and packs that as `folder/models.tar`.
fn make_models(berth: &Path, folder: &Path) -> Result<()> {
    let weights = inference::pull_weights(berth, MODELS[0].1)?;
    let example = inference::example()?;
    let recipe =
        example.pointer("/ops/0/args/env/MODELFILE").and_then(Value::as_str).context("the example has no Modelfile")?;
    let script = r#"ollama serve & until ollama list; do sleep 0.2; done; echo "$RECIPE" > /tmp/recipe; ollama create smol -f /tmp/recipe"#;
    let mounts = [format!("-v={}:/model:ro", weights.display()), format!("-v={}/models:/models", folder.display())];
    docker_run(&["--rm", "--env=RECIPE"])
        .env("RECIPE", recipe)
        .args(mounts)
        .args([IMAGE, "sh", "-c", script])
        .read()?;
    command("tar", &["-cf", "models.tar", "-C", "models", "."]).current_dir(folder).run()
}

/// Types `docker run` with the weights in place, polls until Ollama answers, and asks.
fn by_hand(folder: &Path) -> Result<f64> {
    let began = Instant::now();
    let mount = format!("-v={}/models:/models:ro", folder.display());
    let args = ["-d", "--gpus=device=GPU-a", &mount, &format!("-p={BY_HAND}:11434"), IMAGE, "ollama", "serve"];
    let container = docker_run(&args).read()?;
    while !has_model(BY_HAND) {
        ensure!(began.elapsed().as_secs() < 60, "Ollama did not start");
        std::thread::sleep(POLL_INTERVAL);
    }
    ask(BY_HAND, "none")?;
    let took = began.elapsed().as_secs_f64();
    command("docker", &["rm", "-f", &container]).read().map(|_| took)
}

fn first_token(options: &Options, berth: &Path) -> Result<()> {
    inference::make_image(&servers_folder())?;
    let folder = tempfile::tempdir_in(target_folder())?;
    let home = folder.path();
    make_models(berth, home)?;
    let _source = Nginx::start(home, SOURCE, "", &format!("root {}; sendfile on;", home.display()))?;
    inference::configure_one_gpu(home, &format!("plugins.url.grants.http = [\"http://{SOURCE}\"]"))?;
    let weights =
        json!({"type": "url", "url": format!("http://{SOURCE}/models.tar"), "archive": true, "target": "/models"});
    // The check is that of Nosana's templates for Ollama.
    let check = json!({"type": "http", "method": "GET", "path": "/api/tags", "expected_status": 200});
    let env = Value::from_iter(OLLAMA_ENV);
    let expose = json!({"port": 11434, "health_checks": [check]});
    let args = json!({"image": IMAGE, "cmd": ["ollama", "serve"], "gpu": true, "env": env, "resources": [weights], "expose": expose});
    fs::write(
        home.join("job.json"),
        json!({"ops": [{"type": "container/run", "id": "ollama", "args": args}]}).to_string(),
    )?;
    let daemon = Daemon::start(berth, home, 1)?;
    let run = |args: &[&str]| command(berth, args).current_dir(home).env("BERTH_HOME", home).read();
    let until_asleep = || until(|| Ok(daemon.call("GET /services/smol", "")?.contains(r#""replicas":[]"#)));
    let deploy = || {
        let began = Instant::now();
        let deployed =
            run(&["service", "deploy", "job.json", "--name=smol", "--idle=1s", "--listen", SERVICE, "--json"])?;
        let deployed: Value = serde_json::from_str(&deployed)?;
        let key = deployed.get("key").and_then(Value::as_str).context("the service has no key")?;
        ask(SERVICE, key).map(|()| (began.elapsed().as_secs_f64(), key.to_owned()))
    };
    let round = |_| {
        // A prune takes the pooled networks too.
        run(&["prune"])?;
        let (cold, _) = deploy()?;
        run(&["service", "remove", "smol"])?;
        let (cached, key) = deploy()?;
        until_asleep()?;
        let bare = by_hand(home)?;
        let began = Instant::now();
        ask(SERVICE, &key)?;
        let woken = began.elapsed().as_secs_f64();
        run(&["service", "remove", "smol"]).map(|_| [bare, cold, cached, woken])
    };
    let rounds: Vec<[f64; 4]> = (0..=options.rounds).map(round).collect::<Result<_>>()?;
    let column = |side| median(rounds.iter().skip(1).filter_map(|round| round.get(side).copied()).collect());
    let [bare, cold, cached, woken] = [0, 1, 2, 3].map(|side| (column(side) * 1000.0).round());
    println!("\n| Time to the first token | By hand | Berth | Difference | Target |\n|---|---|---|---|---|");
    let target = format!("+150 ms, {}", verdict(woken - bare <= 150.0));
    for (case, time, target) in [("cold", cold, ""), ("cached", cached, ""), ("woken", woken, &target)] {
        println!("| {case} | {bare} ms | {time} ms | {:+} ms | {target} |", time - bare);
    }
    Ok(())
}

/// The daemon's memory in MiB, and its CPU time in milliseconds over [`REST`].
fn at_rest(daemon: &Daemon) -> Result<(f64, f64)> {
    // The upkeep looks once more ten seconds after a job's end.
    std::thread::sleep(Duration::from_secs(12));
    let before = daemon.cpu_time()?;
    std::thread::sleep(REST);
    Ok((daemon.mebibytes("VmRSS")?, (daemon.cpu_time()? - before) * 10.0))
}

fn sleepers(berth: &Path) -> Result<()> {
    let home = tempfile::tempdir_in(target_folder())?;
    fs::write(home.path().join("berth.toml"), "containers.stop-grace = 0")?;
    let job = json!({"ops": [checked(image::NAME, "echo > /tmp/ok; exec httpd -f -p 80 -h /tmp", "/ok")]}).to_string();
    // A first start compiles the plugins, which takes memory that a later one does not.
    drop(Daemon::start(berth, home.path(), 1)?);
    let daemon = Daemon::start(berth, home.path(), 1)?;
    let deploy = |name: &str| {
        daemon.call(&format!("POST /services/{name}?idle=0.01&model={name}"), &job)?;
        let is_asleep = |shown: String| shown.contains(r#""asleep""#) && shown.contains(r#""replicas":[]"#);
        until(|| daemon.call(&format!("GET /services/{name}"), "").map(is_asleep))
    };
    // The baseline has run the same code, so that the program's own pages count on both sides.
    deploy("first").and_then(|()| daemon.call("DELETE /services/first", ""))?;
    let (memory_before, time_before) = at_rest(&daemon)?;
    (0..SLEEPERS).try_for_each(|number| deploy(&format!("s{number}")))?;
    let (memory, time) = at_rest(&daemon)?;
    let more = memory - memory_before;
    println!("\n| The daemon at rest | With no service | With {SLEEPERS} asleep | Target |\n|---|---|---|---|");
    println!("| memory | {memory_before:.1} MiB | {memory:.1} MiB, {more:+.1} | +5 MiB, {} |", verdict(more < 5.0));
    // The kernel counts in steps of 10 ms.
    let is_met = time <= time_before + 10.0;
    println!("| CPU time in {REST:?} | {time_before} ms | {time} ms | no more, {} |", verdict(is_met));
    Ok(())
}
