//! `berth submit --upload` of a large folder: the first time, and again with nothing changed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{MAX_MEBIBYTES, Options, median, verdict, with_peak_mebibytes};
use crate::daemon::Daemon;
use crate::image;
use crate::shell::{command, target_folder};

const CASE: &str = "upload of 1 GiB";
const FILES: u64 = 2048;
const FILE_BYTES: u64 = 512 << 10;
const MAX_SECONDS: f64 = 1.0;

fn write_files(folder: &Path) -> Result<()> {
    let mut random = File::open("/dev/urandom")?;
    for number in 0..FILES {
        let part = folder.join(format!("part-{}", number % 32));
        fs::create_dir_all(&part)?;
        io::copy(&mut (&mut random).take(FILE_BYTES), &mut File::create(part.join(number.to_string()))?)?;
    }
    Ok(())
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    if !options.wants("resources", CASE) {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(target_folder())?;
    let home = folder.path().join("home");
    let data = folder.path().join("data");
    let file = folder.path().join("job.json");
    fs::create_dir(&home)?;
    write_files(&data)?;
    let script = format!("[ $(find /data -type f | wc -l) = {FILES} ]");
    let op = json!({"type": "container/run", "id": "a", "args": {"image": image::NAME, "cmd": script}});
    fs::write(&file, json!({"ops": [op]}).to_string())?;
    let daemon = Daemon::start(berth, &home, 1)?;
    let mut submit = command(berth, &["submit", "--upload", &format!("{}:/data", data.display())]);
    submit.arg(&file).env("BERTH_HOME", &home);

    let started = Instant::now();
    let (_, peak) = with_peak_mebibytes(&submit)?;
    let first = started.elapsed().as_secs_f64();
    daemon.finish(1)?;
    let until_done = started.elapsed().as_secs_f64();
    let mut times = Vec::new();
    let mut sends_nothing = true;
    for round in 0..options.rounds {
        let started = Instant::now();
        let output = submit.output()?;
        times.push(started.elapsed().as_secs_f64());
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{said}");
        sends_nothing &= said.contains("sent 0 files");
        daemon.finish(round + 2)?;
    }
    let again = median(times);
    println!("\n| {CASE} in {FILES} files | Measured | Target |\n|---|---|---|");
    let memory = verdict(peak < MAX_MEBIBYTES);
    println!(
        "| the first | {first:.2} s and {peak} MiB; its job ends after {until_done:.1} s | {MAX_MEBIBYTES} MiB, {memory} |"
    );
    let speed = verdict(sends_nothing && again < MAX_SECONDS);
    println!("| again, unchanged | {again:.2} s | no file sent and {MAX_SECONDS} s, {speed} |");
    Ok(())
}
