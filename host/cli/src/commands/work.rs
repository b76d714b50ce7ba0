//! `berth work`, and the same loop within `berth serve`.

use std::sync::Arc;
use std::time::Duration;

use berth_api::Doors;
use berth_job::endpoint::Site;
use berth_node::daemon::Daemon;
use berth_node::doctor::{Report, Scope};
use berth_node::{Config, Events, ImagePattern, Node};
use berth_sources::flashml::Coordinator;
use berth_sources::nats::Worker;
use berth_sources::{Shift, Status, Stoppage};
use tokio_util::sync::CancellationToken;

use super::{Interrupts, doctor};
use crate::args::{Global, Work};
use crate::display::{Stream, board, checks, print_error_stream, print_json};
use crate::exit::{Exit, Refusal};
use crate::logging::is_watched;
use crate::setup::{self, Setup};

/// A daemon has other duties, so it stays and looks again.
const NEXT_TRY: Duration = Duration::from_secs(60);

pub enum Origin {
    FlashMl(Box<Coordinator>),
    Nats(Box<Worker>),
}

impl Origin {
    /// `None` if `[work]` names none.
    pub fn of(node: &Node, site: &Site) -> Result<Option<Self>, Refusal> {
        Ok(match (&node.config.work.coordinator, &node.config.work.nats) {
            (Some(url), _) => Some(Self::FlashMl(Coordinator::new(node, url)?.into())),
            (_, Some(url)) => Some(Self::Nats(Worker::new(node, url, site.clone())?.into())),
            _ => None,
        })
    }

    async fn feed(self, shift: &Arc<Shift>) -> Result<(), Stoppage> {
        match self {
            Self::FlashMl(source) => shift.work(*source).await,
            Self::Nats(source) => shift.work(*source).await,
        }
    }
}

fn no_origin() -> Refusal {
    Refusal::new(
        "there is nowhere to take work from",
        "give --coordinator URL or --nats URL, or set one under [work] in berth.toml",
    )
}

fn apply(options: &Work, config: &mut Config) -> Result<(), Refusal> {
    config.guard_against_strangers();
    let Config { work, flashml, images, .. } = config;
    if options.coordinator.is_some() || options.nats.is_some() {
        (work.coordinator, work.nats) = (options.coordinator.clone(), options.nats.clone());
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
    work.coordinator.as_ref().or(work.nats.as_ref()).map(drop).ok_or_else(no_origin)
}

fn log_failures(report: &Report) {
    for check in report.failures() {
        let fix = check.finding.fix.as_deref().unwrap_or_default();
        tracing::error!(check = check.title(), detail = check.finding.detail, fix, "this node cannot work; fix: {fix}");
    }
}

fn unfit(global: &Global, options: &Work, report: &Report) -> Result<Exit, Refusal> {
    if is_watched(global, options) {
        print_error_stream(&checks(report, Stream::Error, |check| !check.finding.passes()));
    } else {
        log_failures(report);
    }
    global.json.then(|| print_json(&doctor::as_json(report))).transpose().map(|_| Exit::BadInput)
}

pub async fn work(global: &Global, options: &Work) -> Result<Exit, Refusal> {
    let (mut setup, interrupts) = (Setup::load(global)?, Interrupts::listen()?);
    apply(options, &mut setup.config)?;
    setup::allow_all_files();
    let takes_jobs = setup.config.work.nats.is_some();
    let node = match doctor::open(global, &setup, if takes_jobs { Scope::Jobs } else { Scope::Tasks }).await? {
        Ok(node) => node,
        Err(report) => return unfit(global, options, &report),
    };
    let site = match &node.config.tunnel {
        Some(tunnel) => tunnel.site(),
        None if takes_jobs => Doors::default().open_ingress(&node, &Events::logged(), None)?,
        None => node.config.ingress.site(),
    };
    let origin = Origin::of(&node, &site)?.ok_or_else(no_origin)?;
    let shift = Shift::new(move || node.clone(), options.max_tasks, CancellationToken::new());
    tokio::spawn(obey(interrupts, shift.clone()));
    let outcome = tokio::select! {
        outcome = origin.feed(&shift) => outcome,
        never = board::keep_drawing(|| shift.status()), if is_watched(global, options) => match never {},
    };
    let status @ Status { accepted, failed, lost, handed_back, kept, .. } = shift.status();
    tracing::info!(accepted, failed, lost, handed_back, kept, "stopped");
    match outcome {
        Err(Stoppage::Unfit(report)) => unfit(global, options, &report),
        Err(Stoppage::Source(error)) if is_watched(global, options) || global.json => Err(error.into()),
        Err(Stoppage::Source(error)) => {
            let Refusal { message, help, .. } = error.into();
            tracing::error!(help, "{message}");
            Ok(Exit::BadInput)
        }
        Ok(()) => {
            global.json.then(|| print_json(&status)).transpose()?;
            Ok(if shift.hand_back.is_cancelled() { Exit::Interrupted } else { Exit::Success })
        }
    }
}

async fn obey(mut interrupts: Interrupts, shift: Arc<Shift>) {
    interrupts.next().await;
    tracing::info!("draining; a second signal hands the work back");
    shift.drain.cancel();
    interrupts.next().await;
    tracing::info!("handing the work back");
    shift.hand_back.cancel();
    // For an engine that hangs. The next start sweeps, and answers for what is left.
    interrupts.next().await;
    std::process::exit(Exit::Interrupted as i32);
}

/// Until the daemon has been drained, or is `stopping`, which hands the work back.
pub async fn work_for_daemon(daemon: Arc<Daemon>, stopping: CancellationToken) {
    while !daemon.draining.is_cancelled() && !stopping.is_cancelled() {
        let nodes = daemon.clone();
        let shift = Shift::new(move || nodes.node(), None, daemon.draining.child_token());
        let handing_back = async {
            stopping.cancelled().await;
            [&shift.drain, &shift.hand_back].into_iter().for_each(CancellationToken::cancel);
            std::future::pending().await
        };
        let worked = async {
            match Origin::of(&daemon.node(), &daemon.site)?.ok_or_else(no_origin)?.feed(&shift).await {
                Err(Stoppage::Source(error)) => return Err(error.into()),
                Err(Stoppage::Unfit(report)) => log_failures(&report),
                Ok(()) => {}
            }
            Ok(())
        };
        if let Err(Refusal { message, help, .. }) =
            tokio::select! { worked = worked => worked, never = handing_back => never }
        {
            tracing::error!(help, "taking no work for a minute: {message}");
        }
        stopping.run_until_cancelled(daemon.draining.run_until_cancelled(tokio::time::sleep(NEXT_TRY))).await;
    }
}
