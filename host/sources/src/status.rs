//! How the work is going.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::source::Ending;

/// The first is longer than a poll, so that another node gets the next try at what has just failed here.
const RESTS: [Duration; 2] = [Duration::from_millis(1500), Duration::from_secs(30)];

/// No claims, after a failure. It doubles each time that the same work fails again.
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
pub struct Running {
    pub label: String,
    pub attempt: u32,
    pub since: Instant,
    pub gpus: u64,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub source: String,
    /// What the source calls this node.
    pub node: Option<String>,
    pub accepted: u64,
    pub failed: u64,
    pub lost: u64,
    pub handed_back: u64,
    /// Those that the source has not answered for.
    pub kept: u64,
    #[serde(skip)]
    pub activity: Activity,
    #[serde(skip)]
    pub slots: usize,
    /// By job.
    #[serde(skip)]
    pub running: BTreeMap<String, Running>,
    #[serde(skip)]
    pub heartbeat: Option<Instant>,
    /// Its label, and how long it took.
    #[serde(skip)]
    pub last_accepted: Option<(String, Duration)>,
    /// Why the source cannot be reached.
    #[serde(skip)]
    pub trouble: Option<String>,
    /// Those that no node will get again.
    #[serde(skip)]
    pub(crate) concluded: u64,
    /// Failures since the last success, or the last checks.
    #[serde(skip)]
    pub(crate) streak: u32,
    #[serde(skip)]
    pub(crate) rest: Option<Rest>,
}

impl Status {
    pub(crate) fn count(&mut self, job: &str, ending: &Ending) {
        let Some(Running { label, attempt, since, .. }) = self.running.remove(job) else { return };
        let (task, seconds) = (label.as_str(), since.elapsed().as_millis() as f64 / 1000.0);
        match ending {
            Ending::Accepted => tracing::info!(task, attempt, job, seconds, "accepted"),
            Ending::FailedForGood(reason) | Ending::Failed(reason) => {
                tracing::warn!(task, attempt, job, seconds, reason, "failed")
            }
            Ending::Declined(reason) => tracing::warn!(task, attempt, job, seconds, reason, "not accepted"),
            Ending::Lost => tracing::warn!(task, attempt, job, seconds, "lease lost"),
            Ending::HandedBack => tracing::info!(task, attempt, job, seconds, "handed back"),
            Ending::Kept => {
                tracing::warn!(task, attempt, job, "kept for the next start, since the source has not answered")
            }
        }
        *match ending {
            Ending::Accepted => &mut self.accepted,
            Ending::FailedForGood(_) | Ending::Failed(_) | Ending::Declined(_) => &mut self.failed,
            Ending::Lost => &mut self.lost,
            Ending::HandedBack => &mut self.handed_back,
            Ending::Kept => &mut self.kept,
        } += 1;
        self.concluded += u64::from(matches!(ending, Ending::Accepted | Ending::FailedForGood(_)));
        self.streak = self.streak.saturating_add(matches!(ending, Ending::Failed(_) | Ending::FailedForGood(_)).into());
        if matches!(ending, Ending::Failed(_)) {
            let ([first, longest], last) = (RESTS, self.rest.take().filter(|rest| rest.label == label));
            self.rest = Some(Rest {
                label,
                since: Instant::now(),
                length: last.map_or(first, |last| longest.min(last.length * 2)),
            });
        } else if *ending == Ending::Accepted {
            (self.streak, self.last_accepted) = (0, Some((label, since.elapsed())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_add_to_the_streak_and_only_a_repeated_one_to_the_rest() {
        let (mut status, failed) = (Status::default(), Ending::Failed(String::new()));
        let endings = [("a", &failed), ("a", &failed), ("b", &Ending::Lost), ("b", &failed), ("c", &Ending::Accepted)];
        let seen = endings.map(|(label, ending)| {
            status
                .running
                .insert("job".into(), Running { label: label.into(), attempt: 1, since: Instant::now(), gpus: 0 });
            status.count("job", ending);
            (status.streak, status.rest.as_ref().unwrap().length.as_millis())
        });
        assert_eq!(seen, [(1, 1500), (2, 3000), (2, 3000), (3, 1500), (0, 1500)]);
    }
}
