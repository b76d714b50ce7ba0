//! Brings one service a step closer to its wish.

use std::time::Duration;

use berth_job::units::now_ms;
use berth_store::random_job_id;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::plan::{Demand, Known, Phase, Plan};
use crate::priority::Claim;
use crate::replica::Replica;
use crate::replies::ReplicaFailure;
use crate::service::{Context, Service};

/// A request may be held for this long, or for its revision's start timeout if that is longer.
const MIN_HOLD_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the requests of a service that is removed get to end.
const REMOVAL_GRACE: Duration = Duration::from_secs(30);
/// The pause after a failure to store a wish or to open a port.
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How far a drain of the node has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Drain {
    None,
    /// No replica starts, and those that run go on.
    Begun,
    /// Replicas are all that the drain still waits for.
    AtItsEnd,
}

impl Service {
    /// Takes in what the replicas' tasks have observed. Gives whether the revision that serves, or the one on trial,
    /// has changed.
    pub fn observe(&mut self, context: &Context, drain: Drain) -> bool {
        let before = (self.wish().current, self.wish().on_trial());
        let mut replicas = std::mem::take(&mut self.replicas);
        for replica in &mut replicas {
            self.observe_replica(replica, drain);
        }
        replicas.iter().filter(|replica| replica.seen.is_gone).for_each(|replica| self.pool.remove(&replica.job));
        replicas.retain(|replica| !replica.seen.is_gone);
        self.replicas = replicas;

        let on_trial = self.wish().on_trial();
        let has_passed = |it: &Replica| Some(it.revision) == on_trial && it.is_live() && it.seen.phase == Phase::Ready;
        if self.replicas.iter().any(has_passed) {
            tracing::info!(service = self.name(), revision = on_trial, "a revision is healthy, and serves from now on");
            self.record.wish.promote();
            self.is_unsaved = true;
            self.is_awake = true;
            self.backoff = Backoff::default();
            self.last_failure = None;
            self.lost_places = 0;
            self.pool.touch();
        }
        if self.is_unsaved {
            let saved = context.save(&self.record, None);
            self.is_unsaved = saved.inspect_err(|cause| tracing::error!(service = self.name(), "{cause}")).is_err();
        }
        before != (self.wish().current, self.wish().on_trial())
    }

    fn observe_replica(&mut self, replica: &mut Replica, drain: Drain) {
        let was_ready = replica.seen.first_ready.is_some();
        replica.look();
        if !was_ready && replica.seen.first_ready.is_some() {
            self.pool.touch();
        }
        if let Some(artifacts) = replica.seen.artifacts.take()
            && let Some(revision) = self.record.wish.revision_mut(replica.revision)
            && revision.artifacts != artifacts
        {
            revision.artifacts = artifacts;
            self.is_unsaved = true;
        }
        let Some(reason) = replica.seen.failure.clone().filter(|_| replica.is_live()) else { return };
        replica.stop.cancel();
        // A drain's deadline stops replicas, and a reboot ends them. Neither says anything about their revision.
        let is_blameless = drain != Drain::None || (replica.is_adopted && replica.seen.first_ready.is_none());
        tracing::warn!(service = self.name(), job = replica.job, reason, "a replica has failed");
        if Some(replica.revision) == self.wish().on_trial() && !is_blameless {
            self.record.wish.end_rollout(reason, Some(replica.job.clone()));
            self.is_unsaved = true;
        } else if Some(replica.revision) == self.wish().current {
            if !is_blameless {
                let healthy_for = replica.seen.first_ready.map(|(since, _)| since.elapsed());
                self.backoff.count_failure(healthy_for, Instant::now());
            }
            self.lost_places += usize::from(replica.seen.phase.is_admitted() && !self.may_sleep());
            self.last_failure = Some(ReplicaFailure { job: replica.job.clone(), reason, at: now_ms() });
        }
    }

