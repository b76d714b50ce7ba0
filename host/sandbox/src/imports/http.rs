//! A plugin's way to the network. Both doors, this one and `wasi:http`, lead through [`Outlet`].

use std::sync::Arc;

use berth_job::units::Span;
use berth_net::{NetError, Request, Response};
use tokio::sync::Semaphore;

use super::log::PluginLog;
use super::secrets::grant_help;
use crate::bindings::berth::plugin::{http, types};
use crate::call::{Access, Call};
use crate::provider::VendorClock;
use crate::{Failure, FailureKind, Plugin};

const MAX_IN_FLIGHT: usize = 8;

#[derive(Clone)]
pub(crate) struct Outlet {
    plugin: Arc<Plugin>,
    access: Access,
    pub(super) log: PluginLog,
    /// Limits the requests in flight.
    pub(super) turns: Arc<Semaphore>,
    /// Limits the bytes of the replies that are held.
    pub(super) held_replies: Arc<Semaphore>,
    /// In a call to a provider, this sees every reply.
    pub vendor_clock: Option<VendorClock>,
}

impl Outlet {
    pub fn new(plugin: &Arc<Plugin>, access: Access, log: &PluginLog) -> Self {
        let held_replies = Arc::new(super::wasi_http::reply_budget(plugin.config.limits.reply.as_usize()));
        Self {
            plugin: plugin.clone(),
            access,
            log: log.clone(),
            turns: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            held_replies,
            vendor_clock: None,
        }
    }

    pub(super) fn max_bytes(&self) -> usize {
        self.plugin.config.limits.reply.as_usize()
    }

    /// Sends a request, and returns the reply with its whole body.
    pub(super) async fn exchange(
        &self,
        request: Request,
        follow_redirects: bool,
    ) -> Result<(Response, Vec<u8>), Failure> {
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

impl Plugin {
    /// Words a failure of a request that was made by this plugin, or for it.
    pub fn explain(&self, error: &NetError) -> Failure {
        match error {
            NetError::Denied { origin, private, redirected_by } => {
                let private = if *private { ", whose address is not public" } else { "" };
                let by = redirected_by.as_ref().map(|by| format!(" (redirected there by {by})")).unwrap_or_default();
                let granted = self.config.grants.http.iter().flatten().map(ToString::to_string);
                Failure::new(FailureKind::Denied, format!("{self} may not connect to {origin}{private}{by}"))
                    .with_help(grant_help(&self.name, "http", granted, origin))
            }
            NetError::Unreachable { .. } => Failure::new(FailureKind::Unavailable, error.to_string()),
            NetError::Invalid(_) => Failure::new(FailureKind::Invalid, error.to_string()),
            NetError::TooLarge { .. } => Failure::new(FailureKind::Invalid, error.to_string())
                .with_help(format!("if that is expected, raise `plugins.{}.limits.reply` in berth.toml", self.name)),
        }
    }
}

impl http::Host for Call {
    async fn send(&mut self, request: http::Request) -> wasmtime::Result<Result<http::Response, types::Error>> {
        let request = match Request::parse(&request.method, &request.url, &request.headers, request.body) {
            Ok(request) => request,
            Err(error) => return Ok(Err(self.plugin.explain(&error).into())),
        };
        Ok(self
            .outlet
            .exchange(request, true)
            .await
            .map(|(response, body)| wit_response(&response, body))
            .map_err(Into::into))
    }
}

pub(super) fn wit_headers(headers: &::http::HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

pub(crate) fn wit_request(Request { method, url, headers, body, .. }: &Request) -> http::Request {
    http::Request {
        method: method.to_string(),
        url: url.to_string(),
        headers: wit_headers(headers),
        body: body.to_vec(),
    }
}

pub(crate) fn wit_response(response: &Response, body: Vec<u8>) -> http::Response {
    http::Response {
        status: response.status().as_u16(),
        headers: wit_headers(response.headers()),
        body,
        url: response.url().to_string(),
    }
}
