//! All that there is to see of a job but its logs, in one document.

use axum::Json;
use axum::extract::State;
use berth_client::replies::{JobProgress, OpDetail, OpTransfer};
use berth_job::definition::Definition;
use berth_job::plan::Plan;
use berth_job::state::OpState;
use berth_job::units::now_ms;
use berth_manager::JobManager;
use berth_store::{Home, Recovery};

use crate::Shared;
use crate::auth::{Member, Owned};
use crate::error::{ApiError, ApiResult};

/// The most bytes of results in one reply. The dashboard polls this route, so the rest is left to `/jobs/{job}`.
const MAX_RESULTS_BYTES: u64 = 4 << 20;

fn load_results(home: &Home, job: &str, ops: &mut [OpState]) -> ApiResult<()> {
    let mut room = MAX_RESULTS_BYTES;
    for (position, op) in ops.iter_mut().enumerate() {
        match room.checked_sub(home.results_bytes(job, position)) {
            Some(rest) => {
                room = rest;
                op.results = home.read_results(job, position, op)?;
            }
            None => {
                op.warnings.push(format!("its results are too large to show here; `berth jobs {job} --json` has them"))
            }
        }
    }
    Ok(())
}

fn describe(manager: &JobManager, job: &str, is_for_admin: bool) -> ApiResult<JobProgress> {
    let node = manager.node();
    let active = manager.active(job);
    let record = node.store.job(job)?.ok_or_else(|| ApiError::not_found("this node has no such job"))?;
    let facts = record.facts();
    let recovery = record.recovery;
    let (flow, mut ops) = node.store.effective_state(record)?;
    load_results(&node.home, job, &mut ops)?;
    let definition = manager.definition(job)?.map(|document| Definition::read(&document).0).unwrap_or_default();
    let (plan, _) = Plan::new(&definition);
    let run = active.as_ref().and_then(|active| active.runner_now());
    let operations = run.filter(|_| flow.end_time.is_none()).map(|run| run.operations());
    let ids = Vec::from_iter(ops.iter().map(|op| op.operation_id.clone()));
    let id_of = |op: usize| ids.get(op).cloned();
    let timeline = node.home.timeline(&flow, &ops);
    let detail = |(position, state): (usize, OpState)| OpDetail {
        type_name: definition.ops.get(position).and_then(|op| op.type_name.clone()),
        depends_on: plan
            .ops
            .get(position)
            .into_iter()
            .flat_map(|op| &op.depends_on)
            .filter_map(|&op| id_of(op))
            .collect(),
        progress: operations.as_ref().and_then(|operations| operations.all.get(&state.operation_id)).copied(),
        state,
    };
    let transfers = active.iter().flat_map(|active| active.transfers());
    Ok(JobProgress {
        facts,
        is_daemons: recovery == Recovery::Resume,
        now: now_ms(),
        ops: ops.into_iter().enumerate().map(detail).collect(),
        current_group: operations.and_then(|operations| operations.current_group),
        endpoints: flow.endpoints().collect(),
        transfers: transfers.map(|(op, transfer)| OpTransfer { transfer, op: op.and_then(id_of) }).collect(),
        timeline,
        payment: node.store.payment_of(job)?,
        flow: if is_for_admin { flow } else { flow.for_owner() },
    })
}

/// A job's ops with their dependencies, its endpoints, its downloads and where its time went
#[utoipa::path(get, path = "/jobs/{job}/progress", responses((status = 200, body = JobProgress)))]
pub(crate) async fn show(
    State(manager): Shared,
    Member(caller): Member,
    Owned { job, .. }: Owned,
) -> ApiResult<Json<JobProgress>> {
    tokio::task::spawn_blocking(move || describe(&manager, &job, caller.is_admin()))
        .await
        .map_err(ApiError::internal)?
        .map(Json)
}
