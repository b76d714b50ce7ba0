//! The queue. Jobs that need the same of a node share a subject and a consumer, and a node pulls only from those it fits.

use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::message::PublishMessage;
use backon::{ConstantBuilder, Retryable};
use berth_config::NatsSettings;
use berth_job::secrets::Secrets;
use berth_job::state::{FlowState, OpState};
use berth_job::units::{Size, now_ms};
use berth_job::{Code, Diagnostic, JobId, JobTerms, is_address};
use berth_runner::Job;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Fleet, FleetNeeds, FleetRecord, JobClass, Recipient, Result, SealedSecrets, encode};

/// The subject that wakes idle nodes. Missing it costs them one poll.
const NEWS: &str = "berth.news";
const PULL_TIMEOUT: Duration = Duration::from_secs(5);
const SUBMIT_RETRY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(9);

/// A job's terms, with the pool of nodes that may take it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FleetTerms {
    #[serde(flatten)]
    pub terms: JobTerms,
    pub pool: Option<String>,
}

/// A job's message in the queue.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub id: String,
    pub order: FleetTerms,
    /// How many attempts may be lost.
    pub deliveries: u32,
    pub definition: Value,
    #[serde(default, skip_serializing_if = "SealedSecrets::is_empty")]
    pub secrets: SealedSecrets,
    /// The job's class. A node makes the class's consumer again from this, if that was removed just as the job came.
    #[serde(default)]
    pub(crate) class: Option<JobClass>,
}

/// What it takes to submit a job again. It is kept with the job's logs, since its message leaves the queue.
#[derive(Serialize, Deserialize)]
pub struct KeptJob {
    pub order: FleetTerms,
    pub definition: Value,
}

fn kept_subject(job: &str) -> String {
    format!("berth.log.{job}.definition")
}

impl FleetTerms {
    /// Checks the terms. A node does so too, or a message could give a job to one of the node's own users.
    pub fn check(&self) -> Result<()> {
        self.terms.check()?;
        if self.terms.owner.as_deref().is_some_and(|owner| !is_address(owner)) {
            return Err(Diagnostic::invalid(
                "the owner is not an address",
                "a fleet has no users; give a public key in base58",
            ));
        }
        Ok(())
    }

    /// The record of a job that no node has.
    pub fn queued(&self, id: &str, ops: Vec<OpState>) -> FleetRecord {
        FleetRecord {
            name: self.terms.name_or_default(ops.first().map(|op| op.operation_id.as_str())),
            timeout: self.terms.timeout,
            labels: self.terms.labels.clone(),
            submitted_at: Some(now_ms()),
            flow: FlowState::queued(id.into(), now_ms()),
            ops,
            timeline: Vec::new(),
            is_abridged: false,
            source: self.terms.source.clone(),
            owner: self.terms.owner.clone(),
            priority: self.terms.priority,
            pool: self.pool.clone(),
            node: None,
            node_name: None,
            attempt: 0,
            losses: 0,
            last_refusal: None,
            place: 0,
            stop: None,
        }
    }
}

impl Fleet {
    /// Seals a job's secrets for the nodes that could take it now.
    async fn seal(&self, id: &str, job: &Job, order: &FleetTerms, secrets: &Secrets) -> Result<SealedSecrets> {
        secrets.cover(&job.document)?;
        if secrets.is_empty() {
            return Ok(SealedSecrets::default());
        }
        let mut nodes = self.members().await?;
        nodes.retain(|node| order.pool.as_ref().is_none_or(|pool| node.pools.contains(pool)));
        // A node gets the definition as it reads back from JSON.
        let definition = &serde_json::from_slice(&encode(&job.document)).unwrap_or_default();
        let recipient = Recipient { job: id, owner: order.terms.owner.as_deref(), definition };
        Some(SealedSecrets::new(secrets, &recipient, &nodes)).filter(|sealed| !sealed.is_empty()).ok_or_else(|| {
            let message = "a job's secrets are sealed for the nodes that can take it now, and there is none";
            Diagnostic::invalid(message, "start one with `berth work --nats URL`; `berth nodes` lists them")
        })
    }

    /// What was kept of a job in order to submit it again. `None` if the server no longer has that.
    pub async fn kept_job(&self, job: &str) -> Result<Option<KeptJob>> {
        let message = self.found(self.logs.get_last_raw_message_by_subject(&kept_subject(job)).await)?;
        Ok(message.and_then(|message| serde_json::from_slice(&message.payload).ok()))
    }

