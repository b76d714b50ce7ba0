//! `berth worker reap`, and the reaper that runs in the background so that limits hold with no daemon.
//!
//! There is one background reaper for each cloud account. A cloud's secrets may be only in the environment of the command
//! that rented from it, and the reaper that this command starts inherits them.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use berth_store::{Home, Store};
use berth_workers::{ReapFinding, Worker, WorkerError, WorkerManager, WorkerRegistry, needs_reaper};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::output::report_findings;
use super::session::manager;
use crate::args::Global;
use crate::display::{print_error_stream, print_json, printable, time, warn, workers as text};
use crate::exit::Exit;
use crate::setup;
use berth_job::Diagnostic;

const LOG_FILE: &str = "reaper.log";
/// The role of `reap --watch`, which serves every cloud.
const WATCHER_ROLE: &str = "reaper";
/// How often a background reaper looks whether it is still needed.
const EXIT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The name of the lock for one account's reaper. It includes the cloud, since two clouds of one plugin may have the
/// same account. A cloud's name is a plugin's text, so it is escaped.
fn role_for(cloud: &str, account: &str) -> String {
    format!("reaper-{}-{account:.16}", utf8_percent_encode(cloud, NON_ALPHANUMERIC))
}

pub async fn reap(global: &Global, watch: bool) -> Result<Exit, Diagnostic> {
    let manager = manager(global).await?;
    if !watch {
        return report_findings(global, &manager.reap(None).await?, "no worker is past a limit");
    }
    let _role = setup::home(global)?.lock_role(WATCHER_ROLE)?;
    print_error_stream("enforcing the workers' limits until interrupted");
    loop {
        match manager.reap(None).await {
            Ok(all) if all.findings.is_empty() => {}
            Ok(all) => report_findings(global, &all, "").map(drop)?,
            Err(error) => warn(&Diagnostic::from(error).to_string()),
        }
        manager.wait_for_next_pass().await;
    }
}

/// Starts a background reaper, and returns its first message: `{ready}` or `{error}`.
fn spawn(home: &Home, cloud: &str) -> std::io::Result<Option<Value>> {
    let folder = std::path::absolute(home.path())?;
    let log = File::options().append(true).create(true).mode(0o600).open(folder.join(LOG_FILE))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--config").arg(folder).args(["--json", "worker", "background-reaper", "--", cloud]);
    let mut child = command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()?;
    Ok(child.stdout.take().and_then(|output| serde_json::Deserializer::from_reader(output).into_iter().next()?.ok()))
}

/// Returns once a background reaper serves the worker, if that has a limit. Blocks.
pub fn start_for(home: &Home, worker: &Worker) -> Result<(), WorkerError> {
    if !needs_reaper(worker) || home.lock_role(&role_for(&worker.facts.cloud, &worker.facts.account))?.is_none() {
        return Ok(());
    }
    let log = home.path().join(LOG_FILE);
    let cause = match spawn(home, &worker.facts.cloud) {
        Ok(Some(word)) if word.get("ready").is_some() => return Ok(()),
        Ok(word) => {
            let message = word.as_ref().and_then(|word| word.pointer("/error/message")?.as_str());
            message.unwrap_or("it ended at once").to_owned()
        }
        Err(cause) => cause.to_string(),
    };
    Err(Diagnostic::failed(
        format!("cannot start a reaper for the limits of {}: {cause}", worker.name),
        format!("see {}; `berth worker providers` says whether the cloud is usable", log.display()),
    )
    .into())
}

