//! `berth serve`, `berth drain` and `berth dashboard`.

use std::sync::Arc;
use std::time::Duration;

use berth_api::{Doors, Entrances, Gateway, call_daemon};
use berth_node::daemon::Daemon;
use berth_node::{Config, Events, Node};
use berth_store::{Home, Lock, secret_in_environment};
use sd_notify::NotifyState;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::logs::FOLLOW_INTERVAL;
use super::work::{Origin, work_for_daemon};
use crate::args::{Global, Serve};
use crate::display::{counted, print_error_stream, print_line, report};
use crate::exit::{Exit, Refusal};
use crate::setup::{self, Setup};

/// A daemon that was killed may take a moment to let go.
const LOCK_TRIES: usize = 20;
/// What was taken from a coordinator or a queue.
const TIME_TO_HAND_BACK: Duration = Duration::from_secs(15);

/// For a node in a container, which is given variables and no files.
const TOKEN_VARIABLE: &str = "BERTH_API_TOKEN";
const TLS_VARIABLE: &str = "BERTH_TLS_PEM";
const TLS_FILE: &str = "api-tls.pem";

fn store_variables(home: &Home) -> Result<(), Refusal> {
    for (variable, file) in [(TOKEN_VARIABLE, "api-token"), (TLS_VARIABLE, TLS_FILE)] {
        if let Some(value) = secret_in_environment(variable) {
            home.replace(file, value.expose_secret().as_bytes())?;
        }
    }
    Ok(())
}

fn load(global: &Global, options: &Serve) -> Result<Setup, Refusal> {
    let mut setup = Setup::load(global)?;
    let settings = &mut setup.config.serve;
    (settings.listen, settings.slots) =
        (options.listen.unwrap_or(settings.listen), options.slots.unwrap_or(settings.slots));
    if std::env::var_os(TLS_VARIABLE).is_some_and(|pem| !pem.is_empty()) {
        settings.certificate = Some(setup.home.path().join(TLS_FILE));
        settings.key = settings.certificate.clone();
    }
    Ok(setup)
}

async fn lock(home: &Home) -> Result<Lock, Refusal> {
    for _ in 0..LOCK_TRIES {
        match home.lock_for_daemon()? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(FOLLOW_INTERVAL).await,
        }
    }
    Err(Refusal::new(
        format!("a daemon runs on {} already", home.path().display()),
        "stop it, or name another folder with --config",
    ))
}

fn listen(kind: SignalKind) -> Result<Signal, Refusal> {
    signal(kind)
        .map_err(|cause| Refusal::new(format!("cannot listen for signals: {cause}"), "check this process's limits"))
}