    /// Queues a job. The server has stored the job when this returns.
    pub async fn submit(
        &self,
        id: &JobId,
        job: &Job,
        mut order: FleetTerms,
        secrets: &Secrets,
        settings: &NatsSettings,
    ) -> Result<()> {
        if job.definition.logistics != Default::default() {
            let help = "submit it to one node's `berth serve`";
            return Err(Diagnostic::invalid("a job with `logistics` cannot go through a fleet's queue", help));
        }
        let id = id.as_str();
        order.terms.name = Some(order.terms.name_or_default(job.first_op_id()));
        let sealed = self.seal(id, job, &order, secrets).await?;
        let kept = KeptJob { order: order.clone(), definition: job.document.clone() };
        let class = JobClass {
            nodes: sealed.nodes().cloned().collect(),
            pool: order.pool.clone(),
            wants: FleetNeeds::of(job),
            lease: settings.lease.0,
            priority: order.terms.priority,
        };
        let record = order.queued(id, job.definition.ops.iter().map(OpState::waiting).collect());
        let envelope = encode(&Envelope {
            id: id.into(),
            order,
            deliveries: settings.deliveries.get(),
            definition: job.document.clone(),
            secrets: sealed,
            class: Some(class.clone()),
        });
        let largest = envelope.len().max(encode(&record).len() * 2);
        if largest > self.max_bytes() {
            let [needed, taken] = [largest, self.max_bytes()].map(|bytes| Size(bytes as u64));
            let message = format!("the job needs messages of {needed}, and {} takes {taken}", self.name);
            return Err(Diagnostic::invalid(
                message,
                "raise `max_payload` on the server, or pass large data as a resource",
            ));
        }
        let enqueue = || async {
            let subject = self.ensure_consumer(&class.name(), &class).await?;
            // With its id, sending it again after a lost reply makes no second job.
            let message = PublishMessage::build().payload(envelope.clone().into()).message_id(id);
            let stored = async { self.context.send_publish(subject, message).await?.await };
            let place = stored.await.map_err(|cause| self.trouble(cause))?.sequence;
            // The record comes second, or a crash here could leave one that waits for ever. A node may have made it already.
            self.amend(id, |old| old.is_none().then(|| FleetRecord { place, ..record.clone() })).await
        };
        let stored = enqueue.retry(SUBMIT_RETRY).when(|error| error.code == Code::Unreachable).await;
        stored.map_err(|cause| cause.context(format_args!("job {id} may not have been queued")))?;
        self.spread_news().await;
        // A store that is full of logs must not fail a job that is queued.
        async { self.context.publish(kept_subject(id), encode(&kept).into()).await?.await }.await.ok();
        Ok(())
    }

    /// Subscribes to the message that comes whenever there may be a job to take.
    pub async fn news(&self) -> Result<async_nats::Subscriber> {
        self.client.subscribe(NEWS).await.map_err(|cause| self.trouble(cause))
    }

    pub async fn spread_news(&self) {
        let spread =
            async { self.client.publish(NEWS, Vec::new().into()).await.is_ok() && self.client.flush().await.is_ok() };
        tokio::time::timeout(Duration::from_secs(1), spread).await.ok();
    }

    pub async fn pull(&self, consumer: &str) -> Result<Option<Message>> {
        let pulled = async {
            let consumer: PullConsumer = self.queue.get_consumer(consumer).await?;
            consumer.fetch().max_messages(1).messages().await?.next().await.transpose()
        };
        let pulled =
            tokio::time::timeout(PULL_TIMEOUT, pulled).await.map_err(|_| self.unreachable("it does not answer"))?;
        pulled.map_err(|cause| self.trouble(cause))
    }

    /// Whether the queue's message at `place` is that of `job`. A store that was emptied counts from 1 again, and then
    /// a job's old place is another's.
    pub async fn is_at(&self, place: u64, job: &str) -> Result<bool> {
        let message = if place == 0 { None } else { self.found(self.queue.get_raw_message(place).await)? };
        Ok(message.is_some_and(|it| it.headers.get(NATS_MESSAGE_ID).is_some_and(|id| id.as_str() == job)))
    }

    /// Acknowledges a job's message. `word` is one of JetStream's own, such as `+ACK`.
    pub async fn acknowledge(&self, reply: &str, word: &'static str) -> Result<()> {
        self.client.request(reply.to_owned(), word.into()).await.map(drop).map_err(|cause| self.trouble(cause))
    }
}
