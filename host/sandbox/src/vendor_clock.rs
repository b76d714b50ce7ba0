//! The vendor's clock, as the `Date` headers of its replies show it. The host reads them, so no plugin has to.

use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use berth_job::units::now_ms;
use berth_net::Response;
use parking_lot::Mutex;

#[derive(Clone, Copy)]
struct Reading {
    /// Unix milliseconds.
    time: i64,
    /// When the reading was taken, on the monotonic clock, so that it stays true when this machine's time of day is
    /// set.
    taken_at: Instant,
}

/// The latest reading of a vendor's clock. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct VendorClock(Arc<Mutex<Option<Reading>>>);

impl VendorClock {
    /// Takes the reply's `Date`, if it has one. A server error is passed over, since any proxy may have written that.
    pub fn read_from(&self, response: &Response) {
        if let Some(time) = date_of(response).filter(|_| !response.status().is_server_error()) {
            *self.0.lock() = Some(Reading { time, taken_at: Instant::now() });
        }
    }

    /// By how many milliseconds it is ahead of this machine's clock. `None` until a reply has told.
    pub fn offset(&self) -> Option<i64> {
        let Reading { time, taken_at } = (*self.0.lock())?;
        let elapsed = i64::try_from(taken_at.elapsed().as_millis()).ok()?;
        Some(time.saturating_add(elapsed).saturating_sub(now_ms()))
    }
}

/// The reply's `Date`, in Unix milliseconds.
fn date_of(response: &Response) -> Option<i64> {
    let date = httpdate::parse_http_date(response.header("date")?).ok()?;
    date.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

#[cfg(test)]
mod tests {
    use http::header::{DATE, HeaderMap};

    use super::*;

    /// The vendor's time in Unix minutes, after this one reply.
    fn minutes_after(status: u16, date: &str) -> Option<i64> {
        let clock = VendorClock::default();
        let url = berth_net::parse_url("https://vendor.example").unwrap();
        let headers = HeaderMap::from_iter([(DATE, date.parse().unwrap())]);
        clock.read_from(&Response::new(url, status.try_into().unwrap(), headers, Vec::new()));
        clock.offset().map(|offset| (now_ms() + offset) / 60_000)
    }

    #[test]
    fn only_a_readable_date_of_the_vendors_own_counts() {
        let date = "Fri, 02 Jan 1970 00:00:01 GMT";
        assert_eq!([200, 404].map(|status| minutes_after(status, date)), [Some(1440); 2]);
        assert_eq!(minutes_after(502, date), None);
        for date in ["", "yesterday", "Sat, 01 Jan 10000 00:00:00 GMT", "Wed, 31 Dec 1969 00:00:00 GMT"] {
            assert_eq!(minutes_after(200, date), None, "{date}");
        }
    }
}
