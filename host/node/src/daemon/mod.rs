//! The daemon: a durable queue in front of the runner.
//!
//! Invariants: a job is on the disk before it is acknowledged; stopping the daemon is no different from a crash, and
//! touches no job; a job keeps the configuration that it began with for as long as this process lives.

mod chores;
mod conduct;
mod follow;
mod live;
mod logistics;
mod metrics;
mod settings;
mod stats;
mod submit;
mod usage;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use berth_job::endpoint::Site;
use berth_job::state::EarlyEnd;
use berth_job::units::now_ms;
use berth_store::{Lock, Order, Stage, StoreError, create_private_dir};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub use self::follow::{Changes, Follower, Item};
pub use self::live::Live;
pub use self::settings::ServeSettings;
pub use self::stats::Sample;
pub use self::submit::{Submission, SubmitError, is_job_id};
use crate::{Node, NodeError, Stock, locked};

pub struct Daemon {
    node: Mutex<Arc<Node>>,
    /// Held while a job leaves the queue, whether to run or because it is stopped.
    live: Mutex<BTreeMap<String, Arc<Live>>>,
    /// Changes when a job is added, begins or is over.
    roster: watch::Sender<()>,
    /// There may be a job to start.
    wake: Notify,
    /// There may be something to tidy.
    untidy: Notify,
    pub draining: CancellationToken,
    pub site: Site,
    /// Unix milliseconds.
    pub started_at: i64,
    metrics: metrics::Metrics,
    gpu_meter: std::sync::OnceLock<Option<berth_engine::gpu::Meter>>,
    readings: usage::Readings,
    _lock: Lock,
}

/// The node as the daemon's jobs get it.
fn for_strangers(mut node: Node) -> Result<Arc<Node>, NodeError> {
    node.config.guard_against_strangers();
    let (folder, mut stock) = (node.home.kept_plugins(), Stock::clone(&node.stock));
    let kept = create_private_dir(&folder).and_then(|()| stock.plugins.keep_in(&folder));
    kept.map_err(|cause| NodeError::Refused(format!("cannot keep the plugins in {}: {cause}", folder.display())))?;
    Ok(Arc::new(Node { stock: Arc::new(stock), ..node }))
}

impl Daemon {
    /// Takes up the jobs that the last daemon left. `lock` is the folder's.
    pub fn start(node: Node, site: Site, lock: Lock) -> Result<Arc<Self>, NodeError> {
        let node = for_strangers(node)?;
        let (live, roster, wake, untidy, draining, metrics, gpu_meter, readings) = Default::default();
        let (current, started_at) = (Mutex::new(node.clone()), now_ms());
        let daemon = Arc::new(Self {
            node: current,
            live,
            roster,
            wake,
            untidy,
            draining,
            site,
            started_at,
            metrics,
            gpu_meter,
            readings,
            _lock: lock,
        });
        for stage in [Stage::Awaiting, Stage::Running, Stage::Delivering] {
            for order in node.store.orders_in(stage, usize::MAX)? {
                match node
                    .store
                    .job(&order.job)?
                    .filter(|job| job.engine != node.engine_key() && stage == Stage::Running)
                {
                    Some(job) => {
                        tracing::warn!(job = order.job, "it runs on {}, and waits for a daemon there", job.engine)
                    }
                    None => daemon.conduct(&mut locked(&daemon.live), order, true),
                }
            }
        }
        tokio::spawn(daemon.clone().do_chores());
        tokio::spawn(daemon.clone().watch_usage());
        Ok(daemon)
    }

    /// What jobs that start now get.
    pub fn node(&self) -> Arc<Node> {
        locked(&self.node).clone()
    }

    pub fn reload(&self, node: Node) -> Result<(), NodeError> {
        let node = for_strangers(node)?;
        *locked(&self.node) = node;
        self.wake.notify_one();
        self.untidy.notify_one();
        Ok(())
    }

    /// A job that has left the queue, and that the daemon has not done with.
    pub fn live(&self, job: &str) -> Option<Arc<Live>> {
        locked(&self.live).get(job).cloned()
    }

    /// The jobs that hold a slot.
    pub fn running(&self) -> Vec<Arc<Live>> {
        locked(&self.live).values().filter(|live| live.holds_slot()).cloned().collect()
    }

    /// Starts jobs as slots come free. It ends once the daemon has been drained.
    pub async fn dispatch(self: &Arc<Self>) {
        loop {
            let filled = self.fill_slots().inspect_err(|cause| tracing::error!("cannot start a job: {cause}"));
            let is_draining = self.draining.is_cancelled();
            // A job that awaits its definition can do so just as well at the next start.
            if is_draining && locked(&self.live).values().all(|live| live.awaits_definition.load(Ordering::SeqCst)) {
                return;
            }
            tokio::select! {
                () = self.wake.notified() => {}
                () = self.draining.cancelled(), if !is_draining => {}
                () = tokio::time::sleep(std::time::Duration::from_secs(5)), if filled.is_err() => {}
            }
        }
    }

    fn fill_slots(self: &Arc<Self>) -> Result<(), NodeError> {
        let (node, mut live) = (self.node(), locked(&self.live));
        let free = node.config.serve.slots.get().saturating_sub(live.values().filter(|it| it.holds_slot()).count());
        for order in node.store.orders_in(Stage::Queued, if self.draining.is_cancelled() { 0 } else { free })? {
            let stage = node.begin(&order)?;
            self.conduct(&mut live, Order { stage, ..order }, false);
        }
        Ok(())
    }

    /// It is stored when this returns, if the disk has room, and then carried out. `false` if the job has ended already.
    pub fn stop(self: &Arc<Self>, job: &str, cause: EarlyEnd, kill: bool) -> Result<bool, NodeError> {
        let (node, mut live) = (self.node(), locked(&self.live));
        let has_ended = node.store.job(job)?.is_none_or(|record| record.flow.outcome.is_some());
        let Some(order) = node.store.order(job)?.filter(|_| !has_ended) else { return Ok(false) };
        node.home.draw_on_reserve();
        match node.store.end_order(job, cause) {
            // It may be this very job that fills the disk.
            Err(StoreError::Full { .. }) if live.contains_key(job) => {}
            stored => stored?,
        }
        if let Some(live) = live.get(job) {
            live.control.end(cause);
            if kill {
                live.control.kill.cancel();
            }
        } else if order.stage == Stage::Queued {
            let flow = node.end_unrun(job, Err(cause), &node.history_of(job))?;
            node.store.mark_cleaned(job)?;
            let is_awaited = node.content_of(job).is_ok_and(|content| content.logistics.receive.is_some());
            let stage = if is_awaited { Stage::Delivering } else { Stage::Done };
            node.store.settle_order(&flow, stage)?;
            if is_awaited {
                self.conduct(&mut live, Order { stage, ..order }, false);
            }
            self.metrics.job_ended(&flow);
            self.roster.send_replace(());
        }
        Ok(true)
    }
}
