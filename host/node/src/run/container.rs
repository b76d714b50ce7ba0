//! Sees one container through, from its journal entry to its removal.
//!
//! It runs as a task of its own and is never dropped half way, whatever becomes of the plugin that asked for it.
//! Restarts are done here rather than by the engine, so both engines behave alike and no output is missed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use berth_engine::{Engine, EngineError, Exit, Launch, LocalImage, LostExit, Reach};
use berth_job::container::{ContainerSpec, Restart};
use berth_job::event::{Event, Phase};
use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::{Container, Failure};
use berth_store::JournalEntry;
use berth_store::log::Origin;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::host::OpHost;
use super::op::Report;
use super::relay::{Relay, Watch};
use super::service::Service;
use super::start::{Prepared, Starter, explain, explain_exit};
use crate::{NodeError, locked};

/// Doubles with each quick failure, as Docker's does.
const FIRST_RESTART_DELAY: Duration = Duration::from_millis(100);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(60);
/// A run this long resets the delay.
const STEADY_RUN: Duration = Duration::from_secs(10);
/// The exit code after SIGKILL.
const KILLED: i32 = 137;

#[derive(Clone)]
enum Life {
    Starting,
    Running,
    Over(Result<i32, OpError>),
}

pub(super) struct Supervised {
    host: Arc<OpHost>,
    life: watch::Sender<Life>,
    stop: CancellationToken,
    /// The op's first container is the one behind its endpoints.
    is_first: bool,
}

/// The container on the engine.
struct Made {
    id: String,
    /// How its ports are reached, if any are.
    reach: Option<Reach>,
}

fn failed<E: Into<NodeError>>(doing: &'static str) -> impl Fn(E) -> OpError {
    move |cause| cause.into().during(ErrorEvent::ContainerRuntime, doing)
}

/// Lists a container among those of its op that run.
struct Presence<'a>(&'a OpHost, &'a str);

impl<'a> Presence<'a> {
    fn new(host: &'a OpHost, id: &'a str) -> Self {
        locked(&host.run.containers).entry(host.index).or_default().push(id.into());
        Self(host, id)
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        let mut containers = locked(&self.0.run.containers);
        containers.entry(self.0.index).or_default().retain(|id| id != self.1);
        containers.retain(|_, ids| !ids.is_empty());
    }
}

fn stopped_early() -> OpError {
    OpError::new(ErrorEvent::Operation, "the container was stopped before it started")
}

impl Supervised {
    pub fn spawn(host: &Arc<OpHost>, name: &str, spec: ContainerSpec, image: LocalImage) -> Result<Arc<Self>, OpError> {
        let entry =
            host.run.node.store.journal_container(host.attempt(), name).map_err(failed("record the container"))?;
        let this = Arc::new(Self {
            is_first: entry.container == host.run.host_name(host.index),
            host: host.clone(),
            life: watch::Sender::new(Life::Starting),
            stop: host.over.child_token(),
        });
        if let Some(code) = entry.exit_code {
            this.life.send_replace(Life::Over(Ok(code)));
            return Ok(this);
        }
        let task = this.clone();
        host.supervisors.spawn(async move {
            let found = if entry.is_started {
                task.adopt(&entry).await
            } else {
                task.create(&entry.container, &spec, &image).await
            };
            let (outcome, name) = match found {
                Ok(mut made) => (task.see_through(&entry, &mut made, &spec, &image).await, made.id),
                Err(error) => (Err(error), entry.container),
            };
            task.host.run.remove_container(name);
            task.life.send_replace(Life::Over(outcome.map_err(|error| task.with_gpu_help(error))));
        });
        Ok(this)
    }

    pub async fn started(&self) -> Result<(), Failure> {
        self.reach(|life| !matches!(life, Life::Starting)).await.map(drop)
    }

