//! The client of a worker that runs a Berth node.
//!
//! The node is known by the certificate that it was given, so its token goes to nobody else and never in the clear,
//! unless its profile chose plain HTTP.

use berth_client::HttpClient;
use berth_job::Diagnostic;
use berth_net::{Client, Fingerprint, Pin, Settings, parse_url};
use berth_sandbox::{Failure, FailureKind};
use berth_store::WorkerState;

use crate::worker::unfit;
use crate::{Result, Worker, WorkerError, WorkerRegistry};

/// Makes a node's error one that is worth another try, since a node that gives no answer may give one later.
fn unavailable(Diagnostic { message, help, .. }: Diagnostic) -> WorkerError {
    Failure { help, ..Failure::new(FailureKind::Unavailable, message) }.into()
}

fn unreachable(name: &str, cause: impl std::fmt::Display) -> WorkerError {
    unavailable(Diagnostic::failed(
        format!("the node on {name} gave no answer: {cause}"),
        format!("see `berth worker status {name}`"),
    ))
}

impl WorkerRegistry {
    pub fn client(&self, worker: &Worker, http: &Settings) -> Result<HttpClient> {
        if !worker.facts.profile.is_node {
            let help = "rent one from a profile made with --node; `berth submit --local` uses this machine";
            return Err(WorkerError::refused(format!("{} does not run a Berth node", worker.name), help));
        }
        if worker.state != WorkerState::Running || worker.is_terminate_requested {
            return Err(unfit(worker, "use"));
        }
        open(worker, self.token(worker)?, http)
    }
}

pub(crate) fn open(worker: &Worker, token: String, http: &Settings) -> Result<HttpClient> {
    let name = &worker.name;
    let mut url = parse_url(worker.facts.url.as_deref().unwrap_or_default())
        .map_err(|_| unreachable(name, "it has no address"))?;
    if worker.facts.profile.plain_http {
        return Ok(HttpClient::to_worker(name, Client::new(http.clone()), url, token.into()));
    }
    let pin = Pin::new(worker.facts.certificate.as_ref().and_then(|pem| Fingerprint::of_pem(pem.as_bytes())));
    url.set_scheme("https").map_err(|()| unreachable(name, "it has no address"))?;
    Ok(HttpClient::to_worker(
        name,
        Client::new(Settings { pinned: Some(pin), rate_limit: http.rate_limit.clone(), ..Settings::default() }),
        url,
        token.into(),
    ))
}

/// For how many milliseconds a node has had no job.
pub(crate) async fn idle_time(node: HttpClient) -> Result<i64> {
    Ok(node.status().await.map_err(unavailable)?.idle_ms.max(0))
}
