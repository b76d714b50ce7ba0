//! Opens what the worker commands act on, and undoes a step that is interrupted.

use std::sync::Arc;

use berth_job::{Code, Diagnostic};
use berth_store::Store;
use berth_workers::{Worker, WorkerError, WorkerManager, WorkerRegistry};

use crate::args::Global;
use crate::commands::Interrupts;
use crate::display::{print_error_stream, printable, warn};
use crate::setup::{self, Setup};

pub(super) fn registry(global: &Global) -> Result<WorkerRegistry, Diagnostic> {
    Ok(WorkerRegistry(Arc::new(Store::open(&setup::home(global)?)?)))
}

pub(super) async fn manager(global: &Global) -> Result<WorkerManager, Diagnostic> {
    let setup = Setup::load(global)?;
    let mut manager =
        WorkerManager::new(&setup.home, &setup.config, Arc::new(Store::open(&setup.home)?), setup.plugins().await?);
    manager.listener = Box::new(|worker, news| print_error_stream(&printable(&format!("{worker}: {news}"))));
    Ok(manager)
}

/// Runs `work` so that it can be interrupted. The first interrupt undoes it, and the second leaves that to the reaper.
pub(super) async fn undoably<T>(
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

pub(super) fn attach(registry: &WorkerRegistry, name: &str) -> Result<Worker, Diagnostic> {
    let worker = registry.attach(name)?;
    if !worker.facts.profile.is_node {
        warn(&format!("{} does not run a Berth node, so `berth submit` cannot use it", worker.name));
    }
    Ok(worker)
}
