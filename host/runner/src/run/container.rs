//! Sees one container through, from its journal entry to its removal.
//!
//! It runs as a task of its own and is never dropped half way, whatever becomes of the plugin that asked for it.
//! Restarts are done here rather than by the engine, so both engines behave alike and no output is missed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::report::OpReport;
use berth_engine::{Engine, EngineError, Exit, LocalImage, LostExit};
use berth_job::container::{ContainerSpec, Restart};
use berth_job::event::{Event, Phase};
use berth_job::state::{ErrorEvent, OpError};
use berth_sandbox::Failure;
use berth_store::JournalEntry;
use berth_store::log::Origin;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::create::{Created, Creator};
use super::host::OpHost;
use super::relay::{Relay, Watch};
use super::service::Service;
use super::start::{Prepared, Starter, explain_exit, failed, stopped_early};

/// The delay before a container's first restart. It doubles with each quick failure, as Docker's does.
const FIRST_RESTART_DELAY: Duration = Duration::from_millis(100);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);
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
    /// Whether this is the op's first container, which is the one behind its endpoints.
    is_first: bool,
    /// What marks its output in the op's log.
    pub origin: Origin,
}

/// Lists a container among those of its op that run.
struct Presence<'a> {
    host: &'a OpHost,
    id: &'a str,
}

impl<'a> Presence<'a> {
    fn new(host: &'a OpHost, id: &'a str) -> Self {
        host.run.state.lock().containers.entry(host.index).or_default().push(id.into());
        Self { host, id }
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        let containers = &mut self.host.run.state.lock().containers;
        containers.entry(self.host.index).or_default().retain(|id| id != self.id);
        containers.retain(|_, ids| !ids.is_empty());
    }
}

impl Supervised {
    pub fn spawn(host: &Arc<OpHost>, name: &str, spec: ContainerSpec, image: LocalImage) -> Result<Arc<Self>, OpError> {
        let entry =
            host.run.node.store.journal_container(host.attempt(), name).map_err(failed("record the container"))?;
        let this = Arc::new(Self {
            is_first: entry.container == host.run.host_name(host.index),
            origin: Origin { attempt: host.attempt, container: entry.ordinal },
            host: host.clone(),
            life: watch::Sender::new(Life::Starting),
            stop: host.over.child_token(),
        });
        if let Some(code) = entry.exit_code {
            this.life.send_replace(Life::Over(Ok(code)));
            return Ok(this);
        }
        if entry.is_started && host.has_stopped(name) {
            this.stop();
        }
        let task = this.clone();
        host.supervisors.spawn(async move {
            let found = if entry.is_started {
                task.creator().adopt(&entry).await
            } else {
                task.creator().create(&entry.container, &spec, &image).await
            };
            let (outcome, id) = match found {
                Ok(mut created) => (task.supervise(&entry, &mut created, &spec, &image).await, Some(created.id)),
                Err(error) => (Err(error), None),
            };
            task.remove(id.as_deref(), &entry.container).await;
            task.life.send_replace(Life::Over(outcome));
        });
        Ok(this)
    }

    pub async fn started(&self) -> Result<(), Failure> {
        self.reach(|life| !matches!(life, Life::Starting)).await.map(drop)
    }

    pub async fn wait(&self) -> Result<i32, Failure> {
        let code = self.reach(|life| matches!(life, Life::Over(_))).await?;
        Ok(code.unwrap_or(berth_job::state::NODE_FAILURE_CODE))
    }

    pub fn stop(&self) {
        self.stop.cancel();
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

    fn creator(&self) -> Creator<'_> {
        Creator { host: &self.host, is_first: self.is_first, stop: &self.stop }
    }

    fn announce(&self, phase: Phase) {
        self.host.run.events.send(Event::Phase { op: self.host.index, phase });
    }

    /// Removes the container, unless it has outputs to be collected first. `id` is `None` if its creation failed.
    async fn remove(&self, id: Option<&str>, name: &str) {
        if self.is_first && self.host.awaits_collection() {
            return;
        }
        let run = &self.host.run;
        if let Some(id) = id {
            // The next op need not wait for this.
            return run.background.spawn(run.launcher.remove(id));
        }
        // The upload's copies may take minutes to remove, and no other attempt uses their names.
        let removing_copies = run.launcher.uploads.remove_copies(name);
        // The op's next attempt has the same name, so a removal that came late would take that one's container.
        run.launcher.remove(name).await;
        run.background.spawn(removing_copies);
    }

