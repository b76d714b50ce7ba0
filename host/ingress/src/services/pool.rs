//! Gives each of a service's requests a replica, and holds it while there is none.
//!
//! Invariants: a request counts as in flight from the moment it has a replica until its reply has ended, so a replica
//! that is closed and has none in flight gets no more; no request is held while a replica is open.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

/// The most requests that are held for one service.
pub const MAX_HELD: usize = 1000;
/// The time between two held requests on their way to a replica. Many servers lose connections that come all at once.
const RELEASE_INTERVAL: Duration = Duration::from_millis(2);

/// One service's replicas and requests.
pub struct Pool {
    state: Mutex<State>,
    /// Is told when the first request is held, and when a replica that is closed has none left in flight.
    attention: Arc<Notify>,
    pub traffic: Traffic,
}

/// What is counted for a service.
pub struct Traffic {
    /// The requests that were answered, by the first digit of their status, from 1.
    pub answered: [AtomicU64; 5],
    /// The requests that were ever held.
    pub held: AtomicU64,
    /// The time from a request's head to its reply's, in seconds.
    pub latency: Histogram,
}

struct State {
    backends: Vec<Backend>,
    /// The held requests, in the order in which they came.
    held: BTreeMap<u64, oneshot::Sender<Result<Release, NotAdmitted>>>,
    /// Counts up, to order held requests and tickets.
    sequence: u64,
    last_used: Instant,
    /// Why no request is held, while none is.
    refusal: Option<&'static str>,
    hold_timeout: Duration,
}

/// A replica as the pool knows it.
struct Backend {
    job: Arc<str>,
    address: Option<SocketAddr>,
    is_open: bool,
    in_flight: usize,
    /// The sequence number of its newest ticket.
    last_ticket: u64,
    /// How many of the tickets up to `marked_ticket` are still in flight.
    stragglers: usize,
    marked_ticket: u64,
    refused: Arc<Notify>,
}

/// A held request's ticket, and how long it waits before it is sent.
type Release = (Ticket, Duration);

/// A request's place on a replica. It is in flight until this is dropped.
pub(crate) struct Ticket {
    pool: Arc<Pool>,
    job: Arc<str>,
    number: u64,
    pub address: SocketAddr,
}

/// Why a request got no replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NotAdmitted {
    Refused(&'static str),
    TooManyHeld,
    TimedOut,
}

/// What a service is doing.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub held: usize,
    pub in_flight: usize,
    /// When a request last came or ended.
    pub last_used: Instant,
}

/// What one replica is doing.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReplicaLoad {
    pub in_flight: usize,
    /// How many of those were in flight at the last call of [`Pool::mark_stragglers`].
    pub stragglers: usize,
}

/// Takes a request out of the held ones when its client goes.
struct HeldPlace<'a>(&'a Pool, u64);

impl Drop for HeldPlace<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if state.held.remove(&self.1).is_some() {
            state.last_used = Instant::now();
        }
    }
}

impl Traffic {
    pub(crate) fn count(&self, status: StatusCode, took: Duration) {
        if let Some(counter) = self.answered.get(usize::from(status.as_u16() / 100).wrapping_sub(1)) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
        self.latency.observe(took.as_secs_f64());
    }
}

impl State {
    fn backend(&mut self, job: &str) -> Option<&mut Backend> {
        self.backends.iter_mut().find(|backend| &*backend.job == job)
    }

    /// A ticket for the replica that has the fewest in flight. Equals take turns. `only` names the one that will do.
    fn ticket(&mut self, pool: &Arc<Pool>, only: Option<&str>) -> Option<Ticket> {
        let takes_it = |it: &&mut Backend| it.is_open && it.address.is_some() && only.is_none_or(|job| job == &*it.job);
        let backend = self.backends.iter_mut().filter(takes_it).min_by_key(|it| (it.in_flight, it.last_ticket))?;
        let address = backend.address?;
        self.sequence += 1;
        backend.in_flight += 1;
        backend.last_ticket = self.sequence;
        Some(Ticket { pool: pool.clone(), job: backend.job.clone(), number: self.sequence, address })
    }
}

impl Pool {
    pub fn new(attention: Arc<Notify>, latency: Histogram) -> Arc<Self> {
        let state = State {
            backends: Vec::new(),
            held: BTreeMap::new(),
            sequence: 0,
            last_used: Instant::now(),
            refusal: None,
            hold_timeout: Duration::MAX,
        };
        let traffic = Traffic { answered: Default::default(), held: 0.into(), latency };
        Arc::new(Self { state: Mutex::new(state), attention, traffic })
    }

