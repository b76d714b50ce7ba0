//! The routes for services and their keys. A user reaches only their own.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, State};
use axum::response::Response;
use axum::{Extension, Json};
use berth_client::replies::{LogEntry, RemovedService, SubmissionBody};
use berth_config::listen_address;
use berth_job::units::Span;
use berth_job::{Diagnostic, JobTerms, quote};
use berth_manager::{JobManager, PassedSecrets};
use berth_runner::{Purpose, check_submission};
use berth_services::replies::{IssuedKey, ListedKey, RolloutReply, ServiceStatus};
use berth_services::{Asker, DeployOptions, Deployment, ServiceManager};
use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::jobs::{Following, stream_logs};
use super::submit::read_submission;
use crate::Shared;
use crate::auth::Member;
use crate::error::{ApiError, ApiResult};
use crate::query::Query;
use crate::session::{Caller, Session};

type Services = Extension<Arc<ServiceManager>>;

/// A client that has a token, with the host by which it has reached the node.
pub(crate) struct Visitor {
    caller: Caller,
    host: String,
}

impl FromRequestParts<Arc<JobManager>> for Visitor {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, manager: &Arc<JobManager>) -> ApiResult<Self> {
        let Member(caller) = Member::from_request_parts(parts, manager).await?;
        let is_over_network = Session::of(parts).peer.is_some();
        let named = parts.headers.get(HOST).filter(|_| is_over_network);
        let authority = named.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        Ok(Self { caller, host: authority.as_ref().map_or("127.0.0.1", Authority::host).into() })
    }
}

impl Visitor {
    fn asker(&self) -> Asker<'_> {
        Asker { user: self.caller.user(), is_admin: self.caller.is_admin(), host: &self.host }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Options {
    /// The file that the job came from
    source: Option<String>,
    /// How many replicas; 1 for a new service. This and the next five stay as they are if they are left out
    replicas: Option<u32>,
    /// Sleep after this long with no request: seconds, or a time such as `10m`; 0 is never
    idle: Option<String>,
    /// A port of its own, as `IP:PORT`, or `none`. Only for admins
    listen: Option<String>,
    /// A name by which OpenAI's clients ask for it; may be repeated. One that is empty stands for none
    #[serde(default)]
    #[param(required = false)]
    model: Vec<String>,
    /// The exposed port that requests go to; the first by default
    port: Option<u16>,
    /// How long a replica gets to become healthy once its container runs; `30m` by default
    start_timeout: Option<String>,
    /// Ask for no key, so that only `ingress.token` guards it, if that is set
    no_key: Option<bool>,
}

fn time(name: &str, text: Option<&str>) -> Result<Option<Duration>, Diagnostic> {
    let parsed = text.map(str::parse::<Span>).transpose();
    parsed.map(|span| span.map(|span| span.0)).map_err(|cause| Diagnostic::invalid(format!("`{name}`: {cause}"), ""))
}

impl Options {
    fn parse(self) -> Result<DeployOptions, Diagnostic> {
        let address = |text: &str| match listen_address(text) {
            None if text != "none" => {
                Err(Diagnostic::invalid(format!("cannot listen on {}", quote(text)), "give IP:PORT, a port, or none"))
            }
            address => Ok(address),
        };
        let models = match self.model.as_slice() {
            [] => None,
            [only] if only.is_empty() => Some(Vec::new()),
            _ => Some(self.model),
        };
        Ok(DeployOptions {
            replicas: self.replicas,
            idle: time("idle", self.idle.as_deref())?,
            listen: self.listen.as_deref().map(address).transpose()?,
            models,
            port: self.port,
            start_timeout: time("startTimeout", self.start_timeout.as_deref())?,
            has_no_key: self.no_key == Some(true),
        })
    }
}

/// The services
#[utoipa::path(get, path = "/services", responses((status = 200, body = Vec<ServiceStatus>)))]
pub(crate) async fn list(Extension(services): Services, visitor: Visitor) -> ApiResult<Json<Vec<ServiceStatus>>> {
    Ok(Json(services.list(visitor.asker()).await?))
}

/// A service, with its replicas and revisions
#[utoipa::path(get, path = "/services/{service}", responses((status = 200, body = ServiceStatus)))]
pub(crate) async fn show(
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
) -> ApiResult<Json<ServiceStatus>> {
    Ok(Json(services.show(visitor.asker(), &name).await?))
}

/// Deploy a job, given as JSON or YAML, as a service's next revision. It is on the disk when this answers
#[utoipa::path(
    post, path = "/services/{service}", params(Options),
    request_body(content((Object = "application/json"), (SubmissionBody = "application/vnd.berth.submission+json"))),
    responses((status = 202, body = RolloutReply))
)]
pub(crate) async fn deploy(
    State(manager): Shared,
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(mut options): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<RolloutReply>)> {
    let source = options.source.take().unwrap_or("the API".into());
    JobTerms { source: source.clone(), ..JobTerms::default() }.check()?;
    let options = options.parse()?;
    let (definition, inputs) = read_submission(&headers, body).await?;
    let node = manager.node();
    let (job, verdict) = check_submission(&source, &definition, Some(&inputs), &node.plugins, Purpose::Queue).await;
    let Some(job) = job else { return Err(ApiError::invalid_job(verdict)) };
    let secrets = PassedSecrets::resolve(&inputs.secrets, visitor.caller.keyring(&node.store))?;
    let reply = services.deploy(visitor.asker(), Deployment { name, source, job, secrets, options }).await?;
    Ok((StatusCode::ACCEPTED, Json(RolloutReply { verdict: Some(verdict), ..reply })))
}

