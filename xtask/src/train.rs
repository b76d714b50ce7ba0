//! Runs `examples/train` beside a private engine and a MinIO, stops it, and has a second job resume it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::engine::{self, Kind};
use crate::minio::{ENDPOINT, KEY, Minio};
use crate::shell::{Run, as_root, build, command, root, say, target_folder};
use crate::{image, packages, tools};

const EXAMPLE: &str = "examples/train/job.json";
const SECRETS: [&str; 2] = ["S3_KEY_ID", "S3_KEY"];
/// The first job is stopped once it has reported this step.
const STOP_AFTER_STEP: u32 = 300;

/// A line of the trainer's, such as `saved at step 100, loss 4.5`.
struct TrainerReport {
    event: String,
    step: u32,
    loss: f64,
}

impl TrainerReport {
    fn parse(line: &str) -> Option<Self> {
        let (event, rest) = line.split_once(" at step ")?;
        let (step, loss) = rest.split_once(", loss ")?;
        Some(Self { event: event.into(), step: step.parse().ok()?, loss: loss.parse().ok()? })
    }
}

pub fn run(kind: Kind) -> Result<()> {
    ensure!(packages::install_servers()?, "this needs micromamba, to install conda-forge's MinIO");
    let python = tools::install_trainer()?;
    let berth = build(&["build", "--workspace", "--bin", "berth"], "berth")?;
    let home = target_folder().join("train");
    let job: Value = serde_json::from_slice(&fs::read(root().join(EXAMPLE))?)?;
    let pretrained = job.pointer("/ops/0/args/resources/0").context("the example has no resource")?;
    say("fetching the pretrained model first, since the private engine reaches no other machine");
    as_root(&[]).arg(&berth).args(["resource", "pull", &pretrained.to_string(), "--config"]).arg(&home).run()?;
    let words = [std::env::current_exe()?, "train-twice".into(), berth, home, python];
    engine::run_beside(kind, &words.map(Into::into))
}

/// Runs the example's job until it ends or has reported `stop_after`. Gives its first report and its last.
fn train(berth: &Path, home: &Path, stop_after: Option<u32>) -> Result<[TrainerReport; 2]> {
    let mut job = command(berth, &["run", EXAMPLE, "--upload", "./examples/train:/code", "--timeout", "10m"]);
    for name in SECRETS {
        job.args(["--secret", name]).env(name, KEY);
    }
    let mut job = job.arg("--config").arg(home).stdout(Stdio::piped()).spawn()?;
    let mut reports = Vec::new();
    for line in BufReader::new(job.stdout.take().context("no standard output")?).lines() {
        let line = line?;
        println!("{line}");
        let Some(report) = TrainerReport::parse(&line) else { continue };
        if report.event == "saved" && Some(report.step) == stop_after {
            say("stopping the job, as Ctrl-C would");
            kill_process(Pid::from_child(&job), Signal::TERM)?;
        }
        reports.push(report);
    }
    ensure!(job.wait()?.success() || stop_after.is_some(), "the job failed");
    let mut reports = reports.into_iter();
    reports.next().zip(reports.last()).map(Into::into).context("the trainer took no step")
}

pub fn stop_and_resume(berth: &Path, home: &Path, python: &Path) -> Result<()> {
    image::import_with(Path::new(engine::SOCKET), "local/trainer:1", |image| {
        command(root().join("tests/add-python"), &[]).arg(python).arg(image).run()
    })?;
    let store = tempfile::tempdir_in(target_folder())?;
    let _minio = Minio::start(store.path(), "runs")?;
    fs::write(home.join("berth.toml"), format!("plugins.s3.settings.endpoint = {ENDPOINT:?}\n"))?;

    say("the first job finds an empty bucket");
    let [started, stopped] = train(berth, home, Some(STOP_AFTER_STEP))?;
    ensure!(stopped.event == "stopped", "the first job did not save when it was stopped");
    say("the second job is the same file, and finds the checkpoint");
    let [resumed, finished] = train(berth, home, None)?;
    ensure!(resumed.step == stopped.step, "the second job began at step {}, not {}", resumed.step, stopped.step);
    ensure!(resumed.loss == stopped.loss, "the second job began with other weights than the first had saved");
    ensure!(finished.loss < resumed.loss && resumed.loss < started.loss, "the loss did not fall in both jobs");
    println!(
        "The loss fell from {:.2} to {:.2} by step {}, where the second job resumed, and to {:.2} by step {}.",
        started.loss, stopped.loss, stopped.step, finished.loss, finished.step
    );
    Ok(())
}