pub async fn serve(global: &Global, options: &Serve) -> Result<Exit, Refusal> {
    let hangups = listen(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (work, stopping) = (TaskTracker::new(), CancellationToken::new());
    work.close();
    let serving = async {
        let daemon = start(global, options).await?;
        if Origin::of(&daemon.node(), &daemon.site)?.is_some() {
            work.spawn(work_for_daemon(daemon.clone(), stopping.clone()));
        }
        tokio::spawn(berth_workers::reap_for_daemon(daemon.clone()));
        let drained = async { tokio::join!(daemon.dispatch(), work.wait()).0 };
        tokio::select! { () = drained => {}, () = reload_on(hangups, &daemon, global, options) => {} }
        // The reply to a drain of nothing is still on its way.
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        Ok::<_, Refusal>("drained")
    };
    let reason = tokio::select! {
        served = serving => served?,
        _ = terminate.recv() => "stopping; running jobs of the queue go on, and the next start takes them up",
        _ = interrupt.recv() => "stopping; running jobs of the queue go on, and the next start takes them up",
    };
    tracing::info!("{reason}");
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    stopping.cancel();
    tokio::time::timeout(TIME_TO_HAND_BACK, work.wait()).await.ok();
    // With no task dropped, no job can take this for its own end.
    std::process::exit(Exit::Success as i32)
}

async fn start(global: &Global, options: &Serve) -> Result<Arc<Daemon>, Refusal> {
    setup::allow_all_files();
    let setup = load(global, options)?;
    let (lock, plugins) = (lock(&setup.home).await?, setup.plugins_quietly().await?);
    store_variables(&setup.home)?;
    plugins.troubles().iter().for_each(|trouble| tracing::warn!("{trouble}"));
    let node = Node::clone(&*setup.node(global, setup.stock(plugins).await?).await?);
    node.home.api_token()?;
    let (entrances, gateway) = (Entrances::open(&node)?, Gateway::open(&node)?);
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None => Doors::default().open_ingress(&node, &Events::logged(), Some(entrances.for_ingress.clone()))?,
    };
    let (api, address, ingress) = (entrances.url.clone(), node.key.address(), site.url("*"));
    if api.starts_with("http:") && !node.config.serve.listen.ip().is_loopback() {
        tracing::warn!("the API is open to the network without TLS; set `serve.certificate` and `serve.key`");
    }
    let daemon = Daemon::start(node, site, lock)?;
    let (ssh, host_key) = gateway.as_ref().map(|it| (it.address.to_string(), it.fingerprint.clone())).unzip();
    let link = entrances.sign_ins.link()?;
    entrances.serve(&daemon);
    gateway.into_iter().for_each(|gateway| gateway.serve(&daemon));
    let token_file = setup.home.path().join("api-token").display().to_string();
    // It signs in, so it stays out of the log.
    print_line(&if global.json { json!({"dashboard": link}).to_string() } else { format!("dashboard: {link}") }).ok();
    tracing::info!(api, ingress, ssh, host_key, node = address, token_file, "ready");
    sd_notify::notify(&[NotifyState::Ready]).ok();
    Ok(daemon)
}

async fn reload_on(mut hangups: Signal, daemon: &Daemon, global: &Global, options: &Serve) {
    let home = daemon.node().home.clone();
    let at_start = Config::read_once(&home);
    while hangups.recv().await.is_some() {
        NotifyState::monotonic_usec_now().and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now])).ok();
        let reloaded =
            async { Ok::<_, Refusal>(daemon.reload(load(global, options)?.reloaded(&daemon.node()).await?)?) };
        match reloaded.await {
            Ok(()) => {
                for (key, _) in Config::read_once(&home).into_iter().filter(|now| !at_start.contains(now)) {
                    tracing::warn!("`{key}` has changed, which takes a restart");
                }
                tracing::info!("reloaded");
            }
            Err(Refusal { message, help, .. }) => tracing::error!(help, "not reloaded: {message}"),
        }
        sd_notify::notify(&[NotifyState::Ready]).ok();
    }
}

pub fn no_daemon(home: &Home) -> Refusal {
    Refusal::new(
        format!("no daemon runs on {}", home.path().display()),
        "start `berth serve`, or name its folder with --config",
    )
}

/// The daemon's reply, if it is not a refusal.
pub fn accepted((status, reply): (u16, Value)) -> Result<Value, Refusal> {
    match reply.get("error").and_then(Value::as_str).filter(|_| status >= 300) {
        Some(error) => Err(berth_node::NodeError::Refused(error.into()).into()),
        None => Ok(reply),
    }
}

pub async fn drain(global: &Global) -> Result<Exit, Refusal> {
    let home = setup::home(global)?;
    let reply = accepted(call_daemon(&home, "/node/drain", &[]).await?.ok_or_else(|| no_daemon(&home))?)?;
    let running = reply.get("running").and_then(Value::as_u64).and_then(|count| count.try_into().ok()).unwrap_or(0);
    print_error_stream(&format!("the daemon starts no more jobs, and waits for {}", counted(running, "job")));
    while home.lock_for_daemon()?.is_none() {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    report(global.json, &json!({"drained": true}), "the daemon has exited").map(|()| Exit::Success)
}

pub async fn dashboard(global: &Global) -> Result<Exit, Refusal> {
    let home = setup::home(global)?;
    let reply = accepted(call_daemon(&home, "/sign-in/links", &[]).await?.ok_or_else(|| no_daemon(&home))?)?;
    report(global.json, &reply, reply.get("url").and_then(Value::as_str).unwrap_or_default()).map(|()| Exit::Success)
}
