//! Describes a service to someone who may see it.

use berth_ingress::services::MODELS_LABEL;
use berth_job::OPERATOR;
use berth_job::state::FlowState;
use berth_job::units::Span;
use tokio::time::Instant;

use crate::plan::Phase;
use crate::replica::Replica;
use crate::replies::{ReplicaState, ReplicaStatus, RevisionStatus, ServiceState, ServiceStatus};
use crate::service::{Context, Service};
use crate::wish::{Revision, Settings};
use crate::{Asker, Result};

impl Context {
    /// A service's address under these settings.
    pub fn url_of(&self, service: &str, settings: Settings, asker: Asker<'_>) -> String {
        match (settings.listen, &self.site) {
            (Some(address), _) if address.ip().is_unspecified() => format!("http://{}:{}", asker.host, address.port()),
            (Some(address), _) => format!("http://{address}"),
            (None, site) => site.as_ref().map(|site| site.url(service)).unwrap_or_default(),
        }
    }

    /// The base URL for OpenAI's clients. A wildcard in DNS or in a certificate does not cover the bare domain.
    fn openai_url(&self) -> Option<String> {
        let site = self.site.as_ref()?;
        let url = site.url(MODELS_LABEL);
        let is_local = site.domain == "localhost" && !site.is_secure;
        Some(format!("{}/v1", if is_local { url.replacen(&format!("{MODELS_LABEL}."), "", 1) } else { url }))
    }
}

fn describe_revision(revision: &Revision) -> RevisionStatus {
    let Revision { number, source, created_at, was_healthy, failure, failed_job, .. } = revision.clone();
    RevisionStatus { number, source, created_at, was_healthy, failure, failed_job }
}

impl Service {
    /// What a replica's job waits for, and what to do if that will not come by itself.
    fn describe_wait(&self, context: &Context, flow: FlowState, asker: Asker<'_>) -> Result<Option<String>> {
        let in_full = flow.waiting_for.clone().unwrap_or_default();
        let mut holders = context.store.open_replicas()?.into_iter().filter(|(job, _)| in_full.contains(job));
        let steady = holders.find(|(_, holder)| !holder.may_sleep && holder.service != self.name());
        let advice = match steady {
            Some((_, holder)) if asker.is_admin => {
                format!("; the service {} makes way only if it is deployed with --idle", holder.service)
            }
            Some(_) => "; another service has them, which makes way only if it is deployed with --idle".into(),
            None => String::new(),
        };
        let shown = if asker.is_admin { flow } else { flow.for_owner() };
        Ok(shown.waiting_for.map(|what| format!("waits for {what}{advice}")))
    }

    fn describe_replica(&self, context: &Context, replica: &Replica, asker: Asker<'_>) -> Result<ReplicaStatus> {
        let load = self.pool.load_of(&replica.job);
        let state = match replica.seen.phase {
            _ if !replica.is_live() => ReplicaState::Stopping,
            _ if !replica.is_wanted() => ReplicaState::Draining,
            Phase::Fetching => ReplicaState::Fetching,
            Phase::Waiting => ReplicaState::Waiting,
            Phase::Starting => ReplicaState::Starting,
            Phase::Ready => ReplicaState::Ready,
            Phase::Unhealthy => ReplicaState::Unhealthy,
        };
        let reason = match state {
            ReplicaState::Fetching | ReplicaState::Waiting if self.is_standby(replica) => {
                Some("it starts only if the new revision fails".into())
            }
            ReplicaState::Waiting => {
                let flow = context.store.job(&replica.job)?.map(|record| record.flow);
                flow.map(|flow| self.describe_wait(context, flow, asker)).transpose()?.flatten()
            }
            ReplicaState::Ready if load.stragglers > 0 => Some("it makes way once a long request has ended".into()),
            ReplicaState::Draining => Some("it stops once its requests have ended".into()),
            ReplicaState::Stopping => replica.seen.failure.clone(),
            _ => replica.seen.fault.clone(),
        };
        let transfers = context.jobs.active(&replica.job).map(|job| job.transfers()).unwrap_or_default();
        Ok(ReplicaStatus {
            job: replica.job.clone(),
            revision: replica.revision,
            state,
            reason,
            in_flight: load.in_flight,
            transfers: transfers.into_iter().map(|(_, transfer)| transfer).collect(),
        })
    }

