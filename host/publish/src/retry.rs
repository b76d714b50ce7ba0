//! Repeats one step of an upload for a few seconds. A longer outage is the caller's to wait for.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use berth_sandbox::{Failure, FailureKind};

const MAX_RETRIES: usize = 4;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// A server that asks for a longer wait gets no further try in this call.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub(crate) fn is_transient(failure: &Failure) -> bool {
    failure.retry_after.is_some()
        || matches!(failure.kind, FailureKind::Unavailable | FailureKind::RateLimited | FailureKind::UnknownOutcome)
}

pub(crate) async fn retry<T, F>(step: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_times(MAX_RETRIES).with_jitter();
    step.retry(backoff)
        .when(is_transient)
        .adjust(wait_after)
        .notify(|failure, wait| tracing::debug!("trying again in {wait:?}: {}", failure.message.escape_debug()))
        .await
}

/// The longer of the backoff and the wait that the server asks for. `None` ends the tries.
fn wait_after(failure: &Failure, backoff: Option<Duration>) -> Option<Duration> {
    let wait = backoff?.max(failure.retry_after.unwrap_or_default());
    (wait <= MAX_WAIT).then_some(wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_wait_is_kept_unless_it_is_long_or_the_tries_are_spent() {
        let asking = |seconds| Failure {
            retry_after: Some(Duration::from_secs(seconds)),
            ..Failure::new(FailureKind::RateLimited, "slow down")
        };
        assert_eq!(wait_after(&asking(0), Some(FIRST_WAIT)), Some(FIRST_WAIT));
        assert_eq!(wait_after(&asking(60), Some(FIRST_WAIT)), Some(MAX_WAIT));
        assert_eq!(wait_after(&asking(61), Some(FIRST_WAIT)), None);
        assert_eq!(wait_after(&asking(1), None), None);
    }
}
