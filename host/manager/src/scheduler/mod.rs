//! Starts jobs in their order, as slots, GPUs, CPUs, memory and disk come free.
//!
//! Each process that shares the node's folder goes through the same line, and starts only its own jobs.

mod pass;
mod plan;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use self::pass::could_start;
use self::pass::{Next, Pass};
use crate::roster::Roster;

/// What another process frees wakes nobody, so the line is looked at this often while a job waits.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A long line is looked at less often, so that looking takes no more than this part of a core.
const POLL_COST_FACTOR: u32 = 20;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

/// Never ends.
pub(crate) async fn run(roster: Arc<Roster>) {
    let mut changes = roster.changed.subscribe();
    loop {
        changes.mark_unchanged();
        let began = Instant::now();
        let pause = match Pass::run(&roster).await {
            Ok(Next::Now) => continue,
            Ok(Next::Soon) => POLL_INTERVAL.max(began.elapsed() * POLL_COST_FACTOR).min(PAUSE_AFTER_ERROR),
            Ok(Next::OnChange) => Duration::MAX,
            Err(cause) => {
                // Only a daemon has a queue in which a job can sit out such trouble.
                for job in roster.all().iter().filter(|job| job.is_in_line() && !roster.is_daemon()) {
                    job.control.fail(berth_job::state::EarlyEnd::Quit, format!("cannot start the job: {cause}"));
                }
                tracing::error!("cannot start a job: {cause}");
                PAUSE_AFTER_ERROR
            }
        };
        tokio::time::timeout(pause, changes.changed()).await.ok();
    }
}
