//! `berth work`.

use std::sync::Arc;
use std::time::Duration;

use berth_config::{Config, ImagePattern, ServeSettings};
use berth_doctor::{CheckTopic, DoctorReport, Scope};
use berth_ingress::Listeners;
use berth_job::Diagnostic;
use berth_manager::JobManager;
use berth_runner::Events;
use berth_sources::{ConfiguredSource, StopReason, WorkControl, WorkLoop, WorkStatus, fail_orphans, log_failed_checks};
use berth_store::Recovery;
use futures_util::future::join_all;

use super::daemon::{self, Daemon, EXIT_TIMEOUT, LAST_REPLY_TIME};
use super::{Interrupts, doctor};
use crate::args::{Global, Work};
use crate::display::{Stream, board, checks, print_error_stream, print_json};
use crate::exit::Exit;
use crate::logging::is_watched;
use crate::setup::{self, Setup};

/// How long a daemon that has handed its work back waits for its jobs. Those of its own queue may go on without it.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(10);

fn no_source() -> Diagnostic {
    Diagnostic::invalid(
        "there is nowhere to take work from",
        "give --market ADDRESS, --coordinator URL or --nats URL, or set one under [work] in berth.toml",
    )
}

/// Whether the work may be whole jobs, and not only FlashML's tasks.
fn takes_jobs(config: &Config) -> bool {
    config.work.nats.is_some() || config.joins_market()
}

/// Puts the sources that the options name in place of the configured ones, if they name any.
fn choose_sources(options: &Work, Config { work, market, .. }: &mut Config) {
    let names_market = options.market.is_some() || options.for_market.backend.is_some();
    if options.coordinator.is_some() || options.nats.is_some() || names_market {
        work.coordinator = options.coordinator.clone();
        work.nats = options.nats.clone();
        work.market = options.market.clone().or(work.market.take().filter(|_| names_market));
        market.backend.take_if(|_| !names_market);
    }
    options.for_market.apply(market);
}

fn apply(options: &Work, config: &mut Config) -> Result<(), Diagnostic> {
    config.guard_against_strangers();
    choose_sources(options, config);
    if config.market.backend.is_none() && (options.for_market.accept_agreement || options.for_market.email.is_some()) {
        let message = "--accept-agreement and --email are for a backend, and none is named";
        return Err(Diagnostic::invalid(message, "give --backend URL, or leave them out"));
    }
    let takes_jobs = takes_jobs(config);
    let Config { work, flashml, images, serve, .. } = config;
    serve.listen = options.for_market.listen.unwrap_or(serve.listen);
    work.name = options.name.clone().or(work.name.take());
    work.slots = options.slots.unwrap_or(work.slots);
    work.max_consecutive_failures = options.max_consecutive_failures.unwrap_or(work.max_consecutive_failures);
    work.pools.extend(options.pool.clone());
    flashml.local_data.extend(options.local_data.clone());
    for pattern in options.allow_image.iter().cloned().map(ImagePattern::from) {
        flashml.images.push(pattern.clone());
        // Tasks have a list of their own, and for jobs the first entry makes one.
        if takes_jobs || images.allow.is_some() {
            images.allow.get_or_insert_default().push(pattern);
        }
    }
    if takes_jobs || work.coordinator.is_some() { Ok(()) } else { Err(no_source()) }
}

fn unfit(global: &Global, options: &Work, report: &DoctorReport) -> Result<Exit, Diagnostic> {
    if is_watched(global, options) {
        print_error_stream(&checks(report, Stream::Error, |check| !check.finding.passes()));
    } else {
        log_failed_checks(report);
    }
    global.json.then(|| print_json(&doctor::as_json(report))).transpose().map(|_| Exit::BadInput)
}

