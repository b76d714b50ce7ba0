//! One pass over the line: it starts what may start, and records what the other jobs wait for.

mod rehearsal;

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use berth_job::history::HistoryKind;
use berth_job::state::{EarlyEnd, FlowState};
use berth_job::units::Size;
use berth_runner::{Events, GpuClaim, JobNeeds, MachineLimits, Node};
use berth_store::{Admission, AdmissionOutcome, GpuGrant, JobOrigin, LineEntry, Passing, Reservation, UserLimits};

pub(crate) use self::rehearsal::could_start;
use super::plan::{Decision, Plan, Shortage};
use super::user_limits::{Holdings, limit_in_the_way};
use crate::active::{ActiveJob, Stage};
use crate::driver::{self, Handover};
use crate::roster::Roster;
use crate::{Result, disks, health};

/// How many more of the queue's jobs than could start are looked at, so that those at its head say what they wait for.
pub(super) const LOOK_AHEAD: usize = 32;
/// The most queued or waiting jobs that download at one time.
const MAX_PREFETCHING: usize = 2;
const ENGINE_AWAY: &str = "the engine, which does not answer";

/// When the line should be looked at again.
pub(super) enum Next {
    Now,
    Soon,
    /// The jobs wait only for the engine, or for GPUs that are withdrawn or that other programs have. That may take days.
    Later,
    OnChange,
}

pub(super) struct Candidate {
    pub entry: LineEntry<JobNeeds>,
    pub needs: JobNeeds,
    gpus: Option<GpuClaim>,
    /// Whether the job is of the daemon's queue, whose slots limit it. A source limits its own jobs.
    needs_slot: bool,
    /// Whether this process is the one to start it.
    is_own: bool,
    /// The limits of the job's user. They bind only the daemon's queue and replicas.
    limits: UserLimits,
}

impl Candidate {
    fn place(&self) -> (Reverse<i32>, i64) {
        (Reverse(self.entry.priority), self.entry.sequence)
    }
}

#[derive(Clone)]
pub(super) struct Pass<'a> {
    roster: &'a Arc<Roster>,
    node: Arc<Node>,
    machine: MachineLimits,
    plan: Plan,
    /// The jobs that hold anything, as far as this pass knows.
    pub holders: BTreeSet<String>,
    held_processes: u64,
    /// The running jobs that started before an earlier one that waited.
    passers: BTreeMap<String, Passing>,
    /// The running jobs of the daemon's queue.
    in_slots: Vec<String>,
    /// The owner of each running job that a user's limits bind.
    owners: BTreeMap<String, Option<String>>,
    /// The sequence number of the last to be submitted of the jobs that have been found to wait.
    newest_waiter: Option<i64>,
    /// Whether one of those jobs keeps its place.
    has_waiter_in_place: bool,
    /// How many of those jobs are this process's.
    own_waiters: usize,
    /// How many of this process's jobs have been told to fetch ahead.
    prefetching: usize,
    /// What each job waits for, where that has changed.
    new_waits: Vec<(String, Option<String>)>,
}

/// The jobs that could start next, in their order. Of the daemon's queue it has the first `limit`.
pub(super) async fn read_line(roster: &Roster, node: &Node, limit: usize) -> Result<Vec<Candidate>> {
    let of_queue = node.store.line(true, limit)?.into_iter().map(|entry| (entry, true));
    let others = node.store.line(false, usize::MAX)?.into_iter().map(|entry| (entry, false));
    let mut limits_by_owner = BTreeMap::new();
    let mut line = Vec::new();
    for (mut entry, needs_slot) in of_queue.chain(others).collect::<Vec<(LineEntry<JobNeeds>, bool)>>() {
        if entry.waiting_for.as_deref() == Some(FlowState::AWAITS_ARTIFACTS) {
            continue;
        }
        let is_own = if needs_slot { roster.is_daemon() } else { roster.get(&entry.id).is_some() };
        // Another process's job counts once that process, if it lives, has found that the job waits.
        if is_own || (entry.waiting_for.is_some() && node.home.is_job_alive(&entry.id)) {
            let needs = entry.needs.take().unwrap_or_default();
            // A job whose GPUs have gone since it was submitted starts without, and fails with the cause.
            let gpus = node.gpus.claim(&needs.gpus).await.ok().flatten();
            let limits = match entry
                .owner
                .clone()
                .filter(|_| entry.origin.is_from_token_holder())
                .map(|owner| limits_by_owner.entry(owner))
            {
                None => UserLimits::default(),
                Some(Entry::Occupied(known)) => *known.get(),
                Some(Entry::Vacant(new)) => {
                    let limits = node.store.limits_of(new.key())?;
                    *new.insert(limits)
                }
            };
            line.push(Candidate { entry, needs, gpus, needs_slot, is_own, limits });
        }
    }
    line.sort_by_key(Candidate::place);
    Ok(line)
}

