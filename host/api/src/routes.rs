//! The table of routes, and the OpenAPI document that is made from it. A new route is added here.

use std::sync::Arc;

use berth_client::replies::ErrorReply;
use berth_manager::JobManager;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::nosana::sockets::SOCKETS;
use crate::nosana::{info, keys, machine, state, stats, steer};
use crate::operator::{
    dashboard, drain, files, gpus, jobs, kept, overview, progress, reload, secrets, services, submit, uploads, users,
    workers,
};

/// The routes that the OpenAPI document shows as open to anyone. A handler's own arguments decide who may call it.
const PUBLIC: [&str; 4] = ["/", "/node/info", "/openapi.json", "/sign-in"];

/// The starts of the routes that a user's token opens, for that user's own things. The rest are for admins.
const FOR_USERS: [&str; 12] = [
    "/jobs",
    "/services",
    "/uploads",
    "/volumes",
    "/outputs",
    "/secrets",
    "/validate",
    "/node/status",
    "/node/usage",
    "/node/gpus",
    "/sign-in/links",
    "/users/{user}/token",
];

/// The types that no route names by itself.
#[derive(OpenApi)]
#[openapi(components(schemas(ErrorReply)))]
struct Common;

pub(crate) fn routes() -> OpenApiRouter<Arc<JobManager>> {
    // Each route brings its own copy of its schemas, so one at a time takes megabytes less than a list of all.
    OpenApiRouter::with_openapi(Common::openapi())
        .routes(routes!(machine::address))
        .routes(routes!(machine::info))
        .routes(routes!(document))
        .routes(routes!(info::stream))
        .routes(routes!(state::definition, state::define))
        .routes(routes!(state::results))
        .routes(routes!(state::endpoints))
        .routes(routes!(steer::ops))
        .routes(routes!(steer::op))
        .routes(routes!(steer::current_group))
        .routes(routes!(steer::group))
        .routes(routes!(steer::stop_op))
        .routes(routes!(steer::restart_op))
        .routes(routes!(steer::stop_group))
        .routes(routes!(steer::restart_group))
        .routes(routes!(steer::move_to_group))
        .routes(routes!(steer::stop_job))
        .routes(routes!(stats::samples))
        .routes(routes!(stats::stream))
        .routes(routes!(keys::authorize))
        .routes(routes!(keys::list, keys::revoke))
        .routes(routes!(jobs::list, submit::submit))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::logs))
        .routes(routes!(jobs::stop))
        .routes(routes!(submit::rerun))
        .routes(routes!(services::list))
        .routes(routes!(services::show, services::deploy, services::remove))
        .routes(routes!(services::scale))
        .routes(routes!(services::roll_back))
        .routes(routes!(services::logs))
        .routes(routes!(services::keys, services::add_key))
        .routes(routes!(services::remove_key))
        .routes(routes!(uploads::offer))
        .routes(routes!(uploads::receive))
        .routes(routes!(files::read_job, files::write_job))
        .routes(routes!(files::read_volume, files::write_volume))
        .routes(routes!(kept::volumes))
        .routes(routes!(kept::remove_volume))
        .routes(routes!(kept::outputs))
        .routes(routes!(kept::remove_outputs))
        .routes(routes!(drain::begin, drain::cancel))
        .routes(routes!(reload::reload))
        .routes(routes!(overview::metrics))
        .routes(routes!(progress::show))
        .routes(routes!(overview::status))
        .routes(routes!(overview::earnings))
        .routes(routes!(overview::usage))
        .routes(routes!(overview::last_report, overview::new_report))
        .routes(routes!(submit::validate))
        .routes(routes!(overview::plugins))
        .routes(routes!(overview::cache))
        .routes(routes!(overview::pull))
        .routes(routes!(overview::prune))
        .routes(routes!(gpus::list))
        .routes(routes!(gpus::clear))
        .routes(routes!(users::list))
        .routes(routes!(users::add, users::remove))
        .routes(routes!(users::set_rights))
        .routes(routes!(users::renew_token))
        .routes(routes!(secrets::list))
        .routes(routes!(secrets::set, secrets::remove))
        .routes(routes!(workers::list))
        .routes(routes!(workers::touch))
        .routes(routes!(dashboard::new_link))
        .routes(routes!(dashboard::sign_in))
}

/// This document
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, body = Object)))]
async fn document() -> axum::Json<Value> {
    axum::Json(openapi())
}

/// Builds the OpenAPI document from the routes, and adds what all routes have in common.
pub fn openapi() -> Value {
    let mut document = json!(routes().into_openapi());
    let paths = document.get_mut("paths").and_then(Value::as_object_mut).into_iter().flatten();
    for (path, item) in paths.filter_map(|(path, item)| Some((path, item.as_object_mut()?))) {
        let security = match path.as_str() {
            _ if PUBLIC.contains(&path.as_str()) => json!([]),
            _ if path.starts_with("/job/") => json!([{"owner": []}, {"user": []}, {"operator": []}]),
            _ if FOR_USERS.iter().any(|start| path.starts_with(start)) => json!([{"user": []}, {"operator": []}]),
            _ => json!([{"operator": []}]),
        };
        for (method, operation) in item.iter_mut().filter_map(|(method, it)| Some((method, it.as_object_mut()?))) {
            operation.insert("security".into(), security.clone());
            operation.insert(
                "operationId".into(),
                format!("{method}{}", path.replace(['{', '}'], "").replace('/', "-")).into(),
            );
            let mistake = json!({
                "description": "The client's mistake. Some of Nosana's routes give a bare sentence",
                "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorReply"}}, "text/plain": {}},
            });
            operation.get_mut("responses").and_then(Value::as_object_mut).map(|all| all.insert("4XX".into(), mistake));
        }
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        item.insert("parameters".into(), names.map(parameter).collect());
    }
    let form = "MESSAGE:SIGNATURE[:TIME], where MESSAGE is the job's id or `JOB UNIX-MS`";
    let owner = json!({"type": "apiKey", "in": "header", "name": "authorization", "description": form});
    let schemes = json!({
        "operator": {"type": "http", "scheme": "bearer", "description": "The node's `api-token`, or an admin's token"},
        "user": {"type": "http", "scheme": "bearer", "description": "A user's token"},
        "owner": owner,
    });
    document
        .get_mut("components")
        .and_then(Value::as_object_mut)
        .map(|all| all.insert("securitySchemes".into(), schemes));
    let info = json!({"title": "Berth node API", "version": env!("CARGO_PKG_VERSION")});
    let sockets = SOCKETS.iter().map(|(path, _, summary)| (*path, json!({"summary": summary}))).collect();
    if let Some(all) = document.as_object_mut() {
        all.extend([("info".into(), info), ("x-sockets".into(), sockets)]);
    }
    document
}
