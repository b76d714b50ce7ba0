//! The whole flow state as JSON. Logs and results are streamed from their files, so memory does not grow with them.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;

use berth_job::JobFacts;
use berth_job::money::Payment;
use berth_job::state::{FlowState, OpState};
use serde::Serialize;
use serde::ser::{Error, SerializeSeq, Serializer};
use utoipa::ToSchema;

use crate::lines::LineReader;
use crate::log::Entry;
use crate::{Home, Result, StoreError};

/// The most entries of one op's log in a report: as many as a Nosana node keeps.
const MAX_ENTRIES: usize = 24_999;

/// A job's whole flow state.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowReport<'a> {
    #[serde(flatten)]
    flow: &'a FlowState,
    /// These fields are left out on Nosana's routes.
    #[serde(flatten)]
    facts: Option<JobFacts>,
    /// The ops, with their results and logs.
    op_states: Vec<OpReport<'a>>,
    /// What a market's job has earned and cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    payment: Option<Payment>,
}

/// An op's state, with its log.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OpReport<'a> {
    #[schema(value_type = OpState)]
    #[serde(flatten)]
    op: OpWithResults<'a>,
    /// How many entries are left out at the start of `logs`.
    logs_omitted: usize,
    /// The last 24,999 entries of its log.
    #[schema(value_type = Vec<Entry>)]
    logs: Tail,
}

/// An op's state, with its results streamed from their file as it is serialized.
#[derive(Serialize)]
pub struct OpWithResults<'a> {
    #[serde(flatten)]
    state: &'a OpState,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<JsonFile>,
}

struct JsonFile(PathBuf);

impl<'a> OpWithResults<'a> {
    pub fn new(home: &Home, job: &str, position: usize, state: &'a OpState) -> Result<Self> {
        let has_file = state.results.is_none() && home.open_results(job, position, state)?.is_some();
        Ok(Self { state, results: has_file.then(|| JsonFile(home.results(job, position))) })
    }
}

impl Serialize for JsonFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let file = File::open(&self.0).map_err(S::Error::custom)?;
        serde_transcode::transcode(&mut serde_json::Deserializer::from_reader(BufReader::new(file)), serializer)
    }
}

struct Tail {
    path: PathBuf,
    skipped: usize,
    kept: usize,
}

impl<'a> FlowReport<'a> {
    pub fn new(home: &Home, flow: &'a FlowState, ops: &'a [OpState]) -> Result<Self> {
        let report = |(position, state)| {
            let path = home.log(&flow.id, position);
            let logs = Tail::measure(path.clone()).map_err(StoreError::io(&path))?;
            Ok(OpReport { op: OpWithResults::new(home, &flow.id, position, state)?, logs_omitted: logs.skipped, logs })
        };
        Ok(Self {
            flow,
            facts: None,
            op_states: ops.iter().enumerate().map(report).collect::<Result<_>>()?,
            payment: None,
        })
    }

    pub fn with_facts(self, facts: Option<JobFacts>) -> Self {
        Self { facts, ..self }
    }

    pub fn with_payment(self, payment: Option<Payment>) -> Self {
        Self { payment, ..self }
    }
}

impl Tail {
    fn measure(path: PathBuf) -> io::Result<Self> {
        let mut total = 0;
        if let Some(mut reader) = LineReader::open(&path)? {
            while let Some(chunk) = reader.next_lines(true)? {
                total += chunk.count();
            }
        }
        Ok(Self { path, skipped: total.saturating_sub(MAX_ENTRIES), kept: total.min(MAX_ENTRIES) })
    }
}

impl Serialize for Tail {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let mut to_skip = self.skipped;
        let mut to_keep = self.kept;
        let mut reader = LineReader::open(&self.path).map_err(S::Error::custom)?;
        while let Some(reader) = reader.as_mut().filter(|_| to_keep > 0)
            && let Some(chunk) = reader.next_lines(true).map_err(S::Error::custom)?
        {
            if let Some(rest) = to_skip.checked_sub(chunk.count()) {
                to_skip = rest;
                continue;
            }
            let timestamp = &chunk.timestamp();
            for entry in chunk.entries().skip(std::mem::take(&mut to_skip)).take(to_keep) {
                list.serialize_element(&Entry {
                    log: String::from_utf8_lossy(entry),
                    stream: chunk.stream,
                    timestamp,
                })?;
                to_keep -= 1;
            }
        }
        list.end()
    }
}
