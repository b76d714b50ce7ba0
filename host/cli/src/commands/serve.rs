//! `berth serve` and `berth dashboard`.

use berth_config::Config;
use berth_job::{Code, Diagnostic};
use berth_manager::JobManager;
use berth_net::Fingerprint;
use berth_sources::{ConfiguredSource, work_for_daemon};
use berth_store::{Home, secret_in_environment};
use sd_notify::NotifyState;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::daemon::{self, Daemon, EXIT_TIMEOUT, LAST_REPLY_TIME};
use crate::args::{Global, Serve};
use crate::client;
use crate::display::{print_line, report};
use crate::exit::Exit;
use crate::setup::{self, Setup};

/// The variable that can hold the API token, for a node in a container, which is given variables and no files.
const TOKEN_VARIABLE: &str = "BERTH_API_TOKEN";
const TLS_VARIABLE: &str = "BERTH_TLS_PEM";

fn store_variables(home: &Home) -> Result<(), Diagnostic> {
    for (variable, file) in [(TOKEN_VARIABLE, "api-token"), (TLS_VARIABLE, Home::API_CERTIFICATE)] {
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
    settings.plain_http |= options.plain_http;
    settings.slots = options.slots.unwrap_or(settings.slots);
    if std::env::var_os(TLS_VARIABLE).is_some_and(|pem| !pem.is_empty()) {
        settings.certificate = Some(setup.home.api_certificate());
        settings.key = settings.certificate.clone();
    }
    setup.config.guard_against_strangers();
    Ok(setup)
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
    let (daemon, sources) = started?;
    let manager = daemon.manager.clone();
    let for_work = manager.clone();
    let work = tokio::spawn(async move { work_for_daemon(&for_work, sources).await });
    let drained = async {
        work.await.ok();
        manager.until_drained().await;
        tokio::time::sleep(LAST_REPLY_TIME).await;
    };
    tokio::select! {
    () = drained => tracing::info!("drained"),
    () = reload_on(hangups, &manager, global, options) => {}
    () = signalled.cancelled() => tracing::info!("stopping; running jobs go on, and the next start takes them up"),
    }
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    daemon.exit(Exit::Success).await
}

async fn start(global: &Global, options: &Serve) -> Result<(Daemon, Vec<ConfiguredSource>), Diagnostic> {
    setup::allow_all_files();
    let setup = load(global, options)?;
    let lock = daemon::lock(&setup.home).await?;
    let plugins = setup.plugins_quietly().await?;
    store_variables(&setup.home)?;
    plugins.troubles().iter().for_each(|trouble| tracing::warn!("{trouble}"));
    let artifacts = setup.artifacts(&plugins).await?;
    let node = setup.node(global, plugins, artifacts).await;
    if let Some(error) = node.as_ref().err().filter(|error| error.code == Code::EngineUnreachable) {
        setup.tell_of_absent_engine(global, &error.message).await;
    }
    let node = node?;
    let sources = ConfiguredSource::all(&node)?;
    berth_peers::share_with_fleet(&node)?;
    let show_link = |link: &str, fingerprint: Option<Fingerprint>| {
        let pin = fingerprint.map(|fingerprint| format!("\nfingerprint: {fingerprint}")).unwrap_or_default();
        let document = json!({"dashboard": link, "fingerprint": fingerprint});
        print_line(&if global.json { document.to_string() } else { format!("dashboard: {link}{pin}") }).ok();
    };
    let daemon = Daemon::start(node, lock, &sources, false, show_link).await?;
    sd_notify::notify(&[NotifyState::Ready]).ok();
    Ok((daemon, sources))
}

async fn reload_on(mut hangups: Signal, manager: &JobManager, global: &Global, options: &Serve) {
    let home = manager.node().home.clone();
    let at_start = Config::read_once(&home);
    let mut requests = manager.reload_requests();
    loop {
        let request = tokio::select! { _ = hangups.recv() => None, Some(request) = requests.recv() => Some(request) };
        NotifyState::monotonic_usec_now().and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now])).ok();
        let reloaded = async { manager.reload(load(global, options)?.reloaded(&manager.node()).await?) }.await;
        match &reloaded {
            Ok(()) => {
                for (key, _) in Config::read_once(&home).into_iter().filter(|now| !at_start.contains(now)) {
                    tracing::warn!("`{key}` has changed, which takes a restart");
                }
                tracing::info!("reloaded");
            }
            Err(Diagnostic { message, help, .. }) => tracing::error!(help, "not reloaded: {message}"),
        }
        sd_notify::notify(&[NotifyState::Ready]).ok();
        if let Some(request) = request {
            request.send(reloaded).ok();
        }
    }
}

pub async fn dashboard(global: &Global) -> Result<Exit, Diagnostic> {
    let link = client::remote_or_daemon(global).await?.sign_in_link().await?;
    report(global.json, &link, &link.url).map(|()| Exit::Success)
}
