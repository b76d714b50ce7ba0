//! Shares a port's connections among those who use it.
//!
//! A connection is anonymous until it is known whose it is. When the port is full, an anonymous one makes way for a
//! new one. An owner gets another connection only while holding fewer than are still free, so one owner can take half,
//! the next half of the rest, and there is always room for a newcomer. An owner's services share in the same way.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// The time that every connection gets to say whose it is.
const MIN_ANONYMOUS_TIME: Duration = Duration::from_secs(1);

/// The address that a client is counted as. One who has an IPv6 address has its whole network.
pub fn client_network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        other => other,
    }
}

/// The connections of one port.
pub(crate) struct Shares {
    capacity: usize,
    counts: Mutex<Counts>,
    /// Notified when a connection closes.
    freed: Notify,
}

#[derive(Default)]
struct Counts {
    next_id: u64,
    open: usize,
    /// The connections that are not anonymous.
    claimed: usize,
    /// The anonymous connections by client and then by age, each with its start and the token that closes it.
    anonymous: HashMap<IpAddr, BTreeMap<u64, (Instant, CancellationToken)>>,
    by_owner: HashMap<String, usize>,
    by_service: HashMap<String, usize>,
}

enum Holder {
    Anonymous,
    /// The operator, who has no limit.
    Exempt,
    Owner {
        owner: String,
        service: Option<String>,
    },
}

/// One connection's place on its port. Keep it for as long as the connection.
pub struct Seat {
    shares: Arc<Shares>,
    id: u64,
    client: IpAddr,
    holder: Mutex<Holder>,
    /// Is cancelled when the connection must close, to make way for another.
    pub evicted: CancellationToken,
}

fn count_down(counts: &mut HashMap<String, usize>, key: &str) {
    match counts.get_mut(key) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}

impl Counts {
    fn forget_anonymous(&mut self, client: IpAddr, id: u64) -> Option<CancellationToken> {
        let of_client = self.anonymous.get_mut(&client)?;
        let (_, token) = of_client.remove(&id)?;
        if of_client.is_empty() {
            self.anonymous.remove(&client);
        }
        Some(token)
    }

    /// Closes the oldest anonymous connection of the client that has most, if that has had its time.
    fn evict_one(&mut self) {
        let busiest = self.anonymous.iter().max_by_key(|(_, all)| all.len());
        let oldest = busiest.and_then(|(client, all)| Some((*client, all.first_key_value()?)));
        if let Some((client, (&id, (since, _)))) = oldest
            && since.elapsed() >= MIN_ANONYMOUS_TIME
            && let Some(token) = self.forget_anonymous(client, id)
        {
            token.cancel();
        }
    }

    fn add(&mut self, holder: &Holder) {
        self.claimed += usize::from(!matches!(holder, Holder::Anonymous));
        if let Holder::Owner { owner, service } = holder {
            *self.by_owner.entry(owner.clone()).or_default() += 1;
            if let Some(service) = service {
                *self.by_service.entry(service.clone()).or_default() += 1;
            }
        }
    }

    fn remove(&mut self, holder: &Holder) {
        self.claimed -= usize::from(!matches!(holder, Holder::Anonymous));
        if let Holder::Owner { owner, service } = holder {
            count_down(&mut self.by_owner, owner);
            if let Some(service) = service {
                count_down(&mut self.by_service, service);
            }
        }
    }

    fn has_room_for(&self, capacity: usize, owner: &str, service: Option<&str>) -> bool {
        let free = capacity.saturating_sub(self.claimed);
        let left_to_owner = free.saturating_sub(self.by_owner.get(owner).copied().unwrap_or(0));
        service.and_then(|service| self.by_service.get(service)).copied().unwrap_or(0) < left_to_owner
    }
}

impl Shares {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, counts: Mutex::default(), freed: Notify::new() })
    }

    /// Waits until there is room for a new connection from `peer`.
    pub async fn seat(self: &Arc<Self>, peer: IpAddr) -> Arc<Seat> {
        loop {
            let freed = self.freed.notified();
            if let Some(seat) = self.try_seat(client_network(peer)) {
                return seat;
            }
            tokio::time::timeout(MIN_ANONYMOUS_TIME / 10, freed).await.ok();
        }
    }

    fn try_seat(self: &Arc<Self>, client: IpAddr) -> Option<Arc<Seat>> {
        let mut counts = self.counts.lock();
        if counts.open >= self.capacity {
            counts.evict_one();
            return None;
        }
        counts.open += 1;
        counts.next_id += 1;
        let id = counts.next_id;
        let evicted = CancellationToken::new();
        counts.anonymous.entry(client).or_default().insert(id, (Instant::now(), evicted.clone()));
        Some(Arc::new(Seat { shares: self.clone(), id, client, holder: Mutex::new(Holder::Anonymous), evicted }))
    }
}

impl Seat {
    /// Counts the connection as an owner's, and as a service's. Gives `false` if either has had its share.
    pub fn claim(&self, owner: &str, service: Option<&str>) -> bool {
        let mut holder = self.holder.lock();
        if matches!(&*holder, Holder::Owner { owner: held, service: of } if held == owner && of.as_deref() == service) {
            return true;
        }
        let mut counts = self.shares.counts.lock();
        counts.remove(&holder);
        let has_room = counts.has_room_for(self.shares.capacity, owner, service);
        if has_room {
            counts.forget_anonymous(self.client, self.id);
            *holder = Holder::Owner { owner: owner.into(), service: service.map(Into::into) };
        }
        counts.add(&holder);
        has_room
    }

    /// A seat for one stream of this HTTP/2 connection, which may take a connection to a container as a client does.
    /// `None` if the port is full.
    pub(crate) fn for_stream(&self) -> Option<Arc<Self>> {
        self.shares.try_seat(self.client)
    }

    /// Counts the connection as the operator's.
    pub fn exempt(&self) {
        let mut holder = self.holder.lock();
        let mut counts = self.shares.counts.lock();
        counts.forget_anonymous(self.client, self.id);
        counts.remove(&holder);
        *holder = Holder::Exempt;
        counts.add(&holder);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut counts = self.shares.counts.lock();
        counts.forget_anonymous(self.client, self.id);
        counts.remove(self.holder.get_mut());
        counts.open -= 1;
        self.shares.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(shares: &Arc<Shares>, owner: &str, service: Option<&str>) -> Vec<Arc<Seat>> {
        let next = || shares.try_seat([127, 0, 0, 1].into()).filter(|seat| seat.claim(owner, service));
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn each_owner_and_service_leaves_room_for_the_next() {
        let shares = Shares::new(900);
        let held = [("a", Some("web")), ("a", Some("api")), ("b", None), ("c", None)]
            .map(|(owner, service)| fill(&shares, owner, service));
        assert_eq!(held.each_ref().map(Vec::len), [300, 100, 250, 125]);
        drop(held);
        assert_eq!(fill(&shares, "c", None).len(), 450);
    }

    #[tokio::test]
    async fn the_client_with_most_silent_connections_makes_way() {
        let shares = Shares::new(4);
        let [modest, operator, first, second] =
            [1, 2, 2, 2].map(|last| shares.try_seat([10, 0, 0, last].into()).unwrap());
        operator.exempt();
        let closing = async move { first.evicted.cancelled().await };
        tokio::join!(shares.seat([10, 0, 0, 3].into()), closing);
        assert_eq!([modest, operator, second].map(|seat| seat.evicted.is_cancelled()), [false; 3]);
    }
}
