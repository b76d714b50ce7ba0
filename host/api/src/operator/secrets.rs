//! The caller's own stored secrets. No route gives a value back.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use berth_client::ListedSecret;
use berth_job::secrets::MAX_VALUE_BYTES;
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::Shared;
use crate::auth::Member;
use crate::error::{ApiError, ApiResult, read_body};

/// A secret that has been stored or removed.
#[derive(Serialize, ToSchema)]
pub(crate) struct SecretReply {
    /// Its name.
    name: String,
}

/// The names of the caller's secrets
#[utoipa::path(get, path = "/secrets", responses((status = 200, body = Vec<ListedSecret>)))]
pub(crate) async fn list(State(manager): Shared, Member(caller): Member) -> ApiResult<Json<Vec<ListedSecret>>> {
    let node = manager.node();
    Ok(Json(ListedSecret::all(&node.config, Some(caller.keyring(&node.store)))?))
}

/// Store the body as one of the caller's secrets
#[utoipa::path(
    post, path = "/secrets/{secret}", request_body(content = String, content_type = "text/plain"),
    responses((status = 200, body = SecretReply))
)]
pub(crate) async fn set(
    State(manager): Shared,
    Member(caller): Member,
    Path(name): Path<String>,
    body: Body,
) -> ApiResult<Json<SecretReply>> {
    let body = read_body(body, MAX_VALUE_BYTES).await?;
    let value = str::from_utf8(&body).map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the value is not UTF-8"))?;
    caller.keyring(&manager.node().store).set(&name, &value.into())?;
    Ok(Json(SecretReply { name }))
}

/// Remove one of the caller's secrets. Jobs that have it keep it
#[utoipa::path(delete, path = "/secrets/{secret}", responses((status = 200, body = SecretReply)))]
pub(crate) async fn remove(
    State(manager): Shared,
    Member(caller): Member,
    Path(name): Path<String>,
) -> ApiResult<Json<SecretReply>> {
    caller.keyring(&manager.node().store).remove(&name)?;
    Ok(Json(SecretReply { name }))
}