    async fn reach(&self, is_reached: impl Fn(&Life) -> bool) -> Result<Option<i32>, Failure> {
        match self.life.subscribe().wait_for(is_reached).await.as_deref() {
            Ok(Life::Over(outcome)) => outcome.clone().map(Some).map_err(|error| self.host.hand_to_plugin(error)),
            _ => Ok(None),
        }
    }

    fn engine(&self) -> &Engine {
        &self.host.run.node.engine
    }

    fn service(&self) -> Option<&Service> {
        self.host.service().filter(|_| self.is_first)
    }

    /// An engine's own words for a GPU that it cannot give say nothing of the cure.
    fn with_gpu_help(&self, mut error: OpError) -> OpError {
        let gpus = self.host.provisions.get().and_then(|provisions| provisions.gpus.as_ref());
        let is_about_them = ["GPU", "CDI", "cdi", "nvidia"].iter().any(|word| error.message.contains(word));
        error.message.extend(gpus.filter(|_| is_about_them).map(|gpus| format!("\nhelp: {}", gpus.help())));
        error
    }

    fn announce(&self, phase: Phase) {
        self.host.run.events.send(Event::Phase { op: self.host.index, phase });
    }

    async fn see_through(
        &self,
        entry: &JournalEntry,
        made: &mut Made,
        spec: &ContainerSpec,
        image: &LocalImage,
    ) -> Result<i32, OpError> {
        let (run, index, name) = (&self.host.run, self.host.index, &entry.name);
        let (mut restarts, mut delay, mut is_adopted) = (entry.restarts, FIRST_RESTART_DELAY, entry.is_started);
        loop {
            let (began, oom_kills) = (Instant::now(), self.engine().unreported_oom_kills());
            let Some((exit, watch)) = self.run_once(entry, made, restarts, std::mem::take(&mut is_adopted)).await?
            else {
                *made = self.create(&entry.container, spec, image).await?;
                continue;
            };
            let id = &made.id;
            let Exit { code, mut state } = exit.clone();
            if let Some(state) = state.as_object_mut() {
                state.insert("RestartCount".into(), restarts.into());
                if code == KILLED && !self.stop.is_cancelled() && self.engine().unreported_oom_kills() > oom_kills {
                    state.insert("OOMKilled".into(), true.into());
                }
            }
            if let Some(error) =
                explain_exit(&self.host, Origin { attempt: self.host.attempt, container: entry.ordinal }, code)
            {
                return Err(error);
            }
            let lost = self.lost_exit(id, &exit, watch).await?;
            // A run whose exit code is unknown may have succeeded, so it is no failure to try again after.
            let may_have_succeeded = lost.is_some_and(LostExit::may_have_succeeded) && spec.restart != Restart::Always;
            if spec.restart.applies(code, restarts) && !may_have_succeeded && !self.stop.is_cancelled() {
                restarts = restarts.saturating_add(1);
                self.announce(Phase::Restarting { count: restarts, exit_code: code });
                delay = if began.elapsed() < STEADY_RUN { delay } else { FIRST_RESTART_DELAY };
                if self.stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_some() {
                    delay = (delay * 2).min(LONGEST_RESTART_DELAY);
                    run.patience
                        .insist(|| self.engine().wait_until_restartable(id))
                        .await
                        .map_err(failed("restart the container"))?;
                    continue;
                }
            }
            if watch != Watch::Whole {
                self.host.has_missed_an_exit.store(true, Ordering::SeqCst);
            }
            if let Some(lost) = lost {
                run.update(index, |op| (op.exit_code, op.diagnostics.state) = (None, Some(state)));
                return Err(OpError::new(ErrorEvent::ContainerRuntime, lost.to_string()));
            }
            run.update(index, |op| (op.exit_code, op.diagnostics.state) = (Some(code), Some(state)));
            return run
                .node
                .store
                .journal_exit(self.host.attempt(), name, code)
                .map(|()| code)
                .map_err(failed("record the exit"));
        }
    }

