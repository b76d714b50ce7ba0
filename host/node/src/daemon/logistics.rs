//! Confidential jobs: gets the real definition from the job's owner, and the result to them.

use std::time::Duration;

use berth_job::document::MOST_BYTES;
use berth_job::history::What;
use berth_job::logistics::Way;
use berth_job::state::{EarlyEnd, Outcome, Status};
use berth_job::units::now_ms;
use berth_net::{NetError, Policy, Request};
use berth_store::{FlowReport, Stage};

use super::conduct::{Conductor, Unrun};
use super::{Daemon, SubmitError};
use crate::NodeError;

const TRIES: usize = 4;
const LONGEST_EXCHANGE: Duration = Duration::from_secs(60);
/// For a definition, by a job with no timeout. It holds a slot meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A request is held in memory, and a job decides how large its logs are.
const MOST_RESULT_BYTES: usize = 64 << 20;

fn as_body(report: &FlowReport<'_>) -> Result<Vec<u8>, String> {
    // Pages that are never written take no memory.
    let mut body = vec![0; MOST_RESULT_BYTES];
    let mut room = &mut body[..];
    serde_json::to_writer(&mut room, report)
        .map_err(|_| "it is over 64 MiB, or a log is unreadable; read it from `results`")?;
    let length = MOST_RESULT_BYTES - room.len();
    body.truncate(length);
    Ok(body)
}

impl Daemon {
    /// For a job that has ended. Its result goes on offer only once it has been cleaned up after.
    pub async fn await_offer(&self, job: &str) {
        if self.node().content_of(job).is_ok_and(|it| matches!(it.logistics.receive, Some(Way::ApiListen))) {
            tokio::time::timeout(LONGEST_EXCHANGE, self.until_over(job)).await.ok();
        }
    }
}

impl Conductor {
    /// `None` once the job has its definition.
    pub(super) async fn await_definition(&self) -> Result<Option<Unrun>, NodeError> {
        let id = &self.live.id;
        let (way, start) = (self.node.content_of(id)?.logistics.send, self.node.flow_of(id)?.start_time);
        self.events.mark(None, What::AwaitingDefinition, "");
        let fetched = async {
            let Some(Way::Api(endpoint)) = way else { return std::future::pending().await };
            let failed =
                |cause: String| Some(Ok((Status::LogisticsError, vec![format!("cannot get the definition: {cause}")])));
            match self.call("GET", &endpoint, Vec::new()).await {
                Ok(definition) => match self.daemon.define(id, &definition).await {
                    Ok(()) | Err(SubmitError::NotAwaited) => None,
                    Err(SubmitError::Invalid(verdict)) => Some(Ok((Status::ValidationError, verdict.errors()))),
                    Err(other) => Some(Ok((Status::Failed, vec![other.to_string()]))),
                },
                Err(cause) => failed(cause),
            }
        };
        Ok(tokio::select! {
            biased;
            () = self.live.defined.notified() => None,
            cause = self.live.control.ended() => Some(Err(cause)),
            () = self.node.expiry(self.timeout().or(Some(LONGEST_WAIT)), start, false) => Some(Err(EarlyEnd::Expired)),
            unrun = fetched => unrun,
        })
    }

    /// For a job that has ended. Sending outlasts a restart, and an offer stands for as long as the job is kept.
    pub(super) async fn deliver(&self) -> Result<(), NodeError> {
        let (node, id) = (&self.node, &self.live.id);
        let mut flow = node.flow_of(id)?;
        let stage = match node.content_of(id).ok().and_then(|content| content.logistics.receive) {
            None => Stage::Done,
            Some(Way::ApiListen) => {
                self.events.mark(None, What::AwaitingResult, "");
                Stage::Offering
            }
            Some(Way::Api(endpoint)) => {
                node.store.settle_order(&flow, Stage::Delivering)?;
                let ops = node.store.ops(id)?;
                let state =
                    tokio::task::block_in_place(|| FlowReport::new(&node.home, &flow, &ops).map(|it| as_body(&it)))?;
                if let Err(cause) = async { self.call("POST", &endpoint, state?).await }.await {
                    (flow.status, flow.outcome) = (Status::LogisticsError, Some(Outcome::Failed));
                    flow.errors.push(format!("cannot send the result: {cause}"));
                }
                Stage::Done
            }
        };
        Ok(node.store.settle_order(&flow, stage)?)
    }

    /// Signed as a Nosana node signs it. The error quotes no more of the endpoint than its origin.
    async fn call(&self, method: &str, endpoint: &str, body: Vec<u8>) -> Result<Vec<u8>, String> {
        let (node, id, settings) = (&self.node, &self.live.id, &self.node.config.serve);
        let url = endpoint.replacen("%%global.job%%", id, 1);
        let request = Request::parse(method, &url, &[("content-type".into(), "application/json".into())], body);
        let (request, policy) = (request.map_err(|cause| cause.to_string())?, Policy::new(settings.logistics.clone()));
        let (origin, mut last) = (berth_net::origin(&request.url), String::new());
        for turn in 0..TRIES {
            tokio::time::sleep(if turn == 0 { Duration::ZERO } else { settings.logistics_interval.0 }).await;
            let mut request = request.clone();
            let header = format!("{id}:{}:{}", node.key.sign(id), now_ms());
            request.headers.extend(header.parse().ok().map(|value| (http::header::AUTHORIZATION, value)));
            let exchange = async {
                // After a redirect a POST would arrive without its body, and seem to have been delivered.
                let mut response = match method {
                    "GET" => node.client.send(&policy, request).await?,
                    _ => node.client.send_once(&policy, request).await?,
                };
                if !response.status().is_success() {
                    return Err(NetError::Invalid(format!("{origin} answered {}", response.status())));
                }
                if method == "GET" { response.body(MOST_BYTES).await } else { Ok(Vec::new()) }
            };
            last = match tokio::time::timeout(LONGEST_EXCHANGE, exchange).await {
                Ok(Ok(body)) => return Ok(body),
                Ok(Err(denied @ NetError::Denied { .. })) => {
                    return Err(format!("{denied}\nhelp: the operator can add it to `serve.logistics` in berth.toml"));
                }
                Ok(Err(cause)) => cause.to_string(),
                Err(_) => format!("{origin} gave no whole reply in a minute"),
            };
        }
        Err(format!("{last}, at the last of {TRIES} tries"))
    }
}
