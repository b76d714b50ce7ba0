//! An op, or the node itself, as the cache sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use berth_cache::{FetchError, Keep, Owner};
use berth_engine::Engine;
use berth_job::event::{Event, Transfer};
use berth_job::units::Size;

use super::ArtifactStore;
use crate::Events;

/// Why a resource is fetched.
#[derive(Clone)]
pub(crate) enum Demand {
    /// A job cannot go on without it.
    Now,
    /// The operator has asked for it, and no job.
    Pull,
    /// A job will need it. The flag is set once that job waits for it.
    Ahead(Arc<AtomicBool>),
}

pub(crate) struct FetchOwner {
    pub artifacts: Arc<ArtifactStore>,
    pub engine: Option<Engine>,
    pub events: Events,
    pub job: Option<String>,
    pub op: Option<usize>,
    pub demand: Demand,
    /// What this owner has added to the bytes that are being fetched ahead.
    pub admitted_bytes: AtomicU64,
}

impl FetchOwner {
    pub fn of_no_job(
        artifacts: Arc<ArtifactStore>,
        engine: Option<Engine>,
        events: &Events,
        demand: Demand,
    ) -> Arc<Self> {
        Arc::new(Self {
            artifacts,
            engine,
            events: events.clone(),
            job: None,
            op: None,
            demand,
            admitted_bytes: 0.into(),
        })
    }

    /// Whether it fetches for a job that does not wait for that yet.
    fn is_early(&self) -> bool {
        matches!(self.demand, Demand::Ahead(_)) && !self.is_waiting()
    }
}

impl Drop for FetchOwner {
    fn drop(&mut self) {
        *self.artifacts.early_bytes.lock() -= *self.admitted_bytes.get_mut();
    }
}

#[async_trait]
impl Owner for FetchOwner {
    fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    fn report(&self, transfer: Transfer) {
        self.events.send(Event::Transfer { op: self.op, transfer });
    }

    fn is_waiting(&self) -> bool {
        match &self.demand {
            Demand::Now => true,
            Demand::Pull => false,
            Demand::Ahead(is_needed) => is_needed.load(Relaxed),
        }
    }

    /// What is fetched ahead must fit in `cache.max-size` beside what cannot be evicted, and what else is on its way.
    fn admit(&self, bytes: u64) -> Result<(), FetchError> {
        let Some(max_size) = self.artifacts.settings.max_size.filter(|_| self.is_early() && bytes > 0) else {
            return Ok(());
        };
        let required = self.artifacts.required_trees().map_err(|cause| FetchError::refused(cause.message))?;
        let trees = self.artifacts.store.trees()?.into_iter();
        let kept = trees.filter(|(tree, is_pinned)| *is_pinned || required.contains(&tree.id));
        let mut early_bytes = self.artifacts.early_bytes.lock();
        *early_bytes -= self.admitted_bytes.swap(0, Relaxed);
        if kept.map(|(tree, _)| tree.bytes).fold(early_bytes.saturating_add(bytes), u64::saturating_add) < max_size.0 {
            *early_bytes += bytes;
            self.admitted_bytes.store(bytes, Relaxed);
            return Ok(());
        }
        Err(FetchError::refused(format!("{} more would pass `cache.max-size` before the job's turn", Size(bytes))))
    }

    async fn make_room(&self, bytes: u64, keep: &Keep) {
        // With no engine, it takes no image, no warm cache and nobody's only copy of an output.
        let engine = self.engine.as_ref().filter(|_| !self.is_early());
        if let Err(cause) = self.artifacts.make_room(engine, self.artifacts.cache.root(), bytes, keep).await {
            self.events.warn(self.op, format!("cannot make room: {cause}"));
        }
    }
}
