//! The routes that queue a job.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use berth_client::replies::{SUBMISSION_TYPE, SubmissionBody, SubmitReply};
use berth_job::admission::Door;
use berth_job::document::MAX_BYTES;
use berth_job::inputs::JobInputs;
use berth_job::report::ValidationReport;
use berth_job::{Code, JobId, JobTerms, labels};
use berth_manager::{JobManager, JobRequest, PassedSecrets};
use berth_runner::{Purpose, check_definition, check_submission};
use berth_store::random_job_id;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Shared;
use crate::auth::{Member, Owned};
use crate::error::{ApiError, ApiResult, read_body};
use crate::query::{Query, seconds};
use crate::session::Caller;

/// The limit of a body that has a definition as a JSON string, and its inputs.
const MAX_SUBMISSION_BYTES: usize = 4 * MAX_BYTES;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Terms {
    /// 32 to 44 letters and digits. With it, sending again after a lost reply makes no second job
    id: Option<String>,
    /// The file or URL that the job came from
    source: Option<String>,
    /// What to call the job; by default the name of its source's file, or else its first op's id
    name: Option<String>,
    /// `KEY=VALUE`; may be repeated
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
    /// A user's name, or an Ed25519 public key in base58; the caller by default. Only for admins
    owner: Option<String>,
    /// Seconds, from the job's start; 0 is no limit
    #[param(minimum = 0)]
    timeout: Option<f64>,
    /// When an op fails, stop the others
    fail_fast: Option<bool>,
    /// Jobs with a higher number start first; 0 by default. Only an admin may give more
    priority: Option<i32>,
    /// The id that `POST /uploads` gave for the files that its containers get
    upload: Option<String>,
}

impl Terms {
    fn of(self, caller: &Caller) -> ApiResult<JobTerms> {
        let timeout: Option<Duration> = seconds("timeout", self.timeout)?;
        let terms = JobTerms {
            source: self.source.unwrap_or("the API".into()),
            owner: self.owner.or(caller.user().map(String::from)),
            timeout,
            fail_fast: self.fail_fast == Some(true),
            priority: self.priority.unwrap_or(0),
            name: self.name,
            labels: labels::parse(&self.label)?,
            upload: self.upload,
        };
        if caller.confined_to().is_some_and(|own| terms.owner.as_deref() != Some(own)) {
            return Err(ApiError::only_for_admins("submitting a job for another owner"));
        }
        if terms.priority > 0 && !caller.is_admin() {
            return Err(ApiError::only_for_admins("a priority above 0"));
        }
        terms.check()?;
        Ok(terms)
    }
}

pub(super) async fn read_submission(headers: &HeaderMap, body: Body) -> ApiResult<(Bytes, JobInputs)> {
    if !headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(SUBMISSION_TYPE.as_bytes())) {
        return Ok((read_body(body, MAX_BYTES).await?, JobInputs::default()));
    }
    let body = serde_json::from_slice(&read_body(body, MAX_SUBMISSION_BYTES).await?);
    // The parser's own message may quote a secret.
    let SubmissionBody { definition, inputs } = body.map_err(|cause| {
        let place = format!("line {}, column {}", cause.line(), cause.column());
        ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not a SubmissionBody of /openapi.json, at {place}"))
    })?;
    inputs.check()?;
    Ok((definition.into(), inputs))
}

fn id_or_new(id: Option<&str>) -> ApiResult<JobId> {
    Ok(id.map_or_else(random_job_id, str::parse)?)
}

async fn enqueue(
    manager: &JobManager,
    caller: &Caller,
    request: JobRequest,
    verdict: ValidationReport,
) -> ApiResult<(StatusCode, Json<SubmitReply>)> {
    let id = request.id.to_string();
    match manager.submit(request).await {
        Ok(_) => {
            tracing::info!(user = caller.name(), job = id, "submitted");
            Ok((StatusCode::CREATED, Json(SubmitReply { id, verdict, draining: manager.is_draining() })))
        }
        // The operator must learn which disk it is.
        Err(error) if error.code == Code::DiskFull && caller.is_admin() => Err(ApiError::in_full(error)),
        Err(error) => Err(error.into()),
    }
}

/// Queue a job, given as JSON or YAML. It is on the disk when this answers
#[utoipa::path(
    post, path = "/jobs", params(Terms),
    request_body(content((Object = "application/json"), (SubmissionBody = "application/vnd.berth.submission+json"))),
    responses((status = 201, body = SubmitReply))
)]
pub(crate) async fn submit(
    State(manager): Shared,
    Member(caller): Member,
    Query(terms): Query<Terms>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<SubmitReply>)> {
    let id = id_or_new(terms.id.as_deref())?;
    let terms = terms.of(&caller)?;
    let (definition, inputs) = read_submission(&headers, body).await?;
    let node = manager.node();
    let (job, verdict) =
        check_submission(&terms.source, &definition, Some(&inputs), &node.plugins, Purpose::Queue).await;
    let Some(job) = job else { return Err(ApiError::invalid_job(verdict)) };
    let secrets = PassedSecrets::resolve(&inputs.secrets, caller.keyring(&node.store))?;
    enqueue(&manager, &caller, JobRequest { secrets, ..JobRequest::new(id, Door::Api, terms, job) }, verdict).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rerun {
    /// The new job's id. With it, sending again after a lost reply makes no second job
    id: Option<String>,
}

/// Queue a job again, with all of its terms, variables and secrets
#[utoipa::path(post, path = "/jobs/{job}/rerun", params(Rerun), responses((status = 201, body = SubmitReply)))]
pub(crate) async fn rerun(
    State(manager): Shared,
    Member(caller): Member,
    Owned { job, .. }: Owned,
    Query(asked): Query<Rerun>,
) -> ApiResult<(StatusCode, Json<SubmitReply>)> {
    let mut request =
        manager.request_again(&job, id_or_new(asked.id.as_deref())?, caller.user(), caller.is_admin()).await?;
    if !caller.is_admin() {
        request.terms.priority = request.terms.priority.min(0);
    }
    let verdict =
        ValidationReport { file: request.terms.source.clone(), valid: true, problems: Vec::new(), omitted: 0 };
    enqueue(&manager, &caller, request, verdict).await
}

#[derive(Deserialize, IntoParams)]
pub(crate) struct Named {
    /// The name of the job's file, whose ending says whether it is JSON or YAML
    source: Option<String>,
}

/// Check a job, given as JSON or YAML, without queueing it
#[utoipa::path(post, path = "/validate", params(Named), request_body = Object, responses((status = 200, body = ValidationReport)))]
pub(crate) async fn validate(
    State(manager): Shared,
    _: Member,
    Query(asked): Query<Named>,
    body: Body,
) -> ApiResult<Json<ValidationReport>> {
    let definition = read_body(body, MAX_BYTES).await?;
    let file = asked.source.as_deref().unwrap_or("the job");
    Ok(Json(check_definition(file, &definition, &manager.node().plugins, Purpose::Queue).await.1))
}
