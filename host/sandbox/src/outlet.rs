//! A plugin's way to the network. Berth's `http` import and `wasi:http` both lead through [`Outlet`].

use std::sync::Arc;

use berth_job::units::Span;
use berth_net::{NetError, Request, Response};
use tokio::sync::Semaphore;

use crate::context::{Access, PluginContext};
use crate::log::PluginLog;
use crate::vendor_clock::VendorClock;
use crate::{Failure, FailureKind};

const MAX_IN_FLIGHT: usize = 8;

#[derive(Clone)]
pub(crate) struct Outlet {
    plugin: Arc<PluginContext>,
    access: Access,
    pub log: PluginLog,
    /// Limits the requests in flight.
    pub turns: Arc<Semaphore>,
    /// Limits the bytes of the replies that are held.
    pub held_replies: Arc<Semaphore>,
    /// In a call to a provider, this sees every reply.
    pub vendor_clock: Option<VendorClock>,
}

/// The budget of bytes for the replies that a guest holds.
/// A guest can start many requests at once, and each reply is held whole until the guest drops it.
fn reply_budget(max_bytes: usize) -> Semaphore {
    Semaphore::new(max_bytes.saturating_mul(4).min(Semaphore::MAX_PERMITS))
}

impl Outlet {
    pub fn new(plugin: &Arc<PluginContext>, access: Access, log: &PluginLog) -> Self {
        let held_replies = Arc::new(reply_budget(plugin.config.limits.reply.as_usize()));
        Self {
            plugin: plugin.clone(),
            access,
            log: log.clone(),
            turns: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            held_replies,
            vendor_clock: None,
        }
    }

    pub fn max_bytes(&self) -> usize {
        self.plugin.config.limits.reply.as_usize()
    }

    /// Sends a request, and returns the reply with its whole body.
    pub async fn exchange(&self, request: Request, follow_redirects: bool) -> Result<(Response, Vec<u8>), Failure> {
        let plugin = &self.plugin;
        if self.access < Access::Grants {
            let message = format!("{plugin} may not use the network while it describes itself, checks input or probes");
            return Err(Failure::new(FailureKind::Denied, message));
        }
        let hop = |request| plugin.services.send_once(&plugin.policy, request);
        // The request gets half of the time, so that a silent server is reported as that and not as a slow plugin.
        let origin = berth_net::origin(&request.url);
        let limit = Span(plugin.config.limits.call_timeout.0 / 2);
        let wanted = range_end(&request).filter(|bytes| *bytes <= self.max_bytes());
        let exchange = async {
            let sent =
                if follow_redirects { berth_net::follow_redirects(request, hop).await } else { hop(request).await };
            let mut response = sent?;
            if let Some(clock) = &self.vendor_clock {
                clock.read_from(&response);
            }
            let Some(wanted) = wanted.filter(|_| response.status() == 200) else {
                return response.body(self.max_bytes()).await.map(|body| (response, body));
            };
            // The server ignores the range, and the rest may be gigabytes.
            let mut body = Vec::new();
            while body.len() < wanted
                && let Some(chunk) = response.chunk().await?
            {
                body.extend_from_slice(&chunk);
            }
            body.truncate(wanted);
            Ok((response, body))
        };
        let too_slow = |_| Err(NetError::Unreachable { origin, cause: format!("no whole reply came in {limit}") });
        tokio::time::timeout(limit.0, exchange).await.unwrap_or_else(too_slow).map_err(|error| plugin.explain(&error))
    }
}

/// How many bytes of a file hold all of the request's one range.
fn range_end(request: &Request) -> Option<usize> {
    let (first, last) = request.headers.get("range")?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    first.parse::<usize>().and(last.parse::<usize>()).ok()?.checked_add(1)
}
