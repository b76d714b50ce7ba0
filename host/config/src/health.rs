//! The `[health]` table of `berth.toml`.

use std::time::Duration;

use berth_job::units::Span;
use schemars::JsonSchema;
use serde::Deserialize;

/// The pace of health checks.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct HealthSettings {
    /// For one connection.
    pub connect_timeout: Span,
    /// For one check, until the port has passed.
    pub startup_timeout: Span,
    /// The op fails if it is not up after this long. None by default.
    pub startup_deadline: Option<Span>,
    /// The pause while the port takes no connection.
    pub refused_interval: Span,
    /// The shortest pause once the service answers.
    pub answered_interval: Span,
    /// The longest pause once the service answers.
    pub longest_answered_interval: Span,
    /// The pause after the port has passed.
    pub continuous_interval: Span,
    /// For one check, after the port has passed.
    pub continuous_timeout: Span,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            connect_timeout: Span::seconds(2),
            startup_timeout: Span::seconds(60),
            startup_deadline: None,
            refused_interval: Span(Duration::from_millis(20)),
            answered_interval: Span(Duration::from_millis(100)),
            longest_answered_interval: Span::seconds(5),
            continuous_interval: Span::seconds(30),
            continuous_timeout: Span::seconds(20),
        }
    }
}

impl HealthSettings {
    /// The key of a time that is 0.
    pub fn zero(&self) -> Option<&'static str> {
        let times = [
            ("connect-timeout", Some(self.connect_timeout)),
            ("startup-timeout", Some(self.startup_timeout)),
            ("startup-deadline", self.startup_deadline),
            ("refused-interval", Some(self.refused_interval)),
            ("answered-interval", Some(self.answered_interval)),
            ("continuous-interval", Some(self.continuous_interval)),
            ("continuous-timeout", Some(self.continuous_timeout)),
        ];
        times.into_iter().find(|(_, time)| time.is_some_and(|time| time.0.is_zero())).map(|(key, _)| key)
    }
}