impl<'a> Pass<'a> {
    pub async fn run(roster: &'a Arc<Roster>) -> Result<Next> {
        let mut limit = LOOK_AHEAD.saturating_add(free_slots(roster, slot_holders(roster).len()));
        loop {
            let line = read_line(roster, &roster.node(), limit).await?;
            if !line.iter().any(|job| job.is_own) {
                return Ok(Next::OnChange);
            }
            if roster.is_daemon() && health::is_engine_away(roster) {
                let news =
                    line.iter().filter(|job| job.is_own && job.entry.waiting_for.as_deref() != Some(ENGINE_AWAY));
                save_waits(roster, &Vec::from_iter(news.map(|job| (job.entry.id.clone(), Some(ENGINE_AWAY.into())))))?;
                return Ok(Next::Later);
            }
            let mut pass = Self::new(roster, line.iter().any(|job| job.needs.capacity.disk > 0)).await?;
            for job in &line {
                if !pass.consider(job)? {
                    return Ok(Next::Now);
                }
            }
            save_waits(roster, &pass.new_waits)?;
            let was_cut_short = line.iter().filter(|job| job.needs_slot).count() >= limit;
            if was_cut_short && pass.free_slots() > 0 {
                // A job further back may be able to use the slot.
                limit = usize::MAX;
            } else if pass.own_waiters == 0 {
                return Ok(Next::OnChange);
            } else if line.iter().all(|job| job.gpus.as_ref().is_some_and(|claim| claim.hindrance.is_some())) {
                return Ok(Next::Later);
            } else {
                return Ok(if pass.sweep_dead_holders().await? { Next::Now } else { Next::Soon });
            }
        }
    }

    pub async fn new(roster: &'a Arc<Roster>, measures_disk: bool) -> Result<Self> {
        let node = roster.node();
        let machine = MachineLimits(node.engine.machine().await?);
        let mut free = machine.allocatable();
        if measures_disk {
            free.disk = disks::room_for_jobs(&node).await?;
        }
        // The holders are read before the leases, so a job that starts in between is unknown and outdates this pass.
        let mut holders = BTreeSet::new();
        let mut held_processes = 0;
        let mut held = BTreeMap::new();
        let mut passers = BTreeMap::new();
        for (job, engine, reservation) in node.store.reservations()? {
            if engine == node.engine.key() {
                free = free.minus(reservation.capacity);
                held_processes += reservation.processes;
                held.insert(job.clone(), reservation.capacity);
            }
            passers.extend(reservation.passing.map(|passing| (job.clone(), passing)));
            holders.insert(job);
        }
        let leases = node.store.gpu_leases()?;
        for lease in &leases {
            // A job that release 0.1 started has GPUs and no reservation.
            if !holders.contains(&lease.job) && node.store.reservation_of(&lease.job)?.is_none() {
                holders.insert(lease.job.clone());
            }
        }
        let mut plan = Plan::new(free, leases);
        plan.held = held;
        plan.replicas = node.store.open_replicas()?.into();
        let bound_by_limits = roster.running().into_iter().filter(|job| job.origin.is_from_token_holder());
        Ok(Self {
            roster,
            node,
            machine,
            plan,
            holders,
            held_processes,
            in_slots: slot_holders(roster),
            owners: bound_by_limits.map(|job| (job.id.clone(), job.owner.clone())).collect(),
            passers,
            newest_waiter: None,
            has_waiter_in_place: false,
            own_waiters: 0,
            prefetching: 0,
            new_waits: Vec::new(),
        })
    }

    fn free_slots(&self) -> usize {
        free_slots(self.roster, self.in_slots.len())
    }

    /// Whether there is a slot for the job.
    /// If jobs that passed it hold every slot, it gets one more, since they might otherwise delay it for ever.
    fn has_slot(&self, job: &Candidate) -> bool {
        if job.entry.origin == JobOrigin::Service {
            // A replica takes no slot, since it would keep that for ever.
            return !self.roster.is_draining();
        }
        let has_passed = |passing: &Passing| {
            job.entry.sequence <= passing.newest_waiter && (Reverse(passing.priority), passing.sequence) > job.place()
        };
        let was_passed = self.in_slots.iter().all(|other| self.passers.get(other).is_some_and(has_passed));
        !job.needs_slot || self.free_slots() > 0 || (was_passed && !self.roster.is_draining())
    }

