//! Decides whether a failure gets another try, and when. Only failures without progress between them count.

use std::time::Duration;

use crate::{FetchError, FetchErrorKind, Result};

const MAX_FAILURES: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_secs(600);

#[derive(Default, Clone, Copy)]
pub(crate) struct Tries {
    failures: u32,
    progress: u64,
}

impl Tries {
    /// How long to wait, or the error if it is final. `progress` is any number that grows as the work does.
    pub fn after(&mut self, error: FetchError, progress: u64) -> Result<Duration> {
        let has_progressed = progress > std::mem::replace(&mut self.progress, progress);
        self.failures = if has_progressed { 0 } else { self.failures + 1 };
        let asked = error.retry_after.unwrap_or_default();
        if (error.kind != FetchErrorKind::Down && error.retry_after.is_none()) || asked > MAX_WAIT {
            return Err(error);
        }
        if self.failures >= MAX_FAILURES {
            return Err(FetchError { message: format!("{} (tried {MAX_FAILURES} times)", error.message), ..error });
        }
        tracing::debug!("trying again after: {}", error.message.escape_debug());
        let backoff = FIRST_WAIT * (1 << self.failures) / 2 * u32::from(!has_progressed);
        Ok(asked.max(backoff * (50 + getrandom::u32().unwrap_or(0) % 51) / 100))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_refills_the_budget() {
        let mut tries = Tries::default();
        assert!((1..100).all(|progress| tries.after(FetchError::down("reset"), progress).is_ok()));
        assert_eq!((0..100).take_while(|_| tries.after(FetchError::down("reset"), 99).is_ok()).count(), 5);
        assert!(Tries::default().after(FetchError::refused("403"), 1).is_err());
    }
}
