//! `berth stop`.

use std::time::{Duration, Instant};

use berth_api::call_daemon;
use berth_job::state::{EarlyEnd, FlowState, Outcome};
use berth_node::stop_pipe;
use berth_store::Home;
use serde_json::json;

use super::jobs::{find, is_active, open};
use super::logs::FOLLOW_INTERVAL;
use super::serve::accepted;
use crate::args::{Global, Stop};
use crate::display::report;
use crate::exit::{Exit, Refusal};
use crate::setup;

/// A job is listed a moment before it has its pipe.
const MOST_TRIES: usize = 20;
/// How often to make sure, while the job ends, that there is room to record that.
const DISK_INTERVAL: Duration = Duration::from_secs(1);

async fn tell_process(home: &Home, job: &str, kill: bool) -> Result<(), Refusal> {
    for _ in 0..MOST_TRIES {
        if stop_pipe::tell(home, job, kill).await.is_ok() || !home.is_job_alive(job) {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
    Err(Refusal::new(format!("the process of job {job} does not listen"), "press Ctrl-C where `berth run` runs"))
}

pub async fn stop(global: &Global, options: &Stop) -> Result<Exit, Refusal> {
    let home = setup::home(global)?;
    let (store, record) = open(&home, &options.id)?;
    let job = &record.flow.id;
    home.draw_on_reserve();
    if !record.is_daemons {
        tell_process(&home, job, options.kill).await?;
    } else if let Some(reply) = call_daemon(&home, &format!("/jobs/{job}/stop?kill={}", options.kill), &[]).await? {
        accepted(reply)?;
    } else if record.flow.outcome.is_none() {
        store.end_order(job, EarlyEnd::Stopped)?;
        let message = format!("no daemon runs, so job {job} stops only when `berth serve` next starts");
        return Err(Refusal::new(message, "start it").into_failure());
    }
    let mut last_look = Instant::now();
    while is_active(&home, &store, job) {
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        if last_look.elapsed() < DISK_INTERVAL {
            continue;
        }
        last_look = Instant::now();
        // The daemon keeps a job until it has recorded its end, and that may be never.
        if !home.draw_on_reserve() && record.is_daemons {
            let text = format!("job {job} is stopping; the disk is full, so its end is recorded once there is room");
            return report(global.json, &json!({"id": job, "outcome": null}), &text).map(|()| Exit::Success);
        }
    }
    report_end(global, &record.flow, find(&home, job)?.0.outcome)
}

/// `before` is the job as it was when the stop was asked for.
pub fn report_end(global: &Global, before: &FlowState, outcome: Option<Outcome>) -> Result<Exit, Refusal> {
    let tense = if before.outcome.is_some() { "had" } else { "has" };
    let text = format!("job {} {tense} ended: {}", before.id, outcome.map_or("", Outcome::name));
    report(global.json, &json!({"id": before.id, "outcome": outcome}), &text).map(|()| Exit::Success)
}