    /// The limit of its user that keeps a job from starting with `grant`, or else with the fewest GPUs that would do.
    fn users_limit(&self, job: &Candidate, grant: Option<&GpuGrant>) -> Option<String> {
        if job.limits == UserLimits::default() {
            return None;
        }
        let holdings = |id: &String| Holdings {
            jobs: 1,
            gpus: self.plan.leases.iter().filter(|lease| lease.job == *id).count(),
            disk: self.plan.held.get(id).map_or(0, |held| held.disk),
        };
        let own = self.owners.iter().filter(|(_, owner)| **owner == job.entry.owner);
        let held = own.map(|(id, _)| holdings(id)).fold(Holdings::default(), Holdings::plus);
        let gpus = grant.map(|grant| grant.gpus.len()).or_else(|| job.gpus.as_ref().map(GpuClaim::fewest));
        limit_in_the_way(job.limits, held, Holdings { jobs: 1, gpus: gpus.unwrap_or(0), disk: job.needs.capacity.disk })
    }

    fn decide(&mut self, job: &Candidate) -> Decision {
        let has_slot = !job.is_own || self.has_slot(job);
        self.plan.decide(&job.entry.id, job.gpus.as_ref(), job.needs.capacity, has_slot)
    }

    fn note_wait(&mut self, job: &Candidate, reason: Option<String>) {
        if job.is_own && reason != job.entry.waiting_for {
            self.new_waits.push((job.entry.id.clone(), reason));
        }
    }

    /// Starts the job, or notes why it cannot start. Gives `false` if the pass is outdated.
    fn consider(&mut self, job: &Candidate) -> Result<bool> {
        let id = &job.entry.id;
        // Such a job keeps nothing from later ones, or one user's sweep would hold up everyone.
        if let Some(limit) = self.users_limit(job, None) {
            self.note_wait(job, Some(limit));
            return Ok(true);
        }
        let reason = match self.decide(job) {
            Decision::Start(grant) if let Some(limit) = self.users_limit(job, Some(&grant)) => {
                self.own_waiters += usize::from(job.is_own);
                Some(limit)
            }
            Decision::Start(_) if job.is_own && !self.has_slot(job) => {
                if !self.roster.is_draining() {
                    self.let_prefetch(job)?;
                }
                None
            }
            Decision::Start(grant) => {
                self.plan.take(id, &self.node.engine.key(), &grant, job.needs.capacity);
                return if job.is_own { self.start(job, &grant) } else { Ok(true) };
            }
            Decision::Wait { shortage: Shortage::Disk, is_behind: false, .. }
                if job.is_own && self.plan.held.values().all(|held| held.disk == 0) =>
            {
                // No job's end would make the room, so this one would hold up the line for ever.
                if let Some(active) = self.activate(id)? {
                    let error = format!(
                        "the job needs {} of disk, and this node no longer has that",
                        Size(job.needs.capacity.disk)
                    );
                    active.control.fail(EarlyEnd::OutOfSpace, error);
                }
                return Ok(true);
            }
            Decision::Wait { shortage, is_behind, keeps_its_place } => {
                self.newest_waiter = self.newest_waiter.max(Some(job.entry.sequence));
                self.has_waiter_in_place |= keeps_its_place;
                self.own_waiters += usize::from(job.is_own);
                self.let_prefetch(job)?;
                let reason = self.describe(job, shortage, is_behind);
                if job.is_own && job.entry.waiting_for.as_ref() != Some(&reason) {
                    self.announce_wait(id, shortage, &reason);
                }
                Some(reason)
            }
        };
        self.note_wait(job, reason);
        Ok(true)
    }

    /// Has a job that cannot start yet fetch ahead, if it is among the first.
    fn let_prefetch(&mut self, job: &Candidate) -> Result<()> {
        if job.is_own
            && self.prefetching < MAX_PREFETCHING
            && let Some(active) = self.activate(&job.entry.id)?
        {
            self.prefetching += 1;
            active.may_prefetch.cancel();
        }
        Ok(())
    }

    /// Words what a job waits for.
    /// Only the first job that waits for a thing names its holders, so a long line is not rewritten when those change.
    fn describe(&self, job: &Candidate, shortage: Shortage, is_behind: bool) -> String {
        let capacity = job.needs.capacity;
        let thing = match shortage {
            Shortage::Gpus => "GPUs".into(),
            Shortage::Cpus => format!("{} CPUs", capacity.cpus()),
            Shortage::Memory => format!("{} of memory", Size(capacity.memory)),
            Shortage::Disk => format!("{} of disk", Size(capacity.disk)),
        };
        match job.gpus.as_ref().filter(|_| shortage == Shortage::Gpus) {
            _ if is_behind => format!("{thing}, behind an earlier job"),
            Some(claim) => format!("{thing}: {}", self.node.gpus.describe_holders(claim, &self.plan.leases)),
            None => thing,
        }
    }

