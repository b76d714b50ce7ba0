//! Reads the bodies that are routed by their model, within a limit on the memory that all of them take.
//!
//! A holder gets more only while holding less than is still free, so there is always some left for the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use parking_lot::Mutex;

use super::reply::Refusal;
use super::upload::Upload;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_TOTAL_BYTES: usize = 512 << 20;
/// A body up to this size is not counted. It takes no more than its connection does, and those are limited.
const SMALL_BODY_BYTES: usize = 16 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// The bytes that each holder has.
#[derive(Clone, Default)]
pub(super) struct BodyBudget(Arc<Mutex<HashMap<String, usize>>>);

/// One body's part of the budget, which it has until this is dropped.
pub(super) struct Allowance {
    budget: BodyBudget,
    holder: String,
    bytes: usize,
}

impl Allowance {
    fn shrink_to(&mut self, bytes: usize) {
        let mut holders = self.budget.0.lock();
        if let Some(held) = holders.get_mut(&self.holder) {
            *held -= self.bytes - bytes;
        }
        holders.retain(|_, held| *held > 0);
        self.bytes = bytes;
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl BodyBudget {
    fn take(&self, holder: &str, bytes: usize) -> Option<Allowance> {
        let mut holders = self.0.lock();
        let free = MAX_TOTAL_BYTES - holders.values().sum::<usize>();
        if holders.get(holder).unwrap_or(&0) + 2 * bytes > free {
            return None;
        }
        *holders.entry(holder.into()).or_default() += bytes;
        Some(Allowance { budget: self.clone(), holder: holder.into(), bytes })
    }

    /// Reads a whole body. One that states no length counts as the largest until it has ended.
    pub async fn read(
        &self,
        body: &mut Upload,
        holder: impl Fn() -> String,
    ) -> Result<(Bytes, Option<Allowance>), Refusal> {
        let too_large = || {
            let limit = format!("a body that is routed by its model may have {} MiB", MAX_BODY_BYTES >> 20);
            let reason = format!("{limit}; send a larger one to the service's own address");
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", reason)
        };
        let stated = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let most =
            Some(stated.unwrap_or(MAX_BODY_BYTES)).filter(|most| *most <= MAX_BODY_BYTES).ok_or_else(too_large)?;
        let over_share = || Refusal::over_limit("too many large requests are under way; try again soon");
        let mut allowance =
            (most > SMALL_BODY_BYTES).then(|| self.take(&holder(), most).ok_or_else(over_share)).transpose()?;
        let bytes = match tokio::time::timeout(READ_TIMEOUT, Limited::new(body, most).collect()).await {
            Ok(Ok(all)) => all.to_bytes(),
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(_)) => return Err(Refusal::bad_request("the body broke off")),
            Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body took too long")),
        };
        if let Some(allowance) = &mut allowance {
            allowance.shrink_to(bytes.len());
        }
        Ok((bytes, allowance))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_holder_leaves_room_for_the_next_and_gives_all_back() {
        let budget = BodyBudget::default();
        let fill = |holder: &str| Vec::from_iter(std::iter::from_fn(|| budget.take(holder, 1 << 20)));
        let held = [fill("a"), fill("b")];
        assert_eq!(held.each_ref().map(Vec::len), [256, 128]);
        drop(held);
        assert!(budget.0.lock().is_empty());
    }
}
