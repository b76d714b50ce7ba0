//! `berth doctor`.

use std::sync::Arc;

use berth_doctor::{DoctorReport, Finding, Fitness, Parts, Pull, Scope};
use berth_runner::{ArtifactStore, Node};
use berth_store::Store;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::Interrupts;
use crate::args::{Doctor, Global};
use crate::client::{self, Subject};
use crate::display::{Level, Stream, checks, notice, print_error_stream, print_json, print_line};
use crate::exit::Exit;
use crate::setup::{self, Setup};
use berth_job::Diagnostic;

/// Opens the node. If its engine or its database cannot be opened, this returns a report on all the rest.
pub async fn open(
    global: &Global,
    setup: &Setup,
    scope: Scope<'_>,
) -> Result<Result<Arc<Node>, DoctorReport>, Diagnostic> {
    let plugins = setup.plugins_quietly().await?;
    let store = Store::open(&setup.home).map(Arc::new).map_err(Diagnostic::from);
    let engine = setup::engine(global, store.as_ref().map_or("", |store| store.node_id())).await;
    if let (Ok(store), Ok(engine)) = (&store, &engine) {
        let artifacts = ArtifactStore::open(&setup.home, &setup.config, store.clone(), &plugins).await?;
        return Ok(Ok(setup.node_on(plugins, artifacts, setup.key(global)?, engine.clone()).into()));
    }
    let failed = |error: &Diagnostic| Finding::fail(&error.message, error.help.as_deref().unwrap_or_default());
    let store = store.as_deref().map_err(failed);
    let engine = engine.as_ref().map_err(failed);
    Ok(Err(Parts { home: &setup.home, config: &setup.config, plugins: &plugins, store, engine, node: None }
        .examine(scope, &TaskTracker::new())
        .await))
}

pub fn as_json(report: &DoctorReport) -> Value {
    json!({"ok": report.fitness() == Fitness::Fit, "fitness": report.fitness(), "checks": report.checks})
}

/// Runs the checks, and cleans up after them. `None` if a signal ended them; a further one ends the cleaning too.
async fn examine(node: &Node, scope: Scope<'_>) -> Result<Option<DoctorReport>, Diagnostic> {
    let mut interrupts = Interrupts::listen()?;
    let cleaning = TaskTracker::new();
    let mut report = tokio::select! {
        report = berth_doctor::examine(node, scope, &cleaning) => Some(report),
        () = interrupts.next() => None,
    };
    cleaning.close();
    loop {
        if report.is_none() {
            print_error_stream(&notice(Level::Warning, "cleaning up; press Ctrl-C again to leave that for later"));
        }
        tokio::select! {
            () = cleaning.wait() => return Ok(report),
            () = interrupts.next() => {}
        }
        if report.take().is_none() {
            return Ok(None);
        }
    }
}

pub async fn doctor(global: &Global, options: &Doctor) -> Result<Exit, Diagnostic> {
    let pull = if options.offline { Pull::Nothing } else { options.image.as_ref().map_or(Pull::Any, Pull::Named) };
    let scope = Scope::Everything(pull);
    let report = match client::remote(global, Subject::Node).await? {
        Some(client) => Some(client.doctor(pull).await?),
        None => match open(global, &Setup::load(global)?, scope).await? {
            Ok(node) => examine(&node, scope).await?,
            Err(report) => Some(report),
        },
    };
    let Some(report) = report else { return Ok(Exit::Interrupted) };
    if global.json { print_json(&as_json(&report)) } else { print_line(&checks(&report, Stream::Output, |_| true)) }?;
    Ok(if report.fitness() == Fitness::Fit { Exit::Success } else { Exit::Failed })
}
