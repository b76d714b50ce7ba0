//! The one record of each job: its state, and in the end its result.

use std::ops::Range;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{LastRawMessageErrorKind, RawMessageError, Stream};
use berth_job::JobId;
use berth_job::filter::JobFilter;
use berth_job::labels::Labels;
use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, JobFacts};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::{Fleet, encode, server_code};

const PREFIX: &str = "berth.job.";
/// How often, and how long each time, a change waits for another write to its record to be replicated.
const MAX_REPLICATION_WAITS: u32 = 250;
const REPLICATION_WAIT: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetRecord {
    pub flow: FlowState,
    pub ops: Vec<OpState>,
    /// Where the time of a job that has ended went on its node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<berth_job::timeline::TimelineSpan>,
    /// Whether the ops were too large for a message. Their full states are then with the logs.
    pub is_abridged: bool,
    /// The file or URL that it came from.
    pub source: String,
    /// The owner's public key in base58, if the job was given one.
    #[serde(default)]
    pub owner: Option<String>,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub timeout: Option<Duration>,
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// When the job was submitted, in Unix milliseconds.
    #[serde(default)]
    pub submitted_at: Option<i64>,
    pub pool: Option<String>,
    /// The node that has the job, or had it last.
    pub node: Option<String>,
    /// That node's name.
    #[serde(default)]
    pub node_name: Option<String>,
    /// Counts the times that a node has taken it.
    pub attempt: u32,
    /// How many attempts were lost because their node fell silent, or could not start the job.
    pub losses: u32,
    /// Why the last node that could not start the job could not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<String>,
    /// The sequence number of the job's message in the queue.
    pub place: u64,
    /// Set once someone has asked the job's node to stop it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<StopRequest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopRequest {
    /// Whether the containers get no grace.
    pub kill: bool,
    /// Whether the job's node has seen the request.
    pub is_heard: bool,
}

/// The id that an attempt at a fleet's job has on its node. One node may get several attempts, and keeps each.
pub fn id_on_node(id: &str, attempt: u32) -> String {
    if attempt <= 1 { id.into() } else { format!("{id:.24}{attempt:08x}") }
}