/// Starts the background reapers that are missing, as after a reboot, unless another kind of reaper runs.
pub fn revive(global: &Global) -> Result<(), Diagnostic> {
    let home = setup::home(global)?;
    let Some(store) = Store::open_existing(&home)? else { return Ok(()) };
    let mut workers = WorkerRegistry(store.into()).all()?;
    workers.retain(needs_reaper);
    if workers.is_empty() || home.lock_for_daemon()?.is_none() || home.lock_role(WATCHER_ROLE)?.is_none() {
        return Ok(());
    }
    let role = |worker: &Worker| role_for(&worker.facts.cloud, &worker.facts.account);
    workers.sort_by_key(role);
    workers.dedup_by_key(|worker| role(worker));
    for worker in &workers {
        if let Err(error) = start_for(&home, worker) {
            warn(&Diagnostic::from(error).to_string());
        }
    }
    Ok(())
}

struct BackgroundReaper<'a> {
    global: &'a Global,
    home: Home,
    cloud: &'a str,
    manager: WorkerManager,
    /// What `berth.toml` held when the manager was made.
    config: Option<Vec<u8>>,
    /// What the last pass found. The same again is not logged, so a lasting failure does not fill the disk.
    last_report: String,
}

impl BackgroundReaper<'_> {
    /// Whether a worker on this cloud still needs a reaper. A database that cannot be read now may still have workers.
    /// One that was deleted has none.
    fn is_needed(&self) -> bool {
        let is_mine = |worker: &Worker| worker.facts.cloud == self.cloud && needs_reaper(worker);
        self.home.has_database() && self.manager.registry.all().map_or(true, |all| all.iter().any(is_mine))
    }

    async fn until_unneeded(&self) {
        while self.is_needed() {
            tokio::time::sleep(EXIT_CHECK_INTERVAL).await;
        }
    }

    fn log(&mut self, outcome: Result<Vec<ReapFinding>, WorkerError>) {
        let report = match outcome {
            Ok(findings) => text::findings(&findings),
            Err(error) => printable(&format!("cannot reap: {error}; {}", error.help())),
        };
        if report != self.last_report {
            let now = time(berth_job::units::now_ms());
            report.lines().for_each(|line| print_error_stream(&format!("{now}  {line}")));
            self.last_report = report;
        }
    }

    /// Reloads `berth.toml` if it has changed, since nobody can be asked to restart the reaper. A bad file changes
    /// nothing.
    async fn reload(&mut self) {
        let config = fs::read(self.home.config()).ok();
        if config == self.config {
            return;
        }
        self.config = config;
        match manager(self.global).await {
            Ok(manager) => self.manager = manager,
            Err(error) => warn(&format!("berth.toml was not reloaded: {}", error.message)),
        }
    }

    async fn reap_while_needed(&mut self) {
        // Only the limits at first: a listing would compete with the command that is renting.
        let overdue = self.manager.enforce_limits(Some(self.cloud)).await;
        self.log(overdue);
        loop {
            tokio::select! {
                () = self.until_unneeded() => return,
                () = self.manager.wait_for_next_pass() => {}
            }
            if !self.is_needed() {
                return;
            }
            self.reload().await;
            let pass = self.manager.reap(Some(self.cloud)).await;
            self.log(pass.map(|it| it.findings));
        }
    }
}

/// Runs until no worker on the cloud has a limit, or ends at once if the account has a reaper already.
pub async fn run_in_background(global: &Global, cloud: &str) -> Result<(), Diagnostic> {
    // In a session of its own, neither Ctrl-C nor a closed terminal reaches it.
    rustix::process::setsid().ok();
    let home = setup::home(global)?;
    let config = fs::read(home.config()).ok();
    let manager = manager(global).await?;
    let role = role_for(cloud, &manager.account_at(cloud)?);
    let mut lock = home.lock_role(&role)?;
    print_json(&json!({"ready": true}))?;
    let mut reaper = BackgroundReaper { global, home, cloud, manager, config, last_report: String::new() };
    while lock.is_some() {
        reaper.reap_while_needed().await;
        // A command that saw the lock held has written its row already, so a look after letting go misses no worker.
        drop(lock);
        lock = if reaper.is_needed() { reaper.home.lock_role(&role)? } else { None };
    }
    Ok(())
}
