//! The progress of a job's ops and groups, and its owner's orders to them.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use berth_job::state::EarlyEnd;
use berth_manager::JobManager;
use berth_runner::{OpProgress, RunHandle, Steer, SteerError};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::Shared;
use crate::auth::{Owned, Stoppable};
use crate::error::{ApiError, ApiResult};

/// How long to wait for a stop, beyond the grace period that a container gets.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// An order that has been taken.
#[derive(Serialize, ToSchema)]
pub(crate) struct Steered {
    /// What is being done, in Nosana's words.
    message: &'static str,
}

/// What each op is doing, by its id.
#[derive(Serialize, ToSchema)]
pub(crate) struct ProgressByOp(BTreeMap<String, OpProgress>);

async fn runner(manager: &JobManager, owned: &Owned) -> ApiResult<RunHandle> {
    let elsewhere = || ApiError::bad_request("invalid job id");
    manager.active(&owned.job).ok_or_else(elsewhere)?.runner().await.ok_or_else(elsewhere)
}

async fn until_stopped(manager: &JobManager, run: &RunHandle, owned: &Owned) {
    let is_busy = |(id, progress): (String, OpProgress)| {
        owned.op.as_ref().is_none_or(|op| *op == id)
            && !matches!(progress, OpProgress::Stopped | OpProgress::Finished | OpProgress::Failed)
    };
    while let Ok(changes) = manager.changes(&owned.job)
        && !changes.is_over
        && run.group(&owned.group).into_iter().any(is_busy)
    {
        changes.wait().await;
    }
}

async fn order(
    manager: &JobManager,
    owned: Owned,
    steer: Steer,
    done: &'static str,
) -> ApiResult<(StatusCode, Json<Steered>)> {
    let run = runner(manager, &owned).await?;
    run.steer(steer, &owned.group, owned.op.as_deref()).map_err(|code| {
        let deed = match (steer, &owned.op) {
            (Steer::Stop, Some(_)) => "Stop operation",
            (Steer::Stop, None) => "stop group operations",
            (_, Some(_)) => "restart operation",
            (_, None) => "restart group operations",
        };
        let is_unknown = matches!(code, SteerError::GroupNotFound | SteerError::OpNotFound);
        ApiError::new(
            if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT },
            format!("Failed to {deed}: {code}"),
        )
    })?;
    let longest = manager.node().config.containers.stop_grace.0.saturating_add(STOP_TIMEOUT);
    let is_done =
        steer == Steer::Stop && tokio::time::timeout(longest, until_stopped(manager, &run, &owned)).await.is_ok();
    Ok((if is_done { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(Steered { message: done })))
}

/// Each op's progress
#[utoipa::path(get, path = "/job/{job}/ops", responses((status = 200, body = ProgressByOp)))]
pub(crate) async fn ops(State(manager): Shared, owned: Owned) -> ApiResult<Json<ProgressByOp>> {
    Ok(Json(ProgressByOp(runner(&manager, &owned).await?.operations().all)))
}

/// One op's progress, under its id
#[utoipa::path(get, path = "/job/{job}/ops/{op}", responses((status = 200, body = ProgressByOp)))]
pub(crate) async fn op(State(manager): Shared, owned: Owned) -> ApiResult<Json<ProgressByOp>> {
    let found = runner(&manager, &owned).await?.operations().all.remove_entry(&owned.op.unwrap_or_default());
    found
        .map(|(id, progress)| Json(ProgressByOp([(id, progress)].into())))
        .ok_or_else(|| ApiError::not_found(SteerError::OpNotFound))
}

/// The progress of the current group's ops
#[utoipa::path(get, path = "/job/{job}/group/current", responses((status = 200, body = ProgressByOp)))]
pub(crate) async fn current_group(State(manager): Shared, owned: Owned) -> ApiResult<Json<ProgressByOp>> {
    Ok(Json(ProgressByOp(runner(&manager, &owned).await?.operations().current_group_status)))
}

/// The progress of a group's ops
#[utoipa::path(get, path = "/job/{job}/group/{group}", responses((status = 200, body = ProgressByOp)))]
pub(crate) async fn group(State(manager): Shared, owned: Owned) -> ApiResult<Json<ProgressByOp>> {
    let ops = runner(&manager, &owned).await?.group(&owned.group);
    if ops.is_empty() { Err(ApiError::not_found(SteerError::GroupNotFound)) } else { Ok(Json(ProgressByOp(ops))) }
}

/// Stop an op, and wait for that
#[utoipa::path(post, path = "/job/{job}/group/{group}/operation/{op}/stop", responses((status = 200, body = Steered)))]
pub(crate) async fn stop_op(State(manager): Shared, owned: Owned) -> ApiResult<(StatusCode, Json<Steered>)> {
    order(&manager, owned, Steer::Stop, "Operation Stopped").await
}

/// Restart an op of the current group
#[utoipa::path(post, path = "/job/{job}/group/{group}/operation/{op}/restart", responses((status = 202, body = Steered)))]
pub(crate) async fn restart_op(State(manager): Shared, owned: Owned) -> ApiResult<(StatusCode, Json<Steered>)> {
    order(&manager, owned, Steer::Restart, "Operation restarted").await
}

/// Stop the current group, and wait for that
#[utoipa::path(post, path = "/job/{job}/group/{group}/stop", responses((status = 200, body = Steered)))]
pub(crate) async fn stop_group(State(manager): Shared, owned: Owned) -> ApiResult<(StatusCode, Json<Steered>)> {
    order(&manager, owned, Steer::Stop, "Group Operation Stopped").await
}

/// Restart the current group
#[utoipa::path(post, path = "/job/{job}/group/{group}/restart", responses((status = 202, body = Steered)))]
pub(crate) async fn restart_group(State(manager): Shared, owned: Owned) -> ApiResult<(StatusCode, Json<Steered>)> {
    order(&manager, owned, Steer::Restart, "Group Operation restarted").await
}

/// Stop the current group, and run this one
#[utoipa::path(post, path = "/job/{job}/group/{group}/move", responses((status = 202, body = Steered)))]
pub(crate) async fn move_to_group(State(manager): Shared, owned: Owned) -> ApiResult<(StatusCode, Json<Steered>)> {
    order(&manager, owned, Steer::Move, "Group Operation restarted").await
}

/// End the job, as its timeout would
#[utoipa::path(post, path = "/job/{job}/stop", responses((status = 200, body = String)))]
pub(crate) async fn stop_job(State(manager): Shared, Stoppable(job): Stoppable) -> ApiResult<&'static str> {
    manager.stop(&job, EarlyEnd::Released, false).await?;
    Ok("job stopped successfully")
}