pub async fn work(global: &Global, options: &Work) -> Result<Exit, Diagnostic> {
    let mut setup = Setup::load(global)?;
    let interrupts = Interrupts::listen()?;
    apply(options, &mut setup.config)?;
    setup::allow_all_files();
    let takes_jobs = takes_jobs(&setup.config);
    let lock = if setup.config.joins_market() { Some(daemon::lock(&setup.home).await?) } else { None };
    let node = match doctor::open(global, &setup, if takes_jobs { Scope::Jobs } else { Scope::Tasks }).await? {
        Ok(node) => node,
        Err(report) => {
            if let Some(check) = report.failures().find(|check| check.topic == CheckTopic::Engine) {
                setup.tell_of_absent_engine(global, &check.finding.detail).await;
            }
            return unfit(global, options, &report);
        }
    };
    let sources = ConfiguredSource::all(&node)?;
    berth_peers::share_with_fleet(&node)?;
    if let Some(lock) = lock {
        // Nosana's usual port is kubo's too.
        let takes_any_port =
            options.for_market.listen.is_none() && node.config.serve.listen == ServeSettings::USUAL_API;
        let daemon = Daemon::start(Arc::unwrap_or_clone(node), lock, &sources, takes_any_port, |_, _| {}).await?;
        fail_orphans(&daemon.manager, &sources);
        let worked = work_until_drained(global, options, &daemon.manager, sources, interrupts).await;
        tokio::time::sleep(LAST_REPLY_TIME).await;
        daemon.exit(worked.unwrap_or_else(|error| Exit::report(error, global.json))).await
    }
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None if takes_jobs => Listeners::default().open_ingress(&node, &Events::logged(), None)?,
        None => node.config.ingress.site(),
    };
    setup::check_notifiers(&node).await?;
    let manager = JobManager::for_work(node, site);
    let worked = work_until_drained(global, options, &manager, sources, interrupts).await;
    tokio::time::timeout(EXIT_TIMEOUT, manager.notifications().flush()).await.ok();
    worked
}

async fn work_until_drained(
    global: &Global,
    options: &Work,
    manager: &Arc<JobManager>,
    sources: Vec<ConfiguredSource>,
    interrupts: Interrupts,
) -> Result<Exit, Diagnostic> {
    let control = Arc::new(WorkControl::new(options.max_tasks));
    tokio::spawn(obey(interrupts, control.clone(), manager.node().config.joins_market()));
    let loops = Vec::from_iter(sources.iter().map(|_| WorkLoop::new(manager.clone(), control.clone())));
    let status = || loops.iter().map(|work_loop| work_loop.status()).reduce(WorkStatus::and).unwrap_or_default();
    let feed = async |(source, work_loop): (ConfiguredSource, _)| {
        // The process ends with any one of its sources, so that whoever runs it sees the trouble.
        let _drains_the_rest = control.drain.clone().drop_guard();
        source.feed(work_loop).await
    };
    let draining = async {
        control.drain.cancelled().await;
        manager.drain_for_good();
    };
    let giving_up = async {
        control.hand_back.cancelled().await;
        tokio::time::sleep(CLEAN_UP_TIMEOUT).await;
    };
    let working = async {
        let (outcomes, ()) = tokio::join!(join_all(sources.into_iter().zip(&loops).map(feed)), draining);
        tokio::select! {
            () = manager.until_idle() => {}
            () = giving_up, if manager.recovery() == Recovery::Resume => {}
        }
        outcomes.into_iter().collect()
    };
    let outcome = tokio::select! {
    outcome = working => outcome,
    never = board::keep_drawing(status), if is_watched(global, options) => match never {},
    };
    let status @ WorkStatus { accepted, failed, lost, handed_back, kept, .. } = status();
    tracing::info!(accepted, failed, lost, handed_back, kept, "stopped");
    match outcome {
        Err(StopReason::Unfit(report)) => unfit(global, options, &report),
        Err(StopReason::Denied(error)) if is_watched(global, options) || global.json => Err(error),
        Err(StopReason::Denied(Diagnostic { message, help, .. })) => {
            tracing::error!(help, "{message}");
            Ok(Exit::BadInput)
        }
        Ok(()) => {
            global.json.then(|| print_json(&status)).transpose()?;
            Ok(if control.hand_back.is_cancelled() && !manager.is_overdue() {
                Exit::Interrupted
            } else {
                Exit::Success
            })
        }
    }
}

async fn obey(mut interrupts: Interrupts, control: Arc<WorkControl>, joins_market: bool) {
    interrupts.next().await;
    let for_market = if joins_market { ", which kills a market's job and settles it" } else { "" };
    tracing::info!("draining; a second signal hands the work back{for_market}");
    control.drain.cancel();
    interrupts.next().await;
    tracing::info!("handing the work back");
    control.hand_back.cancel();
    // One more interrupt exits at once, in case the engine hangs. The next start sweeps, and answers for what is left.
    interrupts.next().await;
    std::process::exit(Exit::Interrupted as i32);
}
