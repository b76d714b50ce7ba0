//! Sees one of the daemon's jobs through, from whatever stage it is found in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_job::history::What;
use berth_job::state::{EarlyEnd, FlowState, Outcome, Status};
use berth_job::units::now_ms;
use berth_store::{Lock, Order, Stage, StoreError};

use super::{Daemon, Live};
use crate::patience::Patience;
use crate::run::Durable;
use crate::{Events, Finished, Node, NodeError, Purpose, RunOptions, Stock, Verdict, locked};

const LOOK_FOR_ROOM: Duration = Duration::from_secs(1);

/// Why a job ends without its runner: it cannot run, with its status and errors; or it was ended.
pub(super) type Unrun = Result<(Status, Vec<String>), EarlyEnd>;

pub(super) struct Conductor {
    pub daemon: Arc<Daemon>,
    pub node: Arc<Node>,
    pub live: Arc<Live>,
    pub order: Order,
    pub events: Events,
    is_resumed: bool,
}

impl Node {
    pub(super) fn history_of(&self, job: &str) -> Events {
        Events::unwatched().with_history(self.home.history(job))
    }

    pub(super) fn flow_of(&self, job: &str) -> Result<FlowState, NodeError> {
        self.store.job(job)?.map(|record| record.flow).ok_or_else(|| NodeError::Refused("the job has gone".into()))
    }

    /// Takes the job from the queue, and gives its next stage.
    pub(super) fn begin(&self, Order { job, .. }: &Order) -> Result<Stage, NodeError> {
        // A definition that cannot be read fails the job a moment later, and not the queue.
        let (stage, status) = match self.content_of(job).ok().and_then(|content| content.logistics.send) {
            Some(_) => (Stage::Awaiting, Status::WaitingForJobDefinition),
            None => (Stage::Running, Status::Running),
        };
        let flow = FlowState { status, ..FlowState::started(job.clone(), now_ms()) };
        self.store.begin_order(&flow, stage, &self.engine_key(), &self.stock.plugins.pins())?;
        Ok(stage)
    }

    pub(super) fn end_unrun(&self, job: &str, why: Unrun, events: &Events) -> Result<FlowState, NodeError> {
        let (mut flow, mut ops, now) = (self.flow_of(job)?, self.store.ops(job)?, now_ms());
        let cause = why.as_ref().err().copied().unwrap_or(EarlyEnd::Quit);
        for (position, op) in ops.iter_mut().enumerate().filter(|(_, op)| op.outcome.is_none()) {
            op.cut_short(cause, now);
            self.store.save_op(job, position, op)?;
        }
        flow.finish(&ops, Some(cause), now);
        if let Ok((status, errors)) = why {
            flow.status = status;
            flow.errors.extend(errors);
        }
        events.mark(None, What::Ended, flow.outcome.map_or("", Outcome::name));
        self.store.save_flow(&flow)?;
        Ok(flow)
    }
}

impl Daemon {
    pub(super) fn conduct(self: &Arc<Self>, all: &mut BTreeMap<String, Arc<Live>>, order: Order, is_resumed: bool) {
        let live = Live::new(order.job.clone());
        order.ending.inspect(|cause| live.control.end(*cause));
        live.awaits_definition.store(order.stage == Stage::Awaiting, Ordering::SeqCst);
        all.insert(live.id.clone(), live.clone());
        self.roster.send_replace(());
        let (daemon, events) = (self.clone(), live.events(self));
        let conductor =
            Conductor { daemon: self.clone(), node: self.node(), live: live.clone(), order, events, is_resumed };
        let task = tokio::spawn(async move { conductor.see_through().await });
        tokio::spawn(async move {
            // It keeps its stage, so the next daemon tries again.
            if let Err(cause) = task.await.unwrap_or_else(|bug| Err(NodeError::Refused(bug.to_string()))) {
                tracing::error!(job = live.id, "the job is left until the daemon's next start: {cause}");
            }
            locked(&daemon.live).remove(&live.id);
            live.run.send_replace(None);
            live.changed.send_replace(());
            daemon.roster.send_replace(());
            daemon.wake.notify_one();
            daemon.untidy.notify_one();
        });
    }
}

