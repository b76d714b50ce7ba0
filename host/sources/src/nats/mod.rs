//! A node's side of the queue: takes jobs, holds their leases, and answers for them.

mod report;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_config::NatsSettings;
use berth_doctor::Scope;
use berth_fleet::{BusyClass, id_on_node};
use berth_fleet::{Envelope, Fleet, FleetRecord, FleetTerms, JobClass, Member, StopRequest};
use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, JobId};
use berth_manager::{ActiveJob, JobRequest};
use berth_runner::{JobSnapshot, Node};
use berth_store::Store;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use self::report::Outcome;
use crate::source::{Attempt, JobSource, NodeSnapshot, Renewal, Settlement, Ticket};
use crate::{Activity, Result, SourceError, WorkStatus};

pub struct FleetSource {
    url: String,
    name: String,
    settings: NatsSettings,
    store: Arc<Store>,
    fleet: OnceCell<(Fleet, Mutex<async_nats::Subscriber>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    id: String,
    /// The job's id on this node.
    /// A later attempt has its own, since an earlier one's containers may be on the same engine.
    job: String,
    /// The job's place in the queue.
    place: u64,
    attempt: u32,
    order: FleetTerms,
    /// Where its acknowledgements go.
    reply: String,
    lease: Duration,
    wants_gpus: bool,
    #[serde(skip)]
    definition: Value,
    /// How much of each op's log the server has.
    #[serde(skip)]
    sent: Mutex<BTreeMap<u32, u64>>,
    /// The job's record, as it was last written.
    #[serde(skip)]
    record: Mutex<Option<FleetRecord>>,
}

impl Ticket for Delivery {
    fn job(&self) -> &str {
        &self.job
    }

    fn label(&self) -> String {
        self.id.clone()
    }

    fn attempt(&self) -> u32 {
        self.attempt
    }

    fn renewal(&self) -> Duration {
        (self.lease / 4).clamp(Duration::from_millis(250), Duration::from_secs(5))
    }

    fn gpus(&self) -> u64 {
        self.wants_gpus.into()
    }
}

impl FleetSource {
    pub fn new(node: &Node, url: &str) -> Result<Self> {
        let name = berth_fleet::server_names(url).map_err(SourceError::Denied)?;
        let settings = node.config.nats.clone();
        Ok(Self { url: url.into(), name, settings, store: node.store.clone(), fleet: OnceCell::new() })
    }

    async fn fleet(&self) -> Result<&Fleet> {
        let connect = || async {
            let fleet = Fleet::connect(&self.url, &self.settings, Some(&self.store)).await;
            let fleet = fleet.map_err(|error| {
                if error.code == Code::Unreachable { error.into() } else { SourceError::Denied(error) }
            })?;
            let news = fleet.news().await?;
            fleet.remove_idle_classes().await.ok();
            Ok::<_, SourceError>((fleet, Mutex::new(news)))
        };
        Ok(&self.fleet.get_or_try_init(connect).await?.0)
    }

    /// Changes the record if this delivery still holds the job. Gives the record as it then is.
    async fn amend_own(&self, delivery: &Delivery, change: impl Fn(&mut FleetRecord)) -> Result<Option<FleetRecord>> {
        let mut last = delivery.record.lock().await;
        let changed = |old: Option<&FleetRecord>| {
            // The server drops a record that has not changed for as long as it keeps results.
            let renewed = || self.taken(delivery.order.queued(&delivery.id, Vec::new()), delivery.attempt);
            let mut record = Some(old.or(last.as_ref()).cloned().unwrap_or_else(renewed))
                .filter(|record| self.holds(delivery, record))?;
            change(&mut record);
            Some(record)
        };
        let record = self.fleet().await?.amend(&delivery.id, changed).await?;
        last.clone_from(&record);
        Ok(record)
    }

    /// Ends the delivery with one of JetStream's words.
    async fn acknowledge(&self, delivery: &Delivery, word: &'static str) -> Result<()> {
        let fleet = self.fleet().await?;
        if fleet.is_at(delivery.place, &delivery.id).await? {
            fleet.acknowledge(&delivery.reply, word).await?;
        }
        Ok(())
    }

    fn holds(&self, delivery: &Delivery, record: &FleetRecord) -> bool {
        record.attempt == delivery.attempt
            && record.node.as_deref() == Some(self.store.node_id())
            && !record.flow.is_queued()
    }

