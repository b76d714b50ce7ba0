//! The one record of each job: its state, and in the end its result.

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{LastRawMessageErrorKind, RawMessageError, Stream};
use berth_job::quote;
use berth_job::state::{EarlyEnd, FlowState, OpState};
use berth_job::units::now_ms;
use berth_node::daemon::is_job_id;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Fleet, encode};
use crate::{Result, SourceError};

const PREFIX: &str = "berth.job.";
const READS_AT_ONCE: usize = 32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub flow: FlowState,
    pub ops: Vec<OpState>,
    /// The ops were too large for a message, and the whole of them is with the logs.
    pub(super) is_abridged: bool,
    /// The file or URL that it came from.
    pub source: String,
    pub pool: Option<String>,
    /// The one that has it, or had it last.
    pub node: Option<String>,
    /// Counts the times that a node has taken it.
    pub attempt: u32,
    /// Attempts whose node fell silent, or could not start it.
    pub(super) losses: u32,
    /// Of its message in the queue.
    pub(super) place: u64,
}

impl Record {
    /// Ends it without a runner.
    pub(super) fn end(&mut self, cause: EarlyEnd) {
        self.ops.iter_mut().filter(|op| op.outcome.is_none()).for_each(|op| op.cut_short(cause, now_ms()));
        self.flow.finish(&self.ops, Some(cause), now_ms());
    }
}

impl Fleet {
    pub(super) fn found(&self, outcome: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
        match outcome {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            other => other.map(Some).map_err(|cause| self.trouble(cause)),
        }
    }

    /// With its place in the stream, which is 0 if there is none.
    async fn versioned(&self, id: &str) -> Result<(u64, Option<Record>)> {
        let Some(message) = self.found(self.jobs.get_last_raw_message_by_subject(&format!("{PREFIX}{id}")).await)?
        else {
            return Ok((0, None));
        };
        let record = serde_json::from_slice::<Record>(&message.payload).ok().filter(|record| record.flow.id == id);
        let unreadable = || SourceError::Rejected(format!("the record of job {id} is damaged, or of a newer Berth"));
        Ok((message.sequence, Some(record.ok_or_else(unreadable)?)))
    }

    pub async fn record(&self, id: &str) -> Result<Option<Record>> {
        self.versioned(id).await.map(|(_, record)| record)
    }

    pub(super) fn is_too_large(&self, ops: &[OpState]) -> bool {
        encode(&ops).len() > self.most_bytes() / 2
    }

    /// Stores what `change` makes of the record, unless that is nothing or the record has an outcome. No other change
    /// comes between. Gives the record as it then is.
    pub(super) async fn amend(
        &self,
        id: &str,
        change: impl Fn(Option<&Record>) -> Option<Record>,
    ) -> Result<Option<Record>> {
        loop {
            let (sequence, old) = self.versioned(id).await?;
            let is_open = old.as_ref().is_none_or(|old| old.flow.outcome.is_none());
            let Some(mut new) = is_open.then(|| change(old.as_ref())).flatten() else { return Ok(old) };
            if self.is_too_large(&new.ops) {
                new.is_abridged = true;
                new.ops
                    .iter_mut()
                    .for_each(|op| (op.results, op.errors, op.warnings, op.diagnostics) = Default::default());
            }
            if old.as_ref() == Some(&new) {
                return Ok(old);
            }
            let message = PublishMessage::build().payload(encode(&new).into()).expected_last_subject_sequence(sequence);
            match async { self.context.send_publish(format!("{PREFIX}{id}"), message).await?.await }.await {
                Ok(_) => return Ok(Some(new)),
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {}
                Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
                    return Err(SourceError::Rejected(format!(
                        "the state of job {id} is larger than the server's `max_payload`"
                    )));
                }
                Err(error) => return Err(self.trouble(error)),
            }
        }
    }

    pub(super) async fn subjects(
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

    /// The job whose id starts with `prefix`.
    pub async fn find(&self, prefix: &str) -> Result<Record> {
        let start = format!("{PREFIX}{prefix}");
        let subjects = if is_job_id(prefix) {
            vec![start]
        } else {
            self.subjects(&self.jobs, ">", |it| it.starts_with(&start)).await?
        };
        let refusal = |message: String| SourceError::denied(message, "`berth jobs --nats` lists the ids");
        let record = match &subjects[..] {
            [] => None,
            [only] => self.record(only.trim_start_matches(PREFIX)).await?,
            _ => return Err(refusal(format!("several jobs start with {}", quote(prefix)))),
        };
        record
            .filter(|it| is_job_id(&it.flow.id))
            .ok_or_else(|| refusal(format!("{} has no job {}", self.name, quote(prefix))))
    }

    /// Those that changed last, the latest first.
    pub async fn recent(&self, most: usize) -> Result<Vec<Record>> {
        let state = self.jobs.get_info().await.map_err(|cause| self.trouble(cause))?.state;
        let places = stream::iter((state.first_sequence.max(1)..=state.last_sequence).rev());
        let read = places.map(async |place| self.found(self.jobs.get_raw_message(place).await)).buffered(READS_AT_ONCE);
        let records =
            read.try_filter_map(async |found| Ok(found.and_then(|it| serde_json::from_slice(&it.payload).ok())));
        records.take(most.min(state.messages.try_into().unwrap_or(most))).try_collect().await
    }

    /// Its node kills it at its next renewal.
    pub async fn stop(&self, id: &str) -> Result<Option<Record>> {
        let stopped = |old: Option<&Record>| {
            let mut record = old?.clone();
            record.end(EarlyEnd::Stopped);
            Some(record)
        };
        let record = self.amend(id, stopped).await?;
        // Or a job that no node fits could outlast its record there, and then run.
        if let Some(Record { place, .. }) = record
            && self.is_at(place, id).await?
        {
            self.queue.delete_message(place).await.ok();
        }
        Ok(record)
    }
}
