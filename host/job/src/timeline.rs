//! Where a job's time went, worked out from its history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::history::{HistoryKind, Note};

/// The most spans in a timeline. An op that restarts for ever has no end of them.
const MAX_STRETCHES: usize = 10_000;
const NEVER_PASSED: &str = "no probe passed";

/// What a part of a job's time was spent on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TimelinePhase {
    Queue,
    /// The whole job waits for CPUs, memory or disk.
    Wait,
    Pull,
    Download,
    Gpus,
    Start,
    /// From the container's start until one of its ports passes its checks.
    FirstHealthy,
    Run,
    Stop,
}

impl TimelinePhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Wait => "wait",
            Self::Pull => "pull",
            Self::Download => "download",
            Self::Gpus => "wait for GPUs",
            Self::Start => "start",
            Self::FirstHealthy => "first healthy",
            Self::Run => "run",
            Self::Stop => "stop",
        }
    }

    fn delays_the_start(self) -> bool {
        matches!(self, Self::Pull | Self::Download | Self::Gpus)
    }
}

/// A part of a job's time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TimelineSpan {
    /// The op's id, or null for the whole job.
    pub op: Option<String>,
    /// What the time was spent on.
    pub phase: TimelinePhase,
    /// An image, a resource or a URL.
    pub detail: String,
    /// When it began, in Unix milliseconds.
    pub start: i64,
    /// When it ended, or null while it goes on.
    pub end: Option<i64>,
}

/// One op's stretches, or the job's own.
#[derive(Default)]
struct Lane {
    open: Vec<TimelineSpan>,
    closed: Vec<TimelineSpan>,
    is_preparing: bool,
    /// The URLs that have had their first probe in this run.
    probed: Vec<String>,
}

impl Lane {
    fn begin(&mut self, phase: TimelinePhase, detail: &str, start: i64) {
        if !self.open.iter().any(|it| it.phase == phase && it.detail == detail) {
            self.open.push(TimelineSpan { op: None, phase, detail: detail.into(), start, end: None });
        }
    }

    fn finish(&mut self, time: i64, is_over: impl Fn(&TimelineSpan) -> bool) {
        let over = self.open.extract_if(.., |it| is_over(it));
        self.closed.extend(over.map(|it| TimelineSpan { end: Some(time.max(it.start)), ..it }));
    }

    fn finish_all(&mut self, time: i64) {
        self.open
            .iter_mut()
            .filter(|it| it.phase == TimelinePhase::FirstHealthy)
            .for_each(|it| it.detail = NEVER_PASSED.into());
        self.is_preparing = false;
        self.probed.clear();
        self.finish(time, |_| true);
    }

    fn hear(&mut self, &Note { time, what, ref detail, .. }: &Note) {
        let is = |phase| move |it: &TimelineSpan| it.phase == phase && it.detail == *detail;
        match what {
            HistoryKind::Queued => self.begin(TimelinePhase::Queue, "", time),
            HistoryKind::Pulling => self.begin(TimelinePhase::Pull, detail, time),
            HistoryKind::Pulled => self.finish(time, is(TimelinePhase::Pull)),
            HistoryKind::Fetching => self.begin(TimelinePhase::Download, detail, time),
            HistoryKind::Fetched => self.finish(time, is(TimelinePhase::Download)),
            HistoryKind::WaitingForGpus | HistoryKind::Waiting => {
                let phase = if what == HistoryKind::Waiting { TimelinePhase::Wait } else { TimelinePhase::Gpus };
                self.finish(time, |it| {
                    it.phase != phase
                        && matches!(it.phase, TimelinePhase::Queue | TimelinePhase::Wait | TimelinePhase::Gpus)
                });
                self.begin(phase, "", time);
            }
            HistoryKind::Preparing => {
                self.is_preparing = true;
                self.finish(time, |it| it.phase == TimelinePhase::Gpus);
            }
            HistoryKind::Running => {
                self.is_preparing = false;
                self.finish(time, |it| !matches!(it.phase, TimelinePhase::Run | TimelinePhase::FirstHealthy));
                self.begin(TimelinePhase::Run, "", time);
            }
            HistoryKind::Online | HistoryKind::Offline => {
                let run = self.open.iter().find(|it| it.phase == TimelinePhase::Run).map(|run| run.start);
                if let Some(start) = run.filter(|_| !self.probed.contains(detail)) {
                    self.probed.push(detail.clone());
                    self.begin(TimelinePhase::FirstHealthy, detail, start);
                }
                self.finish(time, |it| what == HistoryKind::Online && is(TimelinePhase::FirstHealthy)(it));
            }
            HistoryKind::Started | HistoryKind::Ended | HistoryKind::Restarting | HistoryKind::Stopping => {
                self.finish_all(time);
                self.is_preparing = what == HistoryKind::Restarting;
                if what == HistoryKind::Stopping {
                    self.begin(TimelinePhase::Stop, "", time);
                }
            }
            HistoryKind::AwaitingDefinition
            | HistoryKind::AwaitingResult
            | HistoryKind::Resumed
            | HistoryKind::Exposed
            | HistoryKind::Warning => {}
        }
        // The start is what is left of the preparation once all that it waits for has come.
        if self.open.iter().any(|it| it.phase.delays_the_start()) {
            self.open.retain(|it| it.phase != TimelinePhase::Start);
        } else if self.is_preparing {
            self.begin(TimelinePhase::Start, "", time);
        }
    }
}

