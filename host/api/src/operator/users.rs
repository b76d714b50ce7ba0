//! The node's users.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use berth_manager::{IssuedToken, RemovedUser};
use berth_store::{User, UserRights};
use http::StatusCode;

use crate::Shared;
use crate::auth::{Admin, Member};
use crate::error::{ApiError, ApiResult, read_body};
use crate::session::Session;

const MAX_BODY_BYTES: usize = 4096;

async fn read_rights(body: Body) -> ApiResult<UserRights> {
    let body = read_body(body, MAX_BODY_BYTES).await?;
    let rights = if body.is_empty() { Ok(UserRights::default()) } else { serde_json::from_slice(&body) };
    rights.map_err(|cause| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not a user's rights: {cause}")))
}

/// The users, with their rights
#[utoipa::path(get, path = "/users", responses((status = 200, body = Vec<User>)))]
pub(crate) async fn list(State(manager): Shared, _: Admin) -> ApiResult<Json<Vec<User>>> {
    Ok(Json(manager.node().store.users()?))
}

/// Add a user. The token is shown this once
#[utoipa::path(post, path = "/users/{user}", request_body = UserRights, responses((status = 201, body = IssuedToken)))]
pub(crate) async fn add(
    State(manager): Shared,
    Admin(caller): Admin,
    Path(name): Path<String>,
    body: Body,
) -> ApiResult<(StatusCode, Json<IssuedToken>)> {
    let rights = read_rights(body).await?;
    let issued = manager.change_users(|users| users.add(&name, rights))?;
    tracing::info!(user = caller.name(), of = name, rights = %serde_json::json!(rights), "set a user's rights");
    Ok((StatusCode::CREATED, Json(issued)))
}

/// Replace a user's rights and limits
#[utoipa::path(post, path = "/users/{user}/rights", request_body = UserRights, responses((status = 200, body = User)))]
pub(crate) async fn set_rights(
    State(manager): Shared,
    Extension(session): Extension<Arc<Session>>,
    Admin(caller): Admin,
    Path(name): Path<String>,
    body: Body,
) -> ApiResult<Json<User>> {
    let rights = read_rights(body).await?;
    session.spare();
    let user = manager.change_users(|users| users.set_rights(&name, rights))?;
    tracing::info!(user = caller.name(), of = name, rights = %serde_json::json!(rights), "set a user's rights");
    Ok(Json(user))
}

/// Give a user a new token, and end what the old one has open. A user may do this for themselves
#[utoipa::path(post, path = "/users/{user}/token", responses((status = 200, body = IssuedToken)))]
pub(crate) async fn renew_token(
    State(manager): Shared,
    Extension(session): Extension<Arc<Session>>,
    Member(caller): Member,
    Path(name): Path<String>,
) -> ApiResult<Json<IssuedToken>> {
    if caller.confined_to().is_some_and(|own| own != name) {
        return Err(ApiError::only_for_admins("this"));
    }
    session.spare();
    Ok(Json(manager.change_users(|users| users.renew_token(&name))?))
}

/// Remove a user with their stored secrets and services, and end their streams and shells. Their running jobs go on
#[utoipa::path(delete, path = "/users/{user}", responses((status = 200, body = RemovedUser)))]
pub(crate) async fn remove(
    State(manager): Shared,
    Extension(session): Extension<Arc<Session>>,
    _: Admin,
    Path(name): Path<String>,
) -> ApiResult<Json<RemovedUser>> {
    session.spare();
    Ok(Json(manager.remove_user(&name).await?))
}
