//! The client of a worker that runs a Berth node.
//!
//! The node is known by the certificate that it was given, so its token goes to nobody else and never in the clear,
//! unless its profile chose plain HTTP.

use std::time::Duration;

use berth_net::{Client, NetError, Policy, Request, Response, Settings, parse_url};
use berth_sandbox::{Failure, FailureKind};
use berth_store::WorkerState;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::launch::host_name;
use crate::worker::unfit;
use crate::{Result, Roll, Worker, WorkerError};

/// Checking a job may have to compile a plugin first.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const LONGEST_WAIT_FOR_STATUS: Duration = Duration::from_secs(15);
const MOST_REPLY_BYTES: usize = 256 << 20;

pub struct Link {
    pub name: String,
    client: Client,
    origin: String,
    token: String,
}

fn unreachable(name: &str, cause: impl std::fmt::Display) -> WorkerError {
    let failure = Failure::new(FailureKind::Unavailable, format!("the node on {name} gave no answer: {cause}"));
    failure.with_help(format!("see `berth worker status {name}`")).into()
}

impl Roll {
    pub async fn link(&self, worker: &Worker, http: &Settings) -> Result<Link> {
        if !worker.facts.profile.is_node {
            let help = "rent one from a profile made with --node; `berth submit --local` uses this machine";
            return Err(WorkerError::refused(format!("{} does not run a Berth node", worker.name), help));
        }
        if worker.state != WorkerState::Running || worker.is_doomed {
            return Err(unfit(worker, "use"));
        }
        Link::open(worker, self.token(worker)?, http).await
    }
}

impl Link {
    pub(crate) async fn open(worker: &Worker, token: String, http: &Settings) -> Result<Self> {
        let (name, url) = (worker.name.clone(), worker.facts.url.as_deref().unwrap_or_default());
        let url = parse_url(url).map_err(|_| unreachable(&name, "it has no address"))?;
        if worker.facts.profile.plain_http {
            return Ok(Self { name, client: Client::new(http.clone()), origin: berth_net::origin(&url), token });
        }
        let place = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
        let found = tokio::net::lookup_host(place).await.map_err(|cause| unreachable(&name, cause))?;
        let (host, pinned) = (host_name(&worker.id), Some(worker.facts.certificate.clone().unwrap_or_default()));
        let hosts = found.take(1).map(|address| (host.clone(), address)).collect();
        let client = Client::new(Settings { hosts, pinned, ..Settings::default() });
        Ok(Self { name, client, origin: format!("https://{host}"), token })
    }

    pub fn lost(&self, cause: NetError) -> WorkerError {
        unreachable(&self.name, cause)
    }

    async fn within<T>(&self, limit: Duration, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(limit, exchange).await.map_err(|_| unreachable(&self.name, "it took too long"))?
    }

    /// Follows no redirect.
    pub async fn send(&self, method: &str, target: &str, body: &[u8]) -> Result<Response> {
        let (url, headers) =
            (self.origin.clone() + target, [("authorization".into(), format!("Bearer {}", self.token))]);
        let request = Request::parse(method, &url, &headers, body.into()).map_err(|cause| self.lost(cause))?;
        let sent = async { self.client.send_once(&Policy::anywhere(), request).await.map_err(|it| self.lost(it)) };
        self.within(LONGEST_WAIT, sent).await
    }

    /// The status and the reply. One that is not JSON is given as `{error}`.
    pub async fn call(&self, method: &str, target: &str, body: &[u8]) -> Result<(u16, Value)> {
        let mut response = self.send(method, target, body).await?;
        let body = async { response.body(MOST_REPLY_BYTES).await.map_err(|cause| self.lost(cause)) };
        let (body, status) = (self.within(LONGEST_WAIT, body).await?, response.status());
        let unread = |_| serde_json::json!({"error": format!("the node on {} answered {status}", self.name)});
        Ok((status.as_u16(), serde_json::from_slice(&body).unwrap_or_else(unread)))
    }

    pub async fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T> {
        match self.call("GET", target, &[]).await? {
            (200, reply) => T::deserialize(reply).map_err(|_| unreachable(&self.name, "its reply is not Berth's")),
            (status, reply) => {
                let error = reply.get("error").and_then(Value::as_str).unwrap_or("no reason given");
                Err(unreachable(&self.name, format!("status {status}: {error}")))
            }
        }
    }

    /// For how many milliseconds it has had no job.
    pub(crate) async fn idle_time(&self) -> Result<i64> {
        let status: Value = self.within(LONGEST_WAIT_FOR_STATUS, self.get("/node/status")).await?;
        let idle = status.get("idleMs").and_then(Value::as_i64).filter(|idle| *idle >= 0);
        idle.ok_or_else(|| unreachable(&self.name, "its reply is not Berth's"))
    }
}
