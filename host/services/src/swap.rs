//! Decides which replicas may make way for a job that waits, and has them do so.
//!
//! Invariants: only a service that may sleep makes way for others; a replica that makes way gets no new request, and is
//! stopped only when those in flight have ended; a busy one has its turn first.

use std::collections::HashMap;
use std::time::Duration;

use berth_manager::{Preemption, PreemptionPolicy};
use tokio::time::Instant;

use crate::plan::{Phase, Role};
use crate::priority::Claim;
use crate::replica::{Replica, Yielding};
use crate::service::{Service, Services};

/// A service counts as idle after this long with no request, so that the gap between two of a client's is not enough.
const MIN_IDLE_TIME: Duration = Duration::from_millis(500);
/// A busy replica's turn is as long as its start took, within these bounds, so that swaps take at most half of the time.
const MIN_TURN: Duration = Duration::from_secs(5);
const MAX_TURN: Duration = Duration::from_secs(300);

/// How bad it is to stop a replica. The least bad comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cost {
    /// It loses only its place in line.
    InLine,
    Idle {
        last_used: Instant,
    },
    /// It is closed already.
    Yielding,
    /// Another revision of its own service takes its place.
    Updated {
        takes_requests: bool,
    },
    Busy {
        in_flight: usize,
        last_used: Instant,
    },
}

/// What matters of one replica.
#[derive(Debug, Clone)]
struct Contender {
    service: String,
    revision: u32,
    /// `None` if it is not wanted.
    role: Option<Role>,
    /// Whether it only keeps a place while a revision is on trial, which is no reason to stop a busy service.
    is_standby: bool,
    /// Whether it waits to take over from another revision. An update replaces one replica at a time.
    may_be_heir: bool,
    last_used: Instant,
    is_waiting_spare: bool,
    /// What it costs to stop it for another service or a job.
    cost_for_others: Option<Cost>,
    /// What it costs to stop it for another revision of its service.
    cost_for_update: Option<Cost>,
}

/// The replicas that may take or lose a place, by job.
pub(crate) struct Contest {
    contenders: HashMap<String, Contender>,
    /// The replicas that have been told to stop.
    leaving: Vec<String>,
    /// The replica that is at the head of the line to take over from others.
    heir: Option<String>,
    /// Whether any replica could be asked to make way, now or once it is idle.
    pub has_candidates: bool,
    /// Whether any is making way.
    pub has_yielding: bool,
}

impl Contender {
    fn new(service: &Service, replica: &Replica, now: Instant) -> Self {
        let load = service.pool.load();
        let own_load = service.pool.load_of(&replica.job);
        let last_used = load.last_used;
        let is_free_to_go = replica.is_running() && own_load.stragglers == 0;
        let yielding = replica.yielding.map(|_| Cost::Yielding);
        let has_had_its_turn = |(since, took): (Instant, Duration)| now >= since + took.clamp(MIN_TURN, MAX_TURN);
        let cost_for_others = match replica.seen.first_ready {
            _ if !is_free_to_go || !service.may_sleep() || Some(replica.revision) == service.wish().on_trial() => None,
            None => None,
            Some(_) if load.is_idle() && now >= last_used + MIN_IDLE_TIME => Some(Cost::Idle { last_used }),
            Some(ready) => {
                yielding.or(has_had_its_turn(ready).then_some(Cost::Busy { in_flight: own_load.in_flight, last_used }))
            }
        };
        let is_waiting = replica.is_live() && replica.seen.phase == Phase::Waiting;
        let is_twin =
            |it: &Replica| it.is_live() && it.revision == replica.revision && it.seen.phase == Phase::Starting;
        Self {
            service: service.name().into(),
            revision: replica.revision,
            role: replica.role.filter(|_| replica.is_live()),
            is_standby: service.is_standby(replica),
            last_used,
            is_waiting_spare: is_waiting && replica.role == Some(Role::Spare),
            may_be_heir: is_waiting && replica.role == Some(Role::Replacement) && !service.replicas.iter().any(is_twin),
            cost_for_others,
            cost_for_update: is_free_to_go.then_some(Cost::Updated { takes_requests: replica.is_wanted() }),
        }
    }
}

