//! `berth plugin dev`.
//!
//! Each round runs `plugin build` and `plugin test` as processes of their own, so that an interrupt ends a toolchain
//! with all its children. The folder is polled, which works on every file system and for every way of saving.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use berth_authoring::cases::CASES;
use berth_authoring::{Project, Sources, UNCHECKED_COMPONENT};
use berth_job::Diagnostic;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::args::Global;
use crate::commands::Interrupts;
use crate::display::{print_error_stream, printable};
use crate::exit::Exit;
use crate::setup;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the files must stay untouched before a round starts, since an editor may save in several steps.
const SETTLE_TIME: Duration = Duration::from_millis(50);

#[derive(Clone)]
struct Files {
    sources: Sources,
    cases: Sources,
}

impl Files {
    fn again(&self) -> Self {
        Self { sources: self.sources.again(), cases: self.cases.again() }
    }

    fn first_changed(&self, later: &Self) -> Option<String> {
        let case = || self.cases.first_changed(&later.cases).map(|case| format!("{CASES}/{case}"));
        self.sources.first_changed(&later.sources).or_else(case)
    }

    async fn settled(mut self) -> Self {
        loop {
            tokio::time::sleep(SETTLE_TIME).await;
            let now = self.again();
            if self.sources.first_touched(&now.sources).or(self.cases.first_touched(&now.cases)).is_none() {
                return now;
            }
            self = now;
        }
    }
}

/// A process that leads a group, all of which is killed if it is dropped before its end.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

pub async fn dev(global: &Global, folder: &Path) -> Result<Exit, Diagnostic> {
    let project = Project::open(folder)?;
    let mut interrupts = Interrupts::listen()?;
    let outcome = tokio::select! {
        outcome = watch(global, &project) => outcome,
        () = interrupts.next() => Ok(Exit::Success),
    };
    std::fs::remove_file(project.folder.join(UNCHECKED_COMPONENT)).ok();
    outcome
}

async fn watch(global: &Global, project: &Project) -> Result<Exit, Diagnostic> {
    let mut files = Files { sources: Sources::read(project), cases: Sources::of_folder(&project.folder.join(CASES)) };
    let mut is_repeat = false;
    loop {
        let started = Instant::now();
        let is_built = succeeds(global, project, "build").await?;
        let built = files.sources.again();
        files.sources = files.sources.with_outputs_of(&built);
        // A save that was undone may have reached the build. A build that rewrites a source must not loop.
        let is_changed = files.sources.first_changed(&built).is_some();
        is_repeat = !is_changed && !is_repeat && files.sources.first_touched(&built).is_some();
        if is_repeat {
            files.sources = built;
            continue;
        }
        if !is_changed {
            let verdict = match is_built {
                true if succeeds(global, project, "test").await? => "passed",
                true => "the tests failed",
                false => "the build failed",
            };
            let seconds = started.elapsed().as_secs_f64();
            print_error_stream(&format!("{verdict} after {seconds:.1} s; waiting for a change, or for Ctrl-C"));
        }
        files = next_change(&files).await;
    }
}

/// Waits until a file has other content than in `known`, and returns the files as they are then.
async fn next_change(known: &Files) -> Files {
    let mut now = known.again();
    loop {
        if known.first_changed(&now).is_some() {
            now = now.settled().await;
        }
        if let Some(file) = known.first_changed(&now) {
            print_error_stream(&format!("\n{} has changed", printable(&file)));
            return now;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        now = now.again();
    }
}

/// Runs `berth plugin VERB` in the plugin's folder.
async fn succeeds(global: &Global, project: &Project, verb: &str) -> Result<bool, Diagnostic> {
    let home = setup::home(global)?;
    let run = async {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["plugin", verb, "--config"]).arg(std::path::absolute(home.path())?);
        command.args(global.json.then_some("--json"));
        command.current_dir(&project.folder).stdin(Stdio::null()).process_group(0);
        Group(command.spawn()?).0.wait().await
    };
    run.await.map(|status| status.success()).map_err(|cause| {
        let message = format!("cannot run `berth plugin {verb}` in {}: {cause}", project.folder.display());
        Diagnostic::failed(message, "if that folder or Berth has moved, start again")
    })
}
