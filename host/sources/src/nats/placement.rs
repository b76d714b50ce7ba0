//! Gives the first claim on a job to the nodes that have its image and its resources.
//!
//! No node knows what another has. Each waits before it claims, for longer the more it lacks.

use std::time::{Duration, Instant};

use berth_runner::Lack;

const WAIT_FOR_IMAGES: Duration = Duration::from_millis(250);
const WAIT_FOR_RESOURCES: Duration = Duration::from_millis(750);
/// The most that a free node waits in all, while other nodes take one job after another.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// A node's wait before its next claim.
pub(super) struct Deferral {
    /// When the node began to wait. It is `None` once the wait is over.
    began: Option<Instant>,
    /// The fingerprint of what the next job wants. Jobs that want the same share one wait, so a batch of them is not
    /// given out one by one.
    wanted: String,
    wanted_since: Instant,
    until: Instant,
}

impl Deferral {
    /// The wait for a job of which the node has this `lack`. `earlier` is the wait that it is in, or has just ended.
    pub fn new(earlier: Option<&Self>, wanted: String, lack: Lack, now: Instant) -> Self {
        let began = earlier.and_then(|earlier| earlier.began).unwrap_or(now);
        let wanted_since = earlier.filter(|earlier| earlier.wanted == wanted).map_or(now, |same| same.wanted_since);
        let wait = WAIT_FOR_RESOURCES.mul_f64(lack.of_resources) + WAIT_FOR_IMAGES * u32::from(!lack.has_images);
        let until = (wanted_since + wait).min(began + MAX_WAIT);
        Self { began: (until > now).then_some(began), wanted, wanted_since, until }
    }

    /// When the wait ends, unless it is over.
    pub fn end(&self) -> Option<Instant> {
        self.began.map(|_| self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLD: Lack = Lack { has_images: false, of_resources: 1.0 };

    #[test]
    fn a_node_waits_longer_the_more_it_lacks() {
        let now = Instant::now();
        let wait = |(has_images, of_resources)| {
            (Deferral::new(None, "model".into(), Lack { has_images, of_resources }, now).until - now).as_millis()
        };
        assert_eq!(
            [(true, 0.0), (false, 0.0), (true, 0.5), (true, 1.0), (false, 1.0)].map(wait),
            [0, 250, 375, 750, 1000]
        );
    }

    #[test]
    fn jobs_that_want_the_same_share_a_wait_and_no_node_waits_for_ever() {
        let start = Instant::now();
        let first_claims = |wanted: fn(u32) -> String| {
            let mut deferral = None;
            let claims = (0..1000).filter(|step| {
                let now = start + Duration::from_millis(100) * *step;
                let next = Deferral::new(deferral.as_ref(), wanted(*step), COLD, now);
                deferral.insert(next).end().is_none()
            });
            Vec::from_iter(claims.take(3))
        };
        assert_eq!(first_claims(|_| "one model".into()), [10, 11, 12]);
        assert_eq!(first_claims(|step| format!("model {step}")), [30, 61, 92]);
    }
}
