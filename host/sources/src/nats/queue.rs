//! The queue. Jobs that need the same of a node share a subject and a consumer, and a node pulls only from those it fits.

use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use berth_job::state::{FlowState, OpState, Status};
use berth_job::units::{Size, now_ms};
use berth_node::{Job, NatsSettings, Wants, random_text};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fleet, Record, encode};
use crate::{Result, SourceError};

/// Wakes idle nodes. Missing it costs them one poll.
pub(super) const NEWS: &str = "berth.news";
const LONGEST_PULL: Duration = Duration::from_secs(5);
const MOST_TRIES: usize = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    /// The file or URL that it came from, without credentials.
    pub source: String,
    pub pool: Option<String>,
    /// `None` is the node that runs it.
    pub owner: Option<String>,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Envelope {
    pub id: String,
    pub order: Order,
    /// How many attempts may be lost.
    pub deliveries: u32,
    pub definition: Value,
}

/// It is its consumer's description. A node passes over one that it cannot wholly read.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Class {
    pub pool: Option<String>,
    pub wants: Wants,
    pub lease: Duration,
}

impl Order {
    pub(super) fn queued(&self, id: &str, ops: Vec<OpState>) -> Record {
        let flow = FlowState { status: Status::Init, ..FlowState::started(id.into(), now_ms()) };
        Record {
            flow,
            ops,
            is_abridged: false,
            source: self.source.clone(),
            pool: self.pool.clone(),
            node: None,
            attempt: 0,
            losses: 0,
            place: 0,
        }
    }
}

impl Fleet {
    /// Gives the job's id once the server has stored it.
    pub async fn submit(&self, job: &Job, order: Order, settings: &NatsSettings) -> Result<String> {
        if job.definition.logistics != Default::default() {
            return Err(SourceError::denied(
                "a job with `logistics` cannot go through a fleet's queue",
                "submit it to one node's `berth serve`",
            ));
        }
        let (id, class) =
            (random_text(32, 36)?, Class { pool: order.pool.clone(), wants: Wants::of(job), lease: settings.lease.0 });
        let record = order.queued(&id, job.definition.ops.iter().map(OpState::waiting).collect());
        let envelope = encode(&Envelope {
            id: id.clone(),
            order,
            deliveries: settings.deliveries.get(),
            definition: job.document.clone(),
        });
        let largest = envelope.len().max(encode(&record).len() * 2);
        if largest > self.most_bytes() {
            let message = format!(
                "the job needs messages of {}, and {} takes {}",
                Size(largest as u64),
                self.name,
                Size(self.most_bytes() as u64)
            );
            return Err(SourceError::denied(
                message,
                "raise `max_payload` on the server, or pass large data as a resource",
            ));
        }
        let description = String::from_utf8_lossy(&encode(&class)).into_owned();
        let name = format!("{:.24}", berth_cache::fingerprint([&description]));
        let consumer = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: format!("berth.queue.{name}"),
            description: Some(description),
            ack_policy: AckPolicy::Explicit,
            ack_wait: class.lease,
            // The record bounds deliveries, so that the last one can give the job its result.
            max_deliver: -1,
            max_ack_pending: -1,
            ..pull::Config::default()
        };
        let enqueue = async || {
            self.queue.get_or_create_consumer(&name, consumer.clone()).await.map_err(|cause| self.trouble(cause))?;
            // With its id, sending it again after a lost reply makes no second job.
            let message = PublishMessage::build().payload(envelope.clone().into()).message_id(&id);
            let stored = async { self.context.send_publish(consumer.filter_subject.clone(), message).await?.await };
            let place = stored.await.map_err(|cause| self.trouble(cause))?.sequence;
            // Second, or a crash here could leave a record that waits for ever. A node may have made it already.
            self.amend(&id, |old| old.is_none().then(|| Record { place, ..record.clone() })).await
        };
        let mut outcome = enqueue().await;
        for _ in 1..MOST_TRIES {
            if matches!(outcome, Err(SourceError::Unreachable(_))) {
                tokio::time::sleep(Duration::from_millis(500)).await;
                outcome = enqueue().await;
            }
        }
        outcome.map_err(|cause| SourceError::Rejected(format!("job {id} may not have been queued: {cause}")))?;
        self.spread_news().await;
        Ok(id)
    }

    pub(super) async fn spread_news(&self) {
        let spread =
            async { self.client.publish(NEWS, Vec::new().into()).await.is_ok() && self.client.flush().await.is_ok() };
        tokio::time::timeout(Duration::from_secs(1), spread).await.ok();
    }

    /// Those that may have a job, by consumer, with the one that has waited longest first.
    pub(super) async fn busy_classes(&self) -> Result<Vec<(String, Class)>> {
        let mut all: Vec<_> = self.queue.consumers().try_collect().await.map_err(|cause| self.trouble(cause))?;
        // A job whose lease has run out still counts as waiting for its acknowledgement.
        all.retain(|info| info.num_pending > 0 || info.num_ack_pending > 0);
        all.sort_by_key(|info| info.delivered.stream_sequence);
        Ok(all
            .into_iter()
            .filter_map(|info| Some((info.name, serde_json::from_str(&info.config.description?).ok()?)))
            .collect())
    }

    pub(super) async fn pull(&self, consumer: &str) -> Result<Option<Message>> {
        let pulled = async {
            let consumer: PullConsumer = self.queue.get_consumer(consumer).await?;
            consumer.fetch().max_messages(1).messages().await?.next().await.transpose()
        };
        let pulled =
            tokio::time::timeout(LONGEST_PULL, pulled).await.map_err(|_| self.trouble("it does not answer"))?;
        pulled.map_err(|cause| self.trouble(cause))
    }

    /// A store that was emptied counts from 1 again, and then a job's old place is another's.
    pub(super) async fn is_at(&self, place: u64, job: &str) -> Result<bool> {
        let message = if place == 0 { None } else { self.found(self.queue.get_raw_message(place).await)? };
        Ok(message.is_some_and(|it| it.headers.get(NATS_MESSAGE_ID).is_some_and(|id| id.as_str() == job)))
    }

    /// `word` is one of JetStream's own, such as `+ACK`.
    pub(super) async fn acknowledge(&self, reply: &str, word: &'static str) -> Result<()> {
        self.client.request(reply.to_owned(), word.into()).await.map(drop).map_err(|cause| self.trouble(cause))
    }
}
