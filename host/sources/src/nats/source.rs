//! A node's connection to a fleet, and its side of the queue's protocol.

use std::sync::Arc;
use std::time::Instant;

use async_nats::Subscriber;
use berth_config::NatsSettings;
use berth_fleet::{BusyClass, Envelope, Fleet, FleetRecord, JobClass, id_on_node};
use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;
use berth_job::{Code, JobId};
use berth_runner::Node;
use berth_store::Store;
use tokio::sync::{Mutex, OnceCell};

use super::delivery::Delivery;
use super::placement::Deferral;
use super::pulls::Pulls;
use super::upcoming::Upcoming;
use crate::error::Result;
use crate::{SourceError, WorkStatus};

pub struct FleetSource {
    url: String,
    pub(super) name: String,
    pub(super) settings: NatsSettings,
    pub(super) store: Arc<Store>,
    /// What the fleet calls this node.
    pub(super) node_name: String,
    pub(super) public_key: String,
    pub(super) link: OnceCell<Link>,
    pub(super) upcoming: Upcoming,
    /// The node's wait for the last job that it has looked at, which others that have more of its files may take.
    pub(super) deferral: parking_lot::Mutex<Option<Deferral>>,
    /// When the node last had room for whatever might come.
    pub(super) idle_at: parking_lot::Mutex<Option<Instant>>,
    pub(super) pulls: Pulls,
}

/// The connection, with what this node has subscribed to.
pub(super) struct Link {
    pub fleet: Fleet,
    pub news: Mutex<Subscriber>,
    pub requests: Mutex<Subscriber>,
}

impl FleetSource {
    pub fn new(node: &Node, url: &str) -> Result<Self> {
        let name = berth_fleet::server_names(url).map_err(SourceError::Denied)?;
        let settings = node.config.nats.clone();
        Ok(Self {
            url: url.into(),
            name,
            settings,
            store: node.store.clone(),
            node_name: node.config.node_name(),
            public_key: berth_fleet::public_key_of(&node.home).map_err(SourceError::Denied)?,
            link: OnceCell::new(),
            upcoming: Upcoming::default(),
            deferral: Default::default(),
            idle_at: Default::default(),
            pulls: Pulls::default(),
        })
    }

    pub(super) async fn fleet(&self) -> Result<&Fleet> {
        let connect = || async {
            let fleet = Fleet::connect(&self.url, &self.settings, Some(&self.store)).await;
            let fleet = fleet.map_err(|error| {
                if error.code == Code::Unreachable { error.into() } else { SourceError::Denied(error) }
            })?;
            let news = fleet.news().await?.into();
            let requests = fleet.requests(self.store.node_id()).await?.into();
            fleet.remove_idle_classes().await.ok();
            Ok::<_, SourceError>(Link { fleet, news, requests })
        };
        Ok(&self.link.get_or_try_init(connect).await?.fleet)
    }

    /// Changes the record if this delivery still holds the job. Gives the record as it then is.
    pub(super) async fn amend_own(
        &self,
        delivery: &Delivery,
        change: impl Fn(&mut FleetRecord),
    ) -> Result<Option<FleetRecord>> {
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
    pub(super) async fn acknowledge(&self, delivery: &Delivery, word: &'static str) -> Result<()> {
        let fleet = self.fleet().await?;
        if fleet.is_at(delivery.place, &delivery.id).await? {
            fleet.acknowledge(&delivery.reply, word).await?;
        }
        Ok(())
    }

    pub(super) fn holds(&self, delivery: &Delivery, record: &FleetRecord) -> bool {
        record.attempt == delivery.attempt
            && record.node.as_deref() == Some(self.store.node_id())
            && !record.flow.is_queued()
    }

    fn taken(&self, record: FleetRecord, attempt: u32) -> FleetRecord {
        FleetRecord {
            flow: FlowState::started(record.flow.id.clone(), now_ms()),
            node: Some(self.store.node_id().into()),
            node_name: Some(self.node_name.clone()),
            attempt,
            ..record
        }
    }

    /// What a delivery makes of a record that has no outcome.
    pub(super) fn take_over(&self, old: Option<&FleetRecord>, envelope: &Envelope) -> FleetRecord {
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
        record.flow.errors.extend(record.last_refusal.take());
        record.end(EarlyEnd::Quit);
        record
    }

    /// Whether the node leaves the class's next job to others for now. `earlier` is its wait so far.
    pub(super) async fn defers(&self, busy: &BusyClass, node: &Node, earlier: Option<&Deferral>) -> Result<bool> {
        let fleet = self.fleet().await?;
        if !busy.has_unclaimed || (earlier.is_none() && fleet.count_members().await? < 2) {
            return Ok(false);
        }
        let Some(next) = self.upcoming.next_of(fleet, busy, node).await? else { return Ok(false) };
        // An engine that cannot tell is the job's to report.
        let Ok(lack) = next.wanted.lack_on(node).await else { return Ok(false) };
        let deferral = Deferral::new(earlier, next.wanted.fingerprint(), lack, Instant::now());
        Ok(self.deferral.lock().insert(deferral).end().is_some())
    }

    pub(super) async fn take_from(
        &self,
        consumer: &str,
        class: &JobClass,
        status: &WorkStatus,
    ) -> Result<Option<Delivery>> {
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
                    let Envelope { id, order, definition, secrets, .. } = envelope;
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
                        secrets,
                        sent: Mutex::default(),
                    }));
                }
                _ => fleet.acknowledge(&reply, "+ACK").await?,
            }
        }
        Ok(None)
    }

    /// Puts the job back in the queue, for any node to take at once.
    pub(super) async fn requeue(&self, delivery: &Delivery, is_loss: bool, reason: Option<&str>) -> Result<()> {
        let queued = |record: &mut FleetRecord| {
            let waiting = |op: &OpState| OpState::fresh(&op.operation_id, &op.group);
            let fresh = delivery.order.queued(&delivery.id, record.ops.iter().map(waiting).collect());
            *record = FleetRecord {
                place: record.place,
                submitted_at: record.submitted_at,
                attempt: record.attempt,
                stop: record.stop,
                losses: record.losses.saturating_add(is_loss.into()),
                last_refusal: reason.map(|reason| format!("{reason:.2000}")).or(record.last_refusal.take()),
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
