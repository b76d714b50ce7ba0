//! All that there is to see of a job but its logs, in one document.

use axum::Json;
use axum::extract::State;
use berth_job::definition::Definition;
use berth_job::plan::Plan;
use berth_job::state::OpState;
use berth_job::units::now_ms;
use berth_node::daemon::Daemon;
use serde_json::{Value, json};

use super::Shared;
use super::auth::{Operator, Owned};
use super::failure::{Answer, Failure};
use super::overview::with;

fn describe(daemon: &Daemon, job: &str) -> Answer<Value> {
    let (node, live) = (daemon.node(), daemon.live(job));
    let record = node.store.job(job)?.ok_or_else(|| Failure::not_found("this node has no such job"))?;
    let (source, is_daemons) = (record.source.clone(), record.is_daemons);
    let (flow, ops) = berth_node::as_it_is(&node.home, &node.store, record)?;
    let definition = daemon.definition(job)?.map(|document| Definition::read(&document).0).unwrap_or_default();
    let (plan, run) = (Plan::new(&definition).0, live.as_ref().and_then(|live| live.runner_now()));
    let operations = run.filter(|_| flow.end_time.is_none()).map(|run| run.operations());
    let id_of = |op: usize| ops.get(op).map(|op| &op.operation_id);
    let op = |(index, op): (usize, &OpState)| {
        let depends_on = plan.ops.get(index).into_iter().flat_map(|it| &it.depends_on).map(|&it| json!(id_of(it)));
        let progress = operations.as_ref().and_then(|it| it.all.get(&op.operation_id));
        let type_name = definition.ops.get(index).map(|op| &op.type_name);
        with(
            json!(op),
            [("type", json!(type_name)), ("dependsOn", depends_on.collect()), ("progress", json!(progress))],
        )
    };
    let transfers = live.iter().flat_map(|live| live.transfers());
    let more = [
        ("source", source.into()),
        ("owner", json!(node.store.order(job)?.map(|order| order.owner))),
        ("isDaemons", is_daemons.into()),
        ("now", now_ms().into()),
        ("currentGroup", json!(operations.as_ref().map(|it| &it.current_group))),
        ("ops", ops.iter().enumerate().map(op).collect()),
        ("endpoints", flow.endpoints().map(|it| json!(it)).collect()),
        ("transfers", transfers.map(|(op, it)| with(json!(it), [("op", json!(op.and_then(id_of)))])).collect()),
        ("timeline", json!(node.home.timeline(&flow, &ops))),
    ];
    Ok(with(json!(flow), more))
}

/// A job's ops with their dependencies, its endpoints, its downloads and where its time went
#[utoipa::path(get, path = "/jobs/{job}/progress", responses((status = 200, body = Object)))]
pub(super) async fn show(State(daemon): Shared, _: Operator, Owned { job, .. }: Owned) -> Answer {
    tokio::task::spawn_blocking(move || describe(&daemon, &job)).await.map_err(Failure::internal)?.map(Json)
}
