//! A replica as the supervisor sees it. Its own task talks to the job manager, and notes what it observes.

use std::sync::Arc;
use std::time::Duration;

use berth_runner::Artifacts;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::plan::{Known, Phase, Role};
use crate::priority::Claim;

/// How long a busy replica first stays closed for its requests to end, when another job wants its place.
const FIRST_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Replica {
    pub job: String,
    pub revision: u32,
    /// The priority that its job has.
    pub priority: i32,
    pub claim: Claim,
    /// Whether an earlier daemon had submitted it.
    pub is_adopted: bool,
    /// What its task had observed when the supervisor last looked.
    pub seen: Observed,
    pub observed: Arc<Mutex<Observed>>,
    /// Tells its task to stop the job. That is never taken back.
    pub stop: CancellationToken,
    /// `None` if it is no longer wanted. It is wanted again if the wish changes before its requests have ended.
    pub role: Option<Role>,
    /// Set while it is to make way for a job that waits.
    pub yielding: Option<Yielding>,
    /// Whether the scheduler has been told that a long request keeps it from yielding.
    pub has_stragglers: bool,
    /// How long it stays closed while it yields.
    pub patience: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Yielding {
    pub since: Instant,
    /// Whether it makes way for another revision of its own service.
    pub is_for_update: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Observed {
    pub phase: Phase,
    /// Why it is not ready, once it has been admitted.
    pub fault: Option<String>,
    /// When it was first ready, and how long it took from its admission.
    pub first_ready: Option<(Instant, Duration)>,
    /// What it has fetched, until the supervisor has taken that.
    pub artifacts: Option<Artifacts>,
    /// Why it will never take another request, unless it was told to stop.
    pub failure: Option<String>,
    /// Whether its job holds nothing any more.
    pub is_gone: bool,
}

impl Replica {
    pub fn new(job: String, Known { revision, phase }: Known, priority: i32) -> Self {
        let seen = Observed { phase, fault: None, first_ready: None, artifacts: None, failure: None, is_gone: false };
        Self {
            job,
            revision,
            priority,
            claim: Claim::of_priority(priority),
            is_adopted: false,
            observed: Arc::new(Mutex::new(seen.clone())),
            seen,
            stop: CancellationToken::new(),
            role: Some(Role::Needed),
            yielding: None,
            has_stragglers: false,
            patience: FIRST_PATIENCE,
        }
    }

    /// Takes in what its task has observed since the last call.
    pub fn look(&mut self) {
        let mut observed = self.observed.lock();
        let artifacts = observed.artifacts.take();
        self.seen = Observed { artifacts, ..observed.clone() };
    }

    pub fn known(&self) -> Known {
        Known { revision: self.revision, phase: self.seen.phase }
    }

    /// Whether it has not been told to stop.
    pub fn is_live(&self) -> bool {
        !self.stop.is_cancelled()
    }

    /// Whether it holds its GPUs, and has not been told to stop.
    pub fn is_running(&self) -> bool {
        self.is_live() && self.seen.phase.is_admitted()
    }

    /// Whether it is wanted, and may get new requests.
    pub fn is_wanted(&self) -> bool {
        self.is_live() && self.role.is_some() && self.yielding.is_none()
    }
}
