//! A real model from the Hub, against its own client, `hf`.

pub mod first_token;
pub mod proxy;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;

use super::{Options, medians, verdict};
use crate::inference::MODELS;
use crate::shell::{Run, command, target_folder};
use crate::tools;

const CASE: &str = "hub download";
const REPOSITORY: &str = MODELS[0].1;
const TARGET: f64 = 1.0;
const MAX_ROUNDS: usize = 7;

/// Runs Berth with its folder in `folder`.
fn berth_in(folder: &Path, berth: &Path, args: &[&str]) -> Command {
    let mut berth = command(berth, args);
    berth.env("BERTH_HOME", folder).env_remove("HF_ENDPOINT");
    berth
}

/// Runs `hf download` with all of its state in `folder`. It sends no token, and asks only for the model.
fn hf_download(folder: &Path, hf: &Path) -> Command {
    let mut download = command(hf, &["download", "--quiet", REPOSITORY]);
    download.env("HF_HOME", folder.join("hf")).env("HF_HUB_CACHE", folder.join("hf/hub")).env_remove("HF_ENDPOINT");
    for feature in ["TELEMETRY", "UPDATE_CHECK", "IMPLICIT_TOKEN"] {
        download.env(format!("HF_HUB_DISABLE_{feature}"), "1");
    }
    download
}

/// Forgets all that either side has fetched, and lets the disk catch up.
fn clear(folder: &Path) -> Result<()> {
    command("sh", &["-ec", "rm -rf hf cache; sync"]).current_dir(folder).run()
}

/// What the command printed, and the seconds that it took.
fn timed(command: &mut Command) -> Result<(String, f64)> {
    let began = Instant::now();
    command.read().map(|printed| (printed, began.elapsed().as_secs_f64()))
}

/// This needs no engine, and runs in the machine's own network.
pub fn measure_download(options: &Options, berth: &Path) -> Result<()> {
    if !options.wants("hub", CASE) {
        return Ok(());
    }
    let hf = tools::install_hub_client()?;
    let scratch = tempfile::tempdir_in(target_folder())?;
    let folder = scratch.path();
    let [baseline, ours] = medians(options.rounds.min(MAX_ROUNDS), || {
        clear(folder)?;
        let (expected, baseline) = timed(&mut hf_download(folder, &hf))?;
        command("sync", &[]).run()?;
        let (found, ours) = timed(&mut berth_in(folder, berth, &["resource", "pull", &format!("hf://{REPOSITORY}")]))?;
        command("diff", &["--recursive", "--brief", &expected, &found]).run()?;
        Ok([baseline, ours])
    })?
    .map(|seconds| seconds * 1000.0);
    let ratio = ours / baseline;
    println!("\n| Case | `hf download` | Berth | Ratio | Target |\n|---|---|---|---|---|");
    println!(
        "| {CASE} of {REPOSITORY} | {baseline:.0} ms | {ours:.0} ms | {ratio:.2}× | {TARGET}×, {} |",
        verdict(ratio <= TARGET)
    );
    Ok(())
}