    /// An op that Berth told to stop has not failed, whatever became of its exit code.
    async fn lost_exit(&self, id: &str, exit: &Exit, watch: Watch) -> Result<Option<LostExit>, OpError> {
        let run = &self.host.run;
        if !run.is_durable() || self.stop.is_cancelled() {
            return Ok(None);
        }
        let ask = || async {
            if watch != Watch::Whole
                && let Some(lost) = self.engine().lost_exit(id, exit, watch == Watch::EngineRestarted).await?
            {
                return Ok(Some(lost));
            }
            let is_false_success = exit.code == 0 && self.engine().was_told_to_stop(id).await?;
            Ok::<_, EngineError>(is_false_success.then_some(LostExit::StoppedFromOutside))
        };
        run.patience.insist(ask).await.map_err(failed("learn how the container ended"))
    }

    /// Finds a container that the last process started. One that has gone may have done anything, so it is not run again.
    async fn adopt(&self, entry: &JournalEntry) -> Result<Made, OpError> {
        let found = self.host.run.patience.insist(|| self.engine().find_container(&entry.container)).await;
        let gone = || OpError::new(ErrorEvent::ContainerRuntime, "the container was removed while the node was down");
        let container = found.map_err(failed("find the container"))?.ok_or_else(gone)?;
        Ok(Made { id: container.id, reach: self.reach_ports().await? })
    }

    async fn reach_ports(&self) -> Result<Option<Reach>, OpError> {
        let run = &self.host.run;
        if self.service().is_none_or(|service| service.ports().is_empty()) {
            return Ok(None);
        }
        let network = run.prepare_network().leased.clone().await?;
        self.engine().reach(&network, &run.node.config.network).map(Some).map_err(failed("reach the container's ports"))
    }

    async fn create(&self, name: &str, spec: &ContainerSpec, image: &LocalImage) -> Result<Made, OpError> {
        let made = self.obtain(name, spec, image).await?;
        self.host.run.update(self.host.index, |state| {
            state.provider_id = Some(Some(made.id.clone()));
            state.image_digest = Some(image.digest.clone());
        });
        Ok(made)
    }

    /// Takes the container that was made ahead, or else makes one.
    async fn obtain(&self, name: &str, spec: &ContainerSpec, image: &LocalImage) -> Result<Made, OpError> {
        let run = &self.host.run;
        let (provisions, ports) = (self.host.provisions.get(), self.service().map(Service::ports).unwrap_or_default());
        let is_plain = ports.is_empty()
            && run.confinement().is_none()
            && locked(&self.host.resources).is_empty()
            && provisions.is_none_or(|provisions| provisions.gpus.is_none() && provisions.runtime.is_none());
        if self.is_first
            && let Some(id) = run.adopt(self.host.index, is_plain.then_some((spec, &image.id))).await
        {
            return Ok(Made { id, reach: None });
        }
        let mut mounts = run.volume_mounts(spec).await?;
        mounts.extend(run.confinement().into_iter().flat_map(|it| it.mounts.clone()));
        if spec.mounts_resources || run.confinement().is_some() {
            let resources = locked(&self.host.resources).clone();
            let mounting = self.stop.run_until_cancelled(run.mounts(self.host.index, &resources, &mounts)).await;
            mounts.extend(mounting.unwrap_or_else(|| Err(stopped_early()))?);
        }
        let network = run.network().await?;
        let reach = self.reach_ports().await?;
        let launch = Launch {
            mounts: &mounts,
            published: if reach == Some(Reach::Published) { &ports } else { &[] },
            gpus: provisions.and_then(|provisions| provisions.gpus.as_ref()),
            runtime: provisions.and_then(|provisions| provisions.runtime.as_deref()),
            ..run.launch(name, &image.id, network.as_ref(), spec)
        };
        let created = run.create_container(&launch).await.map(|id| Made { id, reach });
        created.map_err(|cause| {
            let mut error = explain(&self.host, "create the container", cause);
            if mounts.iter().any(|mount| mount.source.starts_with('/') && error.message.contains(&mount.source)) {
                error.message +=
                    "\nhelp: if the engine sees other paths than Berth does, set `cache.engine-folder` in berth.toml";
            }
            error
        })
    }

