//! The routes that report the resource usage of a job's ops.

use std::time::Duration;

use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use berth_manager::Sample;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio::sync::Semaphore;
use utoipa::IntoParams;

use crate::Shared;
use crate::auth::Owned;
use crate::error::{ApiError, ApiResult};
use crate::query::Query;

/// Limits how many requests read stored samples at once, since each takes a core and a few megabytes.
static READERS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize, IntoParams)]
pub(crate) struct Window {
    /// Seconds between samples
    #[param(minimum = 1)]
    interval: Option<f64>,
    /// Unix milliseconds
    start: Option<i64>,
    /// Unix milliseconds
    end: Option<i64>,
}

impl Window {
    fn interval(&self) -> ApiResult<Option<Duration>> {
        let read = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds >= 1.0);
        self.interval
            .map(|it| read(it).ok_or_else(|| ApiError::bad_request("`interval` is 1 or more seconds")))
            .transpose()
    }
}

/// The stored samples, oldest first
#[utoipa::path(get, path = "/job/{job}/stats", params(Window), responses((status = 200, body = Vec<Sample>)))]
pub(crate) async fn samples(
    State(manager): Shared,
    Owned { job, .. }: Owned,
    Query(window): Query<Window>,
) -> ApiResult<Response> {
    let within = window.start.unwrap_or(0)..=window.end.unwrap_or(i64::MAX);
    let interval = window.interval()?;
    if within.is_empty() {
        return Err(ApiError::bad_request("`start` is after `end`"));
    }
    let turn = READERS.acquire().await.map_err(ApiError::internal)?;
    let read = move || (manager.stored_samples(&job, within, interval.unwrap_or_default()), turn).0;
    let list = tokio::task::spawn_blocking(read).await.map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, "application/json")], list).into_response())
}

/// The latest sample of each running op, again and again until the job ends
#[utoipa::path(get, path = "/job/{job}/stats/stream", params(Window), responses((status = 200, content_type = "text/event-stream", body = Vec<Sample>)))]
pub(crate) async fn stream(
    State(manager): Shared,
    Owned { job, .. }: Owned,
    Query(window): Query<Window>,
) -> ApiResult<Response> {
    let interval = window.interval()?.unwrap_or(manager.node().config.serve.stats_interval.0);
    manager
        .active(&job)
        .filter(|active| !active.is_in_line())
        .ok_or_else(|| ApiError::not_found("the job is not running"))?;
    let events =
        futures_util::stream::unfold((manager, job, Duration::ZERO), move |(manager, job, pause)| async move {
            tokio::time::timeout(pause, manager.until_over(&job)).await.err()?;
            let latest = manager.latest_samples(&*manager.active(&job)?).await;
            Some((Event::default().json_data(latest), (manager, job, interval)))
        });
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().text("keep-alive")))
        .into_response())
}
