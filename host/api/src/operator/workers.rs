//! The machines that this node has rented.

use axum::Json;
use axum::extract::{Path, State};
use berth_workers::{WorkerError, WorkerRegistry, WorkerSummary};
use http::StatusCode;

use crate::Shared;
use crate::auth::Admin;
use crate::error::{ApiError, ApiResult};

fn refusal(status: StatusCode) -> impl Fn(WorkerError) -> ApiError {
    move |error| match error {
        WorkerError::Store(error) => error.into(),
        other => ApiError::new(status, other),
    }
}

/// The rented machines and their cost, oldest first. No cloud is asked
#[utoipa::path(get, path = "/workers", responses((status = 200, body = Vec<WorkerSummary>)))]
pub(crate) async fn list(State(manager): Shared, _: Admin) -> ApiResult<Json<Vec<WorkerSummary>>> {
    let all = WorkerRegistry(manager.node().store.clone()).all().map_err(ApiError::internal)?;
    Ok(Json(all.into_iter().map(WorkerSummary::from).collect()))
}

/// Start a worker's idle time anew
#[utoipa::path(post, path = "/workers/{name}/touch", responses((status = 200, body = WorkerSummary)))]
pub(crate) async fn touch(
    State(manager): Shared,
    _: Admin,
    Path(name): Path<String>,
) -> ApiResult<Json<WorkerSummary>> {
    let registry = WorkerRegistry(manager.node().store.clone());
    let worker = registry.find(&name).map_err(refusal(StatusCode::NOT_FOUND))?;
    let touched = tokio::task::block_in_place(|| registry.touch(worker));
    Ok(Json(touched.map_err(refusal(StatusCode::CONFLICT))?.into()))
}
