//! `berth serve`, `berth drain` and `berth dashboard`.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use berth_api::{ApiListeners, Gateway};
use berth_client::HttpClient;
use berth_config::Config;
use berth_ingress::Listeners;
use berth_job::Code;
use berth_manager::JobManager;
use berth_runner::Events;
use berth_sources::{ConfiguredSource, work_for_daemon};
use berth_store::{Home, Lock, secret_in_environment};
use sd_notify::NotifyState;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::{Global, Serve};
use crate::display::{counted, print_error_stream, print_line, report};
use crate::exit::Exit;
use crate::setup::{self, Setup};
use berth_job::Diagnostic;

/// The retries for the daemon's lock, since a daemon that was killed may take a moment to release it.
const LOCK_RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(20);
/// The time that the reply to a drain gets to arrive.
const LAST_REPLY_TIME: Duration = Duration::from_millis(100);
/// How long the last work before an exit may take. The database may be locked, and a daemon must still stop.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The variable that can hold the API token, for a node in a container, which is given variables and no files.
const TOKEN_VARIABLE: &str = "BERTH_API_TOKEN";
const TLS_VARIABLE: &str = "BERTH_TLS_PEM";
const TLS_FILE: &str = "api-tls.pem";

fn store_variables(home: &Home) -> Result<(), Diagnostic> {
    for (variable, file) in [(TOKEN_VARIABLE, "api-token"), (TLS_VARIABLE, TLS_FILE)] {
        if let Some(value) = secret_in_environment(variable) {
            home.replace(file, value.expose_secret().as_bytes())?;
        }
    }
    Ok(())
}

fn load(global: &Global, options: &Serve) -> Result<Setup, Diagnostic> {
    let mut setup = Setup::load(global)?;
    let settings = &mut setup.config.serve;
    settings.listen = options.listen.unwrap_or(settings.listen);
    settings.slots = options.slots.unwrap_or(settings.slots);
    if std::env::var_os(TLS_VARIABLE).is_some_and(|pem| !pem.is_empty()) {
        settings.certificate = Some(setup.home.path().join(TLS_FILE));
        settings.key = settings.certificate.clone();
    }
    setup.config.guard_against_strangers();
    Ok(setup)
}

async fn lock(home: &Home) -> Result<Lock, Diagnostic> {
    let message = format!("a daemon runs on {} already", home.path().display());
    let taken = Diagnostic::new(Code::Conflict, message).with_help("stop it, or name another folder with --config");
    let lock = || async { home.lock_for_daemon()?.ok_or_else(|| taken.clone()) };
    lock.retry(LOCK_RETRY).when(|error| error.code == Code::Conflict).await
}

fn listen(kind: SignalKind) -> Result<Signal, Diagnostic> {
    signal(kind).map_err(|cause| {
        Diagnostic::invalid(format!("cannot listen for signals: {cause}"), "check this process's limits")
    })
}

pub async fn serve(global: &Global, options: &Serve) -> Result<Exit, Diagnostic> {
    let hangups = listen(SignalKind::hangup())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let signalled = CancellationToken::new();
    let on_signal = signalled.clone();
    // It has a task of its own, since the start or the exit may be waiting for the database.
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        on_signal.cancel();
        tokio::time::sleep(EXIT_TIMEOUT * 2).await;
        std::process::exit(Exit::Success as i32)
    });
    let Some(started) = signalled.run_until_cancelled(start(global, options)).await else {
        std::process::exit(Exit::Success as i32)
    };
    let (manager, sources) = started?;
    let for_work = manager.clone();
    let work = tokio::spawn(async move { work_for_daemon(&for_work, sources).await });
    let for_reaper = manager.clone();
    tokio::spawn(berth_workers::reap_for_daemon(move || {
        let node = for_reaper.node();
        berth_workers::WorkerManager::new(&node.home, &node.config, node.store.clone(), node.plugins.clone())
    }));
    let drained = async {
        manager.draining().cancelled().await;
        work.await.ok();
        manager.until_idle().await;
        tokio::time::sleep(LAST_REPLY_TIME).await;
    };
    tokio::select! {
    () = drained => tracing::info!("drained"),
    () = reload_on(hangups, &manager, global, options) => {}
    () = signalled.cancelled() => tracing::info!("stopping; running jobs go on, and the next start takes them up"),
    }
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    tokio::time::timeout(EXIT_TIMEOUT, tokio::task::spawn_blocking(move || manager.prepare_to_exit())).await.ok();
    // Exit without dropping any task, so that no job takes the daemon's exit for its own end.
    std::process::exit(Exit::Success as i32)
}

