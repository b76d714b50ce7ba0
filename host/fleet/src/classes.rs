//! Jobs that need the same of a node are of one class, which has a subject and a consumer of its own.
//!
//! Invariant: what an idle node reads, and the number of consumers, depend only on the jobs that are in the queue now.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use berth_job::JobId;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::{Envelope, Fleet, FleetNeeds, Result, encode};

const PREFIX: &str = "berth.queue.";

/// What the jobs of one class need. As JSON it is the description of their consumer, and a node passes over one that it
/// cannot wholly read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct JobClass {
    pub pool: Option<String>,
    pub wants: FleetNeeds,
    pub lease: Duration,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub priority: i32,
    /// The ids of the only nodes that can open the jobs' secrets. It is empty for jobs that have none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<String>,
}

/// A job's message in the queue, of which only the class is read.
#[derive(Deserialize)]
struct Classed {
    class: Option<JobClass>,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}

impl JobClass {
    fn description(&self) -> String {
        String::from_utf8_lossy(&encode(self)).into_owned()
    }

    /// The name of the class's consumer, and the end of its subject.
    pub(crate) fn name(&self) -> String {
        format!("{:.24}", berth_cache::fingerprint([&self.description()]))
    }
}

/// A class that has a job without a result.
pub struct BusyClass {
    /// The name of the class, and of its consumer.
    pub name: String,
    pub class: JobClass,
    /// Whether one of its jobs has not been given to any node yet.
    pub has_unclaimed: bool,
    /// The place in the queue of the last job that a node has been given.
    pub last_taken: u64,
}

impl Fleet {
    /// Creates the class's consumer if it is missing, and returns the subject that it takes its jobs from.
    pub(crate) async fn ensure_consumer(&self, name: &str, class: &JobClass) -> Result<String> {
        let subject = format!("{PREFIX}{name}");
        let config = pull::Config {
            durable_name: Some(name.into()),
            filter_subject: subject.clone(),
            description: Some(class.description()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: class.lease,
            // The record bounds deliveries, so that the last one can give the job its result.
            max_deliver: -1,
            max_ack_pending: -1,
            ..pull::Config::default()
        };
        self.queue.get_or_create_consumer(name, config).await.map_err(|cause| self.trouble(cause))?;
        Ok(subject)
    }

    /// The names of the classes that have a job without a result.
    async fn busy_names(&self) -> Result<Vec<String>> {
        let subjects = self.subjects(&self.queue, ">", |_| true).await?;
        Ok(subjects.iter().map(|subject| subject.trim_start_matches(PREFIX).into()).collect())
    }

    /// The classes that may have a job to take. The highest priority comes first, and then the class
    /// that has waited longest.
    pub async fn busy_classes(&self) -> Result<Vec<BusyClass>> {
        let mut busy = Vec::new();
        for name in self.busy_names().await? {
            let (class, last_taken, has_unclaimed) = match self.queue.consumer_info(&name).await {
                Ok(info) => (
                    info.config.description.and_then(|text| serde_json::from_str(&text).ok()),
                    info.delivered.stream_sequence,
                    info.num_pending > 0,
                ),
                Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => {
                    (self.restore_consumer(&name).await?, 0, true)
                }
                Err(error) => return Err(self.trouble(error)),
            };
            busy.extend(class.map(|class| BusyClass { name, class, has_unclaimed, last_taken }));
        }
        busy.sort_by_key(|busy| (Reverse(busy.class.priority), busy.last_taken));
        Ok(busy)
    }

    /// Reads the job of a class that is to be given out next, and leaves it in the queue.
    pub async fn next_of(&self, busy: &BusyClass) -> Result<Option<Envelope>> {
        let subject = format!("{PREFIX}{}", busy.name);
        let message = self.found(self.queue.get_first_raw_message_by_subject(subject, busy.last_taken + 1).await)?;
        let envelope = message.and_then(|message| serde_json::from_slice::<Envelope>(&message.payload).ok());
        Ok(envelope.filter(|envelope| JobId::is_valid(&envelope.id)))
    }

    /// The class of the job whose message is at `place` in the queue.
    pub(crate) async fn class_at(&self, place: u64) -> Result<Option<JobClass>> {
        let message = if place == 0 { None } else { self.found(self.queue.get_raw_message(place).await)? };
        Ok(message.and_then(|message| serde_json::from_slice::<Classed>(&message.payload).ok()?.class))
    }

    async fn restore_consumer(&self, name: &str) -> Result<Option<JobClass>> {
        let message = self.found(self.queue.get_last_raw_message_by_subject(&format!("{PREFIX}{name}")).await)?;
        let class = message.and_then(|message| serde_json::from_slice::<Classed>(&message.payload).ok()?.class);
        if let Some(class) = &class {
            self.ensure_consumer(name, class).await?;
        }
        Ok(class)
    }

    /// Removes the consumers of the classes that have no job.
    pub async fn remove_idle_classes(&self) -> Result<()> {
        let names: Vec<String> =
            self.queue.consumer_names().try_collect().await.map_err(|cause| self.trouble(cause))?;
        let busy = self.busy_names().await?;
        for name in names.iter().filter(|name| !busy.contains(name)) {
            let Ok(info) = self.queue.consumer_info(name).await else { continue };
            let class = info.config.description.and_then(|text| serde_json::from_str::<JobClass>(&text).ok());
            let Some(class) = class.filter(|_| info.num_pending == 0 && info.num_ack_pending == 0) else { continue };
            self.queue.delete_consumer(name).await.ok();
            // A job may have come in between.
            if self.busy_names().await?.contains(name) {
                self.ensure_consumer(name, &class).await?;
            }
        }
        Ok(())
    }
}
