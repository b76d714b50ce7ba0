//! Chooses where `submit`, `jobs`, `logs` and `stop` go: to a fleet, a rented worker or this machine.

use std::sync::Arc;

use berth_client::{FleetClient, LocalClient, NodeClient};
use berth_job::Diagnostic;
use berth_store::Store;
use berth_workers::{Worker, WorkerRegistry};

use crate::args::worker::Remote;
use crate::args::{Fleet, Global};
use crate::display::print_error_stream;
use crate::setup::{self, Setup};

/// What a command needs its client for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject<'a> {
    NewJob,
    AllJobs,
    /// The job whose id starts with this.
    Job(&'a str),
}

pub fn fleet_client(setup: &Setup, options: &Fleet) -> Result<FleetClient, Diagnostic> {
    let url = options.nats.clone().flatten().or(setup.config.work.nats.clone());
    let url = url.ok_or_else(|| {
        Diagnostic::invalid("no NATS server is named", "give --nats URL, or set `work.nats` in berth.toml")
    })?;
    Ok(FleetClient::new(url, setup.home.clone(), setup.config.nats.clone()))
}

/// The worker that is named, or else the attached one. A job of this machine is never looked for on the latter.
fn choose_worker(
    global: &Global,
    remote: &Remote,
    subject: Subject<'_>,
) -> Result<Option<(WorkerRegistry, Worker)>, Diagnostic> {
    let home = setup::home(global)?;
    if remote.local {
        return Ok(None);
    }
    if let Some(name) = &remote.worker {
        let registry = WorkerRegistry(Arc::new(Store::open(&home)?));
        let worker = registry.find(name)?;
        return Ok(Some((registry, worker)));
    }
    let Some(registry) = Store::open_existing(&home)?.map(Arc::new).map(WorkerRegistry) else { return Ok(None) };
    let is_meant = |worker: &Worker| worker.facts.profile.is_node || subject == Subject::NewJob;
    let Some(worker) = registry.attached()?.filter(is_meant) else { return Ok(None) };
    if let Subject::Job(prefix) = subject
        && !registry.0.ids_starting_with(prefix)?.is_empty()
    {
        return Ok(None);
    }
    print_error_stream(&format!("on the attached worker {}", worker.name));
    Ok(Some((registry, worker)))
}

pub async fn choose(
    global: &Global,
    fleet: &Fleet,
    remote: &Remote,
    subject: Subject<'_>,
) -> Result<Box<dyn NodeClient>, Diagnostic> {
    if fleet.nats.is_some() {
        let setup = Setup::load(global)?;
        let mut client = fleet_client(&setup, fleet)?;
        if subject == Subject::NewJob {
            client.plugins = Some(setup.plugins().await?);
        }
        return Ok(Box::new(client));
    }
    let Some((registry, worker)) = choose_worker(global, remote, subject)? else {
        return Ok(Box::new(LocalClient::new(setup::home(global)?)));
    };
    let client = registry.client(&worker, &Setup::load(global)?.config.http).await?;
    if subject == Subject::NewJob {
        registry.touch(worker)?;
    }
    Ok(Box::new(client))
}
