//! A deployment's options, and the settings and the revision that they make.

use std::net::SocketAddr;
use std::time::Duration;

use berth_job::Diagnostic;
use berth_job::units::now_ms;
use berth_runner::{Artifacts, Job, ServedPort};

use crate::Result;
use crate::names::check_models;
use crate::wish::{Revision, Settings, Wish};

/// It is long, since many jobs download their weights once their container runs.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(1800);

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

impl DeployOptions {
    pub(crate) fn check(&self) -> Result<()> {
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

    pub(crate) fn settings(&self, earlier: Settings) -> Settings {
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
    pub(crate) fn revision(&self, source: String, job: &Job, wish: &Wish) -> Result<Revision> {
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
