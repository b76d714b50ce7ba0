//! The commands that change what a service runs: deploy, roll back and scale.

use berth_ingress::ServicePort;
use berth_job::logistics::Logistics;
use berth_job::{Code, Diagnostic};
use berth_manager::PassedSecrets;
use berth_runner::Job;
use berth_store::{NewRevision, ServiceRecord};
use secrecy::ExposeSecret;

use crate::limits::{check_beside_others, check_count, conflict};
use crate::replies::{RolloutReply, ServiceStatus};
use crate::service::{Service, Services};
use crate::template::{Template, job_of};
use crate::wish::{Rollout, Settings, Wish};
use crate::{Asker, DeployOptions, Result, ServiceManager, check_name};

/// A job that is to be a service's next revision.
pub struct Deployment {
    pub name: String,
    /// The file that the job came from.
    pub source: String,
    pub job: Job,
    pub secrets: PassedSecrets,
    pub options: DeployOptions,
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
