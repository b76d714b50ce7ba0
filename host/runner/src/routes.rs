//! Where each URL leads, for an ingress: this process's jobs, and those of other processes on the same folder.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use berth_config::{Config, IngressSettings};
use berth_job::{Code, Diagnostic};
use berth_store::{Route, RoutedJob, Store, StoreError};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use crate::Result;

/// How old the copy of the routes may be, which is how late another process's change can be noticed.
const MAX_AGE: Duration = Duration::from_millis(100);
/// The age from which a request has the copy renewed in the background, so that busy traffic rarely waits for a read.
const RENEWAL_AGE: Duration = Duration::from_millis(60);
/// How old the copy may be for a URL that leads nowhere in it.
/// It is short, since the URL may have been printed just now.
const MAX_AGE_TO_REFUSE: Duration = Duration::from_millis(2);

/// Where one URL leads.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    /// The containers that take requests now.
    pub addresses: Vec<SocketAddr>,
    /// Whose service it is.
    pub owner: String,
    /// Set if the job is a replica, whose service's keys guard its own URLs too.
    pub replica: Option<RoutedReplica>,
}

#[derive(Debug, Clone)]
pub struct RoutedReplica {
    pub service: String,
    pub job: String,
}

/// The routes as they were at one time.
struct Snapshot {
    taken_at: Instant,
    /// How many routes this process had saved by then.
    version: u64,
    table: HashMap<String, Arc<Destination>>,
}

/// A read of the routes. All who wait for it wake together, so a burst for one service holds up no other.
type Renewal = Shared<BoxFuture<'static, Result<()>>>;

pub struct Routes {
    store: Arc<Store>,
    /// The key for the ingress's settings, so that a job behind a token is never served by a process without it.
    pub ingress: String,
    version: AtomicU64,
    snapshot: Mutex<Option<Snapshot>>,
    /// The read that is under way, so that many requests cause one read.
    renewal: Mutex<Option<Renewal>>,
}

impl Routes {
    pub fn new(store: Arc<Store>, config: &Config) -> Self {
        let IngressSettings { listen, domain, certificate, token, .. } = &config.ingress;
        let public = format!("{listen} {} {certificate:?} {}", domain.0, config.tunnel.is_some());
        let token = token.as_ref().map_or("", ExposeSecret::expose_secret);
        let ingress = berth_cache::fingerprint([store.node_id(), &public, token]).chars().take(16).collect();
        Self { store, ingress, version: 0.into(), snapshot: Mutex::default(), renewal: Mutex::default() }
    }

    pub(crate) fn save(&self, route: &Route) -> Result<(), StoreError> {
        let saved = self.store.save_route(&self.ingress, route);
        self.version.fetch_add(1, Ordering::SeqCst);
        saved
    }

    /// Where `id`, which is in lower case, leads. `None` if no running job has it.
    pub async fn find(self: &Arc<Self>, id: &str) -> Result<Option<Arc<Destination>>> {
        let asked_at = Instant::now();
        // The first read may have begun before the question. The second cannot have.
        for _ in 0..2 {
            if let Some(found) = self.find_in_snapshot(id, asked_at) {
                return Ok(found);
            }
            self.renew().await?;
        }
        Ok(self.snapshot.lock().as_ref().and_then(|snapshot| snapshot.table.get(id).cloned()))
    }

    /// Starts to take a new snapshot, on a thread that may block, unless one is being taken.
    fn renew(self: &Arc<Self>) -> Renewal {
        let start = || {
            let routes = self.clone();
            let read = tokio::task::spawn_blocking(move || {
                let outcome = routes.read().map(|snapshot| *routes.snapshot.lock() = Some(snapshot));
                routes.renewal.lock().take();
                outcome
            });
            read.map(|outcome| outcome.map_err(|bug| Diagnostic::new(Code::Internal, bug))?).boxed().shared()
        };
        self.renewal.lock().get_or_insert_with(start).clone()
    }

    /// Looks `id` up in the snapshot, and starts to renew one that is getting old.
    /// Returns `None` if the snapshot is too old to answer.
    fn find_in_snapshot(self: &Arc<Self>, id: &str, asked_at: Instant) -> Option<Option<Arc<Destination>>> {
        let (found, age) = {
            let snapshot = self.snapshot.lock();
            let snapshot =
                snapshot.as_ref().filter(|snapshot| snapshot.version == self.version.load(Ordering::SeqCst))?;
            (snapshot.table.get(id).cloned(), asked_at.saturating_duration_since(snapshot.taken_at))
        };
        let max_age =
            if found.as_ref().is_some_and(|it| !it.addresses.is_empty()) { MAX_AGE } else { MAX_AGE_TO_REFUSE };
        if (RENEWAL_AGE..max_age).contains(&age) {
            // If this read fails, the request that next finds the snapshot too old meets the failure.
            drop(self.renew());
        }
        (age < max_age).then_some(found)
    }

    fn read(&self) -> Result<Snapshot> {
        let version = self.version.load(Ordering::SeqCst);
        let taken_at = Instant::now();
        let mut table = HashMap::<_, Destination>::new();
        let mut alive = HashMap::new();
        for (Route { id, job, address }, RoutedJob { owner, service }) in self.store.routes(&self.ingress)? {
            // Another job may have a dead one's address by now.
            if *alive.entry(job.clone()).or_insert_with_key(|job| self.store.home().is_job_alive(job)) {
                let destination = table.entry(id).or_default();
                destination.addresses.extend(address);
                destination.owner = owner.unwrap_or_default();
                destination.replica = service.map(|service| RoutedReplica { service, job });
            }
        }
        Ok(Snapshot { taken_at, version, table: table.into_iter().map(|(id, it)| (id, it.into())).collect() })
    }
}

#[cfg(test)]
mod tests {
    use berth_store::Home;

    use super::*;

    #[tokio::test]
    async fn a_snapshot_that_is_getting_old_still_answers_and_is_renewed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(&Home::new(folder.path())).unwrap());
        let routes = Arc::new(Routes::new(store, &Config::default()));
        let destination = Destination { addresses: vec![([127, 0, 0, 1], 80).into()], ..Destination::default() };
        let table = [("gone".into(), Arc::new(destination))].into();
        let taken_at = Instant::now();
        *routes.snapshot.lock() = Some(Snapshot { taken_at, version: 0, table });
        let is_found_at = async |age| {
            let answer = routes.find_in_snapshot("gone", taken_at + age);
            let renewal = routes.renewal.lock().clone();
            if let Some(renewal) = renewal {
                renewal.await.unwrap();
            }
            answer.map(|found| found.is_some())
        };
        assert_eq!(is_found_at(MAX_AGE).await, None);
        assert_eq!(is_found_at(RENEWAL_AGE / 2).await, Some(true));
        assert_eq!(is_found_at(RENEWAL_AGE).await, Some(true));
        assert_eq!(is_found_at(Duration::ZERO).await, Some(false));
    }

    #[tokio::test]
    async fn a_request_that_is_not_run_holds_up_none_behind_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(&Home::new(folder.path())).unwrap());
        let routes = Arc::new(Routes::new(store, &Config::default()));
        let mut stalled = Vec::from_iter((0..100).map(|_| routes.find("busy").boxed()));
        stalled.retain_mut(|request| request.now_or_never().is_none());
        routes.version.fetch_add(1, Ordering::SeqCst);
        let found = tokio::time::timeout(Duration::from_secs(60), routes.find("other")).await;
        assert!(found.expect("it waits behind the others").unwrap().is_none());
    }
}
