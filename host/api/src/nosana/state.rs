//! A job's definition, state and result.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use berth_job::document::MAX_BYTES;
use berth_job::endpoint::{Endpoint, EndpointStatus};
use berth_store::FlowReport;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::Shared;
use crate::auth::Owned;
use crate::error::{ApiError, ApiResult, read_body};
use crate::flow_report::{flow_of, report};

/// The job's definition
#[utoipa::path(get, path = "/job/{job}/job-definition", responses((status = 200, body = Object)))]
pub(crate) async fn definition(State(manager): Shared, Owned { job, .. }: Owned) -> ApiResult<Json<Value>> {
    manager.definition(&job)?.map(Json).ok_or_else(|| ApiError::bad_request("the node has no definition of this job"))
}

/// Give a confidential job its real definition
#[utoipa::path(post, path = "/job/{job}/job-definition", request_body = Object, responses((status = 200, body = String)))]
pub(crate) async fn define(State(manager): Shared, Owned { job, .. }: Owned, body: Body) -> ApiResult<&'static str> {
    manager.define(&job, &read_body(body, MAX_BYTES).await?).await?;
    Ok("Job definition received")
}

/// The flow state of a job that has ended
#[utoipa::path(get, path = "/job/{job}/results", responses((status = 200, body = FlowReport)))]
pub(crate) async fn results(State(manager): Shared, Owned { job, .. }: Owned) -> ApiResult<Response> {
    let node = manager.node();
    if flow_of(&node, &job)?.outcome.is_none() {
        return Err(ApiError::bad_request("cannot get job result at this time"));
    }
    manager.await_offer(&job).await;
    let flow = flow_of(&node, &job)?;
    manager.accept_offer(&job)?;
    report(node, flow, None)
}

/// A job's exposed URLs.
#[derive(Serialize, ToSchema)]
pub(crate) struct Endpoints {
    /// Each endpoint, by the id in its URL.
    #[schema(value_type = std::collections::BTreeMap<String, Endpoint>)]
    urls: Value,
    /// `ONLINE` if any of them is, and otherwise `OFFLINE`.
    status: EndpointStatus,
}

/// The job's exposed URLs
#[utoipa::path(get, path = "/job/{job}/endpoints", responses((status = 200, body = Endpoints)))]
pub(crate) async fn endpoints(State(manager): Shared, Owned { job, .. }: Owned) -> ApiResult<Json<Endpoints>> {
    let flow = flow_of(&manager.node(), &job)?;
    let urls = flow.secrets.get(&job).ok_or_else(|| ApiError::bad_request("No exposed url for job id"))?;
    let is_online = flow.endpoints().any(|endpoint| endpoint.status == EndpointStatus::Online);
    let status = if is_online { EndpointStatus::Online } else { EndpointStatus::Offline };
    Ok(Json(Endpoints { urls: urls.clone(), status }))
}