    /// `None` if the command has not run, and the container must be made anew.
    async fn run_once(
        &self,
        entry: &JournalEntry,
        &Made { ref id, reach }: &Made,
        restarts: u32,
        is_adopted: bool,
    ) -> Result<Option<(Exit, Watch)>, OpError> {
        let run = &self.host.run;
        let starter = Starter { host: &self.host, container: id };
        let prepared = if is_adopted { None } else { Some(starter.prepare().await?) };
        let (attachment, mut gate) = match prepared {
            None => (None, None),
            Some(Prepared::Attached(output)) => (Some(output), None),
            Some(Prepared::AtGate(output, gate)) => (Some(output), Some(gate)),
            Some(Prepared::Wedged) => return Ok(None),
        };
        if !is_adopted {
            if self.stop.is_cancelled() {
                return Err(stopped_early());
            }
            let recorded =
                run.is_durable().then(|| run.node.store.journal_start(self.host.attempt(), &entry.name, restarts));
            recorded.transpose().map_err(failed("record the start"))?;
        }
        let ((started, is_started), (drained, is_drained)) = (oneshot::channel(), oneshot::channel());
        // Docker drops output that is not read soon after the exit, which may come before the start is reported.
        let pumping = async {
            let relay = Relay::new(&self.host, id, entry.ordinal);
            let watch = relay.carry(attachment, async { is_started.await == Ok(true) }).await;
            let watch = watch.map_err(failed("read the container's output"))?;
            drained.send(()).ok();
            Ok(watch)
        };
        let running = async {
            let was_watched = match is_adopted {
                true => starter.resume(false).await.map(|()| false)?,
                false => starter.start(gate.as_mut()).await?,
            };
            started.send(was_watched).ok();
            let _presence = Presence::new(&self.host, id);
            self.life.send_replace(Life::Running);
            self.host.reporter.send(Report::Started).ok();
            self.service().inspect(|service| service.report_up_if_healthy());
            self.announce(Phase::Running);
            let exit = async {
                is_drained.await.ok();
                run.patience.insist(|| self.engine().wait_for_exit(id)).await.map_err(|cause| match cause {
                    NodeError::Engine(cause) if cause.is_gone() => OpError::new(
                        ErrorEvent::ContainerRuntime,
                        "the container was removed by something other than Berth",
                    ),
                    cause => failed("learn how the container ended")(cause),
                })
            };
            let attending = async {
                if let Some((service, reach)) = self.service().zip(reach) {
                    self.stop.run_until_cancelled(service.attend(id, reach)).await;
                }
                self.stop_on_request(id).await
            };
            tokio::select! { exit = exit => exit, error = attending => Err(error) }
        };
        tokio::try_join!(running, pumping).map(Some)
    }

    /// Ends only if the container cannot be stopped.
    async fn stop_on_request(&self, id: &str) -> OpError {
        let run = &self.host.run;
        self.stop.cancelled().await;
        let asked = run.patience.insist(|| self.engine().stop_container(id, run.node.config.containers.stop_grace.0));
        let kill = async {
            run.kill.cancelled().await;
            // It fails if the container has ended meanwhile, which is as good.
            self.engine().kill_container(id).await.ok();
            std::future::pending().await
        };
        match tokio::select! { asked = asked => asked, never = kill => never } {
            Ok(()) => std::future::pending().await,
            Err(cause) => failed("stop the container")(cause),
        }
    }
}

#[async_trait]
impl Container for Supervised {
    async fn wait(&self) -> Result<i32, Failure> {
        let code = self.reach(|life| matches!(life, Life::Over(_))).await?;
        Ok(code.unwrap_or(berth_job::state::NODE_FAILURE_CODE))
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}
