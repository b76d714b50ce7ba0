//! The commands that change what a service runs: deploy, roll back and scale.

use std::net::SocketAddr;
use std::time::Duration;

use berth_ingress::ServicePort;
use berth_job::logistics::Logistics;
use berth_job::units::now_ms;
use berth_job::{Code, Diagnostic, quote};
use berth_manager::PassedSecrets;
use berth_runner::{Artifacts, Job, ServedPort};
use berth_store::{NewRevision, ServiceRecord};
use secrecy::ExposeSecret;

use crate::names::check_models;
use crate::replies::{RolloutReply, ServiceStatus};
use crate::service::{Service, Services};
use crate::template::{Template, job_of};
use crate::wish::{Revision, Rollout, Settings, Wish};
use crate::{Asker, Result, ServiceManager, check_name};

const MAX_SERVICES: usize = 1000;
/// The most replicas of one service, and of all the services of a user who is no admin.
const MAX_REPLICAS: u32 = 64;
/// It is long, since many jobs download their weights once their container runs.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(1800);

/// A job that is to be a service's next revision.
pub struct Deployment {
    pub name: String,
    /// The file that the job came from.
    pub source: String,
    pub job: Job,
    pub secrets: PassedSecrets,
    pub options: DeployOptions,
}

/// What a deployment says beside its job. Whatever is `None` stays as the service has it.
#[derive(Debug, Clone, Default)]
pub struct DeployOptions {
    pub replicas: Option<u32>,
    /// Zero is never.
    pub idle: Option<Duration>,
    pub listen: Option<Option<SocketAddr>>,
    pub models: Option<Vec<String>>,
    /// The exposed port that requests go to.
    pub port: Option<u16>,
    pub start_timeout: Option<Duration>,
    /// This one does not stay, so that no service is open by an oversight.
    pub has_no_key: bool,
}

fn conflict(message: String, help: &str) -> Diagnostic {
    Diagnostic::new(Code::Conflict, message).with_help(help)
}

impl DeployOptions {
    fn check(&self) -> Result<()> {
        if self.replicas == Some(0) {
            let help = "give 1 or more; `berth service scale NAME 0` stops a service";
            return Err(Diagnostic::invalid("a deployment needs a replica", help));
        }
        if self.start_timeout.is_some_and(|time| time.is_zero()) {
            return Err(Diagnostic::invalid(
                "no replica can get healthy in no time",
                "give a start timeout such as 10m",
            ));
        }
        check_models(self.models.as_deref().unwrap_or_default())
    }

    fn settings(&self, earlier: Settings) -> Settings {
        let listen = match (self.listen, earlier.listen) {
            // Any free port will do, so the one that clients know does.
            (Some(Some(any)), Some(own)) if any.port() == 0 && any.ip() == own.ip() => Some(own),
            (given, own) => given.unwrap_or(own),
        };
        Settings {
            replicas: self.replicas.unwrap_or(earlier.replicas.max(1)),
            idle: self.idle.or(earlier.idle).filter(|time| !time.is_zero()),
            listen,
            needs_key: !self.has_no_key,
        }
    }

    fn served_port(&self, job: &Job, earlier: Option<&Revision>) -> Result<ServedPort> {
        let is_still_exposed = |port: &u16| job.exposed_ports().iter().any(|(_, exposed)| exposed == port);
        job.served_port(self.port.or(earlier.and_then(|revision| revision.port.port).filter(is_still_exposed)))
    }

    /// The next revision of a service that has this wish.
    fn revision(&self, source: String, job: &Job, wish: &Wish) -> Result<Revision> {
        let earlier = wish.revisions_in_use().last().or(wish.revisions.last());
        let mut models = self.models.clone().or(earlier.map(|it| it.models.clone())).unwrap_or_default();
        models.sort_unstable();
        models.dedup();
        Ok(Revision {
            number: wish.next_number(),
            source,
            created_at: now_ms(),
            models,
            port: self.served_port(job, earlier)?,
            start_timeout: self.start_timeout.or(earlier.map(|it| it.start_timeout)).unwrap_or(DEFAULT_START_TIMEOUT),
            artifacts: Artifacts::default(),
            was_healthy: false,
            failure: None,
            failed_job: None,
        })
    }
}

