//! How soon an op starts once the service that it depends on is ready.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{OWN_NETWORK, Options, median, verdict};
use crate::image;
use crate::shell::{Run, command, target_folder};

/// Seconds since the machine started, to a hundredth, which containers and host agree on.
const NOW: &str = "cut -d ' ' -f 1 /proc/uptime";

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let home = tempfile::tempdir_in(target_folder())?;
    std::fs::write(home.path().join("berth.toml"), "containers.stop-grace = 0")?;
    println!("\n| Case | Baseline | Berth | Difference | Target | Against `--network` |\n|---|---|---|---|---|---|");
    let cases = [
        ("ready to dependent started: the port opens", "echo > /tmp/ok; sleep $DELAY; $READY; httpd -p 80 -h /tmp"),
        ("ready to dependent started: 404 turns 200", "httpd -p 80 -h /tmp; sleep $DELAY; $READY; echo > /tmp/ok"),
    ];
    for (name, script) in cases.into_iter().filter(|(name, _)| options.wants("services", name)) {
        let round = |round: usize| {
            Ok([bare_start("bridge")?, bare_start(OWN_NETWORK)?, release(berth, home.path(), script, round)?])
        };
        let rounds: Vec<[f64; 3]> = (0..=options.rounds).map(round).collect::<Result<_>>()?;
        let column = |side| median(rounds.iter().skip(1).filter_map(|round| round.get(side).copied()).collect());
        let [bare, isolated, ours] = [0, 1, 2].map(|side| (column(side) * 1000.0).round());
        let more = ours - bare;
        println!(
            "| {name} | {bare} ms | {ours} ms | {more:+} ms | +100 ms, {} | {:+} ms |",
            verdict(more <= 100.0),
            ours - isolated
        );
    }
    Ok(())
}

/// From calling `docker run` to the container's first command.
fn bare_start(network: &str) -> Result<f64> {
    let times =
        command("sh", &["-c", &format!("{NOW}; docker run --rm --network {network} {} {NOW}", image::NAME)]).read()?;
    let (asked, started) = times.split_once('\n').context("docker printed no time")?;
    Ok(started.parse::<f64>()? - asked.parse::<f64>()?)
}

pub fn checked(image: &str, script: &str, path: &str) -> Value {
    let check = json!({"type": "http", "method": "GET", "path": path, "expected_status": 200});
    let args = json!({"image": image, "cmd": script, "expose": {"port": 80, "health_checks": [check]}});
    json!({"type": "container/run", "id": "service", "args": args, "execution": {"group": "g"}})
}

/// The delay differs from round to round, so that no rhythm of probes can suit it.
fn release(berth: &Path, home: &Path, script: &str, round: usize) -> Result<f64> {
    let script = script.replace("$DELAY", &format!("2.{:03}", round * 377 % 1000)).replace("$READY", NOW);
    let execution = json!({"group": "g", "depends_on": ["service"]});
    let args = json!({"image": image::NAME, "cmd": NOW});
    let dependent = json!({"type": "container/run", "id": "dependent", "args": args, "execution": execution});
    let job = home.join("job.json");
    std::fs::write(
        &job,
        json!({"ops": [checked(image::NAME, &format!("{script}; sleep 1.5"), "/ok"), dependent]}).to_string(),
    )?;
    let state: Value =
        serde_json::from_str(&command(berth, &["run", "--json"]).arg(job).env("BERTH_HOME", home).read()?)?;
    let time = |op| {
        let line = state.pointer(&format!("/opStates/{op}/logs/0/log")).and_then(Value::as_str);
        line.and_then(|line| line.trim().parse::<f64>().ok()).context("an op printed no time")
    };
    Ok(time(1)? - time(0)?)
}
