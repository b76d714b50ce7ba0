//! What an op offers: its endpoints, their health, and where they lead while its first container runs.
//!
//! Invariants: the op is up only once every checked port has passed; no route outlasts the container that it leads to.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::report::OpReport;
use berth_engine::Reach;
use berth_job::Diagnostic;
use berth_job::container::PortRange;
use berth_job::endpoint::{Endpoint, EndpointStatus};
use berth_job::event::Event;
use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::{Exposed, Target};
use berth_store::Route;
use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::context::Run;
use crate::Published;
use crate::health::{self, PlannedCheck};

/// How long to wait before asking again for a container's addresses.
/// A container that is exiting loses its addresses before the engine says that it has exited.
const EXITING: Duration = Duration::from_secs(1);

pub(super) struct Service {
    run: Arc<Run>,
    op: usize,
    pub entries: Vec<Entry>,
    reporter: mpsc::UnboundedSender<OpReport>,
    started: CancellationToken,
    up: CancellationToken,
    failure: watch::Sender<Option<OpError>>,
}

/// One entry of `expose`.
pub(super) struct Entry {
    pub exposed: Exposed,
    pub id: String,
    /// The id of the deployment's URL. Only the op's first entry has one.
    pub deployment_id: Option<String>,
    pub checks: Vec<PlannedCheck>,
    /// Whether the address of the job's service leads here.
    is_served: bool,
    state: Mutex<State>,
}

#[derive(Clone, Default, PartialEq)]
struct State {
    address: Option<SocketAddr>,
    /// The last verdict in this run of the container.
    verdict: Option<Result<(), String>>,
    /// Why the entry keeps the op from being up. `None` once it has passed.
    holding_up: Option<String>,
    has_stopped: bool,
}

/// A guard that takes the routes away, however [`Service::attend`] ends.
struct Attendance<'a>(&'a Service);

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        for published in self.0.published() {
            published.address.send_replace(None);
        }
        for entry in &self.0.entries {
            self.0.change(entry, |state| {
                state.address = None;
                state.verdict = None;
                state.has_stopped = true;
                if !entry.checks.is_empty() && !self.0.up.is_cancelled() {
                    state
                        .holding_up
                        .get_or_insert_with(|| "it passed, but the container ended before the other ports did".into());
                }
            });
        }
    }
}

impl Service {
    pub fn new(
        run: &Arc<Run>,
        op: usize,
        exposed: impl Iterator<Item = Exposed>,
        checks: &[PlannedCheck],
        was_up: bool,
        reporter: mpsc::UnboundedSender<OpReport>,
    ) -> Arc<Self> {
        let entry = |(position, exposed): (usize, Exposed)| {
            let checks: Vec<PlannedCheck> =
                checks.iter().filter(|it| it.port == exposed.ports.first).cloned().collect();
            let holding_up = (!checks.is_empty() && !was_up).then(|| "no probe has had an answer".into());
            let id = run.url_id(op, exposed);
            let replica = run.options.replica.as_ref();
            // Jobs that no key guards may share a deployment's URL, so a replica has none.
            let deployment_id = run.deployment_url_id(op).filter(|_| position == 0 && replica.is_none());
            let is_served = replica.is_some_and(|link| link.spec.port.is(op, position, exposed.ports.first));
            let state = Mutex::new(State { holding_up, ..State::default() });
            Entry { exposed, id, deployment_id, checks, is_served, state }
        };
        let this = Self {
            run: run.clone(),
            op,
            entries: exposed.enumerate().map(entry).collect(),
            reporter,
            started: CancellationToken::new(),
            up: CancellationToken::new(),
            failure: watch::Sender::default(),
        };
        this.entries.iter().for_each(|entry| this.tell(entry, &entry.state.lock()));
        let is_exposed =
            |port| this.entries.iter().any(|it| (it.exposed.ports.first..=it.exposed.ports.last).contains(port));
        for port in this.published().map(|published| &published.port).filter(|port| !is_exposed(port)) {
            run.events.warn(Some(op), format!("--publish names port {port}, which this op turns out not to expose"));
        }
        Arc::new(this)
    }

    fn published(&self) -> impl Iterator<Item = &Published> {
        self.run.options.published.iter().filter(|published| published.op == self.op)
    }

