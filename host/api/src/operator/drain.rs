//! The routes that drain the daemon, and that take a drain back.

use axum::Json;
use axum::extract::State;
use berth_client::replies::DrainReply;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Shared;
use crate::auth::Admin;
use crate::error::ApiResult;
use crate::query::{Query, seconds};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct Deadline {
    /// Seconds from now, after which the queue's running jobs are stopped and a source's are handed back
    #[param(minimum = 0)]
    deadline: Option<f64>,
}

/// Start no more jobs, and exit when those that run have ended
#[utoipa::path(post, path = "/node/drain", params(Deadline), responses((status = 200, body = DrainReply)))]
pub(crate) async fn begin(
    State(manager): Shared,
    _: Admin,
    Query(asked): Query<Deadline>,
) -> ApiResult<Json<DrainReply>> {
    manager.drain(seconds("deadline", asked.deadline)?);
    Ok(Json(DrainReply { running: manager.count_unfinished()? }))
}

/// Cancel a drain, so that jobs start again
#[utoipa::path(delete, path = "/node/drain", responses((status = 200, body = DrainReply)))]
pub(crate) async fn cancel(State(manager): Shared, _: Admin) -> ApiResult<Json<DrainReply>> {
    manager.cancel_drain()?;
    Ok(Json(DrainReply { running: manager.count_unfinished()? }))
}