/// Makes a job's timeline of its history, sorted by op and then by time.
/// `ended` closes what a process that died left open.
pub fn of(notes: impl Iterator<Item = Note>, op_ids: &[&str], ended: Option<i64>) -> Vec<TimelineSpan> {
    let mut lanes = BTreeMap::<Option<usize>, Lane>::new();
    for note in notes.take(MAX_STRETCHES * 2) {
        lanes.entry(note.op).or_default().hear(&note);
    }
    let stretches = |(op, mut lane): (Option<usize>, Lane)| {
        ended.into_iter().for_each(|time| lane.finish_all(time));
        let mut all = [lane.closed, lane.open].concat();
        let op = op.and_then(|op| op_ids.get(op));
        all.sort_by_key(|it| (it.start, it.phase == TimelinePhase::Run));
        all.into_iter().map(move |it| TimelineSpan { op: op.map(|id| (*id).into()), ..it })
    };
    lanes.into_iter().flat_map(stretches).take(MAX_STRETCHES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The timeline of these notes as text, if they come 10 ms apart.
    fn shown(notes: &[(Option<usize>, HistoryKind, &str)], ended: Option<i64>) -> String {
        let notes = (0..).zip(notes).map(|(at, &(op, what, it))| Note { time: at * 10, op, what, detail: it.into() });
        let line = |it: TimelineSpan| format!("{:?} {}-{} {}", it.phase, it.start, it.end.unwrap_or(-1), it.detail);
        of(notes, &["web"], ended).into_iter().map(|it| line(it).trim().to_owned()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn the_start_follows_all_that_it_waited_for() {
        let op = Some(0);
        let notes = [
            (None, HistoryKind::Queued, ""),
            (None, HistoryKind::Started, ""),
            (op, HistoryKind::Preparing, ""),
            (op, HistoryKind::Pulling, "nginx"),
            (op, HistoryKind::Fetching, "hf://a/b"),
            (op, HistoryKind::Pulled, "nginx"),
            (op, HistoryKind::Fetched, "hf://a/b"),
            (op, HistoryKind::Running, ""),
            (op, HistoryKind::Offline, "u"),
            (op, HistoryKind::Online, "u"),
            (op, HistoryKind::Offline, "u"),
        ];
        let wanted =
            "Queue 0-10, Pull 30-50 nginx, Download 40-60 hf://a/b, Start 60-70, FirstHealthy 70-90 u, Run 70--1";
        assert_eq!(shown(&notes, None), wanted);
    }

    #[test]
    fn a_restart_and_a_dead_process_end_what_was_open() {
        let notes = [
            HistoryKind::Preparing,
            HistoryKind::Running,
            HistoryKind::Offline,
            HistoryKind::Restarting,
            HistoryKind::Running,
        ];
        let wanted = "Start 0-10, FirstHealthy 10-30 no probe passed, Run 10-30, Start 30-40, Run 40-99";
        assert_eq!(shown(&notes.map(|what| (Some(0), what, "")), Some(99)), wanted);
    }
}