impl Conductor {
    async fn see_through(&self) -> Result<(), NodeError> {
        let (node, id) = (&self.node, &self.live.id);
        let lock = self.lock().await?;
        // Another job may have its addresses by now.
        node.store.remove_routes(id)?;
        let mut is_clean = self.order.stage == Stage::Delivering;
        if node.flow_of(id)?.outcome.is_none() {
            self.events.mark(None, if self.is_resumed { What::Resumed } else { What::Started }, "");
            match self.run().await.unwrap_or_else(|cause| Some(Ok((Status::Failed, vec![cause.to_string()])))) {
                Some(why) => {
                    let _turn = locked(&self.daemon.live);
                    node.end_unrun(id, why, &self.events)?;
                }
                None => is_clean = true,
            }
            self.daemon.metrics.job_ended(&node.flow_of(id)?);
            self.live.changed.send_replace(());
        }
        if !is_clean {
            let patience = Patience::new(node.engine.clone(), Some(self.live.control.kill.clone()));
            let clean_up = || async { node.remove_containers(id).await.and(node.release(id).await) };
            // A later sweep tries again.
            patience
                .insist(clean_up)
                .await
                .unwrap_or_else(|cause| tracing::warn!(job = id, "cannot clean up: {cause}"));
        }
        drop(lock);
        self.live.has_ended.store(true, Ordering::SeqCst);
        self.live.run.send_replace(None);
        self.daemon.wake.notify_one();
        self.deliver().await
    }

    /// Others take it for a moment, to see whether the job lives.
    async fn lock(&self) -> Result<Lock, NodeError> {
        loop {
            match self.node.home.lock_job(&self.live.id)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.order.timeout_ms.map(Duration::from_millis)
    }

    /// `None` if the runner has ended the job, and cleaned up after it.
    async fn run(&self) -> Result<Option<Unrun>, NodeError> {
        let id = &self.live.id;
        if self.order.stage == Stage::Awaiting
            && let Some(why) = self.await_definition().await?
        {
            return Ok(Some(why));
        }
        let (node, content) = (self.as_it_began().await?, self.node.content_of(id)?);
        let text = content.definition.to_string();
        let (job, verdict) = Verdict::on("job.json", text.as_bytes(), &node.stock.plugins, Purpose::Queue).await;
        let Some(job) = job else { return Ok(Some(Ok((Status::ValidationError, verdict.errors())))) };
        let options = RunOptions {
            owner: self.order.owner.clone(),
            timeout: self.timeout(),
            fail_fast: content.fail_fast,
            site: self.daemon.site.clone(),
            published: Vec::new(),
            commission: None,
        };
        let (signals, durable) = (
            (self.live.control.clone(), self.events.clone()),
            Durable { secret: content.secret, is_resumed: self.is_resumed },
        );
        let admitted = node.take_up((job, node.flow_of(id)?), options, signals, durable)?;
        self.live.run.send_replace(Some(admitted.handle()));
        self.live.changed.send_replace(());
        let samples = self.daemon.keep_samples(&self.live);
        let finished = tokio::select! { finished = admitted.run() => finished, never = samples => match never {} };
        if node.flow_of(id)?.outcome.is_none() {
            self.record_late(&finished).await?;
        }
        Ok(None)
    }

    /// For an end that the runner could not store. Only this process knows it, so the job keeps its slot until there is room.
    async fn record_late(&self, Finished { flow, ops }: &Finished) -> Result<(), NodeError> {
        let store = &self.node.store;
        tracing::error!(job = flow.id, "the job has ended, and waits for room on the disk to say so");
        loop {
            let saved = ops.iter().enumerate().try_for_each(|(position, op)| store.save_op(&flow.id, position, op));
            match saved.and_then(|()| store.save_flow(flow)) {
                Err(StoreError::Full { .. }) => tokio::time::sleep(LOOK_FOR_ROOM).await,
                Ok(()) => break,
                Err(cause) => return Err(cause.into()),
            }
        }
        let released =
            async { self.node.remove_containers(&flow.id).await.and(self.node.release(&flow.id).await) }.await;
        released.unwrap_or_else(|cause| tracing::warn!(job = flow.id, "cannot clean up: {cause}"));
        Ok(())
    }

    /// The node with the plugins that the job began with.
    async fn as_it_began(&self) -> Result<Arc<Node>, NodeError> {
        let node = &self.node;
        if !self.is_resumed {
            return Ok(node.clone());
        }
        let plugins =
            node.stock.plugins.as_pinned(&node.store.plugins_of(&self.live.id)?, &node.home.kept_plugins()).await;
        Ok(Arc::new(Node { stock: Arc::new(Stock { plugins, ..Stock::clone(&node.stock) }), ..Node::clone(node) }))
    }
}
