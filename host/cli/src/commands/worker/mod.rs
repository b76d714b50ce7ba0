//! `berth worker`.

mod profile;
mod provision;
mod reaper;

use std::sync::Arc;

use berth_job::Code;
use berth_store::Store;
use berth_workers::{
    Profile, ReapReport, ReapTopic, Worker, WorkerError, WorkerManager, WorkerRegistry, WorkerState, WorkerSummary,
};
use futures_util::future::join_all;
use serde_json::json;

use super::Interrupts;
use crate::args::Global;
use crate::args::worker::{Chosen, Named, Worker as Command};
use crate::display::{Level, notice, print_error_stream, printable, report, warn, workers as text};
use crate::exit::Exit;
use crate::setup::{self, Setup};
use berth_job::Diagnostic;

fn registry(global: &Global) -> Result<WorkerRegistry, Diagnostic> {
    Ok(WorkerRegistry(Arc::new(Store::open(&setup::home(global)?)?)))
}

async fn manager(global: &Global) -> Result<WorkerManager, Diagnostic> {
    let setup = Setup::load(global)?;
    let mut manager =
        WorkerManager::new(&setup.home, &setup.config, Arc::new(Store::open(&setup.home)?), setup.plugins().await?);
    manager.listener = Box::new(|worker, news| print_error_stream(&printable(&format!("{worker}: {news}"))));
    Ok(manager)
}

fn show(global: &Global, worker: Worker) -> Result<(), Diagnostic> {
    let summary = WorkerSummary::from(worker);
    report(global.json, &summary, &text::worker(&summary))
}

fn say(global: &Global, worker: Worker, news: &str) -> Result<(), Diagnostic> {
    let text = format!("{} {news}", worker.name);
    report(global.json, &WorkerSummary::from(worker), &text)
}

/// Runs `work` so that it can be interrupted. The first interrupt undoes it, and the second leaves that to the reaper.
async fn undoably<T>(
    manager: &WorkerManager,
    work: impl Future<Output = Result<T, WorkerError>>,
) -> Result<T, Diagnostic> {
    let mut interrupts = Interrupts::listen()?;
    let interrupted = async {
        interrupts.next().await;
        manager.cancel.cancel();
        print_error_stream("undoing it; another Ctrl-C leaves that to `berth worker reap`");
        interrupts.next().await;
        Diagnostic::invalid("a machine may still be billed", "run `berth worker reap`")
    };
    let outcome = tokio::select! { done = work => done.map_err(Into::into), left = interrupted => Err(left) };
    outcome.map_err(|error| if manager.cancel.is_cancelled() { error.with_code(Code::Interrupted) } else { error })
}

/// Reports the outcome for each worker. One that failed does not hide the others.
fn report_each(global: &Global, outcomes: Vec<Result<Worker, WorkerError>>, none: &str) -> Result<Exit, Diagnostic> {
    let mut done = Vec::new();
    let mut errors = Vec::new();
    for outcome in outcomes {
        outcome.map_or_else(|error| errors.push(error), |worker| done.push(WorkerSummary::from(worker)));
    }
    if done.is_empty() && errors.len() == 1 {
        return Err(errors.swap_remove(0).into());
    }
    errors.iter().for_each(|it| print_error_stream(&notice(Level::Error, &format!("{it}\nhelp: {}", it.help()))));
    let lines = Vec::from_iter(done.iter().map(|it| format!("{} is {}", it.name, it.state)));
    let failures = Vec::from_iter(errors.iter().map(|it| json!({"message": it.to_string(), "help": it.help()})));
    let text = if lines.is_empty() && errors.is_empty() { none.into() } else { lines.join("\n") };
    report(global.json, &json!({"workers": done, "errors": failures}), &text)?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failed })
}

async fn stop_all(global: &Global) -> Result<Exit, Diagnostic> {
    use WorkerState::{Provisioning, Resuming, Running, Stopping};
    let manager = manager(global).await?;
    let mut all = manager.registry.all()?;
    all.retain(|it| matches!(it.state, Provisioning | Running | Stopping | Resuming) && !it.is_terminate_requested);
    report_each(global, join_all(all.iter().map(|it| manager.stop(it))).await, "no worker runs")
}

async fn terminate(global: &Global, names: &[String], forget: bool) -> Result<Exit, Diagnostic> {
    let manager = manager(global).await?;
    let mut chosen = if names.is_empty() { manager.registry.all()? } else { Vec::new() };
    chosen.retain(|it| it.state != WorkerState::Terminated);
    for name in names {
        chosen.push(manager.find_to_terminate(name).await?);
    }
    let end = async |it: &Worker| if forget { manager.forget(it).await } else { manager.terminate(it).await };
    report_each(global, join_all(chosen.iter().map(end)).await, "there is no worker to terminate")
}

