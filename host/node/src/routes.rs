//! Where each URL leads, for an ingress: this process's jobs, and those of other processes on the same folder.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_store::{Home, Route, Store, StoreError};
use secrecy::ExposeSecret;

use crate::{Config, IngressSettings, locked};

/// How old the copy may be, which is how late another process's change can be noticed.
const OLDEST_COPY: Duration = Duration::from_millis(100);
/// For a URL that leads nowhere in the copy, since it may have been printed just now.
const OLDEST_COPY_TO_REFUSE: Duration = Duration::from_millis(2);

type Table = HashMap<String, Arc<[SocketAddr]>>;

pub struct Routes {
    home: Home,
    store: Arc<Store>,
    /// Stands for the ingress's settings, so that a job behind a token is never served by a process without it.
    pub ingress: String,
    copy: Mutex<Option<(Instant, Table)>>,
}

impl Routes {
    pub fn new(home: Home, store: Arc<Store>, config: &Config) -> Self {
        let IngressSettings { listen, domain, certificate, token, .. } = &config.ingress;
        let public = format!("{listen} {} {certificate:?} {}", domain.0, config.tunnel.is_some());
        let token = token.as_ref().map_or("", ExposeSecret::expose_secret);
        let ingress = berth_cache::fingerprint([store.node_id(), &public, token]).chars().take(16).collect();
        Self { home, store, ingress, copy: Mutex::default() }
    }

    pub(crate) fn save(&self, route: &Route) -> Result<(), StoreError> {
        let saved = self.store.save_route(&self.ingress, route);
        *locked(&self.copy) = None;
        saved
    }

    /// The containers that take requests for `id`, which is in lower case. `None` if no running job has it.
    pub fn find(&self, id: &str) -> Result<Option<Arc<[SocketAddr]>>, StoreError> {
        let mut copy = locked(&self.copy);
        if let Some((made, table)) = &*copy {
            let found = table.get(id);
            let oldest = if found.is_some_and(|it| !it.is_empty()) { OLDEST_COPY } else { OLDEST_COPY_TO_REFUSE };
            if made.elapsed() < oldest {
                return Ok(found.cloned());
            }
        }
        Ok(copy.insert((Instant::now(), self.read()?)).1.get(id).cloned())
    }

    fn read(&self) -> Result<Table, StoreError> {
        let (mut table, mut alive) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for Route { id, job, address } in self.store.routes(&self.ingress)? {
            // Another job may have a dead one's address by now.
            if *alive.entry(job).or_insert_with_key(|job| self.home.is_job_alive(job)) {
                table.entry(id).or_default().extend(address);
            }
        }
        Ok(table.into_iter().map(|(id, addresses)| (id, addresses.into())).collect())
    }
}
