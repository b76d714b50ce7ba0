//! Chooses where a command goes: to a fleet, a remote, a rented worker or this machine.
//!
//! An option wins over `BERTH_URL`, that over an attached worker, and that over the remote that is in use.

use std::sync::Arc;

use berth_client::{DataClient, FleetClient, HttpClient, Identity, LocalClient, NodeClient, Remote, Remotes, node_url};
use berth_job::{Code, Diagnostic, quote, suggest};
use berth_store::{Home, Store, secret_in_environment};
use berth_workers::{Worker, WorkerRegistry};
use secrecy::ExposeSecret;

use crate::args::{Fleet, Global, Place};
use crate::display::print_error_stream;
use crate::setup::{self, Setup};

/// The name of this machine among the remotes.
pub const LOCAL: &str = "local";

/// What a command needs its client for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject<'a> {
    NewJob,
    /// All jobs, or the node itself.
    Node,
    /// The job that this names.
    Job(&'a str),
}

/// Where a command about jobs goes.
pub enum Target {
    Fleet(Box<FleetClient>),
    Remote(Box<HttpClient>),
    Local(LocalClient),
}

impl Target {
    pub fn client(&self) -> &dyn NodeClient {
        match self {
            Self::Fleet(client) => &**client,
            Self::Remote(client) => &**client,
            Self::Local(client) => client,
        }
    }

