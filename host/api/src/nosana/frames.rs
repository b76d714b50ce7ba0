//! Turns a job's events into the frames of each of Nosana's three sockets.

use berth_job::history::{HistoryKind, Note};
use berth_job::state::Stream;
use berth_job::units::now_ms;
use berth_manager::FollowItem;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feed {
    Flog,
    Log,
    Status,
}

/// Selects frames by group, op and type. Only `/flog` has a filter.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Filter {
    pub group: Option<String>,
    pub op_id: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

pub(crate) struct Frames {
    pub feed: Feed,
    pub filter: Filter,
    pub job: String,
    pub node: String,
    /// The time of the last frame. Clients drop a frame whose time is not later.
    pub time: i64,
    pub count: u64,
}

/// The wording of a note: the status word for `/status`, and the sentence for the other sockets.
fn words(Note { op, what, detail, .. }: &Note, id: &str) -> (&'static str, String) {
    let with = |text: &str| format!("{text}{detail}");
    match what {
        HistoryKind::Queued => ("claiming-job", "Job is queued".into()),
        HistoryKind::AwaitingDefinition => ("awaiting-job-definition", "Waiting for the job definition".into()),
        HistoryKind::Waiting => ("waiting", with("Waiting for ")),
        HistoryKind::Started => ("job-starting", "Job Started".into()),
        HistoryKind::Resumed => ("job-resumed", "Job Resumed".into()),
        HistoryKind::Preparing => ("operation-starting", format!("Operation Started: {id}")),
        HistoryKind::Pulling => ("pulling-image", with("Pulling image ")),
        HistoryKind::Pulled => ("pulling-image-success", with("Pulled image ")),
        HistoryKind::Fetching => ("fetching-resource", with("Fetching resource ")),
        HistoryKind::Fetched => ("fetching-resource-success", with("Fetched resource ")),
        HistoryKind::WaitingForGpus => ("waiting-for-gpus", "Waiting for GPUs".into()),
        HistoryKind::Running => ("running-container", "Running container".into()),
        HistoryKind::Exposed => ("service-url-ready", "Operation Service URL exposed".into()),
        HistoryKind::Online => ("service-url-ready", "Operation StartUp Success".into()),
        HistoryKind::Offline => ("service-url-closed", "Operation Service URL offline".into()),
        HistoryKind::Restarting => ("restarting-container", "Restarting Operation".into()),
        HistoryKind::Stopping => ("stopping-container", "Operation Stopping".into()),
        HistoryKind::Ended if op.is_none() => ("job-finishing", with("Job ended: ")),
        HistoryKind::Ended if detail == "failed" => ("running-container-failed", "Operation Failed".into()),
        HistoryKind::Ended => ("running-container-success", format!("Operation Completed: {id}")),
        HistoryKind::AwaitingResult => ("awaiting-result-send", "Waiting for the result to be fetched".into()),
        HistoryKind::Warning => ("warning", detail.clone()),
    }
}

impl Frames {
    /// The frames to send for `item`. `ops` has each op's id and group.
    pub fn of<'a>(
        &'a mut self,
        item: &'a FollowItem,
        ops: &'a [(String, String)],
    ) -> Box<dyn Iterator<Item = String> + Send + 'a> {
        let names = |op: Option<usize>| op.and_then(|op| ops.get(op)).map(|(id, group)| (id.as_str(), group.as_str()));
        match item {
            FollowItem::Output { op, chunk, .. } => {
                let names = names(Some(*op));
                let time = i64::try_from(chunk.time.as_millis()).unwrap_or(0);
                let kind = if chunk.stream == Stream::Nodeerr { "error" } else { "container" };
                let frame =
                    move |line| self.frame(names, time, kind, "output", &String::from_utf8_lossy(line), Value::Null);
                Box::new(chunk.entries().filter_map(frame))
            }
            FollowItem::Note(note) => {
                let (status, sentence) = words(note, names(note.op).map_or("", |(id, _)| id));
                let kind = if note.what == HistoryKind::Ended && note.detail == "failed" { "error" } else { "info" };
                let more = if status.starts_with("service-url") { json!({"url": note.detail}) } else { Value::Null };
                Box::new(self.frame(names(note.op), note.time, kind, status, &sentence, more).into_iter())
            }
            FollowItem::Transfer { .. } if self.feed == Feed::Flog => Box::new(std::iter::empty()),
            FollowItem::Transfer { op, transfer } => {
                let kind = if transfer.finished { "process-bar-stop" } else { "process-bar-update" };
                Box::new(
                    self.frame(names(*op), now_ms(), kind, kind, &transfer.name, json!({"progress": transfer}))
                        .into_iter(),
                )
            }
        }
    }

    fn frame(
        &mut self,
        names: Option<(&str, &str)>,
        time: i64,
        kind: &str,
        status: &str,
        text: &str,
        more: Value,
    ) -> Option<String> {
        let (id, group) = names.unzip();
        let (path, data) = match self.feed {
            Feed::Flog => {
                let Filter { group: its_group, op_id, kind: its_kind } = &self.filter;
                let wanted = [(op_id, id), (its_group, group), (its_kind, Some(kind))];
                wanted.iter().all(|(wanted, it)| wanted.is_none() || wanted.as_deref() == *it).then_some(())?;
                self.time = time.max(self.time.saturating_add(1));
                ("flog", json!({"opId": id, "group": group, "type": kind, "timestamp": self.time, "message": text}))
            }
            Feed::Log => {
                let kind = if kind == "container" { "log" } else { kind };
                (
                    "log",
                    json!({"log": text, "method": status, "type": kind, "timestamp": time, "job": self.job, "payload": more}),
                )
            }
            Feed::Status => {
                let state = [("node", json!(self.node)), ("job", json!(self.job)), ("opId", json!(id))]
                    .map(|(key, it)| (key.to_owned(), it));
                let state = Value::from_iter(state.into_iter().chain(more.as_object().cloned().unwrap_or_default()));
                ("state", json!({"status": status, "state": state, "timestamp": time, "index": self.count}))
            }
        };
        self.count += 1;
        Some(json!({"path": path, "data": data.to_string()}).to_string())
    }
}