/// Refuses a record that does not fit beside the other services.
fn check_beside_others(services: &Services, record: &ServiceRecord<Wish>, asker: Asker<'_>) -> Result<()> {
    let others = || services.values().map(|it| &it.record).filter(|it| it.name != record.name && !it.is_removed);
    if others().count() >= MAX_SERVICES {
        return Err(Diagnostic::invalid(format!("a node may have {MAX_SERVICES} services"), "remove one"));
    }
    let wanted = |it: &ServiceRecord<Wish>| it.wish.all_settings().map(|it| it.replicas).fold(1, u32::max);
    let of_others = others().filter(|other| !asker.is_admin && other.owner == record.owner).map(wanted).sum::<u32>();
    let is_growing = services.get(&record.name).is_none_or(|before| wanted(&before.record) < wanted(record));
    if is_growing && of_others + wanted(record) > MAX_REPLICAS {
        let message =
            format!("a user's services may have {MAX_REPLICAS} replicas in all, and your others have {of_others}");
        return Err(Diagnostic::invalid(message, "ask for fewer, or scale or remove another"));
    }
    let is_open = |it: &ServiceRecord<Wish>| it.wish.all_settings().any(|settings| !settings.needs_key);
    let has = |it: &ServiceRecord<Wish>, model| it.wish.revisions_in_use().any(|it| it.models.contains(model));
    for model in record.wish.revisions_in_use().flat_map(|revision| &revision.models) {
        let mut rivals = others().filter(|other| other.owner == record.owner || (is_open(other) && is_open(record)));
        if let Some(rival) = rivals.find(|other| has(other, model)) {
            let message = format!("the service {} has the model {} already", rival.name, quote(model));
            return Err(conflict(message, "give --model another name, or deploy under that service's name"));
        }
    }
    Ok(())
}

fn check_count(replicas: u32) -> Result<usize> {
    if replicas > MAX_REPLICAS {
        return Err(Diagnostic::invalid(format!("a service may have {MAX_REPLICAS} replicas"), "ask for fewer"));
    }
    Ok(replicas as usize)
}

impl ServiceManager {
    /// The record that a deployment starts from: the service's own, or a new one. Not even an admin deploys to a user's
    /// service, since that user could read the secrets and would hold the keys.
    fn record_for(&self, services: &mut Services, name: &str, asker: Asker<'_>) -> Result<ServiceRecord<Wish>> {
        let Some(Service { record, .. }) = services.get(name) else {
            let owner = asker.user.map(Into::into);
            return Ok(ServiceRecord { name: name.into(), owner, wish: Wish::default(), is_removed: false });
        };
        if record.owner.as_deref() == asker.user || (asker.is_admin && self.context.is_admins(record)?) {
            return Ok(asker.find_to_change(services, name)?.record.clone());
        }
        let whose = record.owner.as_deref().filter(|_| asker.is_admin).unwrap_or("someone else");
        Err(conflict(format!("{whose} has a service called {name}"), "choose another name"))
    }

    fn check_not_draining(&self) -> Result<()> {
        match self.context.jobs.is_draining() {
            true => Err(conflict("the node is draining, and starts no replica".into(), "try again once it is back")),
            false => Ok(()),
        }
    }

    /// Opens the port that `settings` name unless the service has it, and writes the port that was free into them.
    fn open_new_port(
        &self,
        record: &ServiceRecord<Wish>,
        settings: &mut Settings,
        asker: Asker<'_>,
    ) -> Result<Option<ServicePort>> {
        let Some(address) = settings.listen else {
            let lack = "this node has `[tunnel]` in place of an ingress, so the service would have no address";
            return self.context.site.as_ref().map(|_| None).ok_or_else(|| Diagnostic::invalid(lack, "give --listen"));
        };
        if record.wish.all_settings().any(|own| own.listen == Some(address)) {
            return Ok(None);
        }
        if !asker.is_admin {
            let error = Diagnostic::new(Code::Forbidden, "only the node's operator and admins may open a port on it");
            return Err(error.with_help("leave --listen out, or ask one of them"));
        }
        let port = self.context.open_port(&record.name, address)?;
        settings.listen = Some(port.address);
        Ok(Some(port))
    }

