//! The jobs that are next in the queue, as this node sees them before it takes one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_fleet::{BusyClass, Envelope, Fleet};
use berth_runner::{Node, Wanted, check_stored};
use parking_lot::Mutex;

use super::report::secrets_of;
use crate::error::Result;

/// How long a job is taken to be next without reading it again. A server that has lost its store counts from 1 again.
const MEMORY: Duration = Duration::from_secs(10);

pub(super) struct UpcomingJob {
    pub envelope: Envelope,
    pub wanted: Wanted,
}

/// What was next in one class.
struct Seen {
    last_taken: u64,
    at: Instant,
    job: Option<Arc<UpcomingJob>>,
}

/// The next job of each class, by the class's name. Reading one takes calls to plugins, so it is remembered.
#[derive(Default)]
pub(super) struct Upcoming(Mutex<HashMap<String, Seen>>);

async fn read(fleet: &Fleet, busy: &BusyClass, node: &Node) -> Result<Option<UpcomingJob>> {
    let Some(envelope) = fleet.next_of(busy).await? else { return Ok(None) };
    let Envelope { id, order, definition, secrets, .. } = &envelope;
    let job = check_stored(definition, &node.plugins).await.ok();
    let Some((job, secrets)) = job.zip(secrets_of(id, order, definition, secrets, node).ok()) else { return Ok(None) };
    Ok(Some(UpcomingJob { wanted: job.wanted(&secrets, &node.plugins).await, envelope }))
}

impl Upcoming {
    /// The class's next job. `None` if it has none, or if this node could not run that.
    pub async fn next_of(&self, fleet: &Fleet, busy: &BusyClass, node: &Node) -> Result<Option<Arc<UpcomingJob>>> {
        if !busy.has_unclaimed {
            return Ok(None);
        }
        {
            let mut all = self.0.lock();
            all.retain(|_, seen| seen.at.elapsed() < MEMORY);
            if let Some(seen) = all.get(&busy.name).filter(|seen| seen.last_taken == busy.last_taken) {
                return Ok(seen.job.clone());
            }
        }
        let job = read(fleet, busy, node).await?.map(Arc::new);
        self.0
            .lock()
            .insert(busy.name.clone(), Seen { last_taken: busy.last_taken, at: Instant::now(), job: job.clone() });
        Ok(job)
    }
}
