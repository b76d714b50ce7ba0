//! The route that has the daemon read its configuration again.

use axum::Json;
use axum::extract::State;
use berth_client::replies::ReloadReply;

use crate::Shared;
use crate::auth::Admin;
use crate::error::ApiResult;

/// Read berth.toml and the plugins again, as on SIGHUP. They are in force when this answers
#[utoipa::path(post, path = "/node/reload", responses((status = 200, body = ReloadReply)))]
pub(crate) async fn reload(State(manager): Shared, _: Admin) -> ApiResult<Json<ReloadReply>> {
    manager.request_reload().await?;
    Ok(Json(ReloadReply { plugins: manager.node().plugins.enabled().map(|plugin| plugin.name.clone()).collect() }))
}
