//! The pulls that `berth resource pull --nats` has asked this node for.
//!
//! A pull goes on by itself, and its client asks again until it has ended. So neither needs the server meanwhile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_client::{PullPlan, PullReport};
use berth_fleet::{PullState, SealedSecrets};
use berth_job::Diagnostic;
use berth_runner::{Events, Node};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const MAX_RUNNING: usize = 16;
/// The most pulls that are kept for their reports, and for how long.
const MAX_KEPT: usize = 256;
const KEEP_TIME: Duration = Duration::from_secs(600);
/// How long a question about a pull waits for its end. It is within the time that a client waits for an answer.
const WAIT_TIME: Duration = Duration::from_millis(1500);

/// When a pull ended, and its report.
type Ending = watch::Receiver<Option<(Instant, PullState)>>;

struct Pull {
    ending: Ending,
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
    pub async fn follow(&self, id: &str, spec: &SealedSecrets, node: &Arc<Node>) -> Result<PullState, Diagnostic> {
        let mut ending = self.find_or_begin(id, spec, node)?;
        tokio::time::timeout(WAIT_TIME, async { ending.wait_for(Option::is_some).await.is_ok() }).await.ok();
        Ok(ending.borrow().clone().map_or(PullState::Running, |(_, state)| state))
    }

    fn find_or_begin(&self, id: &str, spec: &SealedSecrets, node: &Arc<Node>) -> Result<Ending, Diagnostic> {
        let mut pulls = self.0.lock();
        if let Some(pull) = pulls.get(id) {
            return Ok(pull.ending.clone());
        }
        let keep_time = if pulls.len() < MAX_KEPT { KEEP_TIME } else { Duration::ZERO };
        pulls.retain(|_, pull| pull.ending.borrow().as_ref().is_none_or(|(time, _)| time.elapsed() < keep_time));
        if pulls.values().filter(|pull| pull.ending.borrow().is_none()).count() >= MAX_RUNNING {
            return Err(Diagnostic::invalid(
                format!("it is busy with {MAX_RUNNING} pulls"),
                "try again when one has ended",
            ));
        }
        let spec = spec.open_pull(id, node.store.node_id(), &node.home)?;
        tracing::info!(user = "the fleet", "asked to pull");
        let (end, ending) = watch::channel(None);
        let node = node.clone();
        let task = tokio::spawn(async move {
            let report = run(&node, spec.as_deref()).await;
            report.resources.iter().for_each(|resource| tracing::info!(resource = resource.name, "pulled"));
            report.errors.iter().for_each(|error| tracing::warn!("a pull has failed: {error}"));
            let report = serde_json::to_value(report).unwrap_or_default();
            end.send_replace(Some((Instant::now(), PullState::Ended(report))));
        });
        pulls.insert(id.into(), Pull { ending: ending.clone(), _task: AbortOnDropHandle::new(task) });
        Ok(ending)
    }
}
