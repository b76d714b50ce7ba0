//! One service in the daemon's memory, and what all services share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_ingress::services::{Directory, Listing, Pool};
use berth_ingress::{Listeners, ServicePort};
use berth_job::endpoint::Site;
use berth_manager::{ActiveJob, JobManager};
use berth_store::{NewRevision, ServiceKey, ServiceRecord, Store};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Result;
use crate::backoff::Backoff;
use crate::metrics::Latencies;
use crate::replica::Replica;
use crate::replica_task::ReplicaTask;
use crate::replies::ReplicaFailure;
use crate::wish::Wish;

/// The services, by name.
pub(crate) type Services = BTreeMap<String, Service>;

pub(crate) struct Context {
    pub jobs: Arc<JobManager>,
    pub store: Arc<Store>,
    pub listeners: Listeners,
    pub directory: Arc<Directory>,
    /// Where the ingress is. A node with a tunnel has none.
    pub site: Option<Site>,
    /// Wakes the supervisor.
    pub attention: Arc<Notify>,
    pub latencies: Latencies,
}

pub(crate) struct Service {
    pub record: ServiceRecord<Wish>,
    /// Whether the supervisor has changed the wish, and has yet to store it.
    pub is_unsaved: bool,
    pub keys: Vec<ServiceKey>,
    pub pool: Arc<Pool>,
    /// Its own port, and during a rollout the next one too.
    pub ports: Vec<ServicePort>,
    /// Why it cannot listen on its own port.
    pub port_error: Option<String>,
    pub replicas: Vec<Replica>,
    pub is_awake: bool,
    pub wakes: u64,
    pub backoff: Backoff,
    pub last_failure: Option<ReplicaFailure>,
    /// When the supervisor first saw that it is removed.
    pub removed_at: Option<Instant>,
}

impl Context {
    /// Tells the ingress of the services, their keys and their models.
    pub fn publish(&self, services: &Services) {
        let operator = self.jobs.node().key.address();
        let listing = |service: &Service| {
            let ServiceRecord { name, owner, wish, .. } = &service.record;
            let revision = wish.shown_revision();
            Listing {
                name: name.clone(),
                owner: owner.clone().unwrap_or_else(|| operator.clone()),
                keys: service.keys.iter().map(|key| key.hash).collect(),
                needs_key: wish.settings.needs_key,
                models: revision.map(|revision| revision.models.clone()).unwrap_or_default(),
                deployed_at: revision.map_or(0, |revision| revision.created_at),
                pool: service.pool.clone(),
            }
        };
        self.directory.publish(services.values().filter(|service| !service.record.is_removed).map(listing));
    }

    pub fn open_port(&self, service: &str, address: SocketAddr) -> Result<ServicePort> {
        self.listeners.open_service_port(&self.jobs.node(), self.directory.clone(), service, address)
    }

    /// Stores a service's record. Eviction spares what the revision that serves and the one on trial have fetched.
    pub fn save(&self, record: &ServiceRecord<Wish>, new: Option<&NewRevision>) -> Result<()> {
        let kept = Vec::from_iter(record.wish.revisions.iter().map(|revision| revision.number));
        let pins = Vec::from_iter(record.wish.revisions_in_use().flat_map(|revision| revision.artifacts.ids()));
        Ok(self.store.save_service(record, new, &kept, &pins)?)
    }
}

impl Service {
    pub fn new(context: &Context, record: ServiceRecord<Wish>, keys: Vec<ServiceKey>) -> Self {
        Self {
            pool: Pool::new(context.attention.clone(), context.latencies.of(&record.name)),
            record,
            is_unsaved: false,
            keys,
            ports: Vec::new(),
            port_error: None,
            replicas: Vec::new(),
            is_awake: false,
            wakes: 0,
            backoff: Backoff::default(),
            last_failure: None,
            removed_at: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    pub fn wish(&self) -> &Wish {
        &self.record.wish
    }

    pub fn may_sleep(&self) -> bool {
        self.wish().settings.idle.is_some()
    }

    /// Changes the record, if the change can be stored.
    pub fn commit(&mut self, context: &Context, change: impl FnOnce(&mut ServiceRecord<Wish>)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        context.save(&record, None)?;
        self.record = record;
        Ok(())
    }

    /// Starts a replica's task. `adopted` is its job, if that has been submitted.
    pub fn add_replica(&mut self, context: &Context, replica: Replica, adopted: Option<Arc<ActiveJob>>) {
        let Some(revision) = self.wish().revision(replica.revision).or(self.wish().revisions.last()) else { return };
        let task = ReplicaTask {
            jobs: context.jobs.clone(),
            service: self.name().into(),
            owner: self.record.owner.clone(),
            revision: revision.clone(),
            job: replica.job.clone(),
            priority: replica.priority,
            pool: self.pool.clone(),
            refused: self.pool.add(&replica.job),
            observed: replica.observed.clone(),
            stop: replica.stop.clone(),
            attention: context.attention.clone(),
        };
        tokio::spawn(task.run(adopted));
        self.replicas.push(replica);
    }
}
