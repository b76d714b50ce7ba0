//! Decides when a port is probed: the `[health]` table of `berth.toml`, and the loop that follows it.
//!
//! Invariant: a port never has two probes in flight.

mod plan;

use std::time::{Duration, Instant};

use berth_job::units::Span;
use berth_sandbox::{Failure, Probed, Target};
use serde::Deserialize;

pub use self::plan::{Check, plan};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct HealthSettings {
    pub connect_timeout: Span,
    pub startup_timeout: Span,
    /// From a container's first start until all its checks have passed.
    pub startup_deadline: Option<Span>,
    pub refused_interval: Span,
    pub answered_interval: Span,
    pub longest_answered_interval: Span,
    pub continuous_interval: Span,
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

    /// After a probe that the service answered, and that `took` this long. Probes keep it busy a fifth of the time at
    /// most, and a service that has `answered_for` long is noticed a thirtieth of that time late at most.
    fn pause_after_answer(&self, took: Duration, answered_for: Duration) -> Duration {
        (took * 4).max(answered_for / 30).min(self.longest_answered_interval.0).max(self.answered_interval.0)
    }

    /// Probes one port, and tells `report` each verdict: `Err` holds the reason. It ends when there is nothing left to
    /// ask, and fails if a start-up check can never pass.
    pub async fn watch(
        &self,
        checks: &[Check],
        target: &Target,
        report: impl Fn(Result<(), String>),
    ) -> Result<(), Failure> {
        let mut first_answer = None;
        loop {
            let began = Instant::now();
            let Probed { outcome: Err(failure), reached_service } = round(checks, target, self.startup_timeout).await
            else {
                break;
            };
            if failure.is_lasting() {
                return Err(failure);
            }
            report(Err(failure.message));
            tokio::time::sleep(if reached_service {
                self.pause_after_answer(began.elapsed(), first_answer.get_or_insert(began).elapsed())
            } else {
                self.refused_interval.0
            })
            .await;
        }
        report(Ok(()));
        let continuous: Vec<Check> = checks.iter().filter(|check| check.is_continuous).cloned().collect();
        if continuous.is_empty() {
            return Ok(());
        }
        loop {
            tokio::time::sleep(self.continuous_interval.0).await;
            report(round(&continuous, target, self.continuous_timeout).await.outcome.map_err(|it| it.message));
        }
    }
}

/// The checks in order, up to the first that fails.
async fn round(checks: &[Check], target: &Target, limit: Span) -> Probed {
    let mut all = Probed { outcome: Ok(()), reached_service: false };
    for check in checks {
        let Probed { outcome, reached_service } = check.probe.probe(target.port(), limit).await;
        all = Probed { outcome, reached_service: reached_service || all.reached_service };
        if all.outcome.is_err() {
            break;
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answered_probes_slow_down_with_their_cost_and_with_time() {
        let pause = |(took, answered_for)| {
            let [took, answered_for] = [took, answered_for].map(Duration::from_millis);
            HealthSettings::default().pause_after_answer(took, answered_for).as_millis()
        };
        assert_eq!(
            [(1, 0), (1, 60_000), (500, 0), (30_000, 0), (1, 3_600_000)].map(pause),
            [100, 2000, 2000, 5000, 5000]
        );
    }
}
