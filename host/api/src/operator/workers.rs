//! The machines that this node has rented.

use axum::Json;
use axum::extract::{Path, State};
use berth_workers::{Roll, Summary, WorkerError};
use http::StatusCode;

use crate::Shared;
use crate::auth::Operator;
use crate::failure::{Answer, Failure};

fn refusal(status: StatusCode) -> impl Fn(WorkerError) -> Failure {
    move |error| match error {
        WorkerError::Store(error) => error.into(),
        other => Failure::new(status, other),
    }
}

/// The rented machines and their cost, oldest first. No cloud is asked
#[utoipa::path(get, path = "/workers", responses((status = 200, body = Vec<Summary>)))]
pub(crate) async fn list(State(manager): Shared, _: Operator) -> Answer<Json<Vec<Summary>>> {
    let all = Roll(manager.node().store.clone()).all().map_err(Failure::internal)?;
    Ok(Json(all.into_iter().map(Summary::from).collect()))
}

/// Start a worker's idle time anew
#[utoipa::path(post, path = "/workers/{name}/touch", responses((status = 200, body = Summary)))]
pub(crate) async fn touch(State(manager): Shared, _: Operator, Path(name): Path<String>) -> Answer<Json<Summary>> {
    let roll = Roll(manager.node().store.clone());
    let worker = roll.find(&name).map_err(refusal(StatusCode::NOT_FOUND))?;
    let touched = tokio::task::block_in_place(|| roll.touch(worker));
    Ok(Json(touched.map_err(refusal(StatusCode::CONFLICT))?.into()))
}
