//! What the operator can ask of the node as a whole.

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use berth_job::document::MOST_BYTES;
use berth_job::units::now_ms;
use berth_node::daemon::Daemon;
use berth_node::doctor::{Check, Pull, Scope};
use berth_node::plugins::Report;
use berth_node::{Purpose, Verdict};
use berth_store::Stage;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;
use utoipa::IntoParams;

use super::Shared;
use super::auth::Operator;
use super::failure::{Answer, Failure, read_body};

/// The doctor's last report, with its time.
static LAST_REPORT: Mutex<Option<(i64, Value)>> = Mutex::const_new(None);

/// `value`, which is an object, with more fields.
pub(super) fn with<const N: usize>(mut value: Value, more: [(&str, Value); N]) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.extend(more.map(|(key, it)| (key.into(), it)));
    }
    value
}

/// The engine, the queue and the slots
#[utoipa::path(get, path = "/node/status", responses((status = 200, body = Object)))]
pub(super) async fn status(State(daemon): Shared, _: Operator) -> Answer {
    let node = daemon.node();
    // In this order, a job that moves on meanwhile is counted at least once.
    let (queued, running) = (node.store.count_orders(Stage::Queued)?, daemon.running().len());
    let last_work = node.store.last_order_end()?.unwrap_or(0).max(daemon.started_at);
    let idle = if queued == 0 && running == 0 { now_ms().saturating_sub(last_work).max(0) } else { 0 };
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"), "address": node.key.address(), "startedAt": daemon.started_at,
        "engine": {"kind": node.engine.kind().to_string(), "address": node.engine.address().to_string()},
        "draining": daemon.draining.is_cancelled(), "slots": node.config.serve.slots,
        "running": running, "queued": queued, "idleMs": idle,
    })))
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Since {
    /// Unix milliseconds
    since: Option<i64>,
}

/// The machine's CPU, memory and GPUs, every 5 seconds of the last hour
#[utoipa::path(get, path = "/node/usage", params(Since), responses((status = 200, body = Vec<Object>)))]
pub(super) async fn usage(State(daemon): Shared, _: Operator, Query(asked): Query<Since>) -> Json<Value> {
    Json(json!(daemon.usage_since(asked.since.unwrap_or(0))))
}

/// A task of its own, so that a client that hangs up leaves no container half made.
async fn report_since(daemon: &Daemon, time: i64) -> Answer {
    let node = daemon.node();
    let examine = async move {
        let mut last = LAST_REPORT.lock().await;
        if let Some((_, report)) = last.as_ref().filter(|(made, _)| *made >= time) {
            return report.clone();
        }
        let report = node.examine(Scope::Everything(Pull::Nothing), &TaskTracker::new()).await;
        let titled = |check: &Check| with(json!(check), [("title", check.title().into())]);
        let (now, checks) = (now_ms(), Value::from_iter(report.checks.iter().map(titled)));
        last.insert((now, json!({"checkedAt": now, "fitness": report.fitness(), "checks": checks}))).1.clone()
    };
    tokio::spawn(examine).await.map(Json).map_err(Failure::internal)
}

/// The doctor's last report
#[utoipa::path(get, path = "/node/doctor", responses((status = 200, body = Object)))]
pub(super) async fn last_report(State(daemon): Shared, _: Operator) -> Answer {
    report_since(&daemon, 0).await
}

/// Run the doctor's checks, but for the image pull
#[utoipa::path(post, path = "/node/doctor", responses((status = 200, body = Object)))]
pub(super) async fn new_report(State(daemon): Shared, _: Operator) -> Answer {
    report_since(&daemon, now_ms()).await
}

/// Check a job, given as JSON or YAML, without queueing it
#[utoipa::path(post, path = "/validate", request_body = Object, responses((status = 200, body = Object)))]
pub(super) async fn validate(State(daemon): Shared, _: Operator, body: Body) -> Answer<Json<Verdict>> {
    let definition = read_body(body, MOST_BYTES).await?;
    Ok(Json(Verdict::on("the job", &definition, &daemon.node().stock.plugins, Purpose::Queue).await.1))
}

/// The plugins, with their grants and their calls since the daemon started
#[utoipa::path(get, path = "/plugins", responses((status = 200, body = Vec<Object>)))]
pub(super) async fn plugins(State(daemon): Shared, _: Operator) -> Json<Value> {
    let node = daemon.node();
    let (reports, counts) = (Report::of_all(&node.stock.plugins).await, node.stock.plugins.sandbox.counts());
    let counted = |report: Report| {
        let counts = counts.get(&report.name).copied().unwrap_or_default();
        with(json!(report), [("calls", counts.calls.into()), ("traps", counts.traps.into())])
    };
    Json(reports.into_iter().map(counted).collect())
}

/// The cached resources, and the pulled images that no job uses
#[utoipa::path(get, path = "/cache", responses((status = 200, body = Object)))]
pub(super) async fn cache(State(daemon): Shared, _: Operator) -> Answer {
    let node = daemon.node();
    let images = node.stock.idle_images(&node.engine, true).await?.into_iter();
    let images = images.map(|(it, bytes)| json!({"name": it.reference, "bytes": bytes, "lastUsed": it.used_at}));
    Ok(Json(json!({"resources": node.stock.list()?, "images": Value::from_iter(images)})))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Pruning {
    /// Only say what would go
    dry_run: Option<bool>,
}

/// Remove all that Berth fetched or made and nothing uses
#[utoipa::path(post, path = "/cache/prune", params(Pruning), responses((status = 200, body = Object)))]
pub(super) async fn prune(State(daemon): Shared, _: Operator, Query(asked): Query<Pruning>) -> Answer {
    let pruning = tokio::spawn(async move { daemon.node().prune(asked.dry_run == Some(true)).await });
    Ok(Json(json!(pruning.await.map_err(Failure::internal)??)))
}