    fn taken(&self, record: FleetRecord, attempt: u32) -> FleetRecord {
        FleetRecord {
            flow: FlowState::started(record.flow.id.clone(), now_ms()),
            node: Some(self.store.node_id().into()),
            attempt,
            ..record
        }
    }

    /// What a delivery makes of a record that has no outcome.
    fn take_over(&self, old: Option<&FleetRecord>, envelope: &Envelope) -> FleetRecord {
        let mut record = old.cloned().unwrap_or_else(|| envelope.order.queued(&envelope.id, Vec::new()));
        if record.stop.is_some() {
            record.end(EarlyEnd::Stopped);
            return record;
        }
        record.losses = record.losses.saturating_add((!record.flow.is_queued()).into());
        if record.losses < envelope.deliveries {
            let attempt = record.attempt.saturating_add(1);
            return self.taken(record, attempt);
        }
        record.flow.errors.push(format!(
            "given up after {} deliveries, each to a node that fell silent or could not start it",
            record.losses
        ));
        record.end(EarlyEnd::Quit);
        record
    }

    async fn take_from(&self, consumer: &str, class: &JobClass, status: &WorkStatus) -> Result<Option<Delivery>> {
        let fleet = self.fleet().await?;
        while let Some(message) = fleet.pull(consumer).await? {
            let reply = message.reply.as_deref().unwrap_or_default().to_owned();
            let Some(envelope) =
                serde_json::from_slice::<Envelope>(&message.payload).ok().filter(|it| JobId::is_valid(&it.id))
            else {
                tracing::warn!(subject = %message.subject, "dropping a message that is no job");
                fleet.acknowledge(&reply, "+ACK").await?;
                continue;
            };
            // Its lease ran out while the server was away, and this node is still at it.
            if status.running.values().any(|running| running.label == envelope.id) {
                continue;
            }
            let place = message.info().map_or(0, |info| info.stream_sequence);
            match fleet.amend(&envelope.id, |old| Some(FleetRecord { place, ..self.take_over(old, &envelope) })).await?
            {
                Some(record) if record.flow.outcome.is_none() => {
                    let attempt = record.attempt;
                    let Envelope { id, order, definition, .. } = envelope;
                    let wants_gpus = class.wants.has_gpus();
                    return Ok(Some(Delivery {
                        job: id_on_node(&id, attempt),
                        place,
                        record: Mutex::new(Some(record)),
                        id,
                        attempt,
                        order,
                        reply,
                        lease: class.lease,
                        wants_gpus,
                        definition,
                        sent: Mutex::default(),
                    }));
                }
                _ => fleet.acknowledge(&reply, "+ACK").await?,
            }
        }
        Ok(None)
    }

    /// Puts the job back in the queue, for any node to take at once.
    async fn requeue(&self, delivery: &Delivery, is_loss: bool) -> Result<()> {
        let queued = |record: &mut FleetRecord| {
            let waiting = |op: &OpState| OpState::fresh(&op.operation_id, &op.group);
            let fresh = delivery.order.queued(&delivery.id, record.ops.iter().map(waiting).collect());
            *record = FleetRecord {
                place: record.place,
                attempt: record.attempt,
                stop: record.stop,
                losses: record.losses.saturating_add(is_loss.into()),
                ..fresh
            };
        };
        let record = self.amend_own(delivery, queued).await?;
        record
            .filter(|record| record.flow.is_queued() && record.attempt == delivery.attempt)
            .ok_or(SourceError::Lost)?;
        self.acknowledge(delivery, "-NAK").await?;
        self.fleet().await?.spread_news().await;
        Ok(())
    }
}

#[async_trait]
impl JobSource for FleetSource {
    type Ticket = Delivery;
    type Outcome = Outcome;
    const SCOPE: Scope<'static> = Scope::Jobs;

    fn name(&self) -> &str {
        &self.name
    }

    async fn announce(&self, NodeSnapshot { node, report, .. }: &NodeSnapshot, status: &WorkStatus) -> Result<String> {
        let member = Member {
            id: self.store.node_id().into(),
            host_name: crate::host_name(),
            version: env!("CARGO_PKG_VERSION").into(),
            is_draining: status.activity == Activity::Draining,
            slots: status.slots,
            running: status.running.values().map(|running| running.label.clone()).collect(),
            pools: node.config.work.pools.clone(),
            gpus: report.gpus.iter().map(|gpu| gpu.name.clone()).collect(),
            accepted: status.accepted,
            failed: status.failed,
        };
        let fleet = self.fleet().await?;
        let shown = fleet.show(&member).await;
        // The server may have come back without its store.
        if shown.is_err() && fleet.reopen(&self.settings).await {
            return Ok(fleet.show(&member).await.map(|()| member.id)?);
        }
        Ok(shown.map(|()| member.id)?)
    }