/// Whether a replicated stream has refused a write because an earlier one to its subject is still on its way.
fn is_behind_another_write(error: &PublishError) -> bool {
    server_code(error) == Some(ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
}

impl FleetRecord {
    pub fn facts(&self) -> JobFacts {
        JobFacts {
            name: self.name.clone(),
            labels: self.labels.clone(),
            source: self.source.clone(),
            owner: self.owner.clone(),
            is_operators: self.owner.is_none(),
            priority: self.priority,
            timeout: self.timeout.map(|timeout| timeout.as_secs_f64()),
            submitted_at: self.submitted_at.unwrap_or(self.flow.start_time),
        }
    }

    /// Ends the job without a runner.
    pub fn end(&mut self, cause: EarlyEnd) {
        self.flow.end_early(&mut self.ops, cause, now_ms());
    }
}

impl Fleet {
    pub(crate) fn found(&self, outcome: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
        match outcome {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            other => other.map(Some).map_err(|cause| self.trouble(cause)),
        }
    }

    /// Reads a job's record with its sequence number in the stream, which is 0 if there is no record.
    async fn versioned(&self, id: &str) -> Result<(u64, Option<FleetRecord>)> {
        let Some(message) = self.found(self.jobs.get_last_raw_message_by_subject(&format!("{PREFIX}{id}")).await)?
        else {
            return Ok((0, None));
        };
        let record = serde_json::from_slice::<FleetRecord>(&message.payload).ok().filter(|record| record.flow.id == id);
        let unreadable =
            || Diagnostic::new(Code::Invalid, format!("the record of job {id} is damaged, or of a newer Berth"));
        Ok((message.sequence, Some(record.ok_or_else(unreadable)?)))
    }

    pub async fn record(&self, id: &str) -> Result<Option<FleetRecord>> {
        self.versioned(id).await.map(|(_, record)| record)
    }

    /// Whether ops' states are too large for a record, with `more` bytes of results that they do not hold yet.
    pub fn is_too_large(&self, ops: &[OpState], more: u64) -> bool {
        encode(&ops).len() as u64 + more > self.max_bytes() as u64 / 2
    }

    /// Stores what `change` makes of the record, unless that is nothing or the record has an outcome. No other change
    /// comes between. Gives the record as it then is.
    pub async fn amend(
        &self,
        id: &str,
        change: impl Fn(Option<&FleetRecord>) -> Option<FleetRecord>,
    ) -> Result<Option<FleetRecord>> {
        let mut waits = 0;
        loop {
            let (sequence, old) = self.versioned(id).await?;
            let is_open = old.as_ref().is_none_or(|old| old.flow.outcome.is_none());
            let Some(mut new) = is_open.then(|| change(old.as_ref())).flatten() else { return Ok(old) };
            if self.is_too_large(&new.ops, 0) {
                new.is_abridged = true;
                new.ops
                    .iter_mut()
                    .for_each(|op| (op.results, op.errors, op.warnings, op.diagnostics) = Default::default());
            }
            if encode(&new.timeline).len() > self.max_bytes() / 8 {
                new.timeline.clear();
            }
            if old.as_ref() == Some(&new) {
                return Ok(old);
            }
            let message = PublishMessage::build().payload(encode(&new).into()).expected_last_subject_sequence(sequence);
            match async { self.context.send_publish(format!("{PREFIX}{id}"), message).await?.await }.await {
                Ok(_) => return Ok(Some(new)),
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {}
                Err(error) if is_behind_another_write(&error) && waits < MAX_REPLICATION_WAITS => {
                    waits += 1;
                    tokio::time::sleep(REPLICATION_WAIT).await;
                }
                Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
                    return Err(Diagnostic::new(
                        Code::Invalid,
                        format!("the state of job {id} is larger than the server's `max_payload`"),
                    ));
                }
                Err(error) => return Err(self.trouble(error)),
            }
        }
    }

    pub(crate) async fn subjects(
        &self,
        stream: &Stream,
        filter: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let all = stream.info_with_subjects(filter).await.map_err(|cause| self.trouble(cause))?;
        let wanted =
            all.try_filter_map(|(subject, _)| std::future::ready(Ok(Some(subject).filter(|it| is_wanted(it)))));
        wanted.try_collect().await.map_err(|cause| self.trouble(cause))
    }

    /// The ids that start with `prefix`. A whole id is looked up alone, since listing them all takes longer.
    pub async fn ids_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        if JobId::is_valid(prefix) && self.record(prefix).await?.is_some() {
            return Ok(vec![prefix.into()]);
        }
        let start = format!("{PREFIX}{prefix}");
        let subjects = self.subjects(&self.jobs, ">", |subject| subject.starts_with(&start)).await?;
        let ids = subjects.iter().map(|subject| subject.trim_start_matches(PREFIX));
        Ok(ids.filter(|id| JobId::is_valid(id)).map(String::from).collect())
    }

    /// Up to `limit` of the records that meet `filter`. The one that changed last comes first.
    ///
    /// Each update leaves a gap in the stream, and the server skips gaps only forwards. So this reads windows that go
    /// back from the end, each twice as wide as the last, and narrows one that holds far too many.
    pub async fn recent(&self, filter: &JobFilter, limit: usize) -> Result<Vec<FleetRecord>> {
        let state = self.jobs.get_info().await.map_err(|cause| self.trouble(cause))?.state;
        let limit = limit.min(state.messages.try_into().unwrap_or(limit));
        let mut records = Vec::new();
        let mut passed_over = 0;
        let mut end = state.last_sequence.saturating_add(1);
        let mut width = limit as u64;
        while records.len() < limit && end > state.first_sequence {
            let start = end.saturating_sub(width).max(state.first_sequence);
            let most = (limit - records.len() + passed_over).saturating_mul(2);
            match self.read_window(start..end, most).await? {
                Some(found) => {
                    let (wanted, others): (Vec<_>, Vec<_>) =
                        found.into_iter().partition(|it| filter.admits(&it.flow, &it.facts()));
                    records.extend(wanted.into_iter().rev());
                    passed_over += others.len();
                    end = start;
                    width = width.saturating_mul(2);
                }
                None => width = (end - start) / 2,
            }
        }
        records.truncate(limit);
        Ok(records)
    }

    /// The records at these places of the stream, or `None` if there are more than `limit`.
    async fn read_window(&self, mut places: Range<u64>, limit: usize) -> Result<Option<Vec<FleetRecord>>> {
        let mut records = Vec::new();
        while !places.is_empty() {
            let next = self.jobs.get_first_raw_message_by_subject(format!("{PREFIX}*"), places.start).await;
            let Some(message) = self.found(next)?.filter(|message| places.contains(&message.sequence)) else { break };
            places.start = message.sequence + 1;
            records.extend(serde_json::from_slice(&message.payload).ok());
            if records.len() > limit {
                return Ok(None);
            }
        }
        Ok(Some(records))
    }

    /// Ends a job that waits in the queue. A job that a node has is marked, and that node stops it.
    pub async fn request_stop(&self, id: &str, kill: bool) -> Result<Option<FleetRecord>> {
        self.amend_to_stop(id, |record| match record.flow.is_queued() {
            true => record.end(EarlyEnd::Stopped),
            false => {
                record.stop =
                    Some(StopRequest { kill: kill || record.stop.is_some_and(|stop| stop.kill), is_heard: false })
            }
        })
        .await
    }

    /// Ends a job whose node does not answer a request to stop. If that node lives, it kills the job at its next renewal.
    pub async fn force_stop(&self, id: &str) -> Result<Option<FleetRecord>> {
        self.amend_to_stop(id, |record| record.end(EarlyEnd::Stopped)).await
    }

    async fn amend_to_stop(&self, id: &str, change: impl Fn(&mut FleetRecord)) -> Result<Option<FleetRecord>> {
        let changed = |old: Option<&FleetRecord>| {
            let mut record = old?.clone();
            change(&mut record);
            Some(record)
        };
        let record = self.amend(id, changed).await?;
        // A job that no node fits could otherwise outlast its record in the queue, and then run.
        if let Some(FleetRecord { place, .. }) = record.as_ref().filter(|record| record.flow.outcome.is_some())
            && self.is_at(*place, id).await?
        {
            self.queue.delete_message(*place).await.ok();
            self.remove_idle_classes().await.ok();
        }
        Ok(record)
    }
}