    async fn supervise(
        &self,
        entry: &JournalEntry,
        created: &mut Created,
        spec: &ContainerSpec,
        image: &LocalImage,
    ) -> Result<i32, OpError> {
        let run = &self.host.run;
        let index = self.host.index;
        let name = &entry.name;
        let mut restarts = entry.restarts;
        let mut delay = FIRST_RESTART_DELAY;
        let mut is_adopted = entry.is_started;
        loop {
            let began = Instant::now();
            let oom_kills = self.engine().oom_kill_count();
            let Some((exit, watch)) = self.run_once(entry, created, restarts, std::mem::take(&mut is_adopted)).await?
            else {
                *created = self.creator().create(&entry.container, spec, image).await?;
                continue;
            };
            let id = &created.id;
            let Exit { code, mut state } = exit.clone();
            if let Some(state) = state.as_object_mut() {
                state.insert("RestartCount".into(), restarts.into());
                let is_diagnosed = state.get("OOMKilled").is_some_and(|it| it == true);
                let is_unexplained_kill = code == KILLED && !is_diagnosed && !self.stop.is_cancelled();
                if is_unexplained_kill && self.engine().had_unrecorded_oom_kill(id, &exit, oom_kills).await {
                    state.insert("OOMKilled".into(), true.into());
                }
            }
            // The engine's state has the output of the image's own health check.
            run.events.masker.mask_json(&mut state);
            if let Some(error) = explain_exit(&self.host, self.origin, code) {
                return Err(error);
            }
            let lost = self.lost_exit(id, &exit, watch).await?;
            // A run whose exit code is unknown may have succeeded, so it is no failure to try again after.
            let may_have_succeeded = lost.is_some_and(LostExit::may_have_succeeded) && spec.restart != Restart::Always;
            if spec.restart.applies(code, restarts) && !may_have_succeeded && !self.stop.is_cancelled() {
                restarts = restarts.saturating_add(1);
                if self.is_first {
                    let end = exit.time().unwrap_or_else(berth_job::units::since_epoch);
                    self.host.restarted_at.store(end.as_nanos().try_into().unwrap_or(u64::MAX), Ordering::SeqCst);
                }
                self.announce(Phase::Restarting { count: restarts, exit_code: code });
                delay = if began.elapsed() < STEADY_RUN { delay } else { FIRST_RESTART_DELAY };
                if self.stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_some() {
                    delay = (delay * 2).min(MAX_RESTART_DELAY);
                    run.retry
                        .call(|| self.engine().wait_until_restartable(id))
                        .await
                        .map_err(failed("restart the container"))?;
                    continue;
                }
            }
            if watch != Watch::Whole {
                self.host.has_missed_an_exit.store(true, Ordering::SeqCst);
            }
            if let Some(lost) = lost {
                run.state.update_op(index, |op| (op.exit_code, op.diagnostics.state) = (None, Some(state)));
                return Err(OpError::new(ErrorEvent::ContainerRuntime, lost.to_string()));
            }
            run.state.update_op(index, |op| (op.exit_code, op.diagnostics.state) = (Some(code), Some(state)));
            return run
                .node
                .store
                .journal_exit(self.host.attempt(), name, code)
                .map(|()| code)
                .map_err(failed("record the exit"));
        }
    }

    /// Says how a container's real exit code was lost, if it was.
    /// An op that Berth told to stop has not failed, whatever became of its exit code.
    async fn lost_exit(&self, id: &str, exit: &Exit, watch: Watch) -> Result<Option<LostExit>, OpError> {
        let run = &self.host.run;
        if !run.options.is_resumable || self.stop.is_cancelled() {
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
        run.retry.call(ask).await.map_err(failed("learn how the container ended"))
    }

    /// Runs the container once, to its exit.
    /// Returns `None` if the command has not run, and the container must be made anew.
    async fn run_once(
        &self,
        entry: &JournalEntry,
        &Created { ref id, reach }: &Created,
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
            let recorded = run
                .options
                .is_resumable
                .then(|| run.node.store.journal_start(self.host.attempt(), &entry.name, restarts));
            recorded.transpose().map_err(failed("record the start"))?;
        }
        let (started, is_started) = oneshot::channel();
        let (drained, is_drained) = oneshot::channel();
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
            self.host.reporter.send(OpReport::Started).ok();
            if let Some(service) = self.service() {
                service.report_up_if_healthy();
            }
            self.announce(Phase::Running);
            let exit = async {
                is_drained.await.ok();
                run.retry.call(|| self.engine().wait_for_exit(id)).await.map_err(|cause| match cause {
                    cause if cause.is_gone() => OpError::new(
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

    /// Stops the container when that is asked for. Returns only if the container cannot be stopped.
    async fn stop_on_request(&self, id: &str) -> OpError {
        let run = &self.host.run;
        self.stop.cancelled().await;
        let asked = async {
            if run.control.has_no_grace() {
                // The stop below then finds the container ended, unless the engine was away.
                self.engine().kill_container(id).await.ok();
            }
            run.retry.call(|| self.engine().stop_container(id, run.node.config.containers.stop_grace.0)).await
        };
        let kill = async {
            run.control.grace_ended().await;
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
