//! Watches the disks and the machine while jobs run, and stops a job that would take them from the others.
//!
//! Each process measures all of the node's jobs and stops only its own, so processes need not talk to each other.

mod disk;
pub(crate) mod footprint;
mod machine;
mod old_logs;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Result;
use crate::roster::Roster;

/// How often the checks run, since no event tells of a disk or of memory filling up.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The least pause after a check, as a multiple of the time that it took, so that a slow one cannot keep a core busy.
const POLL_COST_FACTOR: u32 = 4;
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How long jobs must have run before the engine is asked where its data lies. Asking costs as much as a short job.
const TIME_BEFORE_ASKING_ENGINE: Duration = Duration::from_secs(1);

/// Starts the checks. Each has a task of its own, so that a slow one holds up neither the others nor any job.
pub(crate) fn spawn(roster: &Arc<Roster>) {
    tokio::spawn(repeat(roster.clone(), "the disks' free space", |roster, busy_for| {
        disk::guard_floors(roster, busy_for > TIME_BEFORE_ASKING_ENGINE)
    }));
    tokio::spawn(repeat(roster.clone(), "what jobs write", |roster, _| disk::enforce_limits(roster)));
    tokio::spawn(repeat(roster.clone(), "the machine's memory", |roster, _| machine::guard_reserve(roster)));
}

/// Runs `check` whenever jobs run, and tells it how long ago the first one started.
async fn repeat<F: Future<Output = Result<()>>>(
    roster: Arc<Roster>,
    subject: &str,
    check: impl Fn(Arc<Roster>, Duration) -> F,
) {
    let mut first_start = None;
    let mut pause = POLL_INTERVAL;
    loop {
        roster.until(|| !roster.running().is_empty()).await;
        let first_start = *first_start.get_or_insert_with(Instant::now);
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        let checked = check(roster.clone(), first_start.elapsed()).await;
        pause = (began.elapsed() * POLL_COST_FACTOR).clamp(POLL_INTERVAL, MAX_POLL_INTERVAL);
        if let Err(cause) = checked {
            tracing::warn!("cannot check {subject}: {cause}");
            pause = pause.max(POLL_INTERVAL * 8);
        }
    }
}