async fn start(global: &Global, options: &Serve) -> Result<(Arc<JobManager>, Vec<ConfiguredSource>), Diagnostic> {
    setup::allow_all_files();
    let setup = load(global, options)?;
    let lock = lock(&setup.home).await?;
    let plugins = setup.plugins_quietly().await?;
    store_variables(&setup.home)?;
    plugins.troubles().iter().for_each(|trouble| tracing::warn!("{trouble}"));
    let artifacts = setup.artifacts(&plugins).await?;
    let node = setup.node(global, plugins, artifacts).await?;
    let sources = ConfiguredSource::all(&node)?;
    node.home.api_token()?;
    let api_listeners = ApiListeners::open(&node)?;
    let gateway = Gateway::open(&node)?;
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None => Listeners::default().open_ingress(&node, &Events::logged(), Some(api_listeners.for_ingress.clone()))?,
    };
    let api = api_listeners.url.clone();
    let address = node.key.address();
    let ingress = site.url("*");
    if api.starts_with("http:") && !node.config.serve.listen.ip().is_loopback() {
        tracing::warn!("the API is open to the network without TLS; set `serve.certificate` and `serve.key`");
    }
    let manager = JobManager::daemon(node, site, lock).await?;
    let (ssh, host_key) = gateway.as_ref().map(|it| (it.address.to_string(), it.fingerprint.clone())).unzip();
    let link = api_listeners.sign_ins.link()?;
    api_listeners.serve(&manager);
    gateway.into_iter().for_each(|gateway| gateway.serve(&manager));
    let token_file = setup.home.path().join("api-token").display().to_string();
    // The link signs its reader in, so it stays out of the log.
    print_line(&if global.json { json!({"dashboard": link}).to_string() } else { format!("dashboard: {link}") }).ok();
    tracing::info!(api, ingress, ssh, host_key, node = address, token_file, "ready");
    sd_notify::notify(&[NotifyState::Ready]).ok();
    Ok((manager, sources))
}

async fn reload_on(mut hangups: Signal, manager: &JobManager, global: &Global, options: &Serve) {
    let home = manager.node().home.clone();
    let at_start = Config::read_once(&home);
    while hangups.recv().await.is_some() {
        NotifyState::monotonic_usec_now().and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now])).ok();
        let reloaded = async { manager.reload(load(global, options)?.reloaded(&manager.node()).await?) };
        match reloaded.await {
            Ok(()) => {
                for (key, _) in Config::read_once(&home).into_iter().filter(|now| !at_start.contains(now)) {
                    tracing::warn!("`{key}` has changed, which takes a restart");
                }
                tracing::info!("reloaded");
            }
            Err(Diagnostic { message, help, .. }) => tracing::error!(help, "not reloaded: {message}"),
        }
        sd_notify::notify(&[NotifyState::Ready]).ok();
    }
}

pub async fn drain(global: &Global) -> Result<Exit, Diagnostic> {
    let home = setup::home(global)?;
    let running = HttpClient::to_running_daemon(&home).await?.drain().await?.running;
    print_error_stream(&format!("the daemon starts no more jobs, and waits for {}", counted(running, "job")));
    while home.lock_for_daemon()?.is_none() {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    report(global.json, &json!({"drained": true}), "the daemon has exited").map(|()| Exit::Success)
}

pub async fn dashboard(global: &Global) -> Result<Exit, Diagnostic> {
    let home = setup::home(global)?;
    let link = HttpClient::to_running_daemon(&home).await?.sign_in_link().await?;
    report(global.json, &link, &link.url).map(|()| Exit::Success)
}
