//! The sources that `berth.toml` names. A new kind of source is added here.

use std::sync::Arc;

use berth_job::Diagnostic;
use berth_job::money::Payment;
use berth_job::state::EarlyEnd;
use berth_manager::JobManager;
use berth_runner::Node;
use berth_store::{JobOrigin, Store};
use futures_util::future::join_all;

use crate::error::Result;
use crate::flashml::Coordinator;
use crate::market::MarketSource;
use crate::nats::FleetSource;
use crate::source::JobSource;
use crate::work_loop::RETRY_INTERVAL;
use crate::{StopReason, WorkControl, WorkLoop};

pub enum ConfiguredSource {
    FlashMl(Box<Coordinator>),
    Nats(Box<FleetSource>),
    Market(Box<MarketSource>),
}

impl ConfiguredSource {
    /// Every source that `[work]` names. Nothing is connected to yet.
    pub fn all(node: &Node) -> Result<Vec<Self>, Diagnostic> {
        let settings = &node.config.work;
        let mut all = Vec::new();
        if let Some(url) = &settings.coordinator {
            all.push(Self::FlashMl(Coordinator::new(node, url)?.into()));
        }
        if let Some(url) = &settings.nats {
            all.push(Self::Nats(FleetSource::new(node, url)?.into()));
        }
        if node.config.joins_market() {
            all.push(Self::Market(MarketSource::new(node)?.into()));
        }
        Ok(all)
    }

    fn name(&self) -> &str {
        match self {
            Self::FlashMl(source) => source.name(),
            Self::Nats(source) => source.name(),
            Self::Market(source) => source.name(),
        }
    }

    /// Works until the loop is drained, has had its number of tasks, or cannot go on.
    pub async fn feed(self, work_loop: &Arc<WorkLoop>) -> Result<(), StopReason> {
        match self {
            Self::FlashMl(source) => work_loop.work(*source).await,
            Self::Nats(source) => work_loop.work(*source).await,
            Self::Market(source) => work_loop.work(*source).await,
        }
    }
}

/// Whether the source that gave a job is no longer among `sources`.
fn is_orphan(store: &Store, job: &str, sources: &[ConfiguredSource]) -> bool {
    let name = store.unsettled_source_of(job);
    name.is_ok_and(|name| !sources.iter().any(|source| Some(source.name()) == name.as_deref()))
}

/// Refuses a start that would fail a market's running job, since an option is easily forgotten at a restart.
pub fn check_market_jobs(store: &Store, sources: &[ConfiguredSource]) -> Result<(), Diagnostic> {
    for job in store.unsettled_jobs()?.iter().filter(|job| is_orphan(store, job, sources)) {
        let goes_on = store.job(job)?.is_some_and(|record| record.awaits_daemon() && record.ending.is_none());
        if goes_on && let Some(Payment { network, market, .. }) = store.payment_of(job)? {
            return Err(Diagnostic::invalid(
                format!("job {job} of market {market} on {network} is still running, and this start would end it"),
                format!("work for that market and network with the same wallet, or give it up with `berth stop {job}`"),
            ));
        }
    }
    Ok(())
}

/// Fails the resumed jobs whose source is no longer configured, since no one would renew their leases or take their
/// results. It warns of any pay that is left with them.
pub fn fail_orphans(manager: &JobManager, sources: &[ConfiguredSource]) {
    let store = &manager.node().store;
    let is_orphan = |job: &str| is_orphan(store, job, sources);
    for job in manager.all_active().iter().filter(|job| job.origin == JobOrigin::Source && is_orphan(&job.id)) {
        job.control.fail(EarlyEnd::Quit, "the node no longer works for this job's source".into());
    }
    for job in store.unsettled_jobs().unwrap_or_default().iter().filter(|job| is_orphan(job)) {
        if let Ok(Some(Payment { network, market, .. })) = store.payment_of(job) {
            let help = format!("with the same wallet, work for market {market} on {network} again, and then drain");
            tracing::warn!(job, help, "a market's job is left unpaid, since the node no longer works for it");
        }
    }
}

/// Takes work from each of `sources` until the daemon has been drained.
pub async fn work_for_daemon(manager: &Arc<JobManager>, sources: Vec<ConfiguredSource>) {
    fail_orphans(manager, &sources);
    join_all(sources.into_iter().map(|source| keep_working(manager, source))).await;
}

async fn keep_working(manager: &Arc<JobManager>, source: ConfiguredSource) {
    let name = source.name().to_owned();
    let mut next = Ok(Some(source));
    loop {
        let is_last = manager.is_draining();
        let stopped = match next {
            Ok(Some(source)) => source.feed(&WorkLoop::new(manager.clone(), WorkControl::for_daemon().into())).await,
            Ok(None) => return,
            Err(error) => Err(StopReason::Denied(error)),
        };
        let Err(reason) = stopped else { return };
        reason.log();
        if is_last && manager.finish_drain().await {
            return;
        }
        // A drain gets one more go, to hand in what is kept and to withdraw.
        manager.draining().run_until_cancelled(tokio::time::sleep(RETRY_INTERVAL)).await;
        // The operator may have stored a new token meanwhile.
        next = ConfiguredSource::all(&manager.node()).map(|all| all.into_iter().find(|source| source.name() == name));
    }
}