    fn state(&self, replicas: &[ReplicaStatus]) -> ServiceState {
        let wish = self.wish();
        match () {
            () if self.record.is_removed => ServiceState::Removing,
            () if wish.rollout.is_some() => ServiceState::Deploying,
            () if wish.current.is_none() => ServiceState::Failed,
            () if wish.settings.replicas == 0 => ServiceState::Stopped,
            () if replicas.iter().any(|replica| replica.state == ReplicaState::Ready) => ServiceState::Ready,
            () if !self.is_awake => ServiceState::Asleep,
            () if replicas.iter().any(|replica| replica.state == ReplicaState::Unhealthy) => ServiceState::Failing,
            () if self.backoff.streak > 0 => ServiceState::Failing,
            () => ServiceState::Starting,
        }
    }

    fn reason(&self, state: ServiceState, replicas: &[ReplicaStatus]) -> Option<String> {
        let now = Instant::now();
        let pause = self.backoff.pause_end(now).map(|end| Span::seconds((end - now).as_secs() + 1));
        let is_unhealthy = replicas.iter().any(|replica| replica.state == ReplicaState::Unhealthy);
        let failure =
            self.last_failure.as_ref().filter(|_| pause.is_some() || (state == ServiceState::Failing && !is_unhealthy));
        let failure = failure.map(|failure| match pause {
            Some(pause) => format!("a replica failed, and the next starts in {pause}: {}", failure.reason),
            None => format!("a replica failed, and the next is on its way: {}", failure.reason),
        });
        let of_revision = self.wish().revisions.last().filter(|_| state == ServiceState::Failed);
        let is_held_up = |it: &&ReplicaStatus| {
            matches!(it.state, ReplicaState::Waiting | ReplicaState::Starting | ReplicaState::Unhealthy)
        };
        let of_replica = replicas.iter().filter(is_held_up).find_map(|replica| replica.reason.clone());
        self.port_error.clone().or(of_revision.and_then(|it| it.failure.clone())).or(failure).or(of_replica)
    }

    pub fn status(&self, context: &Context, asker: Asker<'_>) -> Result<ServiceStatus> {
        let wish = self.wish();
        let replicas = self.replicas.iter().map(|replica| self.describe_replica(context, replica, asker));
        let replicas = replicas.collect::<Result<Vec<_>>>()?;
        let state = self.state(&replicas);
        let revision = wish.shown_revision().or(wish.revisions.last());
        let models = revision.map(|revision| revision.models.clone()).unwrap_or_default();
        Ok(ServiceStatus {
            name: self.name().into(),
            owner: self.record.owner.as_deref().unwrap_or(OPERATOR).into(),
            state,
            reason: self.reason(state, &replicas),
            url: context.url_of(self.name(), wish.settings, asker),
            ingress_url: context.site.as_ref().map(|site| site.url(self.name())),
            openai_url: context.openai_url().filter(|_| !models.is_empty()),
            listen: wish.settings.listen.map(|address| address.to_string()),
            port: revision.and_then(|revision| revision.port.port),
            models,
            needs_key: wish.settings.needs_key,
            idle: wish.settings.idle.map(|time| time.as_secs_f64()),
            wanted_replicas: wish.settings.replicas,
            revision: wish.current,
            next_revision: wish.on_trial(),
            held: self.pool.load().held,
            replicas,
            last_job: context.store.last_replica(self.name())?,
            last_failure: self.last_failure.clone(),
            revisions: wish.revisions.iter().map(describe_revision).collect(),
        })
    }
}