/// Prints the reaper's findings. Any but a kept disk or a finished reaping needs the user, and so fails the command.
fn report_findings(global: &Global, all: &ReapReport, none: &str) -> Result<Exit, Diagnostic> {
    report(global.json, all, &if all.findings.is_empty() { none.into() } else { text::findings(&all.findings) })?;
    let is_well = all.findings.iter().all(|it| matches!(it.topic, ReapTopic::KeptDisk | ReapTopic::Reaped));
    Ok(if is_well { Exit::Success } else { Exit::Failed })
}

fn list(global: &Global, with_terminated: bool) -> Result<(), Diagnostic> {
    let mut all = Vec::from_iter(registry(global)?.all()?.into_iter().map(WorkerSummary::from));
    all.retain(|it| with_terminated || it.state != WorkerState::Terminated);
    let none = "no workers; rent one with `berth worker provision PROFILE`";
    report(global.json, &all, &if all.is_empty() { none.into() } else { text::workers(&all) })
}

fn warn_of_plain_http(worker: &Worker) {
    let url = worker.facts.url.as_deref().and_then(|url| berth_net::parse_url(url).ok());
    if url.is_some_and(|url| url.scheme() == "http" && !berth_net::is_plainly_private(&url)) {
        warn(&format!(
            "{} has a public address without TLS, so anyone on the way can read a token sent to it",
            worker.name
        ));
    }
}

fn attach(registry: &WorkerRegistry, name: &str) -> Result<Worker, Diagnostic> {
    let worker = registry.attach(name)?;
    if !worker.facts.profile.is_node {
        warn(&format!("{} does not run a Berth node, so `berth submit` cannot use it", worker.name));
    }
    Ok(worker)
}

pub async fn worker(global: &Global, command: &Command) -> Result<Exit, Diagnostic> {
    let outcome = perform(global, command).await;
    if !matches!(command, Command::Reap { .. } | Command::BackgroundReaper { .. }) {
        // A folder that cannot be read has failed the command itself already.
        tokio::task::block_in_place(|| reaper::revive(global)).ok();
    }
    outcome
}

async fn perform(global: &Global, command: &Command) -> Result<Exit, Diagnostic> {
    match command {
        Command::Providers => {
            let clouds = manager(global).await?.cloud_reports();
            report(global.json, &clouds, &text::clouds(&clouds))
        }
        Command::Offers { needs, limit } => {
            let wish = Profile { clouds: needs.cloud.clone(), query: needs.query(), ..Profile::default() };
            provision::offers(global, &wish, *limit).await
        }
        Command::Profile(command) => profile::profile(global, command).await,
        Command::Provision { profile, name, attach, yes } => {
            provision::provision(global, profile, name.as_deref(), *attach, *yes).await
        }
        Command::List { all } => list(global, *all),
        Command::Status(Chosen { name }) => {
            let manager = manager(global).await?;
            let stored = manager.registry.find_or_attached(name.as_deref())?;
            let asked = manager.status(stored.clone()).await;
            if let Err(error) = &asked {
                warn(&format!("this is what was last known, because {error}\nhelp: {}", error.help()));
            }
            let exit = if asked.is_ok() { Exit::Success } else { Exit::Failed };
            return show(global, asked.or_else(|_| manager.registry.find(&stored.id))?).map(|()| exit);
        }
        Command::Attach(Named { name }) => {
            let worker = attach(&registry(global)?, name)?;
            warn_of_plain_http(&worker);
            say(global, worker, "is attached")
        }
        Command::Detach => match registry(global)?.detach()? {
            Some(worker) => say(global, Worker { is_attached: false, ..worker }, "is detached, and goes on running"),
            None => report(global.json, &json!(null), "no worker was attached"),
        },
        Command::Token(Chosen { name }) => {
            let registry = registry(global)?;
            let worker = registry.find_or_attached(name.as_deref())?;
            let token = registry.token(&worker)?;
            warn_of_plain_http(&worker);
            report(global.json, &json!({"token": token}), &token)
        }
        Command::Touch(Chosen { name }) => {
            let registry = registry(global)?;
            say(global, registry.touch(registry.find_or_attached(name.as_deref())?)?, "counts as active from now")
        }
        Command::Stop(Named { name }) => {
            let manager = manager(global).await?;
            let worker = manager.stop(&manager.registry.find(name)?).await?;
            let news = format!(
                "is stopped; its disk costs {} an hour until it is terminated",
                text::dollars(worker.facts.rate)
            );
            say(global, worker, &news)
        }
        Command::Resume(Named { name }) => {
            let manager = manager(global).await?;
            show(global, undoably(&manager, manager.resume(&manager.registry.find(name)?)).await?)
        }
        Command::StopAll => return stop_all(global).await,
        Command::Terminate { names, forget, .. } => return terminate(global, names, *forget).await,
        Command::Reconcile => {
            let all = manager(global).await?.reconcile().await?;
            return report_findings(global, &all, &format!("the workers agree with {}", all.checked.join(", ")));
        }
        Command::Reap { watch } => return reaper::reap(global, *watch).await,
        Command::BackgroundReaper { cloud } => reaper::run_in_background(global, cloud).await,
    }
    .map(|()| Exit::Success)
}