    /// Submits, opens, closes and stops replicas. Gives when to do that again, unless something happens before.
    pub fn reconcile(&mut self, context: &Context, drain: Drain) -> Option<Instant> {
        let now = Instant::now();
        if self.record.is_removed {
            self.removed_at.get_or_insert(now);
        }
        self.listen(context);
        let sleeps_at = self.wake_or_sleep(now, drain);
        self.assign_roles(context, now, drain);
        self.keep_places_in_line(context);
        self.report_stragglers(context);
        self.hold_or_refuse(now, drain);
        let on_trial = self.wish().on_trial();
        let takes_requests = |it: &Replica| it.is_wanted() && Some(it.revision) != on_trial;
        self.pool.open_only(|job| self.replicas.iter().any(|replica| replica.job == job && takes_requests(replica)));
        let cuts_at = self.removed_at.map(|since| since + REMOVAL_GRACE);
        self.stop_the_unwanted(cuts_at.is_some_and(|time| time <= now));
        let retry = (self.is_unsaved || self.port_error.is_some()).then(|| now + RETRY_INTERVAL);
        [sleeps_at, cuts_at, retry, self.backoff.pause_end(now)].into_iter().flatten().filter(|time| *time > now).min()
    }

    /// Decides whether the service is awake, and gives the earliest time at which it may fall asleep.
    fn wake_or_sleep(&mut self, now: Instant, drain: Drain) -> Option<Instant> {
        let Some(idle) = self.wish().settings.idle else {
            self.is_awake = true;
            return None;
        };
        let load = self.pool.load();
        let current = self.wish().current;
        if load.held > 0 && !self.is_awake && current.is_some() && drain == Drain::None {
            self.is_awake = true;
            // A replica that has yet to be told to stop is simply opened again.
            if !self.replicas.iter().any(|replica| replica.is_running() && Some(replica.revision) == current) {
                tracing::info!(service = self.name(), "waking");
                self.wakes += 1;
            }
        }
        let is_on_its_way = |it: &Replica| {
            it.is_live() && Some(it.revision) == current && matches!(it.seen.phase, Phase::Fetching | Phase::Starting)
        };
        let sleeps_at = if load.is_idle() { load.last_used } else { now } + idle;
        if self.is_awake && sleeps_at <= now && !self.replicas.iter().any(is_on_its_way) {
            tracing::info!(service = self.name(), "going to sleep");
            self.is_awake = false;
        }
        self.is_awake.then_some(sleeps_at)
    }

    fn assign_roles(&mut self, context: &Context, now: Instant, drain: Drain) {
        let wish = self.wish();
        let is_over = self.record.is_removed || drain == Drain::AtItsEnd;
        let demand = Demand {
            current: wish.current,
            on_trial: wish.on_trial().filter(|_| !is_over),
            count: if self.is_awake && !is_over { wish.settings.replicas as usize } else { 0 },
            may_sleep: self.may_sleep(),
            may_submit: self.backoff.pause_end(now).is_none(),
        };
        let mut live = Vec::from_iter(self.replicas.iter_mut().filter(|replica| replica.is_live()));
        let Plan { roles, new } = Plan::new(demand, &Vec::from_iter(live.iter().map(|replica| replica.known())));
        for (replica, role) in live.iter_mut().zip(roles) {
            replica.role = role.filter(|_| drain == Drain::None || replica.seen.phase.is_admitted());
        }
        if demand.may_submit {
            self.lost_places = self.lost_places.min(new.len());
        }
        for (revision, role) in new.into_iter().filter(|_| drain == Drain::None) {
            match random_job_id() {
                Ok(job) => {
                    let is_successor = self.lost_places > 0 && Some(revision) == demand.current;
                    self.lost_places -= usize::from(is_successor);
                    let claim = if is_successor { Claim::Successor } else { Claim::None };
                    let known = Known { revision, phase: Phase::Fetching };
                    let replica = Replica::new(job.to_string(), known, claim.priority(Some(role), false));
                    self.add_replica(context, Replica { role: Some(role), ..replica }, None);
                }
                Err(cause) => {
                    tracing::error!(service = self.name(), "cannot submit a replica: {cause}");
                    self.backoff.count_failure(None, now);
                }
            }
        }
    }

