//! Fetches what the queue's next jobs want while this node is too busy to take them.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_fleet::{Envelope, Fleet};

use super::source::FleetSource;
use super::upcoming::UpcomingJob;
use super::{report, requests};
use crate::error::Result;
use crate::source::NodeSnapshot;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a job must have been next. By then any free node has taken it.
const MIN_TIME_IN_QUEUE: Duration = Duration::from_millis(1500);
/// A node that has found nothing to wait for within this time takes whatever comes, and so need not look ahead.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// How many classes' next jobs are looked at.
const MAX_CLASSES: usize = 2;
/// How many of the jobs that have been next are remembered.
const MAX_REMEMBERED: usize = 16;

/// A job that has been seen to be next.
struct Sighting {
    job: String,
    since: Instant,
    is_dealt_with: bool,
}

/// Whether a job has been stopped or has ended, so that nobody needs its files.
async fn is_over(fleet: &Fleet, job: &str) -> bool {
    let record = fleet.record(job).await.ok().flatten();
    record.is_some_and(|record| record.stop.is_some() || record.flow.outcome.is_some())
}

impl FleetSource {
    pub(super) async fn keep_fetching_ahead(&self, snapshot: &(dyn Fn() -> NodeSnapshot + Sync)) -> Infallible {
        let mut sightings = VecDeque::new();
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let snapshot = snapshot();
            let is_idle = self.idle_at.lock().is_some_and(|time| time.elapsed() < IDLE_TIME);
            if !is_idle && !snapshot.manager.is_draining() {
                // The work loop tells of a server that cannot be used.
                self.look_ahead(&snapshot, &mut sightings).await.ok();
            }
        }
    }

    async fn look_ahead(&self, snapshot: &NodeSnapshot, sightings: &mut VecDeque<Sighting>) -> Result<()> {
        let fleet = self.fleet().await?;
        let mut classes = Vec::new();
        for busy in fleet.busy_classes().await? {
            if classes.len() < MAX_CLASSES
                && busy.has_unclaimed
                && requests::unmet_need(&busy.class, snapshot).is_none()
                && snapshot.manager.check_needs(&busy.class.wants.needs()).await.is_ok()
            {
                classes.push(busy);
            }
        }
        for busy in classes {
            let Some(next) = self.upcoming.next_of(fleet, &busy, &snapshot.node).await? else { continue };
            match sightings.iter_mut().find(|seen| seen.job == next.envelope.id) {
                Some(seen) if seen.is_dealt_with || seen.since.elapsed() < MIN_TIME_IN_QUEUE => {}
                Some(seen) => {
                    fetch_ahead(fleet, &next, snapshot).await?;
                    seen.is_dealt_with = true;
                }
                None => {
                    sightings.truncate(MAX_REMEMBERED);
                    sightings.push_front(Sighting {
                        job: next.envelope.id.clone(),
                        since: Instant::now(),
                        is_dealt_with: false,
                    });
                }
            }
        }
        Ok(())
    }
}

/// Fetches what the node lacks of a job that its rules allow. That goes on if another node takes the job, since that
/// one may be taking the files from here.
async fn fetch_ahead(
    fleet: &Fleet,
    next: &Arc<UpcomingJob>,
    NodeSnapshot { node, manager, .. }: &NodeSnapshot,
) -> Result<()> {
    let Envelope { id, order, definition, secrets, .. } = &next.envelope;
    if next.wanted.lack_on(node).await?.is_none() || is_over(fleet, id).await {
        return Ok(());
    }
    let Ok(request) = report::request_of(id, id, order, definition, secrets, node).await else { return Ok(()) };
    if !manager.allows_fetching(&request, &next.wanted).await || !fleet.may_fetch_ahead(id).await? {
        return Ok(());
    }
    tracing::info!(task = id, "fetching ahead");
    let is_operators = order.terms.owner.as_ref().is_none_or(|owner| *owner == node.key.address());
    let is_wanted_no_more = async {
        while !manager.is_draining() && !is_over(fleet, id).await {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    };
    tokio::select! {
        () = next.wanted.fetch_ahead(node, is_operators) => {}
        () = is_wanted_no_more => {}
    }
    Ok(())
}
