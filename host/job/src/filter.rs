//! What a list of jobs is to hold. A job must meet every condition that is set.

use crate::labels::{self, Labels};
use crate::state::{FlowState, Outcome};
use crate::units::{Span, now_ms};
use crate::{Diagnostic, JobFacts, OPERATOR, quote};

const MAX_TEXT_CHARACTERS: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StateFilter {
    /// The job is queued or waiting.
    Queued,
    /// The job has started, and has not ended.
    Running,
    /// The job has failed, or run out of time.
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobFilter {
    pub state: Option<StateFilter>,
    /// The earliest time of submission, in Unix milliseconds.
    pub since: Option<i64>,
    /// A user's name, an address, or [`OPERATOR`].
    pub owner: Option<String>,
    pub labels: Labels,
    /// The job's whole name.
    pub name: Option<String>,
    /// A part of the job's name, its source or a label, in any case.
    pub text: Option<String>,
    /// The start of the job's id.
    pub id_prefix: Option<String>,
}

impl StateFilter {
    pub const ALL: [Self; 3] = [Self::Queued, Self::Running, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Failed => "failed",
        }
    }

    fn admits(self, flow: &FlowState) -> bool {
        match self {
            Self::Queued => flow.outcome.is_none() && flow.is_unstarted(),
            Self::Running => flow.outcome.is_none() && !flow.is_unstarted(),
            Self::Failed => matches!(flow.outcome, Some(Outcome::Failed | Outcome::Expired)),
        }
    }
}

impl JobFilter {
    /// The replicas of a service that run now. Its ended ones have the same name, and must not make that ambiguous.
    pub fn running_replicas_of(service: &str) -> Self {
        let labels = labels::of_replica(service);
        Self { name: Some(service.into()), labels, state: Some(StateFilter::Running), ..Self::default() }
    }

    pub fn check(&self) -> Result<(), Diagnostic> {
        let is_fit = |text: &str| text.chars().count() <= MAX_TEXT_CHARACTERS && !text.contains(char::is_control);
        if !self.text.as_deref().is_none_or(is_fit) {
            let help = format!("give up to {MAX_TEXT_CHARACTERS} characters on one line");
            return Err(Diagnostic::invalid("that text cannot be searched for", help));
        }
        Ok(())
    }

    pub fn admits(&self, flow: &FlowState, job: &JobFacts) -> bool {
        let is_owner = |owner: &str| job.owner.as_deref() == Some(owner) || (owner == OPERATOR && job.is_operators);
        let has_text = |text: &str| {
            let wanted = text.to_lowercase();
            let mut texts = [job.name.clone(), job.source.clone()].into_iter().chain(labels::written(&job.labels));
            texts.any(|it| it.to_lowercase().contains(&wanted))
        };
        self.state.is_none_or(|state| state.admits(flow))
            && self.since.is_none_or(|since| job.submitted_at >= since)
            && self.owner.as_deref().is_none_or(is_owner)
            && self.labels.iter().all(|(key, value)| job.labels.get(key) == Some(value))
            && self.name.as_deref().is_none_or(|name| job.name == name)
            && self.text.as_deref().is_none_or(has_text)
            && self.id_prefix.as_deref().is_none_or(|prefix| flow.id.starts_with(prefix))
    }
}

/// Reads a moment as Unix milliseconds. It is written as an age such as `2h`, or as a date or a time, which is in UTC unless it has an offset.
pub fn parse_since(text: &str) -> Result<i64, String> {
    let milliseconds = |time: std::time::Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
    // A bare number could be a year, a Unix time or an age in seconds.
    if text.contains(char::is_alphabetic)
        && let Ok(Span(age)) = text.parse()
    {
        return Ok(now_ms().saturating_sub(milliseconds(age)).max(0));
    }
    let completed = ["", "Z", ":00Z", "T00:00:00Z"].map(|rest| format!("{text}{rest}"));
    let time = completed.iter().find_map(|whole| chrono::DateTime::parse_from_rfc3339(whole).ok());
    time.map(|time| time.timestamp_millis()).ok_or_else(|| {
        format!("{} is not a time; write one such as 2h, 2030-01-31 or 2030-01-31T12:00:00Z", quote(text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_an_age_a_date_or_a_time() {
        assert_eq!(parse_since("1970-01-02"), Ok(86_400_000));
        assert_eq!(parse_since("1970-01-01T00:00:01.500Z"), Ok(1500));
        for text in ["1970-01-01T01:00", "1970-01-01 01:00:00", "1970-01-01T03:00:00+02:00"] {
            assert_eq!(parse_since(text), Ok(3_600_000), "{text}");
        }
        let before = now_ms();
        assert!((before..=parse_since("2h").unwrap() + 7_200_000).contains(&before));
        assert!(parse_since("2h").unwrap() <= now_ms() - 7_200_000);
        for text in ["yesterday", "2026", "1798801846"] {
            assert!(parse_since(text).unwrap_err().contains("such as 2h"), "{text}");
        }
    }
}
