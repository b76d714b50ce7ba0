//! The pulls that `berth resource pull --nats` has asked this node for.
//!
//! A pull goes on by itself, and its client asks again until it has ended. So neither needs the server meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use berth_client::{PullPlan, PullReport};
use berth_fleet::{PullState, SealedSecrets};
use berth_job::Diagnostic;
use berth_runner::{Events, Node};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

const MAX_RUNNING: usize = 16;
/// The most pulls that are kept for their reports, and for how long.
const MAX_KEPT: usize = 256;
const KEEP_TIME: Duration = Duration::from_secs(600);

struct Pull {
    /// When it ended, and its report.
    ended: Arc<OnceLock<(Instant, PullState)>>,
    _task: AbortOnDropHandle<()>,
}

/// The pulls, by their ids.
#[derive(Default)]
pub(super) struct Pulls(Mutex<HashMap<String, Pull>>);

async fn run(node: &Node, spec: Option<&str>) -> PullReport {
    match PullPlan::new(spec, &node.config, &node.plugins, &node.artifacts).await {
        Ok(plan) => plan.run(&node.artifacts, Some(node), &Events::logged()).await,
        Err(error) => PullReport { resources: Vec::new(), errors: vec![error.to_string()] },
    }
}

impl Pulls {
    /// Says how the pull called `id` is going, and begins it if it is new.
    pub fn follow(&self, id: &str, spec: &SealedSecrets, node: &Arc<Node>) -> Result<PullState, Diagnostic> {
        let mut pulls = self.0.lock();
        if let Some(pull) = pulls.get(id) {
            return Ok(pull.ended.get().map_or(PullState::Running, |(_, state)| state.clone()));
        }
        let keep_time = if pulls.len() < MAX_KEPT { KEEP_TIME } else { Duration::ZERO };
        pulls.retain(|_, pull| pull.ended.get().is_none_or(|(time, _)| time.elapsed() < keep_time));
        if pulls.values().filter(|pull| pull.ended.get().is_none()).count() >= MAX_RUNNING {
            return Err(Diagnostic::invalid(
                format!("it is busy with {MAX_RUNNING} pulls"),
                "try again when one has ended",
            ));
        }
        let spec = spec.open_pull(id, node.store.node_id(), &node.home)?;
        tracing::info!(user = "the fleet", "asked to pull");
        let ended = Arc::<OnceLock<_>>::default();
        let result = ended.clone();
        let node = node.clone();
        let task = tokio::spawn(async move {
            let report = serde_json::to_value(run(&node, spec.as_deref()).await).unwrap_or_default();
            result.get_or_init(|| (Instant::now(), PullState::Ended(report)));
        });
        pulls.insert(id.into(), Pull { ended, _task: AbortOnDropHandle::new(task) });
        Ok(PullState::Running)
    }
}