    /// Puts a new revision on trial. It serves once it is healthy, which [`Self::show`] tells.
    pub async fn deploy(&self, asker: Asker<'_>, deployment: Deployment) -> Result<RolloutReply> {
        let Deployment { name, source, job, secrets, options } = deployment;
        check_name(&name)?;
        options.check()?;
        self.check_not_draining()?;
        if job.definition.logistics != Logistics::default() {
            return Err(Diagnostic::invalid(
                "a job with `logistics` cannot be a service",
                "deploy its real definition",
            ));
        }
        // The engine may be asked, so the services are not locked meanwhile.
        let ServiceRecord { owner, wish, .. } = self.record_for(&mut *self.services.lock().await, &name, asker)?;
        let count = check_count(options.settings(wish.newest_settings()).replicas)?;
        self.context.jobs.check_replicas(&job, owner.as_deref(), &secrets, count).await?;

        let mut services = self.services.lock().await;
        let mut record = self.record_for(&mut services, &name, asker)?;
        let revision = options.revision(source, &job, &record.wish)?;
        let number = revision.number;
        let mut settings = options.settings(record.wish.newest_settings());
        let port = self.open_new_port(&record, &mut settings, asker)?;
        record.wish.revisions.push(revision);
        record.wish.begin_rollout(Rollout { revision: number, settings });
        check_beside_others(&services, &record, asker)?;
        let template = serde_json::json!(Template { definition: job.document, secrets }).to_string();
        self.context.save(&record, Some(&NewRevision { number, template }))?;

        let service = services.entry(name).or_insert_with(|| Service::new(&self.context, record.clone(), Vec::new()));
        service.record = record;
        service.ports.extend(port);
        let key = settings.needs_key.then(|| self.key_of_deployment(service)).transpose();
        let reply = RolloutReply {
            name: service.name().into(),
            url: self.context.url_of(service.name(), settings, asker),
            key: None,
            revision: number,
            verdict: None,
        };
        self.announce(&mut services);
        Ok(RolloutReply { key: key?.flatten().map(|key| key.expose_secret().into()), ..reply })
    }

    /// Puts an earlier revision on trial: `wanted`, or else the one that served before. If another is on trial and
    /// none is named, that trial is given up.
    pub async fn roll_back(&self, asker: Asker<'_>, name: &str, wanted: Option<u32>) -> Result<RolloutReply> {
        self.check_not_draining()?;
        let mut services = self.services.lock().await;
        let mut record = asker.find_to_change(&mut services, name)?.record.clone();
        let wish = &mut record.wish;
        let target = wanted.or(if wish.rollout.is_some() { wish.current } else { wish.previous });
        let Some(number) = target.filter(|number| wish.revision(*number).is_some_and(|it| it.was_healthy)) else {
            let which = wanted.map_or("no earlier revision".into(), |number| format!("no revision {number}"));
            let help = format!("`berth service show {name}` lists the revisions that are kept");
            return Err(conflict(format!("the service {name} has {which} that was healthy"), &help));
        };
        let settings = wish.settings;
        if target == wish.current {
            wish.end_rollout("it was rolled back".into(), None);
        } else {
            wish.begin_rollout(Rollout { revision: number, settings });
        }
        check_beside_others(&services, &record, asker)?;
        asker.find_to_change(&mut services, name)?.commit(&self.context, |stored| *stored = record)?;
        self.announce(&mut services);
        let url = self.context.url_of(name, settings, asker);
        Ok(RolloutReply { name: name.into(), url, key: None, revision: number, verdict: None })
    }

    /// Fails unless `count` replicas of a service's revisions could run together.
    async fn check_fit(&self, record: &ServiceRecord<Wish>, count: usize) -> Result<()> {
        let jobs = &self.context.jobs;
        for revision in record.wish.revisions_in_use() {
            let (job, secrets) = job_of(&jobs.node(), &record.name, revision.number).await?;
            jobs.check_replicas(&job, record.owner.as_deref(), &secrets, count).await?;
        }
        Ok(())
    }

    pub async fn scale(&self, asker: Asker<'_>, name: &str, replicas: u32) -> Result<ServiceStatus> {
        let count = check_count(replicas)?;
        let before = asker.find_to_change(&mut *self.services.lock().await, name)?.record.clone();
        if before.wish.shown_revision().is_none() {
            return Err(conflict(format!("no revision of {name} has been healthy"), "mend its job, and deploy that"));
        }
        if replicas > before.wish.settings.replicas {
            self.check_fit(&before, count).await?;
        }
        let mut services = self.services.lock().await;
        let mut record = asker.find_to_change(&mut services, name)?.record.clone();
        record.wish.change_settings(|settings| settings.replicas = replicas);
        check_beside_others(&services, &record, asker)?;
        asker.find_to_change(&mut services, name)?.commit(&self.context, |stored| *stored = record)?;
        self.announce(&mut services);
        asker.find(&services, name)?.status(&self.context, asker)
    }
}
