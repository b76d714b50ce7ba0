//! Compares the workers' rows with what the clouds list.

use std::collections::{BTreeMap, BTreeSet};

use berth_sandbox::provider::{Item, ItemKind, Status};
use berth_store::WorkerState::{Running, Stopped, Terminated, Terminating};
use futures_util::future::join_all;
use serde::Serialize;

use crate::{Result, Worker, WorkerError, WorkerManager};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReapTopic {
    /// It has this node's mark, and no row.
    Orphan,
    KeptDisk,
    Disagreement,
    /// The reaper has stopped or terminated it.
    Reaped,
    Failure,
}

#[derive(Serialize)]
pub struct ReapFinding {
    pub topic: ReapTopic,
    pub provider: String,
    /// A worker's name, or an orphan's mark. Empty for a whole cloud.
    pub worker: String,
    pub message: String,
}

#[derive(Default, Serialize)]
pub struct ReapReport {
    /// The clouds that were listed in full.
    pub checked: Vec<String>,
    pub findings: Vec<ReapFinding>,
}

impl ReapFinding {
    pub(crate) fn of(worker: &Worker, topic: ReapTopic, message: impl Into<String>) -> Self {
        Self { topic, provider: worker.facts.cloud.clone(), worker: worker.name.clone(), message: message.into() }
    }
}

pub(crate) fn explained(error: &WorkerError) -> String {
    format!("{error}; {}", error.help())
}

fn named(items: &[Item]) -> String {
    Vec::from_iter(items.iter().map(|it| format!("{} {} ({})", it.kind, it.handle.id, it.status))).join(", ")
}

/// Whether the listing leaves no doubt that the row is right.
fn bears_out(items: &[Item], worker: &Worker) -> bool {
    let machine = items.iter().find(|item| item.kind == ItemKind::Machine);
    match (worker.state, machine) {
        (Running, Some(it)) => {
            it.status == Status::Running
                && worker.facts.machine.as_ref() == Some(&it.handle.id)
                && worker.facts.note.is_none()
        }
        (Running, None) => false,
        (Stopped, Some(it)) => it.status == Status::Stopped,
        (Stopped, None) => items.iter().any(|item| item.kind == ItemKind::Disk),
        (Terminated, _) => items.is_empty(),
        _ => true,
    }
}

impl WorkerManager {
    /// Corrects a row that the listing contradicts, and says what was wrong.
    /// `listed` is the row from before the listing, which says nothing of a row that has changed since.
    async fn correct(&self, listed: &Worker, items: &[Item]) -> Result<Option<String>> {
        let held = self.try_hold(&listed.id)?.filter(|held| held.row.facts.changed_at == listed.facts.changed_at);
        let Some(mut held) = held else { return Ok(None) };
        if held.row.state != Terminated {
            let news = held.refresh_patiently().await?;
            return Ok(news.map(|news| format!("{news}; it is now {}", held.row.state)));
        }
        let news = format!("it was listed as terminated, but the cloud has {}", named(items));
        held.enter(Terminating, Some(news.clone()))?;
        Ok(Some(news + "; `berth worker reap` removes that"))
    }

    /// Corrects a row's times by a listing's date.
    /// A clock that was set back makes no limit seem due, so only that date can reveal it.
    fn correct_times(&self, listed: &Worker, offset: i64) -> Result<Option<String>> {
        let is_right = listed.facts.clock_offset.is_some() && listed.facts.clock_jump(offset).is_none();
        if is_right || listed.state == Terminated {
            return Ok(None);
        }
        self.try_hold(&listed.id)?.map_or(Ok(None), |mut held| held.follow_clock(offset))
    }

    async fn compare(&self, worker: &Worker, items: &[Item]) -> Vec<ReapFinding> {
        let mut found = Vec::new();
        if items.iter().filter(|item| item.kind == ItemKind::Machine).count() > 1 {
            let message = format!("several machines have its mark, and terminating it removes all: {}", named(items));
            found.push(ReapFinding::of(worker, ReapTopic::Disagreement, message));
        }
        if !bears_out(items, worker) {
            match self.correct(worker, items).await {
                Ok(news) => found.extend(news.map(|news| ReapFinding::of(worker, ReapTopic::Disagreement, news))),
                Err(error) => found.push(ReapFinding::of(worker, ReapTopic::Failure, explained(&error))),
            }
        } else if worker.state == Stopped {
            let message = format!("its disk is kept, at ${:.4} an hour", worker.facts.rate);
            found.push(ReapFinding::of(worker, ReapTopic::KeptDisk, message));
        }
        found
    }

    async fn reconcile_cloud(&self, name: &str) -> Result<Vec<ReapFinding>> {
        let cloud = self.cloud(name)?;
        let prefix = self.mark_prefix();
        let mut ours = BTreeMap::<_, Vec<_>>::new();
        let before = self.registry.all()?;
        let items = self.listing(&cloud).await?;
        for item in items.into_iter().filter(|item| item.handle.mark.starts_with(&prefix)) {
            ours.entry(item.handle.mark.clone()).or_default().push(item);
        }
        let mut found = Vec::new();
        for worker in before.iter().filter(|it| it.facts.cloud == name) {
            found.extend(self.compare(worker, &ours.remove(&worker.id).unwrap_or_default()).await);
            if let Some(offset) = cloud.provider.clock_offset() {
                match self.correct_times(worker, offset) {
                    Ok(news) => found.extend(news.map(|news| ReapFinding::of(worker, ReapTopic::Disagreement, news))),
                    Err(error) => found.push(ReapFinding::of(worker, ReapTopic::Failure, explained(&error))),
                }
            }
        }
        for (mark, items) in ours {
            if self.store().worker::<serde::de::IgnoredAny>(&mark)?.is_none() {
                let message = format!("{}; `berth worker terminate {mark}` removes it", named(&items));
                found.push(ReapFinding { topic: ReapTopic::Orphan, provider: name.into(), worker: mark, message });
            }
        }
        Ok(found)
    }

    pub(crate) async fn reconcile_these(&self, clouds: BTreeSet<String>) -> ReapReport {
        let mut all = ReapReport::default();
        let outcomes = join_all(clouds.iter().map(|it| self.reconcile_cloud(it))).await;
        for (provider, outcome) in clouds.into_iter().zip(outcomes) {
            match outcome {
                Ok(found) => {
                    all.findings.extend(found);
                    all.checked.push(provider);
                }
                Err(error) => {
                    let message = format!("not checked: {}", explained(&error));
                    all.findings.push(ReapFinding {
                        topic: ReapTopic::Failure,
                        provider,
                        worker: String::new(),
                        message,
                    });
                }
            }
        }
        all
    }

    /// Compares the rows with every cloud that is usable, with rows or without, and every other that a live row names.
    pub async fn reconcile(&self) -> Result<ReapReport> {
        let live = self.registry.all()?.into_iter().filter(|it| it.state != Terminated);
        let mut clouds: BTreeSet<String> = live.map(|it| it.facts.cloud).collect();
        match self.clouds(&[], []) {
            Ok(usable) => clouds.extend(usable.into_iter().map(|cloud| cloud.name)),
            Err(error) if clouds.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(self.reconcile_these(clouds).await)
    }
}