    pub fn data(&self) -> &dyn DataClient {
        match self {
            Self::Fleet(client) => &**client,
            Self::Remote(client) => &**client,
            Self::Local(client) => client,
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn stays_local(global: &Global) -> bool {
    global.local || global.remote.as_deref() == Some(LOCAL)
}

fn refuse_two_places(global: &Global, option: &str) -> Result<(), Diagnostic> {
    if global.local || global.remote.is_some() {
        return Err(Diagnostic::invalid(
            format!("{option} cannot be used with --remote or --local"),
            "give one of them",
        ));
    }
    Ok(())
}

pub fn fleet_client(global: &Global, setup: &Setup, options: &Fleet) -> Result<FleetClient, Diagnostic> {
    refuse_two_places(global, "--nats")?;
    let url = options.nats.clone().flatten().or(setup.config.work.nats.clone());
    let url = url.ok_or_else(|| {
        Diagnostic::invalid("no NATS server is named", "give --nats URL, or set `work.nats` in berth.toml")
    })?;
    Ok(FleetClient::new(url, setup.home.clone(), setup.config.nats.clone()))
}

pub fn registry(home: &Home) -> Result<Option<WorkerRegistry>, Diagnostic> {
    Ok(Store::open_existing(home)?.map(Arc::new).map(WorkerRegistry))
}

/// The workers that run a Berth node and have not been terminated.
pub fn rented_nodes(home: &Home) -> Result<Vec<Worker>, Diagnostic> {
    let mut workers = registry(home)?.map(|registry| registry.all()).transpose()?.unwrap_or_default();
    workers.retain(|worker| worker.facts.profile.is_node && worker.state != berth_store::WorkerState::Terminated);
    Ok(workers)
}

fn worker_client(global: &Global, name: &str, subject: Subject<'_>) -> Result<HttpClient, Diagnostic> {
    let setup = Setup::load(global)?;
    let registry = WorkerRegistry(Arc::new(Store::open(&setup.home)?));
    let worker = registry.find(name)?;
    let client = registry.client(&worker, &setup.config.http)?;
    if subject == Subject::NewJob {
        registry.touch(worker)?;
    }
    Ok(client)
}

/// Fails unless `name` is that of a remote or a rented node.
pub fn check_remote(home: &Home, remotes: &Remotes, name: &str) -> Result<(), Diagnostic> {
    if remotes.remotes.contains_key(name) {
        return Ok(());
    }
    let names =
        Vec::from_iter(remotes.remotes.keys().cloned().chain(rented_nodes(home)?.into_iter().map(|it| it.name)));
    if names.iter().any(|known| known == name) {
        return Ok(());
    }
    let help = if names.is_empty() { "add it with `berth remote add NAME URL`".into() } else { suggest(name, &names) };
    Err(Diagnostic::new(Code::NotFound, format!("no remote is called {}", quote(name))).with_help(help))
}

fn named_remote(global: &Global, name: &str, subject: Subject<'_>) -> Result<HttpClient, Diagnostic> {
    let setup = Setup::load(global)?;
    let remotes = Remotes::load(&setup.home)?;
    check_remote(&setup.home, &remotes, name)?;
    match remotes.remotes.get(name) {
        Some(remote) => remote.client(Some(name), &setup.config.http),
        None => worker_client(global, name, subject),
    }
}

/// The node that `BERTH_URL` and `BERTH_TOKEN` name.
async fn remote_in_environment(global: &Global) -> Result<Option<HttpClient>, Diagnostic> {
    let (url, token) = match (variable("BERTH_URL"), secret_in_environment("BERTH_TOKEN")) {
        (None, None) => return Ok(None),
        (Some(url), Some(token)) => (url, token.expose_secret().trim().into()),
        _ => return Err(Diagnostic::invalid("only one of BERTH_URL and BERTH_TOKEN is set", "set both, or neither")),
    };
    let setup = Setup::load(global)?;
    let plain_http = variable("BERTH_PLAIN_HTTP").is_some_and(|value| ["1", "true", "yes"].contains(&&*value));
    let url = berth_net::origin(&node_url(&url, plain_http).map_err(|error| error.context("BERTH_URL"))?);
    let given = variable("BERTH_FINGERPRINT").map(|text| text.parse()).transpose();
    let given =
        given.map_err(|cause| Diagnostic::invalid(format!("BERTH_FINGERPRINT: {cause}"), "the daemon prints it"))?;
    let stored = Remotes::load(&setup.home)?.remotes.into_values().find(|remote| remote.url == url);
    let fingerprint = given.or(stored.and_then(|remote| remote.fingerprint));
    let mut remote = Remote { url, token, fingerprint, plain_http };
    if remote.fingerprint.is_none() {
        match remote.identify(&setup.config.http).await? {
            Identity::NeedsNoPin => {}
            Identity::KnownToToken(fingerprint) => remote.fingerprint = Some(fingerprint),
            Identity::Unknown(fingerprint) => {
                let message =
                    format!("cannot trust {}: nothing vouches for its certificate, {fingerprint}", remote.url);
                return Err(Diagnostic::invalid(
                    message,
                    "if the daemon printed that fingerprint, set BERTH_FINGERPRINT to it",
                ));
            }
        }
    }
    remote.client(None, &setup.config.http).map(Some)
}

/// The attached worker, if the command is meant for it. A job of this machine is never looked for there.
fn attached_worker(home: &Home, subject: Subject<'_>) -> Result<Option<Worker>, Diagnostic> {
    let Some(registry) = registry(home)? else { return Ok(None) };
    let worker = registry.attached()?.filter(|worker| worker.facts.profile.is_node || subject == Subject::NewJob);
    if let Subject::Job(prefix) = subject
        && worker.is_some()
        && !registry.0.ids_starting_with(prefix)?.is_empty()
    {
        return Ok(None);
    }
    Ok(worker)
}

async fn choose_remote(
    global: &Global,
    subject: Subject<'_>,
    heeds_attached: bool,
) -> Result<Option<HttpClient>, Diagnostic> {
    if stays_local(global) {
        return Ok(None);
    }
    if let Some(name) = &global.remote {
        return named_remote(global, name, subject).map(Some);
    }
    if let Some(client) = remote_in_environment(global).await? {
        return Ok(Some(client));
    }
    let home = setup::home(global)?;
    if heeds_attached && let Some(worker) = attached_worker(&home, subject)? {
        print_error_stream(&format!("on the attached worker {}", worker.name));
        return worker_client(global, &worker.name, subject).map(Some);
    }
    let Some(name) = Remotes::load(&home)?.current else { return Ok(None) };
    print_error_stream(&format!("on the remote {name}"));
    named_remote(global, &name, subject).map(Some).map_err(|error| match error.code {
        Code::NotFound => error.with_help("choose another with `berth remote use NAME`, or this machine with `local`"),
        _ => error,
    })
}

/// The other node that a command goes to, if it does. An attached worker gets only the commands of [`choose`].
pub async fn remote(global: &Global, subject: Subject<'_>) -> Result<Option<HttpClient>, Diagnostic> {
    choose_remote(global, subject, false).await
}

/// The other node that a command goes to, or else this machine's daemon, which must be running.
pub async fn remote_or_daemon(global: &Global) -> Result<HttpClient, Diagnostic> {
    match remote(global, Subject::Node).await? {
        Some(client) => Ok(client),
        None => HttpClient::to_running_daemon(&setup::home(global)?).await,
    }
}

/// Where a command about jobs goes.
pub async fn choose(global: &Global, place: &Place, subject: Subject<'_>) -> Result<Target, Diagnostic> {
    if place.fleet.nats.is_some() {
        let setup = Setup::load(global)?;
        let mut client = fleet_client(global, &setup, &place.fleet)?;
        if subject == Subject::NewJob {
            client.plugins = Some(setup.plugins().await?);
        }
        return Ok(Target::Fleet(client.into()));
    }
    if let Some(name) = &place.worker {
        refuse_two_places(global, "--worker")?;
        return Ok(Target::Remote(worker_client(global, name, subject)?.into()));
    }
    Ok(match choose_remote(global, subject, true).await? {
        Some(client) => Target::Remote(client.into()),
        None => Target::Local(LocalClient::new(setup::home(global)?)),
    })
}
