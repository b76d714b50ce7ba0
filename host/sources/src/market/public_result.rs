//! The result that is pinned: a job's flow state, cut to a size, with only what may be public for good.
//!
//! Invariant: each field is chosen here by name, so one that is added to the flow state does not become public by
//! itself.

use std::collections::VecDeque;
use std::path::Path;

use berth_job::state::{FlowState, OpState, Stream};
use berth_manager::JobManager;
use berth_runner::Node;
use berth_store::lines::LineReader;
use berth_store::log::{Chunk, Entry};
use serde_json::{Map, Value, json};

use super::definition::Outcome;

const MAX_BYTES: usize = 2 << 20;
/// The part of that which the ops' `results` may take.
const MAX_RESULTS_BYTES: u64 = 1 << 20;
const MAX_ERRORS: usize = 20;
const MAX_ERROR_CHARACTERS: usize = 1000;
/// The room that is kept for each op's count of omitted entries.
const COUNT_BYTES: usize = 24;
/// The length of a private URL's id. A public one's is 44.
const PRIVATE_ID_LENGTH: usize = 45;
const ENGINE_STATE_FIELDS: [&str; 5] = ["Status", "OOMKilled", "ExitCode", "StartedAt", "FinishedAt"];
const WITHHELD: &str = "the job is confidential, and only its owner is told what went wrong";
const TOO_LARGE: &str = "the ops' states are too large to publish; the node's API has them";

/// Who may know what a job has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Public,
    /// Anyone, but for the job's private URLs.
    PublicButForUrls,
    /// Only its owner, through the job's `logistics` or the API.
    Owner,
}

impl Audience {
    /// If the job's stored request cannot be read, it counts as confidential. One that was refused has none.
    pub fn of_job(manager: &JobManager, job: &str) -> Self {
        match (manager.is_confidential(job), manager.definition(job)) {
            (Ok(false), Ok(Some(definition))) if may_have_private_urls(&definition) => Self::PublicButForUrls,
            (Ok(false), Ok(_)) => Self::Public,
            _ => Self::Owner,
        }
    }
}

/// Whether a definition has the key `private`, or can spread an op's results into its arguments, which may add that.
fn may_have_private_urls(definition: &Value) -> bool {
    let text = definition.to_string();
    text.contains("private") || text.contains("__spread__")
}

/// Blanks each word that has the form of a private URL's id. A job is told its URLs, and many print them.
fn without_private_ids(text: &str) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    let blank = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        // A terminal's colour code, or an escape such as `%2F`, may stand right before an id.
        let is_id = (PRIVATE_ID_LENGTH..=PRIVATE_ID_LENGTH + 4).contains(&word.len());
        if is_id { piece.replacen(word, "[private]", 1) } else { piece.to_owned() }
    };
    text.split_inclusive(is_separator).map(blank).collect()
}

fn change_texts(value: &mut Value, change: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| change_texts(item, change)),
        // A result that a plugin has set may have any text as a key.
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| change_texts(field, change));
            *fields = std::mem::take(fields).into_iter().map(|(key, field)| (change(&key), field)).collect();
        }
        _ => {}
    }
}

struct Renderer<'a> {
    node: &'a Node,
    flow: &'a FlowState,
    audience: Audience,
}

/// The result as JSON. Blocks.
pub(super) fn render(node: &Node, Outcome { flow, ops }: &Outcome, audience: Audience) -> Vec<u8> {
    let renderer = Renderer { node, flow, audience };
    let errors = Vec::from_iter(flow.errors.iter().take(MAX_ERRORS).map(|error| renderer.error(error)));
    let result = match audience {
        Audience::Owner => renderer.flow(Vec::from_iter((!errors.is_empty()).then(|| WITHHELD.into())), Vec::new()),
        Audience::Public | Audience::PublicButForUrls => {
            let whole =
                renderer.flow(errors.clone(), renderer.ops(ops, renderer.flow(errors.clone(), Vec::new()).len()));
            if whole.len() <= MAX_BYTES {
                whole
            } else {
                renderer.flow([errors, vec![TOO_LARGE.into()]].concat(), Vec::new())
            }
        }
    };
    result.into_bytes()
}

