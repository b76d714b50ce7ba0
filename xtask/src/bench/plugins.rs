//! What plugins cost.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Options, median, seconds, verdict};
use crate::shell::{Run, cargo, command, root, target_folder};

const PLUGINS: usize = 20;
const MAX_EXTRA_MILLISECONDS: f64 = 5.0;
/// The difference is far below an engine's noise, so the job has no op, and there are many rounds.
const RUNS_A_ROUND: usize = 20;

/// Needs no engine, and cargo cannot run beside a private one.
pub fn measure_calls(options: &Options) -> Result<()> {
    if !options.wants("plugins", "fresh instance and call") {
        return Ok(());
    }
    cargo(&["bench", "--quiet", "--locked", "-p", "berth", "-p", "berth-sandbox", "--bench", "call"]).run()
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let name = format!("`berth run` with {PLUGINS} plugins");
    if !options.wants("plugins", &name) {
        return Ok(());
    }
    let bare = tempfile::tempdir_in(target_folder())?;
    let full = tempfile::tempdir_in(target_folder())?;
    let job = bare.path().join("job.json");
    let component = std::fs::read(root().join("tests/plugins/dist/listed.wasm"))?;
    std::fs::write(&job, json!({"ops": []}).to_string())?;
    for number in 0..PLUGINS {
        let file = full.path().join("next.wasm");
        std::fs::write(&file, renamed(&component, b"listed", format!("plug{number:02}").as_bytes()))?;
        command(berth, &["plugin", "add", "--yes"]).arg(file).env("BERTH_HOME", full.path()).read()?;
    }
    let listed = command(berth, &["plugin", "list"]).env("BERTH_HOME", full.path()).read()?;
    ensure!(listed.lines().filter(|line| line.starts_with("plug") && line.contains(" on ")).count() == PLUGINS);
    let run = |home: &Path| {
        let mut run = command(berth, &["run"]);
        run.arg(&job).env("BERTH_HOME", home);
        seconds([vec![run]])
    };
    let pairs = (0..options.rounds * RUNS_A_ROUND).map(|_| Ok((run(bare.path())?, run(full.path())?)));
    let pairs: Vec<(f64, f64)> = pairs.collect::<Result<_>>()?;
    let none = median(pairs.iter().map(|it| it.0 * 1000.0).collect());
    let extra = median(pairs.iter().map(|it| it.1 * 1000.0).collect()) - none;
    let verdict = verdict(extra <= MAX_EXTRA_MILLISECONDS);
    println!(
        "| {name} | {none:.1} ms | {:.1} ms | {extra:+.1} ms | +{MAX_EXTRA_MILLISECONDS} ms, {verdict} |",
        none + extra
    );
    Ok(())
}

/// Each copy gets a name, a type and a digest of its own. `to` is as long as `from`.
fn renamed(component: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut rest = component;
    let mut renamed = Vec::new();
    while let Some((first, others)) = rest.split_first() {
        renamed.extend(if rest.starts_with(from) { to } else { std::slice::from_ref(first) });
        rest = rest.strip_prefix(from).unwrap_or(others);
    }
    renamed
}
