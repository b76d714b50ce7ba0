//! Decides when a port is probed, as the `[health]` table of `berth.toml` says.
//!
//! Invariant: a port never has two probes in flight.

mod plan;

use std::time::{Duration, Instant};

use berth_config::HealthSettings;
use berth_job::units::Span;
use berth_sandbox::{Failure, Probed, Target};

pub use self::plan::{PlannedCheck, plan};

/// The pause after a probe that the service answered, and that `took` this long. Probes keep the service busy a fifth
/// of the time at most, and one that has `answered_for` long is noticed a thirtieth of that time late at most.
fn pause_after_answer(settings: &HealthSettings, took: Duration, answered_for: Duration) -> Duration {
    (took * 4).max(answered_for / 30).min(settings.longest_answered_interval.0).max(settings.answered_interval.0)
}

/// Probes one port, and tells `report` each verdict: `Err` holds the reason. It ends when there is nothing left to
/// ask, and fails if a start-up check can never pass.
pub async fn watch(
    settings: &HealthSettings,
    checks: &[PlannedCheck],
    target: &Target,
    report: impl Fn(Result<(), String>),
) -> Result<(), Failure> {
    let mut first_answer = None;
    loop {
        let began = Instant::now();
        let Probed { outcome: Err(failure), reached_service } = round(checks, target, settings.startup_timeout).await
        else {
            break;
        };
        if failure.is_lasting() {
            return Err(failure);
        }
        report(Err(failure.message));
        tokio::time::sleep(if reached_service {
            pause_after_answer(settings, began.elapsed(), first_answer.get_or_insert(began).elapsed())
        } else {
            settings.refused_interval.0
        })
        .await;
    }
    report(Ok(()));
    let continuous: Vec<PlannedCheck> = checks.iter().filter(|check| check.is_continuous).cloned().collect();
    if continuous.is_empty() {
        return Ok(());
    }
    loop {
        tokio::time::sleep(settings.continuous_interval.0).await;
        report(round(&continuous, target, settings.continuous_timeout).await.outcome.map_err(|it| it.message));
    }
}

/// Runs the checks in order, up to the first that fails.
async fn round(checks: &[PlannedCheck], target: &Target, limit: Span) -> Probed {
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
            pause_after_answer(&HealthSettings::default(), took, answered_for).as_millis()
        };
        assert_eq!(
            [(1, 0), (1, 60_000), (500, 0), (30_000, 0), (1, 3_600_000)].map(pause),
            [100, 2000, 2000, 5000, 5000]
        );
    }
}