impl Renderer<'_> {
    fn flow(&self, errors: Vec<String>, ops: Vec<Value>) -> String {
        let FlowState { status, outcome, start_time, end_time, .. } = self.flow;
        let state = json!({
            "status": status, "outcome": outcome, "startTime": start_time, "endTime": end_time,
            "errors": errors, "opStates": ops,
        });
        state.to_string()
    }

    /// A job's own text.
    fn text(&self, text: &str) -> String {
        if self.audience == Audience::PublicButForUrls { without_private_ids(text) } else { text.into() }
    }

    /// The node's own text, without its folders.
    fn error(&self, text: &str) -> String {
        let folders = [self.node.artifacts.cache.root(), self.node.home.path()];
        let folders = folders.into_iter().filter(|folder| folder.is_absolute()).filter_map(Path::to_str);
        let text = folders.fold(self.text(text), |text, folder| text.replace(folder, "…"));
        text.chars().take(MAX_ERROR_CHARACTERS).collect()
    }

    /// The ops' states. Their results come first, and their logs share the room that is left.
    fn ops(&self, ops: &[OpState], used_bytes: usize) -> Vec<Value> {
        let mut results_room = MAX_RESULTS_BYTES;
        let mut states = Vec::from_iter(ops.iter().enumerate().map(|(at, op)| self.op(at, op, &mut results_room)));
        let used_bytes =
            used_bytes + states.iter().map(|state| json!(state).to_string().len() + COUNT_BYTES).sum::<usize>();
        let mut room = MAX_BYTES.saturating_sub(used_bytes);
        // The shortest logs go first, so that what they leave of their share goes to the longer ones.
        let mut logs = Vec::from_iter(
            states.iter_mut().enumerate().map(|(at, state)| (self.node.home.log(&self.flow.id, at), state)),
        );
        logs.sort_by_cached_key(|(path, _)| path.metadata().map_or(0, |file| file.len()));
        for (others, (path, state)) in (1..=logs.len()).rev().zip(logs) {
            let (entries, bytes, omitted) = self.tail(&path, room / others);
            room -= bytes;
            state.insert("logs".into(), entries.into());
            state.insert("logsOmitted".into(), omitted.into());
        }
        states.into_iter().map(Value::Object).collect()
    }

    fn op(&self, position: usize, op: &OpState, results_room: &mut u64) -> Map<String, Value> {
        let errors = op.errors.iter().take(MAX_ERRORS);
        let errors = errors.map(|it| json!({"event": it.event, "message": self.error(&it.message), "code": it.code}));
        let engine_state = op.diagnostics.state.as_ref().map(|state| {
            Value::from_iter(ENGINE_STATE_FIELDS.into_iter().filter_map(|name| Some((name, state.get(name)?.clone()))))
        });
        let state = json!({
            "operationId": op.operation_id, "group": op.group, "providerId": op.provider_id, "status": op.status,
            "outcome": op.outcome, "startTime": op.start_time, "endTime": op.end_time, "exitCode": op.exit_code,
            "imageDigest": op.image_digest, "errors": Vec::from_iter(errors),
            "diagnostics": {"reason": op.diagnostics.reason, "state": engine_state}, "logs": [], "logsOmitted": 0,
        });
        let mut state = state.as_object().cloned().unwrap_or_default();
        let home = &self.node.home;
        match results_room.checked_sub(home.results_bytes(&self.flow.id, position)) {
            Some(rest) => {
                *results_room = rest;
                if let Ok(Some(results)) = home.read_results(&self.flow.id, position, op) {
                    let mut results = json!(results);
                    change_texts(&mut results, &|text| self.text(text));
                    state.insert("results".into(), results);
                }
            }
            None => drop(state.insert("resultsOmitted".into(), true.into())),
        }
        state
    }

    /// The last entries of a log that fit into `room` bytes of JSON, with their size and the number that are left out.
    fn tail(&self, log: &Path, room: usize) -> (Vec<Value>, usize, usize) {
        let (chunks, total) = last_chunks(log, room);
        let newest_first = chunks.iter().rev().flat_map(|chunk| {
            let lines = Vec::from_iter(chunk.entries());
            lines.into_iter().rev().map(|line| self.entry(chunk, &String::from_utf8_lossy(line)))
        });
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in newest_first {
            let size = entry.to_string().len() + 1;
            if bytes + size > room {
                break;
            }
            bytes += size;
            entries.push(entry);
        }
        entries.reverse();
        let omitted = total - entries.len();
        (entries, bytes, omitted)
    }

    fn entry(&self, chunk: &Chunk, line: &str) -> Value {
        let log = if chunk.stream == Stream::Nodeerr { self.error(line) } else { self.text(line) };
        json!(Entry { log: log.into(), stream: chunk.stream, timestamp: &chunk.timestamp() })
    }
}

/// The chunks that hold a log's last `bytes`, and the number of all its entries. A damaged log gives what comes first.
fn last_chunks(log: &Path, bytes: usize) -> (VecDeque<Chunk>, usize) {
    let mut chunks = VecDeque::<Chunk>::new();
    let mut held = 0;
    let mut total = 0;
    let Ok(Some(mut reader)) = LineReader::open(log) else { return (chunks, total) };
    while let Ok(Some(chunk)) = reader.next_lines(true) {
        total += chunk.count();
        held += chunk.bytes.len();
        chunks.push_back(chunk);
        while let Some(oldest) = chunks.pop_front_if(|oldest| held - oldest.bytes.len() > bytes) {
            held -= oldest.bytes.len();
        }
    }
    (chunks, total)
}

#[cfg(test)]
mod tests {
    use berth_job::container::PortRange;
    use berth_job::endpoint::{private_id, public_id};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_private_id_is_blanked_wherever_it_stands(seed in "[a-z]{32}", before in "(é|https://|%2F|\x1B\\[36m| |)") {
            let ports = PortRange { first: 80, last: 80 };
            let public = public_id(&seed, 0, ports);
            let text = without_private_ids(&format!("{before}{}.example {public}", private_id(&seed, 0, ports)));
            prop_assert!(text.ends_with(&format!("[private].example {public}")), "{}", text);
        }
    }
}
