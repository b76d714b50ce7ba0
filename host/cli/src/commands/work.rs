//! `berth work`.

use std::sync::Arc;

use berth_config::{Config, ImagePattern};
use berth_doctor::{DoctorReport, Scope};
use berth_ingress::Listeners;
use berth_manager::JobManager;
use berth_runner::Events;
use berth_sources::{ConfiguredSource, StopReason, WorkControl, WorkLoop, WorkStatus, log_failed_checks};
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::{Interrupts, doctor};
use crate::args::{Global, Work};
use crate::display::{Stream, board, checks, print_error_stream, print_json};
use crate::exit::Exit;
use crate::logging::is_watched;
use crate::setup::{self, Setup};
use berth_job::Diagnostic;

fn no_source() -> Diagnostic {
    Diagnostic::invalid(
        "there is nowhere to take work from",
        "give --coordinator URL or --nats URL, or set one under [work] in berth.toml",
    )
}

fn apply(options: &Work, config: &mut Config) -> Result<(), Diagnostic> {
    config.guard_against_strangers();
    let Config { work, flashml, images, .. } = config;
    if options.coordinator.is_some() || options.nats.is_some() {
        work.coordinator = options.coordinator.clone();
        work.nats = options.nats.clone();
    }
    work.slots = options.slots.unwrap_or(work.slots);
    work.max_consecutive_failures = options.max_consecutive_failures.unwrap_or(work.max_consecutive_failures);
    work.pools.extend(options.pool.clone());
    flashml.local_data.extend(options.local_data.clone());
    for pattern in options.allow_image.iter().cloned().map(ImagePattern::from) {
        flashml.images.push(pattern.clone());
        // Tasks have a list of their own, and for jobs the first entry makes one.
        if work.nats.is_some() || images.allow.is_some() {
            images.allow.get_or_insert_default().push(pattern);
        }
    }
    work.coordinator.as_ref().or(work.nats.as_ref()).map(drop).ok_or_else(no_source)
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
    let takes_jobs = setup.config.work.nats.is_some();
    let node = match doctor::open(global, &setup, if takes_jobs { Scope::Jobs } else { Scope::Tasks }).await? {
        Ok(node) => node,
        Err(report) => return unfit(global, options, &report),
    };
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None if takes_jobs => Listeners::default().open_ingress(&node, &Events::logged(), None)?,
        None => node.config.ingress.site(),
    };
    let sources = ConfiguredSource::all(&node)?;
    let manager = JobManager::foreground(node, site);
    manager.start_upkeep();
    let control = WorkControl::new(CancellationToken::new(), options.max_tasks);
    tokio::spawn(obey(interrupts, control.clone()));
    let loops = Vec::from_iter(sources.iter().map(|_| WorkLoop::new(manager.clone(), control.clone())));
    let status = || loops.iter().map(|work_loop| work_loop.status()).reduce(WorkStatus::and).unwrap_or_default();
    let feed = async |(source, work_loop): (ConfiguredSource, _)| {
        // The process ends with any one of its sources, so that whoever runs it sees the trouble.
        let _drains_the_rest = control.drain.clone().drop_guard();
        source.feed(work_loop).await
    };
    let working = async {
        let outcomes = join_all(sources.into_iter().zip(&loops).map(feed)).await;
        manager.until_idle().await;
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
            Ok(if control.hand_back.is_cancelled() { Exit::Interrupted } else { Exit::Success })
        }
    }
}

async fn obey(mut interrupts: Interrupts, control: Arc<WorkControl>) {
    interrupts.next().await;
    tracing::info!("draining; a second signal hands the work back");
    control.drain.cancel();
    interrupts.next().await;
    tracing::info!("handing the work back");
    control.hand_back.cancel();
    // One more interrupt exits at once, in case the engine hangs. The next start sweeps, and answers for what is left.
    interrupts.next().await;
    std::process::exit(Exit::Interrupted as i32);
}