    /// Waits for a replica. `since` is when the request came.
    pub(crate) async fn admit(self: &Arc<Self>, since: Instant) -> Result<Ticket, NotAdmitted> {
        let (sender, receiver);
        let (_place, time_left) = {
            let mut state = self.state.lock();
            if let Some(ticket) = state.ticket(self, None) {
                return Ok(ticket);
            }
            if let Some(reason) = state.refusal {
                return Err(NotAdmitted::Refused(reason));
            }
            if state.held.len() >= MAX_HELD {
                return Err(NotAdmitted::TooManyHeld);
            }
            if state.held.is_empty() {
                self.attention.notify_one();
            }
            (sender, receiver) = oneshot::channel();
            state.sequence += 1;
            let place = state.sequence;
            state.held.insert(place, sender);
            state.last_used = Instant::now();
            (HeldPlace(self, place), state.hold_timeout.saturating_sub(since.elapsed()))
        };
        self.traffic.held.fetch_add(1, Ordering::Relaxed);
        let released = tokio::time::timeout(time_left, receiver).await.ok().and_then(Result::ok);
        let (ticket, delay) = released.ok_or(NotAdmitted::TimedOut)??;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Ok(ticket)
    }

    /// A ticket for one replica, if that takes requests now.
    pub(crate) fn admit_to(self: &Arc<Self>, job: &str) -> Option<Ticket> {
        self.state.lock().ticket(self, Some(job))
    }

    /// Changes the state, and then answers the held requests that need wait no longer.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let mut answers = Vec::new();
        let mut delay = Duration::ZERO;
        while !state.held.is_empty() {
            let answer = match (state.ticket(self, None), state.refusal) {
                (Some(ticket), _) => Ok((ticket, delay)),
                (None, Some(reason)) => Err(NotAdmitted::Refused(reason)),
                (None, None) => break,
            };
            answers.push((state.held.pop_first(), answer));
            delay += RELEASE_INTERVAL;
        }
        // A ticket that nobody takes is dropped, which needs the lock.
        drop(state);
        for (held, answer) in answers {
            held.map(|(_, sender)| sender.send(answer));
        }
        outcome
    }

    /// Adds a replica, which is closed and has no address. The signal is told when it refuses a connection.
    pub fn add(&self, job: &str) -> Arc<Notify> {
        let refused = Arc::new(Notify::new());
        self.state.lock().backends.push(Backend {
            job: job.into(),
            address: None,
            is_open: false,
            in_flight: 0,
            last_ticket: 0,
            stragglers: 0,
            marked_ticket: 0,
            refused: refused.clone(),
        });
        refused
    }

    pub fn remove(&self, job: &str) {
        self.state.lock().backends.retain(|backend| &*backend.job != job);
    }

    /// Says where a replica listens, while it is healthy.
    pub fn set_address(self: &Arc<Self>, job: &str, address: Option<SocketAddr>) {
        self.change(|state| state.backend(job).map(|backend| backend.address = address));
    }

    /// Opens the replicas that `is_open` chooses, and closes all others, in one step.
    pub fn open_only(self: &Arc<Self>, is_open: impl Fn(&str) -> bool) {
        self.change(|state| state.backends.iter_mut().for_each(|backend| backend.is_open = is_open(&backend.job)));
    }

    /// Says what becomes of a request that finds no replica: it is refused for a reason, or else held for up to a time.
    pub fn set_holding(self: &Arc<Self>, refusal: Option<&'static str>, timeout: Duration) {
        self.change(|state| {
            state.refusal = refusal;
            state.hold_timeout = timeout;
        });
    }

    /// Counts the requests that a replica has in flight now as its stragglers.
    pub fn mark_stragglers(&self, job: &str) {
        if let Some(backend) = self.state.lock().backend(job) {
            backend.stragglers = backend.in_flight;
            backend.marked_ticket = backend.last_ticket;
        }
    }

    /// Counts the service as used now.
    pub fn touch(&self) {
        self.state.lock().last_used = Instant::now();
    }

    pub fn load(&self) -> Load {
        let state = self.state.lock();
        let in_flight = state.backends.iter().map(|backend| backend.in_flight).sum();
        Load { held: state.held.len(), in_flight, last_used: state.last_used }
    }

    pub fn load_of(&self, job: &str) -> ReplicaLoad {
        let load = |backend: &mut Backend| ReplicaLoad { in_flight: backend.in_flight, stragglers: backend.stragglers };
        self.state.lock().backend(job).map(load).unwrap_or_default()
    }
}

