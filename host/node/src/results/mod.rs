//! Extracts an op's `results` in a helper process, because a job's regex can run for ever and only a process can be
//! killed. The helper reads the log file at its own pace, so it never holds the container's output up.

mod helper;
mod matches;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use berth_job::results::{Extracted, Pattern};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch;

pub use helper::serve;

/// The helper is woken when this much of the log is unread.
const BATCH_BYTES: u64 = 256 << 10;
/// Each one costs the patterns that are left a new pass over the log.
const MOST_RUNAWAYS: usize = 4;

/// The helper's first line of input. After it, any byte says that the log has grown, and the end that it is complete.
#[derive(Serialize, Deserialize)]
struct Task {
    log: OsString,
    patterns: Vec<Pattern>,
}

/// A line of the helper's output.
#[derive(Serialize, Deserialize)]
enum Report {
    /// The pattern at this position is about to run, and is to blame if the helper dies now.
    Trying(usize),
    Done(Extraction),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Extraction {
    pub results: BTreeMap<String, Extracted>,
    pub warnings: Vec<String>,
}

impl Extraction {
    pub(crate) fn give_up(&mut self, patterns: &[Pattern], cause: &str) {
        for Pattern { name, .. } in patterns {
            self.results.insert(name.clone(), Extracted::Failed(format!("Error: {cause}")));
            self.warnings.push(format!("the result {} is missing: {cause}", berth_job::quote(name)));
        }
    }
}

/// `size` is that of the log, and closes when the log is complete. Dropping this kills the helper.
pub(crate) async fn extract(
    helper: &[OsString],
    log: PathBuf,
    patterns: &[Pattern],
    size: watch::Receiver<u64>,
) -> Extraction {
    let (mut task, mut all) = (Task { log: log.into(), patterns: patterns.into() }, Extraction::default());
    for _ in 0..MOST_RUNAWAYS {
        if task.patterns.is_empty() {
            return all;
        }
        match attempt(helper, &task, size.clone()).await {
            Ok(Report::Done(found)) => {
                all.results.extend(found.results);
                all.warnings.extend(found.warnings);
                return all;
            }
            Ok(Report::Trying(runaway)) => {
                let runaway = task.patterns.remove(runaway.min(task.patterns.len() - 1));
                all.give_up(&[runaway], "its regular expression took too much time or memory");
            }
            Err(cause) => {
                all.give_up(&task.patterns, &format!("the process that matches results failed: {cause}"));
                return all;
            }
        }
    }
    all.give_up(&task.patterns, "too many of this op's regular expressions ran away");
    all
}

/// The helper's last report.
async fn attempt(helper: &[OsString], task: &Task, size: watch::Receiver<u64>) -> std::io::Result<Report> {
    let broken = std::io::Error::other;
    let (program, args) = helper.split_first().ok_or_else(|| broken("no command is set"))?;
    let mut command = Command::new(program);
    command.args(args).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    // Its own group keeps Ctrl-C from it: a stopped op has results too.
    let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or_else(|| broken("it has no pipes"))?;
    let listen = async {
        let (mut lines, mut last) = (BufReader::new(output).lines(), None);
        while let Some(line) = lines.next_line().await? {
            last = Some(serde_json::from_str::<Report>(&line)?);
        }
        std::io::Result::Ok(last)
    };
    let speak = async {
        // If the helper has gone, `listen` ends too.
        feed(input, task, size).await.ok();
        std::future::pending().await
    };
    let last = tokio::select! { last = listen => last?, never = speak => never };
    let status = child.wait().await?;
    last.filter(|_| status.code().is_none_or(|code| code == 0)).ok_or_else(|| std::io::Error::other(status.to_string()))
}

async fn feed(mut input: ChildStdin, task: &Task, mut size: watch::Receiver<u64>) -> std::io::Result<()> {
    input.write_all((serde_json::to_string(task)? + "\n").as_bytes()).await?;
    let mut announced = 0;
    while let Ok(grown) = size.wait_for(|size| *size >= announced + BATCH_BYTES).await.map(|size| *size) {
        announced = grown;
        input.write_all(b".").await?;
    }
    Ok(())
}
