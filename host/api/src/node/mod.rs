//! The node's API: Nosana's routes and sockets for a job's owner, and a few more for the operator.

mod auth;
mod dashboard;
mod entrances;
mod failure;
mod frames;
mod grant;
mod keys;
mod machine;
mod operator;
mod overview;
mod progress;
mod signed;
mod sockets;
mod state;
mod stats;
mod steer;
mod terminal;
mod workers;

use std::sync::Arc;

use berth_node::daemon::Daemon;
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::entrances::Entrances;

type Shared = axum::extract::State<Arc<Daemon>>;

const PUBLIC: [&str; 4] = ["/", "/node/info", "/openapi.json", "/sign-in"];

fn routes() -> OpenApiRouter<Arc<Daemon>> {
    let all = [
        routes!(machine::address),
        routes!(machine::info),
        routes!(document),
        routes!(state::info),
        routes!(state::definition, state::define),
        routes!(state::results),
        routes!(state::endpoints),
        routes!(steer::ops),
        routes!(steer::op),
        routes!(steer::current_group),
        routes!(steer::group),
        routes!(steer::stop_op),
        routes!(steer::restart_op),
        routes!(steer::stop_group),
        routes!(steer::restart_group),
        routes!(steer::move_to_group),
        routes!(steer::stop_job),
        routes!(stats::samples),
        routes!(stats::stream),
        routes!(keys::authorize),
        routes!(keys::list, keys::revoke),
        routes!(operator::list, operator::submit),
        routes!(operator::show),
        routes!(operator::logs),
        routes!(operator::stop),
        routes!(operator::drain),
        routes!(operator::metrics),
        routes!(progress::show),
        routes!(overview::status),
        routes!(overview::usage),
        routes!(overview::last_report, overview::new_report),
        routes!(overview::validate),
        routes!(overview::plugins),
        routes!(overview::cache),
        routes!(overview::prune),
        routes!(workers::list),
        routes!(workers::touch),
        routes!(dashboard::new_link),
        routes!(dashboard::sign_in),
    ];
    all.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::routes)
}

/// This document
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, body = Object)))]
async fn document() -> axum::Json<Value> {
    axum::Json(openapi())
}

/// Made from the routes. What all have in common is added here.
pub fn openapi() -> Value {
    let mut document = json!(routes().into_openapi());
    let paths = document.get_mut("paths").and_then(Value::as_object_mut).into_iter().flatten();
    for (path, item) in paths.filter_map(|(path, item)| Some((path, item.as_object_mut()?))) {
        let security = match path.as_str() {
            _ if PUBLIC.contains(&path.as_str()) => json!([]),
            _ if path.starts_with("/job/") => json!([{"owner": []}, {"operator": []}]),
            _ => json!([{"operator": []}]),
        };
        for (method, operation) in item.iter_mut().filter_map(|(method, it)| Some((method, it.as_object_mut()?))) {
            operation.insert("security".into(), security.clone());
            operation.insert(
                "operationId".into(),
                format!("{method}{}", path.replace(['{', '}'], "").replace('/', "-")).into(),
            );
            let mistake = json!({"description": "The client's mistake, as a sentence or as `{error}`"});
            operation.get_mut("responses").and_then(Value::as_object_mut).map(|all| all.insert("4XX".into(), mistake));
        }
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        item.insert("parameters".into(), names.map(parameter).collect());
    }
    let form = "MESSAGE:SIGNATURE[:TIME], where MESSAGE is the job's id or `JOB UNIX-MS`";
    let owner = json!({"type": "apiKey", "in": "header", "name": "authorization", "description": form});
    let schemes = json!({"operator": {"type": "http", "scheme": "bearer"}, "owner": owner});
    document
        .get_mut("components")
        .and_then(Value::as_object_mut)
        .map(|all| all.insert("securitySchemes".into(), schemes));
    let info = json!({"title": "Berth node API", "version": env!("CARGO_PKG_VERSION")});
    document.as_object_mut().map(|all| all.insert("info".into(), info));
    document
}
