//! `berth worker`.

mod output;
mod profile;
mod provision;
mod reaper;
mod session;

use berth_workers::{Profile, Worker, WorkerState, WorkerSummary};
use futures_util::future::join_all;
use serde_json::json;

use self::output::{report_each, report_findings, say, show, warn_of_plain_http};
use self::session::{attach, manager, registry, undoably};
use crate::args::Global;
use crate::args::worker::{Chosen, Named, Worker as Command};
use crate::display::{report, warn, workers as text};
use crate::exit::Exit;
use berth_job::Diagnostic;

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

fn list(global: &Global, with_terminated: bool) -> Result<(), Diagnostic> {
    let mut all = Vec::from_iter(registry(global)?.all()?.into_iter().map(WorkerSummary::from));
    all.retain(|it| with_terminated || it.state != WorkerState::Terminated);
    let none = "no workers; rent one with `berth worker provision PROFILE`";
    report(global.json, &all, &if all.is_empty() { none.into() } else { text::workers(&all) })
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
                let warning = Diagnostic::failed(format!("this is what was last known, because {error}"), error.help());
                warn(&warning.to_string());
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
