//! The services as the API sees them: it lists and removes them here. Each asker reaches only what they may.

use std::sync::Arc;

use berth_ingress::Listeners;
use berth_ingress::services::Directory;
use berth_job::endpoint::Site;
use berth_job::{Code, Diagnostic, quote, suggest};
use berth_manager::JobManager;
use berth_store::{JobOrigin, ServiceRecord, StoreError};
use tokio::sync::Mutex;

use crate::plan::{Known, Phase};
use crate::replica::Replica;
use crate::replies::ServiceStatus;
use crate::service::{Context, Service, Services};
use crate::wish::Wish;
use crate::{Result, supervisor};

/// A daemon's services.
pub struct ServiceManager {
    pub(crate) context: Context,
    pub(crate) services: Mutex<Services>,
}

/// Where services are served.
pub struct Serving {
    pub listeners: Listeners,
    pub directory: Arc<Directory>,
    /// Where the ingress is, if the node has one.
    pub site: Option<Site>,
}

/// Who asks something of a service.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    /// A user's name. `None` is the operator.
    pub user: Option<&'a str>,
    pub is_admin: bool,
    /// The host by which they have reached the node. A port on all of the node's addresses is shown with it.
    pub host: &'a str,
}

impl Asker<'_> {
    pub(crate) fn may_see(&self, record: &ServiceRecord<Wish>) -> bool {
        self.is_admin || record.owner.as_deref() == self.user
    }

    /// The service of this name. Another's is as one that does not exist.
    pub(crate) fn find<'a>(&self, services: &'a Services, name: &str) -> Result<&'a Service> {
        services.get(name).filter(|service| self.may_see(&service.record)).ok_or_else(|| self.not_found(services, name))
    }

    /// The same for one that is to be changed.
    pub(crate) fn find_to_change<'a>(&self, services: &'a mut Services, name: &str) -> Result<&'a mut Service> {
        if self.find(services, name)?.record.is_removed {
            let error = Diagnostic::new(Code::Conflict, format!("the service {name} is being removed"));
            return Err(error.with_help("try again once `berth service list` no longer shows it"));
        }
        services.get_mut(name).ok_or_else(|| Diagnostic::new(Code::NotFound, "the service has gone"))
    }

    fn not_found(&self, services: &Services, name: &str) -> Diagnostic {
        let seen = services.values().filter(|service| self.may_see(&service.record));
        let names = Vec::from_iter(seen.map(|service| service.name().to_owned()));
        let help =
            if names.is_empty() { "deploy one with `berth service deploy`".into() } else { suggest(name, &names) };
        Diagnostic::new(Code::NotFound, format!("no service is called {}", quote(name))).with_help(help)
    }
}

/// Takes up the replicas that the last daemon left.
fn adopt_replicas(context: &Context, services: &mut Services) -> Result<()> {
    for job in context.jobs.all_active().into_iter().filter(|job| job.origin == JobOrigin::Service) {
        let Some((of, record)) = context.store.replica_of(&job.id)?.zip(context.store.job(&job.id)?) else { continue };
        let Some(service) = services.get_mut(&of.service) else { continue };
        let phase = if job.is_in_line() { Phase::Fetching } else { Phase::Starting };
        let replica = Replica::new(job.id.clone(), Known { revision: of.revision, phase }, record.priority);
        let replica = Replica { is_adopted: true, ..replica };
        if record.ending.is_some() || job.has_ended_its_ops() {
            replica.stop.cancel();
        }
        service.is_awake |= replica.is_live() && Some(of.revision) != service.wish().on_trial();
        // The last daemon's requests ended with it.
        context.store.set_has_stragglers(&job.id, false).or_else(StoreError::unless_full)?;
        // It may have died between stopping a replica for this one and submitting that one's successor.
        service.lost_places += usize::from(replica.claim.is_heir() && Some(of.revision) == service.wish().on_trial());
        service.add_replica(context, replica, Some(job));
    }
    Ok(())
}

impl ServiceManager {
    /// Reads the node's services, and begins to meet their wishes. `jobs` must be a daemon's.
    pub fn start(jobs: Arc<JobManager>, Serving { listeners, directory, site }: Serving) -> Result<Arc<Self>> {
        let store = jobs.node().store.clone();
        let context = Context {
            jobs,
            store,
            listeners,
            directory,
            site,
            attention: Arc::default(),
            latencies: Default::default(),
        };
        let mut services = Services::new();
        for record in context.store.services()? {
            let keys = context.store.service_keys(&record.name)?;
            let mut service = Service::new(&context, record, keys);
            service.listen(&context);
            services.insert(service.name().into(), service);
        }
        adopt_replicas(&context, &mut services)?;
        context.publish(&services);
        let manager = Arc::new(Self { context, services: Mutex::new(services) });
        tokio::spawn(supervisor::run(manager.clone()));
        Ok(manager)
    }

    /// Has the ingress and the supervisor take up a change.
    pub(crate) fn announce(&self, services: &mut Services) {
        self.context.publish(services);
        supervisor::reconcile_all(&self.context, services);
        self.context.attention.notify_one();
    }

    pub async fn list(&self, asker: Asker<'_>) -> Result<Vec<ServiceStatus>> {
        let services = self.services.lock().await;
        let seen = services.values().filter(|service| asker.may_see(&service.record));
        seen.map(|service| service.status(&self.context, asker)).collect()
    }

    pub async fn show(&self, asker: Asker<'_>, name: &str) -> Result<ServiceStatus> {
        asker.find(&*self.services.lock().await, name)?.status(&self.context, asker)
    }

    /// Begins to remove a service. It is listed until its replicas have gone.
    pub async fn remove(&self, asker: Asker<'_>, name: &str) -> Result<()> {
        let mut services = self.services.lock().await;
        if !asker.find(&services, name)?.record.is_removed {
            self.context.store.home().draw_on_reserve();
            asker.find_to_change(&mut services, name)?.commit(&self.context, |record| record.is_removed = true)?;
            self.announce(&mut services);
        }
        Ok(())
    }
}
