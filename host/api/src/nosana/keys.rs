//! The keys that open a shell in a job.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::{Extension, Json};
use berth_job::ssh::{MAX_BYTES, SshKey};
use berth_job::units::now_ms;
use berth_runner::Node;
use berth_store::JobRecord;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::machine::iso_time;
use crate::Shared;
use crate::auth::Owned;
use crate::error::{ApiError, ApiResult, read_body};
use crate::session::Session;
use crate::ssh::USER;

/// A key that opens a shell.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Key {
    /// The line of a `.pub` file
    ssh_public_key: String,
    /// Such as `2030-01-31T12:00:00Z`
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<String>,
}

/// A key that has been added.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Authorized {
    /// The job's id.
    job: String,
    /// The start of the user name to log in with.
    ssh_user: &'static str,
    /// Always true.
    authorized: bool,
    /// When the key stops working.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<String>,
}

/// A job's keys.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keys {
    /// The job's id.
    job: String,
    /// The start of the user name to log in with.
    ssh_user: &'static str,
    /// The keys that have not expired.
    keys: Vec<Key>,
}

/// A key that has been removed.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Revoked {
    /// The job's id.
    job: String,
    /// The start of the user name to log in with.
    ssh_user: &'static str,
    /// Always true.
    revoked: bool,
}

fn mistake(error: impl ToString) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, error)
}

/// Parses `YYYY-MM-DDTHH:MM:SS[.f to .fff]Z` into Unix milliseconds.
pub(crate) fn parse_time(text: &str) -> Option<i64> {
    let time =
        humantime::parse_rfc3339(text).ok().filter(|_| text.ends_with('Z') && matches!(text.len(), 20 | 22..=24))?;
    time.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

fn require_active(node: &Node, job: &str) -> ApiResult<()> {
    node.store
        .job(job)?
        .filter(JobRecord::awaits_daemon)
        .map(drop)
        .ok_or_else(|| ApiError::not_found("the job is not active"))
}

async fn read(body: Body) -> ApiResult<(SshKey, Option<String>)> {
    let key: Key = serde_json::from_slice(&read_body(body, MAX_BYTES).await?).map_err(mistake)?;
    Ok((key.ssh_public_key.parse().map_err(|cause| mistake(format!("`sshPublicKey`: {cause}")))?, key.expires_at))
}

/// Let a key open a shell in any op of the job
#[utoipa::path(post, path = "/job/{job}/ssh/authorize", request_body = Key, responses((status = 201, body = Authorized)))]
pub(crate) async fn authorize(
    State(manager): Shared,
    Extension(session): Extension<Arc<Session>>,
    Owned { job, .. }: Owned,
    body: Body,
) -> ApiResult<(StatusCode, Json<Authorized>)> {
    let user = session.asker().caller.and_then(|caller| caller.user().map(String::from));
    let (key, expiry) = read(body).await?;
    let node = manager.node();
    let now = now_ms();
    let future = |text: String| parse_time(&text).filter(|time| *time > now);
    let wrong = || mistake("`expiresAt` is not a time in the future, such as 2030-01-31T12:00:00Z");
    let expiry = expiry.map(|text| future(text).ok_or_else(wrong)).transpose()?;
    require_active(&node, &job)?;
    if !node.store.authorize_key(&job, &key, user.as_deref(), expiry, now)? {
        return Err(mistake("a job may have 10 keys, of 64 KiB in all: revoke one"));
    }
    Ok((
        StatusCode::CREATED,
        Json(Authorized { job, ssh_user: USER, authorized: true, expires_at: expiry.and_then(iso_time) }),
    ))
}

/// The job's keys
#[utoipa::path(get, path = "/job/{job}/ssh/keys", responses((status = 200, body = Keys)))]
pub(crate) async fn list(State(manager): Shared, Owned { job, .. }: Owned) -> ApiResult<Json<Keys>> {
    let node = manager.node();
    require_active(&node, &job)?;
    let keys = node.store.ssh_keys(&job, now_ms())?.into_iter();
    let keys = Vec::from_iter(
        keys.map(|(ssh_public_key, expiry)| Key { ssh_public_key, expires_at: expiry.and_then(iso_time) }),
    );
    Ok(Json(Keys { job, ssh_user: USER, keys }))
}

/// Revoke a key. Open connections stay
#[utoipa::path(delete, path = "/job/{job}/ssh/keys", request_body = Key, responses((status = 200, body = Revoked)))]
pub(crate) async fn revoke(State(manager): Shared, Owned { job, .. }: Owned, body: Body) -> ApiResult<Json<Revoked>> {
    let (key, _) = read(body).await?;
    let node = manager.node();
    require_active(&node, &job)?;
    node.store.revoke_key(&job, &key)?;
    Ok(Json(Revoked { job, ssh_user: USER, revoked: true }))
}