    /// The ports that the node connects to.
    pub fn ports(&self) -> Vec<u16> {
        let of_entries = self.entries.iter().map(|entry| entry.exposed.ports.first);
        let mut ports: Vec<u16> = of_entries.chain(self.published().map(|published| published.port)).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    /// Why the op is not up, if its checks are the cause.
    pub fn holding_up(&self) -> Option<String> {
        let reason =
            |entry: &Entry| Some(format!("port {}: {}", entry.exposed.ports, entry.state.lock().holding_up.as_ref()?));
        Some(self.entries.iter().filter_map(reason).collect::<Vec<_>>().join("; ")).filter(|all| !all.is_empty())
    }

    pub fn report_up_if_healthy(&self) {
        if !self.up.is_cancelled() && self.holding_up().is_none() {
            self.up.cancel();
            self.run.state.update_resume_state(self.op, |kept| kept.was_up = true);
            self.reporter.send(OpReport::Up(self.op)).ok();
        }
    }

    /// Records an error that ends the op. The first cause stands.
    pub fn fail(&self, error: OpError) {
        self.failure.send_modify(|first| *first = first.take().or(Some(error)));
    }

    /// Waits for an error that must end the op. It never returns otherwise.
    pub async fn failure(&self) -> OpError {
        let overdue = async {
            let deadline = self.run.node.config.health.startup_deadline?;
            self.started.cancelled().await;
            tokio::time::timeout(deadline.0, self.up.cancelled()).await.err()?;
            let reason = self.holding_up()?;
            let help =
                "the service must listen on 0.0.0.0; if it needs longer, raise `health.startup-deadline` in berth.toml";
            Some(OpError::of(
                ErrorEvent::Operation,
                Diagnostic::failed(format!("not healthy after {deadline}: {reason}"), help),
            ))
        };
        let failed = async { self.failure.subscribe().wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! { Some(error) = overdue => error, Some(error) = failed => error, else => std::future::pending().await }
    }

    /// Routes and probes the ports for one run of the op's first container, which has started.
    /// Drop it when that run is over.
    pub async fn attend(&self, container: &str, reach: Reach) -> std::convert::Infallible {
        self.started.cancel();
        let _attendance = Attendance(self);
        let watched = async {
            let ports = self.ports();
            let locate = || self.run.retry.call(|| self.run.node.engine.addresses(container, reach, &ports));
            let again = async |_| tokio::time::sleep(EXITING).then(|()| locate()).await;
            let addresses = locate()
                .or_else(again)
                .await
                .map_err(|cause| OpError::during(ErrorEvent::ContainerRuntime, "find the container's ports", cause))?;
            for published in self.published() {
                published.address.send_replace(addresses.get(&published.port).copied());
            }
            let located = self.entries.iter().filter_map(|it| Some((it, *addresses.get(&it.exposed.ports.first)?)));
            let watches: Vec<_> = located.map(|(entry, address)| self.watch(entry, address, reach)).collect();
            try_join_all(watches).await
        };
        if let Err(error) = watched.await {
            self.fail(error);
        }
        std::future::pending().await
    }

    async fn watch(&self, entry: &Entry, address: SocketAddr, reach: Reach) -> Result<(), OpError> {
        self.change(entry, |state| (state.address, state.has_stopped) = (Some(address), false));
        if entry.checks.is_empty() {
            return Ok(());
        }
        let settings = &self.run.node.config.health;
        let PortRange { first: port, .. } = entry.exposed.ports;
        let target = Target {
            address,
            is_proxied: reach == Reach::Published,
            authority: format!("{}:{port}", self.run.host_name(self.op)),
            connect_timeout: settings.connect_timeout.0,
        };
        let report = |mut verdict: Result<(), String>| {
            if let Err(reason) = &mut verdict {
                self.run.masker.mask_text(reason);
            }
            self.change(entry, |state| {
                state.holding_up = state.holding_up.as_ref().and(verdict.clone().err());
                state.verdict = Some(verdict);
            });
            self.report_up_if_healthy();
        };
        let watched = health::watch(settings, &entry.checks, &target, report).await;
        watched.map_err(|failure| OpError::new(ErrorEvent::Operation, format!("cannot check port {port}: {failure}")))
    }

    fn change(&self, entry: &Entry, change: impl FnOnce(&mut State)) {
        let mut state = entry.state.lock();
        let before = state.clone();
        change(&mut state);
        let after = state.clone();
        // Telling writes to the database, which may take long.
        drop(state);
        if after != before {
            self.tell(entry, &after);
        }
    }

    /// Tells a replica's service whether an entry lets it take requests.
    fn report_to_service(&self, entry: &Entry, state: &State) {
        let Some(link) = &self.run.options.replica else { return };
        let fault = match &state.verdict {
            Some(verdict) => verdict.clone().err(),
            // Another op than the served one may end before the job does.
            None if entry.checks.is_empty() || state.has_stopped => None,
            None => Some("no probe has had an answer".into()),
        };
        link.report.send_modify(|report| {
            if entry.is_served {
                report.address = state.address;
            }
            let key = (self.op, entry.exposed.ports.first);
            match fault {
                Some(reason) => report.faults.insert(key, reason),
                None => report.faults.remove(&key),
            };
        });
    }

    /// Saves an entry's routes, and reports its endpoint.
    /// Routes come first, so that a URL works by the time anyone hears of it.
    fn tell(&self, entry: &Entry, state: &State) {
        self.report_to_service(entry, state);
        let run = &self.run;
        let status = match &state.verdict {
            Some(Ok(())) => EndpointStatus::Online,
            _ if entry.checks.is_empty() && !state.has_stopped => EndpointStatus::Unknown,
            _ => EndpointStatus::Offline,
        };
        let if_healthy = state.address.filter(|_| status != EndpointStatus::Offline);
        for (id, address) in [(Some(&entry.id), state.address), (entry.deployment_id.as_ref(), if_healthy)] {
            let route = id.map(|id| Route { id: id.to_ascii_lowercase(), job: run.id.clone(), address });
            if let Some(Err(cause)) = route.map(|route| run.node.routes.save(&route)) {
                self.fail(OpError::during(ErrorEvent::Resource, "record an endpoint", cause));
            }
        }
        let stopped = state.has_stopped.then(|| "the container has stopped".to_owned());
        let endpoint = Endpoint {
            op_id: run.job.definition.ops.get(self.op).map(|op| op.id.clone()).unwrap_or_default(),
            port: entry.exposed.ports.to_json(),
            url: run.options.site.url(&entry.id),
            deployment_url: entry.deployment_id.as_ref().map(|id| run.options.site.url(id)),
            status,
            reason: state.verdict.clone().and_then(Result::err).or(stopped),
        };
        run.state.update_flow(|flow| flow.set_endpoint(&entry.id, &endpoint, entry.exposed.private));
        // The op's own events say when its container starts and stops, and a first verdict is never far off.
        if state.address.is_some() && (entry.checks.is_empty() || state.verdict.is_some()) {
            run.events.send(Event::Endpoint { op: self.op, endpoint });
        }
    }
}
