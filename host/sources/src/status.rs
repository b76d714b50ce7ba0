//! How the work is going.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::settlement::Settlement;

/// The first and the longest pause after a failure.
/// The first is longer than a poll, so that another node gets the next try at what has just failed here.
const RESTS: [Duration; 2] = [Duration::from_millis(1500), Duration::from_secs(30)];

/// A pause in claiming after a failure. It doubles each time that the same work fails again.
#[derive(Debug, Clone)]
pub(crate) struct Rest {
    label: String,
    pub since: Instant,
    pub length: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    #[default]
    Checking,
    Joining,
    Working,
    /// It claims no more, and finishes what it has.
    Draining,
}

#[derive(Debug, Clone)]
pub struct RunningTask {
    pub label: String,
    pub attempt: Option<u32>,
    pub since: Instant,
    pub gpus: u64,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkStatus {
    pub source: String,
    /// What the source calls this node.
    pub node: Option<String>,
    pub accepted: u64,
    pub failed: u64,
    pub lost: u64,
    pub handed_back: u64,
    /// How many results the source has not answered for.
    pub kept: u64,
    #[serde(skip)]
    pub activity: Activity,
    #[serde(skip)]
    pub slots: usize,
    /// The running tasks, by job id.
    #[serde(skip)]
    pub running: BTreeMap<String, RunningTask>,
    #[serde(skip)]
    pub heartbeat: Option<Instant>,
    /// The label of the last work that was accepted, and how long it took.
    #[serde(skip)]
    pub last_accepted: Option<(String, Duration)>,
    /// What the node waits for, if its source can say, such as its place in a queue.
    #[serde(skip)]
    pub standing: Option<String>,
    /// Why the source cannot be reached.
    #[serde(skip)]
    pub trouble: Option<String>,
    /// Failures since the last success, or the last checks.
    #[serde(skip)]
    pub(crate) streak: u32,
    #[serde(skip)]
    pub(crate) rest: Option<Rest>,
}

impl WorkStatus {
    /// The work of two sources together.
    pub fn and(mut self, other: Self) -> Self {
        self.source = format!("{} and {}", self.source, other.source);
        self.node = self.node.or(other.node);
        self.accepted += other.accepted;
        self.failed += other.failed;
        self.lost += other.lost;
        self.handed_back += other.handed_back;
        self.kept += other.kept;
        self.slots += other.slots;
        self.running.extend(other.running);
        self.heartbeat = self.heartbeat.min(other.heartbeat);
        self.last_accepted = self.last_accepted.or(other.last_accepted);
        self.standing = self.standing.or(other.standing);
        self.trouble = self.trouble.or(other.trouble);
        self
    }

    pub(crate) fn count(&mut self, job: &str, settlement: &Settlement) {
        let Some(RunningTask { label, attempt, since, .. }) = self.running.remove(job) else { return };
        let task = label.as_str();
        let seconds = since.elapsed().as_millis() as f64 / 1000.0;
        match settlement {
            Settlement::Accepted | Settlement::Stopped => tracing::info!(task, attempt, job, seconds, "accepted"),
            Settlement::FailedForGood(reason) | Settlement::Failed(reason) => {
                tracing::warn!(task, attempt, job, seconds, reason, "failed")
            }
            Settlement::Declined(reason) => tracing::warn!(task, attempt, job, seconds, reason, "not accepted"),
            Settlement::Reported => tracing::info!(task, attempt, job, seconds, "reported"),
            Settlement::Lost(reason) => tracing::warn!(task, attempt, job, seconds, reason, "lease lost"),
            Settlement::HandedBack => tracing::info!(task, attempt, job, seconds, "handed back"),
            Settlement::Kept => {
                tracing::warn!(task, attempt, job, "kept for the next start, since the source has not answered")
            }
        }
        *match settlement {
            Settlement::Accepted | Settlement::Stopped => &mut self.accepted,
            Settlement::FailedForGood(_) | Settlement::Failed(_) | Settlement::Declined(_) => &mut self.failed,
            Settlement::Reported => return,
            Settlement::Lost(_) => &mut self.lost,
            Settlement::HandedBack => &mut self.handed_back,
            Settlement::Kept => &mut self.kept,
        } += 1;
        self.streak = self
            .streak
            .saturating_add(matches!(settlement, Settlement::Failed(_) | Settlement::FailedForGood(_)).into());
        if matches!(settlement, Settlement::Failed(_)) {
            let [first, longest] = RESTS;
            let last = self.rest.take().filter(|rest| rest.label == label);
            self.rest = Some(Rest {
                label,
                since: Instant::now(),
                length: last.map_or(first, |last| longest.min(last.length * 2)),
            });
        } else if *settlement == Settlement::Accepted {
            self.streak = 0;
            self.last_accepted = Some((label, since.elapsed()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_add_to_the_streak_and_only_a_repeated_one_to_the_rest() {
        let mut status = WorkStatus::default();
        let failed = Settlement::Failed(String::new());
        let endings = [
            ("a", &failed),
            ("a", &failed),
            ("b", &Settlement::Lost("")),
            ("b", &failed),
            ("c", &Settlement::Stopped),
            ("d", &Settlement::Accepted),
        ];
        let seen = endings.map(|(label, settlement)| {
            status.running.insert(
                "job".into(),
                RunningTask { label: label.into(), attempt: None, since: Instant::now(), gpus: 0 },
            );
            status.count("job", settlement);
            (status.streak, status.rest.as_ref().unwrap().length.as_millis())
        });
        assert_eq!(seen, [(1, 1500), (2, 3000), (2, 3000), (3, 1500), (3, 1500), (0, 1500)]);
    }
}
