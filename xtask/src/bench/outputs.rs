//! Publishing a job's output, against s5cmd on a loopback MinIO.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{MAX_MEBIBYTES, Options, median, seconds, verdict, with_peak_mebibytes};
use crate::image;
use crate::minio::{ENDPOINT, KEY, Minio, s5cmd};
use crate::shell::{Run, command, find, target_folder};

const MAX_RATIO: f64 = 1.2;
const MAX_ROUNDS: usize = 5;
const BLOCK_BYTES: u64 = 16 << 10;
const DESTINATION: &str = "s3://bucket/out/";
const TIMED: [Case; 2] = [
    Case { name: "publish 1 GiB", files: 1, file_bytes: 1 << 30 },
    Case { name: "publish 2,000 files", files: 2000, file_bytes: 16 << 10 },
];
const LARGEST: Case = Case { name: "publish 10 GiB", files: 1, file_bytes: 10 << 30 };

struct Case {
    name: &'static str,
    files: u64,
    file_bytes: u64,
}

impl Case {
    /// Fills `/out` with random files, and leaves none of that for the disk to write while a side is timed.
    fn script(&self) -> String {
        let blocks = self.file_bytes / BLOCK_BYTES;
        let write = format!("dd if=/dev/urandom of=/out/$name bs={BLOCK_BYTES} count={blocks} 2> /dev/null");
        format!("set -e; mkdir /out; for name in $(seq {}); do {write}; done; sync", self.files)
    }
}

/// The seconds that one side took.
struct Times {
    /// To copy the files from the ended container to the disk.
    collecting: f64,
    publishing: f64,
}

struct Bench<'a> {
    berth: &'a Path,
    folder: tempfile::TempDir,
}

pub fn measure(options: &Options, berth: &Path) -> Result<()> {
    let is_wanted = |case: &&Case| options.wants("outputs", case.name);
    if find("minio").and(find("s5cmd")).is_none() || !TIMED.iter().chain([&LARGEST]).any(|case| is_wanted(&case)) {
        return Ok(());
    }
    let bench = Bench { berth, folder: tempfile::tempdir_in(target_folder())? };
    println!("\n| Case | Baseline | Berth | Ratio | Target |\n|---|---|---|---|---|");
    for case in TIMED.iter().filter(is_wanted) {
        bench.compare(case, options.rounds.min(MAX_ROUNDS))?;
    }
    if is_wanted(&&LARGEST) {
        let (_, peak) = bench.on_empty_store(&LARGEST, || with_peak_mebibytes(&bench.job(&LARGEST)?))?;
        let verdict = verdict(peak < MAX_MEBIBYTES);
        println!("| {}: peak memory | | {peak} MiB | | {MAX_MEBIBYTES} MiB, {verdict} |", LARGEST.name);
    }
    Ok(())
}

fn row(name: &str, theirs: f64, ours: f64, has_target: bool) {
    let ratio = ours / theirs;
    let target = if has_target { format!("{MAX_RATIO}×, {}", verdict(ratio <= MAX_RATIO)) } else { String::new() };
    println!("| {name} | {theirs:.2} s | {ours:.2} s | {ratio:.2}× | {target} |");
}

impl Bench<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn compare(&self, case: &Case, rounds: usize) -> Result<()> {
        let mut theirs = Vec::new();
        let mut ours = Vec::new();
        for _ in 0..=rounds {
            theirs.push(self.on_empty_store(case, || self.time_baseline(case))?);
            ours.push(self.on_empty_store(case, || self.time_berth(case))?);
        }
        let publishing = |side: &[Times]| median(side.iter().skip(1).map(|it| it.publishing).collect());
        let whole = |side: &[Times]| median(side.iter().skip(1).map(|it| it.collecting + it.publishing).collect());
        row(&format!("{}: from the op's end, against s5cmd", case.name), publishing(&theirs), publishing(&ours), true);
        row("from the container's exit, against s5cmd", publishing(&theirs), whole(&ours), false);
        row("the same, against `docker cp`, `sync` and s5cmd", whole(&theirs), whole(&ours), false);
        Ok(())
    }

    /// Runs one side with a new MinIO, checks that all has arrived, and removes what the side has left on the disk.
    /// A MinIO that is kept would remove the last side's objects in the background.
    fn on_empty_store<T>(&self, case: &Case, side: impl FnOnce() -> Result<T>) -> Result<T> {
        let minio = Minio::start(&self.path("minio"), "bucket")?;
        let outcome = side()?;
        let stored = s5cmd(&["--log", "info", "du", &format!("{DESTINATION}*")]).read()?;
        let wanted = format!("{} bytes in {} objects", case.files * case.file_bytes, case.files);
        ensure!(stored.starts_with(&wanted), "the store has {stored}, not {wanted}");
        drop(minio);
        let clear = "rm -rf minio copy home/outputs home/berth.db*; sync";
        command("sh", &["-c", clear]).current_dir(self.folder.path()).run()?;
        Ok(outcome)
    }

    fn time_baseline(&self, case: &Case) -> Result<Times> {
        let copy = self.path("copy").display().to_string();
        command("docker", &["run", "--name", "writer", image::NAME, "sh", "-c", &case.script()]).read()?;
        let collecting = seconds([vec![command("docker", &["cp", "writer:/out", &copy])], vec![command("sync", &[])]])?;
        let publishing = seconds([vec![s5cmd(&["cp", &format!("{copy}/"), DESTINATION])]])?;
        command("docker", &["rm", "writer"]).read()?;
        Ok(Times { collecting, publishing })
    }

    fn job(&self, case: &Case) -> Result<Command> {
        let to = json!({"type": "S3", "url": DESTINATION, "IAM": {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": KEY}});
        let args = json!({"image": image::NAME, "cmd": case.script(), "outputs": [{"path": "/out", "to": to}]});
        let job = json!({"ops": [{"type": "container/run", "id": "a", "args": args}]});
        fs::create_dir_all(self.path("home"))?;
        fs::write(self.path("home/berth.toml"), format!("plugins.s3.settings.endpoint = {ENDPOINT:?}"))?;
        fs::write(self.path("job.json"), job.to_string())?;
        let mut run = command(self.berth, &["run", "--json"]);
        run.arg(self.path("job.json")).env("BERTH_HOME", self.path("home"));
        Ok(run)
    }

    /// Publishing counts until `berth run` has exited, so it includes the job's clean-up.
    fn time_berth(&self, case: &Case) -> Result<Times> {
        let printed = self.job(case)?.read()?;
        let run_end = UNIX_EPOCH.elapsed()?.as_secs_f64();
        let state: Value = serde_json::from_str(&printed)?;
        let op_end = state.pointer("/opStates/0/endTime").and_then(Value::as_f64).context("the op has no end")? / 1e3;
        let exit = state.pointer("/opStates/0/diagnostics/state/FinishedAt").and_then(Value::as_str);
        let exit = humantime::parse_rfc3339(exit.context("the container has no exit")?)?.duration_since(UNIX_EPOCH)?;
        Ok(Times { collecting: op_end - exit.as_secs_f64(), publishing: run_end - op_end })
    }
}
