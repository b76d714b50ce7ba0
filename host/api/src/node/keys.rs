//! The keys that open a shell in a job.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use berth_job::ssh::{MOST_BYTES, SshKey};
use berth_job::units::now_ms;
use berth_node::{Node, awaits_daemon};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Shared;
use super::auth::Owned;
use super::failure::{Answer, Failure, read_body};
use super::machine::iso_time;
use crate::ssh::USER;

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Key {
    /// The line of a `.pub` file
    ssh_public_key: String,
    /// Such as `2030-01-31T12:00:00Z`
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<String>,
}

fn mistake(error: impl ToString) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, error)
}

/// `YYYY-MM-DDTHH:MM:SS[.f to .fff]Z`, in Unix milliseconds.
pub(super) fn parse_time(text: &str) -> Option<i64> {
    let time =
        humantime::parse_rfc3339(text).ok().filter(|_| text.ends_with('Z') && matches!(text.len(), 20 | 22..=24))?;
    time.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

fn require_active(node: &Node, job: &str) -> Answer<()> {
    node.store.job(job)?.filter(awaits_daemon).map(drop).ok_or_else(|| Failure::not_found("the job is not active"))
}

async fn read(body: Body) -> Answer<(SshKey, Option<String>)> {
    let key: Key = serde_json::from_slice(&read_body(body, MOST_BYTES).await?).map_err(mistake)?;
    Ok((key.ssh_public_key.parse().map_err(|cause| mistake(format!("`sshPublicKey`: {cause}")))?, key.expires_at))
}

/// Let a key open a shell in any op of the job
#[utoipa::path(post, path = "/job/{job}/ssh/authorize", request_body = Key, responses((status = 201, body = Object)))]
pub(super) async fn authorize(
    State(daemon): Shared,
    Owned { job, .. }: Owned,
    body: Body,
) -> Answer<(StatusCode, Json<Value>)> {
    let ((key, expiry), node, now) = (read(body).await?, daemon.node(), now_ms());
    let future = |text: String| parse_time(&text).filter(|time| *time > now);
    let wrong = || mistake("`expiresAt` is not a time in the future, such as 2030-01-31T12:00:00Z");
    let expiry = expiry.map(|text| future(text).ok_or_else(wrong)).transpose()?;
    require_active(&node, &job)?;
    if !node.store.authorize_key(&job, &key, expiry, now)? {
        return Err(mistake("a job may have 10 keys, of 64 KiB in all: revoke one"));
    }
    let fields = [("job", json!(job)), ("sshUser", USER.into()), ("authorized", true.into())];
    let fields = fields.into_iter().chain(expiry.map(|time| ("expiresAt", iso_time(time).into())));
    Ok((StatusCode::CREATED, Json(fields.collect())))
}

/// The job's keys
#[utoipa::path(get, path = "/job/{job}/ssh/keys", responses((status = 200, body = Object)))]
pub(super) async fn list(State(daemon): Shared, Owned { job, .. }: Owned) -> Answer {
    let node = daemon.node();
    require_active(&node, &job)?;
    let keys = node.store.ssh_keys(&job, now_ms())?.into_iter();
    let keys = Vec::from_iter(
        keys.map(|(ssh_public_key, expiry)| Key { ssh_public_key, expires_at: expiry.and_then(iso_time) }),
    );
    Ok(Json(json!({"job": job, "sshUser": USER, "keys": keys})))
}

/// Revoke a key. Open connections stay
#[utoipa::path(delete, path = "/job/{job}/ssh/keys", request_body = Key, responses((status = 200, body = Object)))]
pub(super) async fn revoke(State(daemon): Shared, Owned { job, .. }: Owned, body: Body) -> Answer {
    let ((key, _), node) = (read(body).await?, daemon.node());
    require_active(&node, &job)?;
    node.store.revoke_key(&job, &key)?;
    Ok(Json(json!({"job": job, "sshUser": USER, "revoked": true})))
}
