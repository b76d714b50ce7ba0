//! One go at one piece of work, on the node's runner.

use std::sync::Arc;

use berth_job::event::{Event, Phase};
use berth_node::{Control, Events, Finished, Job, Node, NodeError, RunHandle, RunOptions};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub struct Attempt {
    pub node: Arc<Node>,
    pub control: Control,
    pub lost: CancellationToken,
    /// Jobs that are still being cleaned up after, while their results go out.
    pub(crate) background: TaskTracker,
}

pub struct Launched {
    pub run: RunHandle,
    /// A container has started.
    pub started: CancellationToken,
    /// With every event of the job.
    pub changes: watch::Receiver<()>,
    over: CancellationToken,
}

impl Attempt {
    pub async fn launch(&self, job: Job, source: &str, options: RunOptions) -> Result<Launched, NodeError> {
        let ((changed, changes), started, over) =
            (watch::channel(()), CancellationToken::new(), CancellationToken::new());
        let has_started = started.clone();
        let events = Events::logged().with(move |event| {
            if matches!(event, Event::Phase { phase: Phase::Running, .. }) {
                has_started.cancel();
            }
            changed.send_replace(());
        });
        let admitted = self.node.admit(job, source, options, self.control.clone(), events).await?;
        let (run, ending) = (admitted.handle(), over.clone().drop_guard());
        self.background.spawn(async move { (admitted.run().await, ending).0 });
        Ok(Launched { run, started, changes, over })
    }
}

impl Launched {
    pub async fn ended(&self) -> Finished {
        let mut changes = self.changes.clone();
        let ending = async { while !self.run.has_ended() && changes.changed().await.is_ok() {} };
        self.over.run_until_cancelled(ending).await;
        let Finished { mut flow, mut ops } = self.run.state();
        berth_node::abandon(&mut flow, &mut ops, berth_job::units::now_ms());
        Finished { flow, ops }
    }
}
