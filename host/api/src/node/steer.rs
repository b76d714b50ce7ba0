//! The progress of a job's ops and groups, and its owner's orders to them.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use berth_job::state::EarlyEnd;
use berth_node::daemon::Daemon;
use berth_node::{Progress, RunHandle, Steer, SteerError};
use http::StatusCode;
use serde_json::{Value, json};

use super::Shared;
use super::auth::{Owned, Stoppable};
use super::failure::{Answer, Failure};
use super::operator::stop_daemons_job;

/// Beyond the grace that a container gets.
const LONGEST_STOP: Duration = Duration::from_secs(30);

async fn runner(daemon: &Daemon, owned: &Owned) -> Answer<RunHandle> {
    let elsewhere = || Failure::bad_request("invalid job id");
    daemon.live(&owned.job).ok_or_else(elsewhere)?.runner().await.ok_or_else(elsewhere)
}

async fn until_stopped(daemon: &Daemon, run: &RunHandle, owned: &Owned) {
    let is_busy = |(id, progress): (String, Progress)| {
        owned.op.as_ref().is_none_or(|op| *op == id)
            && !matches!(progress, Progress::Stopped | Progress::Finished | Progress::Failed)
    };
    while let Ok(changes) = daemon.changes(&owned.job)
        && !changes.is_over
        && run.group(&owned.group).into_iter().any(is_busy)
    {
        changes.wait().await;
    }
}

async fn order(daemon: &Daemon, owned: Owned, steer: Steer, done: &str) -> Answer<(StatusCode, Json<Value>)> {
    let run = runner(daemon, &owned).await?;
    run.steer(steer, &owned.group, owned.op.as_deref()).map_err(|code| {
        let deed = match (steer, &owned.op) {
            (Steer::Stop, Some(_)) => "Stop operation",
            (Steer::Stop, None) => "stop group operations",
            (_, Some(_)) => "restart operation",
            (_, None) => "restart group operations",
        };
        let is_unknown = matches!(code, SteerError::GroupNotFound | SteerError::OpNotFound);
        Failure::new(
            if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT },
            format!("Failed to {deed}: {code}"),
        )
    })?;
    let longest = daemon.node().config.containers.stop_grace.0.saturating_add(LONGEST_STOP);
    let is_done =
        steer == Steer::Stop && tokio::time::timeout(longest, until_stopped(daemon, &run, &owned)).await.is_ok();
    Ok((if is_done { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(json!({"message": done}))))
}

/// Each op's progress
#[utoipa::path(get, path = "/job/{job}/ops", responses((status = 200, body = Object)))]
pub(super) async fn ops(State(daemon): Shared, owned: Owned) -> Answer {
    Ok(Json(json!(runner(&daemon, &owned).await?.operations().all)))
}

/// One op's progress, under its id
#[utoipa::path(get, path = "/job/{job}/ops/{op}", responses((status = 200, body = Object)))]
pub(super) async fn op(State(daemon): Shared, owned: Owned) -> Answer {
    let found = runner(&daemon, &owned).await?.operations().all.remove_entry(&owned.op.unwrap_or_default());
    found.map(|(id, progress)| Json(json!({id: progress}))).ok_or_else(|| Failure::not_found(SteerError::OpNotFound))
}

/// The progress of the current group's ops
#[utoipa::path(get, path = "/job/{job}/group/current", responses((status = 200, body = Object)))]
pub(super) async fn current_group(State(daemon): Shared, owned: Owned) -> Answer {
    Ok(Json(json!(runner(&daemon, &owned).await?.operations().current_group_status)))
}

/// The progress of a group's ops
#[utoipa::path(get, path = "/job/{job}/group/{group}", responses((status = 200, body = Object)))]
pub(super) async fn group(State(daemon): Shared, owned: Owned) -> Answer {
    let ops = runner(&daemon, &owned).await?.group(&owned.group);
    if ops.is_empty() { Err(Failure::not_found(SteerError::GroupNotFound)) } else { Ok(Json(json!(ops))) }
}

/// Stop an op, and wait for that
#[utoipa::path(post, path = "/job/{job}/group/{group}/operation/{op}/stop", responses((status = 200, body = Object)))]
pub(super) async fn stop_op(State(daemon): Shared, owned: Owned) -> Answer<(StatusCode, Json<Value>)> {
    order(&daemon, owned, Steer::Stop, "Operation Stopped").await
}

/// Restart an op of the current group
#[utoipa::path(post, path = "/job/{job}/group/{group}/operation/{op}/restart", responses((status = 202, body = Object)))]
pub(super) async fn restart_op(State(daemon): Shared, owned: Owned) -> Answer<(StatusCode, Json<Value>)> {
    order(&daemon, owned, Steer::Restart, "Operation restarted").await
}

/// Stop the current group, and wait for that
#[utoipa::path(post, path = "/job/{job}/group/{group}/stop", responses((status = 200, body = Object)))]
pub(super) async fn stop_group(State(daemon): Shared, owned: Owned) -> Answer<(StatusCode, Json<Value>)> {
    order(&daemon, owned, Steer::Stop, "Group Operation Stopped").await
}

/// Restart the current group
#[utoipa::path(post, path = "/job/{job}/group/{group}/restart", responses((status = 202, body = Object)))]
pub(super) async fn restart_group(State(daemon): Shared, owned: Owned) -> Answer<(StatusCode, Json<Value>)> {
    order(&daemon, owned, Steer::Restart, "Group Operation restarted").await
}

/// Stop the current group, and run this one
#[utoipa::path(post, path = "/job/{job}/group/{group}/move", responses((status = 202, body = Object)))]
pub(super) async fn move_to_group(State(daemon): Shared, owned: Owned) -> Answer<(StatusCode, Json<Value>)> {
    order(&daemon, owned, Steer::Move, "Group Operation restarted").await
}

/// End the job, as its timeout would
#[utoipa::path(post, path = "/job/{job}/stop", responses((status = 200, body = String)))]
pub(super) async fn stop_job(State(daemon): Shared, Stoppable(job): Stoppable) -> Answer<&'static str> {
    stop_daemons_job(&daemon, &job, EarlyEnd::Released, false).map(|_| "job stopped successfully")
}