impl Load {
    pub fn is_idle(&self) -> bool {
        self.held == 0 && self.in_flight == 0
    }
}

impl Ticket {
    /// Takes the replica out of use, since it took no connection. Whoever watches it brings it back.
    pub fn report_refusal(self) {
        if let Some(backend) = self.pool.state.lock().backend(&self.job) {
            backend.address = None;
            backend.refused.notify_one();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.last_used = Instant::now();
        if let Some(backend) = state.backend(&self.job) {
            backend.in_flight -= 1;
            backend.stragglers -= usize::from(self.number <= backend.marked_ticket);
            if !backend.is_open && backend.in_flight == 0 {
                self.pool.attention.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const HOLD_TIMEOUT: Duration = Duration::from_secs(600);

    /// A pool of closed replicas, each of which has its number as its name and its port.
    fn pool(replicas: u16) -> Arc<Pool> {
        let pool = Pool::new(Arc::default(), Histogram::new([1.0]));
        pool.set_holding(None, HOLD_TIMEOUT);
        for port in 0..replicas {
            pool.add(&port.to_string());
            pool.set_address(&port.to_string(), Some(([127, 0, 0, 1], port).into()));
        }
        pool
    }

    #[tokio::test(start_paused = true)]
    async fn holding_is_bounded_in_count_and_time_and_ends_when_a_client_goes() {
        let pool = pool(1);
        let began = Instant::now();
        let mut held = Vec::from_iter((0..MAX_HELD).map(|_| pool.admit(began).boxed()));
        assert!(held.iter_mut().all(|request| request.now_or_never().is_none()));
        assert_eq!(pool.admit(began).await.err(), Some(NotAdmitted::TooManyHeld));
        held.truncate(3);
        assert_eq!(pool.load().held, 3);
        assert!(join_all(held).await.into_iter().all(|outcome| outcome.err() == Some(NotAdmitted::TimedOut)));
        assert_eq!(began.elapsed(), HOLD_TIMEOUT);
        assert!(pool.load().is_idle());
    }

    #[tokio::test(start_paused = true)]
    async fn held_requests_are_in_flight_the_moment_a_replica_opens_or_else_hear_the_refusal() {
        let pool = pool(1);
        let mut held = [(); 3].map(|()| pool.admit(Instant::now()).boxed());
        assert!(held.iter_mut().all(|request| request.now_or_never().is_none()));
        pool.open_only(|_| true);
        pool.open_only(|_| false);
        assert_eq!(pool.load_of("0").in_flight, 3);
        assert!(join_all(held).await.iter().all(Result::is_ok));
        let (late, ()) = tokio::join!(pool.admit(Instant::now()), async { pool.set_holding(Some("no"), HOLD_TIMEOUT) });
        assert_eq!(late.err(), Some(NotAdmitted::Refused("no")));
        assert!(pool.load().is_idle());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_request_goes_to_an_open_replica_with_the_fewest(steps in prop::collection::vec((0..6_u8, 0..8_usize), 0..200)) {
            let pool = pool(3);
            let mut open = 0_usize;
            // Each ticket, with whether it is a straggler.
            let mut tickets: Vec<(Ticket, bool)> = Vec::new();
            for (step, number) in steps {
                let count = |port| tickets.iter().filter(|(ticket, _)| ticket.address.port() == port).count();
                match step {
                    0 => {
                        open = number;
                        pool.open_only(|job| open >> job.parse::<u16>().unwrap() & 1 == 1);
                    }
                    1 if number < tickets.len() => drop(tickets.remove(number)),
                    2 => {
                        pool.mark_stragglers("0");
                        tickets.iter_mut().for_each(|(ticket, is_straggler)| *is_straggler = ticket.address.port() == 0);
                    }
                    _ => {
                        let fewest = (0..3).filter(|port| open >> port & 1 == 1).map(count).min();
                        let ticket = pool.state.lock().ticket(&pool, None);
                        prop_assert!(ticket.iter().all(|ticket| open >> ticket.address.port() & 1 == 1));
                        prop_assert_eq!(ticket.as_ref().map(|ticket| count(ticket.address.port())), fewest);
                        tickets.extend(ticket.map(|ticket| (ticket, false)));
                    }
                }
                prop_assert_eq!(pool.load().in_flight, tickets.len());
                prop_assert_eq!(pool.load_of("0").stragglers, tickets.iter().filter(|(_, it)| *it).count());
            }
        }
    }
}