    async fn claim(
        &self,
        NodeSnapshot { node, report, manager }: &NodeSnapshot,
        status: &WorkStatus,
    ) -> Result<Option<Delivery>> {
        // What a job needs looks free from its claim until it is in the manager's line.
        let is_one_on_its_way =
            status.running.keys().any(|job| node.store.job(job).is_ok_and(|record| record.is_none()));
        // What an earlier class waits for goes to no later one, or a stream of small jobs would starve a large one.
        let mut are_gpus_kept = false;
        let mut is_capacity_kept = false;
        for BusyClass { name, class, has_unclaimed } in self.fleet().await?.busy_classes().await? {
            let needs = class.wants.needs();
            let needs_gpus = class.wants.has_gpus();
            let needs_capacity = !needs.capacity.is_empty();
            let is_fit = class.pool.as_ref().is_none_or(|pool| node.config.work.pools.contains(pool))
                && !(needs_gpus && report.gpus.is_empty())
                && class.wants.are_supported_by(node, |plugin| report.has_withdrawn(plugin));
            let is_held_back = (needs_gpus && (are_gpus_kept || is_one_on_its_way))
                || (needs_capacity && (is_capacity_kept || is_one_on_its_way));
            if !is_fit || is_held_back {
                continue;
            }
            if !manager.could_start(&needs).await {
                if has_unclaimed && manager.could_ever_start(&needs).await {
                    are_gpus_kept |= needs_gpus;
                    is_capacity_kept |= needs_capacity;
                }
            } else if let Some(delivery) = self.take_from(&name, &class, status).await? {
                return Ok(Some(delivery));
            }
        }
        Ok(None)
    }

    async fn news(&self) {
        let Some((_, news)) = self.fleet.get() else { return std::future::pending().await };
        // One look at the queue answers all that have come.
        if (&mut *news.lock().await).ready_chunks(65_536).next().await.is_none() {
            std::future::pending().await
        }
    }

    /// Renews the lease. The record comes first, or a node that has lost the job would keep up its new holder's lease.
    async fn renew(&self, delivery: &Delivery) -> Result<Renewal> {
        let hear =
            |record: &mut FleetRecord| record.stop = record.stop.map(|stop| StopRequest { is_heard: true, ..stop });
        let record = self.amend_own(delivery, hear).await?;
        let record = record.filter(|record| self.holds(delivery, record) && record.flow.outcome.is_none());
        let stop = record.ok_or(SourceError::Lost)?.stop;
        self.fleet().await?.acknowledge(&delivery.reply, "+WPI").await?;
        Ok(stop.map_or(Renewal::GoOn, |StopRequest { kill, .. }| Renewal::Stop { kill }))
    }

    async fn request(&self, delivery: &Delivery, attempt: &Attempt) -> Result<JobRequest, Outcome> {
        report::request(delivery, &attempt.node).await
    }

    async fn report(&self, delivery: &Delivery, job: &ActiveJob, attempt: &Attempt) -> Infallible {
        self.keep_sending(delivery, job, &attempt.node).await
    }

    async fn outcome(&self, delivery: &Delivery, ended: Result<JobSnapshot, Diagnostic>, attempt: &Attempt) -> Outcome {
        report::outcome(delivery, ended, attempt).await
    }

    async fn settle(&self, delivery: &Delivery, outcome: &Outcome, attempt: &Attempt) -> Result<Settlement> {
        match outcome {
            Outcome::Ended { flow, ops } => self.send_result(delivery, flow, ops, &attempt.node).await,
            Outcome::NotRun { reason, is_loss } => {
                self.requeue(delivery, *is_loss).await.map(|()| Settlement::Failed(reason.clone()))
            }
        }
    }

    async fn hand_back(&self, delivery: &Delivery, has_crashed: bool, _: &Attempt) -> Result<()> {
        self.requeue(delivery, has_crashed).await
    }

    async fn leave(&self) {
        if let Some((fleet, _)) = self.fleet.get() {
            fleet.hide(self.store.node_id()).await.ok();
        }
    }
}
