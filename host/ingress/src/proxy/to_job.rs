//! Passes on a request for a job's own URL.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use berth_job::{Code, Diagnostic, JobId};
use berth_runner::Destination;
use berth_store::Recovery;
use http::{Request, Response, StatusCode};

use super::access::NEEDS_TOKEN;
use super::client::Exchange;
use super::reply::{Refusal, Reply};
use super::shared::{ForDaemon, Ingress};
use super::upload::Upload;
use crate::services::{MODELS_LABEL, Table};

impl ForDaemon {
    /// The API, if `label` is the id of one of the daemon's jobs, or the node's address.
    async fn destination(&self, label: &str) -> Result<Option<Arc<Destination>>, Diagnostic> {
        let api_for = |owner| Arc::new(Destination { addresses: vec![self.api], owner, replica: None });
        if let Some(node) = self.node.as_ref().filter(|node| node.eq_ignore_ascii_case(label)) {
            return Ok(Some(api_for(node.clone())));
        }
        let store = self.store.clone();
        let label = label.to_owned();
        let record = tokio::task::spawn_blocking(move || store.job_by_label(&label)).await;
        let record = record.map_err(|bug| Diagnostic::new(Code::Internal, bug))??;
        let record = record.filter(|record| record.recovery == Recovery::Resume);
        Ok(record.map(|record| api_for(record.owner.unwrap_or_default())))
    }
}

impl Ingress {
    async fn destination(&self, id: &str) -> Result<Option<Arc<Destination>>, Refusal> {
        let mut found = self.routes.find(id).await;
        if let (Ok(None), Some(daemon)) = (&found, &self.for_daemon)
            && JobId::is_valid(id)
        {
            found = daemon.destination(id).await;
        }
        found.map_err(|cause| {
            tracing::warn!("cannot read the routes: {cause}");
            Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "the node cannot read its routes")
        })
    }
}

impl Exchange {
    pub async fn send_to_job(
        self,
        id: Option<String>,
        services: Option<&Table>,
        request: Request<Upload>,
    ) -> Response<Reply> {
        self.try_job(id, services, request).await.unwrap_or_else(|refusal| refusal.reply(false))
    }

    async fn try_job(
        mut self,
        id: Option<String>,
        services: Option<&Table>,
        mut request: Request<Upload>,
    ) -> Result<Response<Reply>, Refusal> {
        let ingress = self.client.ingress.clone();
        let credentials = self.credentials;
        let is_bare = id.as_deref().is_none_or(|id| id == MODELS_LABEL);
        let unknown = || match credentials.has_token {
            true if credentials.key.is_some() && is_bare => {
                Refusal::not_found("OpenAI's routes are under /v1, so end the base URL with that")
            }
            true => Refusal::not_found("no running job or service has this address"),
            false => Refusal::unauthorized(NEEDS_TOKEN),
        };
        let id = id.filter(|_| credentials.has_token || credentials.key.is_some()).ok_or_else(unknown)?;
        let destination = ingress.destination(&id).await?.ok_or_else(unknown)?;
        let not_up = || Refusal::unavailable("the job's service is not up");
        let ticket = match &destination.replica {
            None if credentials.has_token => None,
            None => return Err(unknown()),
            Some(replica) => {
                let service = services.and_then(|table| table.by_name.get(&replica.service)).ok_or_else(unknown)?;
                if !credentials.open(service) {
                    return Err(credentials.refusal(service));
                }
                Some(service.pool.admit_to(&replica.job).ok_or_else(not_up)?)
            }
        };
        let containers = &destination.addresses;
        if containers.is_empty() {
            return Err(not_up());
        }
        self.claim(&destination.owner, &id)?;
        self.prepare(&mut request);
        let first = if containers.len() > 1 { ingress.turn.fetch_add(1, Ordering::Relaxed) } else { 0 };
        let in_turn = containers.iter().cycle().skip(first % containers.len()).take(containers.len());
        let response = self.client.upstreams.send_to_any(in_turn.copied(), request).await;
        self.finish(response.map_err(|what| Refusal::bad_gateway(&what))?, ticket)
    }
}
