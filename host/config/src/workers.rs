//! The `[workers]` table of `berth.toml`.

use berth_job::units::Span;
use schemars::JsonSchema;
use serde::Deserialize;

/// Rented machines.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct WorkerSettings {
    /// Between looks at a machine that is changing state.
    pub poll_interval: Span,
    /// For a new machine to come up before it is destroyed.
    pub boot_timeout: Span,
    /// For a stopped machine to run again before the request is withdrawn.
    pub resume_timeout: Span,
    /// How long a command tries a failing cloud before it leaves the rest to the reaper.
    pub patience: Span,
    /// How long to look for a machine whose create got no clear answer.
    pub unknown_outcome_wait: Span,
    /// Between the reaper's passes.
    pub reap_interval: Span,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            poll_interval: Span::seconds(5),
            boot_timeout: Span::seconds(20 * 60),
            resume_timeout: Span::seconds(10 * 60),
            patience: Span::seconds(120),
            unknown_outcome_wait: Span::seconds(60),
            reap_interval: Span::seconds(60),
        }
    }
}

impl WorkerSettings {
    pub(crate) fn fault(&self) -> Option<(&'static str, &'static str)> {
        let Self { poll_interval, boot_timeout, resume_timeout, patience, unknown_outcome_wait, reap_interval } = self;
        let times = [poll_interval, boot_timeout, resume_timeout, patience, unknown_outcome_wait, reap_interval];
        let fault = ("a time in `[workers]` is 0", "give a time above 0, or remove the key");
        times.iter().any(|time| time.0.is_zero()).then_some(fault)
    }
}