impl Contest {
    pub fn of(services: &Services) -> Self {
        let now = Instant::now();
        let mut contest = Self {
            contenders: HashMap::new(),
            leaving: Vec::new(),
            heir: None,
            has_candidates: false,
            has_yielding: false,
        };
        for service in services.values() {
            for replica in &service.replicas {
                let awaits_own = replica.role == Some(Role::Replacement) && replica.seen.phase == Phase::Waiting;
                contest.has_candidates |= awaits_own || (service.may_sleep() && replica.is_running());
                contest.has_yielding |= replica.is_live() && replica.yielding.is_some();
                if awaits_own && replica.is_live() && replica.claim.is_heir() {
                    contest.heir = Some(replica.job.clone());
                }
                contest.leaving.extend((!replica.is_live()).then(|| replica.job.clone()));
                contest.contenders.insert(replica.job.clone(), Contender::new(service, replica, now));
            }
        }
        contest
    }

    /// Whether a victim is to yield now. `gone` are the replicas that have been given up since the plan was made.
    fn is_due(&self, victim: &str, waiter: &str, preemption: &Preemption, gone: &[String]) -> bool {
        if gone.iter().any(|job| job == waiter) {
            return false;
        }
        // A service's own replica goes last, once its heir is at the head of the line and needs nothing else. So the
        // service is never down while it waits for another's stream.
        let awaits_others =
            preemption.victims.iter().any(|(other, taker)| taker == waiter && !self.may_succeed(waiter, other));
        !self.may_succeed(waiter, victim) || (self.heir() == Some(waiter) && !awaits_others)
    }

    /// Has the victims yield, and all others stop doing so.
    pub fn apply(&self, preemption: &Preemption, services: &mut Services) {
        let now = Instant::now();
        let replicas = services.values().flat_map(|service| &service.replicas);
        let gone = Vec::from_iter(replicas.filter(|replica| !replica.is_live()).map(|replica| replica.job.clone()));
        for service in services.values_mut() {
            for replica in service.replicas.iter_mut().filter(|replica| replica.is_live()) {
                let waiter = preemption.victims.get(&replica.job);
                let waiter = waiter.filter(|waiter| self.is_due(&replica.job, waiter, preemption, &gone));
                replica.yielding = waiter.map(|waiter| Yielding {
                    since: replica.yielding.map_or(now, |yielding| yielding.since),
                    is_for_update: self.may_succeed(waiter, &replica.job),
                });
                replica.claim = match (replica.claim, preemption.heir.as_ref() == Some(&replica.job)) {
                    (Claim::None | Claim::Successor, true) => Claim::Heir,
                    (Claim::Heir, false) => Claim::None,
                    (claim, _) => claim,
                };
                if replica.yielding.is_some_and(|yielding| now >= yielding.since + replica.patience) {
                    // One stream may last for ever, and must not keep its service closed. The next try comes once it
                    // has ended, and lasts longer.
                    service.pool.mark_stragglers(&replica.job);
                    replica.yielding = None;
                    replica.patience = replica.patience.saturating_mul(2);
                }
            }
        }
    }
}

impl PreemptionPolicy for Contest {
    type Cost = Cost;

    fn leaving(&self) -> &[String] {
        &self.leaving
    }

    fn heir(&self) -> Option<&str> {
        self.heir.as_deref()
    }

    fn cost(&self, waiter: &str, victim: &str) -> Option<Cost> {
        let is_update = self.may_succeed(waiter, victim);
        let victim = self.contenders.get(victim)?;
        let Some(taker) = self.contenders.get(waiter) else { return victim.cost_for_others };
        let idle_since =
            if let Some(Cost::Idle { last_used }) = victim.cost_for_others { Some(last_used) } else { None };
        match taker.role? {
            _ if taker.service == victim.service => victim.cost_for_update.filter(|_| is_update),
            _ if taker.is_standby => victim.cost_for_others.filter(|_| idle_since.is_some()),
            Role::Replacement | Role::Needed => victim.cost_for_others,
            // Spares go by their services' last use, so that two idle ones do not take a GPU from each other for ever.
            Role::Spare if victim.is_waiting_spare => (victim.last_used < taker.last_used).then_some(Cost::InLine),
            Role::Spare => victim.cost_for_others.filter(|_| idle_since.is_some_and(|since| since < taker.last_used)),
        }
    }

    fn may_succeed(&self, waiter: &str, other: &str) -> bool {
        let Some((taker, other)) = self.contenders.get(waiter).zip(self.contenders.get(other)) else { return false };
        let has_its_turn = self.heir.as_ref().is_none_or(|heir| heir == waiter);
        taker.may_be_heir && has_its_turn && taker.service == other.service && taker.revision != other.revision
    }
}