    fn announce_wait(&self, id: &str, shortage: Shortage, reason: &str) {
        let events = self.roster.get(id).and_then(|active| active.events.get().cloned());
        let events = events.unwrap_or_else(|| Events::unwatched().with_history(self.node.home.history(id)));
        events.mark(
            None,
            if shortage == Shortage::Gpus { HistoryKind::WaitingForGpus } else { HistoryKind::Waiting },
            reason,
        );
    }

    /// The job's entry in the roster. A job of the queue gets its driver only now.
    fn activate(&self, id: &str) -> Result<Option<Arc<ActiveJob>>> {
        if let Some(active) = self.roster.get(id) {
            return Ok(Some(active));
        }
        let record =
            self.node.store.job(id)?.filter(|record| record.origin == JobOrigin::Api && record.flow.is_unstarted());
        Ok(record.map(|record| driver::spawn(self.roster, record, Handover::default())))
    }

    /// Starts a job. Returns `false` if another process has started a job since this pass began.
    fn start(&mut self, job: &Candidate, gpus: &GpuGrant) -> Result<bool> {
        let Some(active) = self.activate(&job.entry.id)? else { return Ok(true) };
        let slots = if job.needs_slot { self.free_slots() } else { self.node.config.work.slots.get() };
        let processes = self.machine.process_share(job.needs.parallel_ops, self.held_processes, slots as u64);
        let passing = self.newest_waiter.map(|newest_waiter| Passing {
            priority: job.entry.priority,
            sequence: job.entry.sequence,
            newest_waiter,
        });
        let admission = Admission {
            job: &active.id,
            engine: &active.node.engine.key(),
            reservation: Reservation { capacity: job.needs.capacity, processes, passing },
            gpus,
            // A job of the queue gets the configuration that holds when it starts.
            plugins: &if job.needs_slot { &self.node } else { &active.node }.plugins.pins(),
        };
        match self.node.store.admit_job(&admission, |holder| self.holders.contains(holder))? {
            AdmissionOutcome::Outdated => return Ok(false),
            AdmissionOutcome::Gone => return Ok(true),
            AdmissionOutcome::Admitted => {}
        }
        if job.entry.origin != JobOrigin::Service && !self.has_waiter_in_place {
            self.roster.queue_turns.fetch_add(1, Ordering::Relaxed);
        }
        self.count_as_running(job);
        self.held_processes += processes;
        self.passers.extend(passing.map(|passing| (active.id.clone(), passing)));
        active.advance(Stage::Admitted);
        self.roster.notify();
        Ok(true)
    }

    fn count_as_running(&mut self, job: &Candidate) {
        let id = &job.entry.id;
        self.holders.insert(id.clone());
        self.in_slots.extend(job.needs_slot.then(|| id.clone()));
        self.owners.extend(job.entry.origin.is_from_token_holder().then(|| (id.clone(), job.entry.owner.clone())));
    }

    /// Removes the jobs that hold something and whose processes have died. Gives whether there were any.
    async fn sweep_dead_holders(&self) -> Result<bool> {
        let store = &self.node.store;
        let mut has_swept = false;
        for job in store.uncleaned_jobs(&self.node.engine.key())? {
            if self.holders.contains(&job) && self.roster.get(&job).is_none() && !store.is_active(&job)? {
                match self.node.cleaner.sweep_job(&job).await {
                    Ok(was_dead) => has_swept |= was_dead,
                    Err(cause) => tracing::debug!(job, "cannot sweep: {cause}"),
                }
            }
        }
        Ok(has_swept)
    }
}

/// Stores what each of these jobs now waits for.
fn save_waits(roster: &Roster, waits: &[(String, Option<String>)]) -> Result<()> {
    if waits.is_empty() {
        return Ok(());
    }
    roster.node().store.save_waits(waits)?;
    for active in waits.iter().filter_map(|(id, _)| roster.get(id)) {
        active.changed.send_replace(());
    }
    roster.notify();
    Ok(())
}

fn slot_holders(roster: &Roster) -> Vec<String> {
    roster.running().iter().filter(|job| job.origin == JobOrigin::Api).map(|job| job.id.clone()).collect()
}

fn free_slots(roster: &Roster, taken: usize) -> usize {
    if !roster.is_daemon() || roster.is_draining() {
        return 0;
    }
    roster.node().config.serve.slots.get().saturating_sub(taken)
}
