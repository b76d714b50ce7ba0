//! A job that the daemon is at work on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_job::event::{Event, Transfer};
use berth_job::history::What;
use tokio::sync::{Notify, watch};

use super::Daemon;
use super::stats::Gauge;
use crate::{Control, Events, RunHandle, locked};

/// A job that has just been resumed or begun has its runner within this time.
const TAKING_UP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Live {
    pub id: String,
    pub(super) control: Control,
    /// Changes with every event.
    pub(super) changed: watch::Sender<()>,
    pub(super) run: watch::Sender<Option<RunHandle>>,
    /// Its owner has sent the real definition.
    pub(super) defined: Notify,
    pub(super) awaits_definition: AtomicBool,
    pub(super) has_ended: AtomicBool,
    pub(super) gauge: tokio::sync::Mutex<Gauge>,
    /// By op and name.
    transfers: Mutex<BTreeMap<(Option<usize>, String), Transfer>>,
    /// What each op is doing, and since when.
    phases: Mutex<BTreeMap<usize, (What, Instant)>>,
}

impl Live {
    pub(super) fn new(id: String) -> Arc<Self> {
        Arc::new(Self { id, ..Self::default() })
    }

    pub(super) fn holds_slot(&self) -> bool {
        !self.has_ended.load(Ordering::SeqCst)
    }

    pub fn runner_now(&self) -> Option<RunHandle> {
        self.run.borrow().clone()
    }

    /// `None` while it awaits its definition, and once it has ended.
    pub async fn runner(&self) -> Option<RunHandle> {
        let is_settled = |run: &Option<RunHandle>| {
            run.is_some() || !self.holds_slot() || self.awaits_definition.load(Ordering::SeqCst)
        };
        tokio::time::timeout(TAKING_UP, self.run.subscribe().wait_for(is_settled)).await.ok()?.ok()?.clone()
    }

    /// The layers and resources that are on their way, each with its op.
    pub fn transfers(&self) -> Vec<(Option<usize>, Transfer)> {
        locked(&self.transfers).iter().map(|((op, _), transfer)| (*op, transfer.clone())).collect()
    }

    pub(super) fn events(self: &Arc<Self>, daemon: &Arc<Daemon>) -> Events {
        // The runner holds the events, and this holds the runner.
        let (live, history, daemon) = (Arc::downgrade(self), daemon.node().home.history(&self.id), daemon.clone());
        Events::unwatched()
            .with(move |event| live.upgrade().iter().for_each(|live| live.hear(event, &daemon)))
            .with_history(history)
    }

    fn hear(&self, event: &Event, daemon: &Daemon) {
        if let Event::Transfer { op, transfer } = event {
            let (key, mut transfers) = ((*op, transfer.name.clone()), locked(&self.transfers));
            let before =
                if transfer.finished { transfers.remove(&key) } else { transfers.insert(key, transfer.clone()) };
            let arrived = transfer.done_bytes.saturating_sub(before.map_or(transfer.done_bytes, |it| it.done_bytes));
            daemon.metrics.downloaded.inc_by(if transfer.activity == "Downloading" { arrived } else { 0 });
        }
        if let Some((op, what, detail)) = event.noted() {
            match what {
                What::Warning => tracing::warn!(job = self.id, op, "{detail}"),
                // An endpoint's URL may be private.
                What::Online | What::Offline | What::Exposed => tracing::info!(job = self.id, op, "{what:?}"),
                _ if op.is_none() => tracing::info!(job = self.id, detail, "{what:?}"),
                _ => tracing::debug!(job = self.id, op, detail, "{what:?}"),
            }
            if let Some(op) = op.filter(|_| matches!(event, Event::Phase { .. } | Event::Ended { .. })) {
                let before = locked(&self.phases).insert(op, (what, Instant::now()));
                before
                    .filter(|(it, _)| *it != What::Ended)
                    .inspect(|(it, since)| daemon.metrics.phase_took(*it, since.elapsed()));
                if what == What::Ended {
                    locked(&self.transfers).retain(|(its, _), _| *its != Some(op));
                }
            }
        }
        self.changed.send_replace(());
    }
}