/// Remove a service. It is listed until its replicas have gone
#[utoipa::path(delete, path = "/services/{service}", responses((status = 202, body = RemovedService)))]
pub(crate) async fn remove(
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
) -> ApiResult<(StatusCode, Json<RemovedService>)> {
    services.remove(visitor.asker(), &name).await?;
    Ok((StatusCode::ACCEPTED, Json(RemovedService { name })))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scale {
    /// How many replicas it has while it is awake. With 0 it refuses requests
    replicas: u32,
}

/// Change how many replicas a service has
#[utoipa::path(post, path = "/services/{service}/scale", params(Scale), responses((status = 200, body = ServiceStatus)))]
pub(crate) async fn scale(
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(Scale { replicas }): Query<Scale>,
) -> ApiResult<Json<ServiceStatus>> {
    Ok(Json(services.scale(visitor.asker(), &name, replicas).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rollback {
    /// The revision to go back to; by default the one that served before, or the present one while another is on trial
    revision: Option<u32>,
}

/// Go back to an earlier revision
#[utoipa::path(post, path = "/services/{service}/rollback", params(Rollback), responses((status = 202, body = RolloutReply)))]
pub(crate) async fn roll_back(
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(Rollback { revision }): Query<Rollback>,
) -> ApiResult<(StatusCode, Json<RolloutReply>)> {
    Ok((StatusCode::ACCEPTED, Json(services.roll_back(visitor.asker(), &name, revision).await?)))
}

/// The output of a service's newest replica, an entry on each line
#[utoipa::path(get, path = "/services/{service}/logs", params(Following), responses((status = 200, content_type = "application/x-ndjson", body = LogEntry)))]
pub(crate) async fn logs(
    State(manager): Shared,
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(asked): Query<Following>,
) -> ApiResult<Response> {
    let job = services.show(visitor.asker(), &name).await?.last_job;
    stream_logs(&manager, &job.ok_or_else(|| ApiError::not_found("no replica of this service has started"))?, asked)
}

/// A service's keys, without their text
#[utoipa::path(get, path = "/services/{service}/keys", responses((status = 200, body = Vec<ListedKey>)))]
pub(crate) async fn keys(
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
) -> ApiResult<Json<Vec<ListedKey>>> {
    Ok(Json(services.keys(visitor.asker(), &name).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewKey {
    /// Another service of the same owner that the key opens; may be repeated
    #[serde(default)]
    #[param(required = false)]
    also: Vec<String>,
    /// What the key is for
    label: Option<String>,
}

/// Make a key, which is shown this once. A service that needed none needs one from then on
#[utoipa::path(post, path = "/services/{service}/keys", params(NewKey), responses((status = 201, body = IssuedKey)))]
pub(crate) async fn add_key(
    Extension(services): Services,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(NewKey { also, label }): Query<NewKey>,
) -> ApiResult<(StatusCode, Json<IssuedKey>)> {
    Ok((StatusCode::CREATED, Json(services.add_key(visitor.asker(), [vec![name], also].concat(), label).await?)))
}

/// Remove a key from a service, by its id
#[utoipa::path(delete, path = "/services/{service}/keys/{id}", responses((status = 200, body = ListedKey)))]
pub(crate) async fn remove_key(
    Extension(services): Services,
    visitor: Visitor,
    Path((name, id)): Path<(String, String)>,
) -> ApiResult<Json<ListedKey>> {
    Ok(Json(services.remove_key(visitor.asker(), &name, &id).await?))
}