    /// Gives each waiting replica's job the priority that it should have now.
    fn keep_places_in_line(&mut self, context: &Context) {
        let queue_turns = context.jobs.queue_turns();
        if self.replicas.iter().any(Replica::is_running) {
            self.queue_turns = queue_turns;
        }
        let has_next_turn = self.pool.load().held > 0 && queue_turns > self.queue_turns;
        for replica in self.replicas.iter_mut().filter(|it| it.is_live() && it.seen.phase == Phase::Waiting) {
            let priority = replica.claim.priority(replica.role, has_next_turn);
            if priority != replica.priority {
                match context.jobs.set_priority(&replica.job, priority) {
                    Ok(()) => replica.priority = priority,
                    Err(cause) => tracing::warn!(job = replica.job, "cannot move a replica in the line: {cause}"),
                }
            }
        }
    }

    /// Tells the scheduler which replicas cannot make way, so that it keeps no GPU free in the hope that they will.
    fn report_stragglers(&mut self, context: &Context) {
        for replica in &mut self.replicas {
            let has_stragglers = self.pool.load_of(&replica.job).stragglers > 0;
            if has_stragglers != replica.has_stragglers
                && context.store.set_has_stragglers(&replica.job, has_stragglers).is_ok()
            {
                replica.has_stragglers = has_stragglers;
            }
        }
    }

    /// Tells the ingress what to do with a request that finds no replica.
    fn hold_or_refuse(&self, now: Instant, drain: Drain) {
        let wish = self.wish();
        let has_prospect = self.replicas.iter().any(Replica::is_live);
        let refusal = match () {
            () if self.record.is_removed => Some("this service has been removed"),
            () if drain != Drain::None && !self.replicas.iter().any(Replica::is_wanted) => {
                Some("the node is shutting down")
            }
            () if wish.settings.replicas == 0 => {
                Some("this service is scaled to no replica; see `berth service scale`")
            }
            () if wish.shown_revision().is_none() || (self.backoff.is_hopeless(now) && !has_prospect) => {
                Some("this service fails to start; `berth service show` says why")
            }
            () => None,
        };
        let start_timeout = wish.revisions_in_use().map(|revision| revision.start_timeout).max();
        self.pool.set_holding(refusal, start_timeout.unwrap_or_default().max(MIN_HOLD_TIMEOUT));
    }

    /// Stops each replica that is closed for good, once it has no request in flight or `may_cut` them.
    fn stop_the_unwanted(&mut self, may_cut: bool) {
        let mut has_made_way = false;
        for replica in self.replicas.iter().filter(|replica| replica.is_live() && !replica.is_wanted()) {
            if may_cut || self.pool.load_of(&replica.job).in_flight == 0 {
                replica.stop.cancel();
                let is_for_update = replica.yielding.map(|yielding| yielding.is_for_update);
                has_made_way |= is_for_update == Some(false);
                self.lost_places +=
                    usize::from(is_for_update == Some(true) && Some(replica.revision) == self.record.wish.current);
                if replica.seen.phase == Phase::Ready && Some(replica.revision) == self.record.wish.current {
                    self.backoff = Backoff::default();
                }
            }
        }
        if self.replicas.iter().any(|replica| !replica.is_live() && replica.seen.phase.is_admitted()) {
            let heirs = self.replicas.iter_mut().filter(|replica| replica.claim == Claim::Heir);
            heirs.for_each(|heir| heir.claim = Claim::CommittedHeir);
        }
        let on_trial = self.wish().on_trial();
        if has_made_way && !self.replicas.iter().any(|it| it.is_running() && Some(it.revision) != on_trial) {
            tracing::info!(service = self.name(), "going to sleep, to make way");
            self.is_awake = false;
        }
    }
}
