//! Whether the engine has restarted under a container, and what that cost the container.
//!
//! Docker keeps its latest events in memory only. So an event from before a container's start shows that the same
//! Docker has run ever since. Podman's running containers do not depend on its service.

use std::time::Duration;

use berth_job::units::since_epoch;
use bytes::Bytes;
use http::Method;
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;

use crate::connect::text;
use crate::gate::StopRecord;
use crate::{ContainerRecord, Engine, Exit, Kind, Result, query};

/// The number of events at which older ones may have been dropped. Docker keeps 256.
const FULL_EVENT_BUFFER: usize = 200;
/// The longest delay between a time on the container's record and the event for it.
const EVENT_DELAY: Duration = Duration::from_secs(10);
/// The exit code that Docker records when it finds a container's process gone.
const UNKNOWN_TO_DOCKER: i32 = 255;
/// The exit codes after SIGKILL and SIGTERM.
const SIGNALLED: [i32; 2] = [137, 143];

/// Why a recorded exit code is not the command's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LostExit {
    #[error(
        "the engine lost the container's exit code: it, or the machine, restarted as the container ended\n\
         help: the op may have run to its end, so look at its log and its effects before you run it again"
    )]
    Unknown,
    #[error(
        "Docker restarted, and stopped the container\n\
         help: the operator can keep containers running with \"live-restore\": true in /etc/docker/daemon.json"
    )]
    NoLiveRestore,
    #[error(
        "something other than Berth stopped the container, such as a shutdown of the machine\n\
         help: the op has not run to its end, so look at its log and its effects before you run it again"
    )]
    StoppedFromOutside,
    #[error(
        "the container ended while the node was down, and Docker or the machine has restarted since, so it may have been stopped\n\
         help: the op may have run to its end, so look at its log and its effects before you run it again"
    )]
    PerhapsStopped,
}

impl LostExit {
    pub fn may_have_succeeded(self) -> bool {
        matches!(self, Self::Unknown | Self::PerhapsStopped)
    }
}

/// Whether Podman has lost the exit code. After a reboot, its record has the start of the last run and the end of an
/// earlier one, or none.
fn lost_to_podman(exit: &Exit) -> Option<LostExit> {
    let end = exit.time().unwrap_or_default();
    let ended_before_start = exit.started_at().is_some_and(|start| end + EVENT_DELAY < start);
    (exit.code < 0 || ended_before_start).then_some(LostExit::Unknown)
}

fn is_event(event: &Value, action: &str, container: &str) -> bool {
    text(event, "/Action") == Some(action) && text(event, "/Actor/ID") == Some(container)
}

impl Engine {
    /// The events that Docker still has, up to `time` by its clock or up to the present, whichever is earlier.
    async fn events_until(&self, time: Duration) -> Result<Vec<Value>> {
        // Docker answers only once that time has come, which may be never for a clock that was set back.
        let time = time.min(self.clock().await? + Duration::from_secs(1));
        let until = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
        let path = format!("/events?{}", query(&[("since", "1"), ("until", &until)]));
        let reply = self.request(Method::GET, &path, Bytes::new()).await?;
        Ok(serde_json::Deserializer::from_slice(reply.body()).into_iter().map_while(Result::ok).collect())
    }

    /// Whether Docker still has the container's event that goes with `time` on its record.
    async fn has_event(&self, action: &str, container: &str, time: Option<Duration>) -> Result<bool> {
        let events = self.events_until(time.map_or(Duration::MAX, |time| time + EVENT_DELAY)).await?;
        Ok(events.iter().any(|event| is_event(event, action, container)))
    }

    /// Whether Docker has restarted since `time` by its clock. It must have had an event by then, such as a container's
    /// start. `saw_outage` decides where its events cannot.
    pub async fn has_restarted_since(&self, time: Duration, saw_outage: bool) -> Result<bool> {
        if self.kind == Kind::Podman || !self.events_until(time).await?.is_empty() {
            return Ok(false);
        }
        self.explains_lost_events(saw_outage).await
    }

    /// Whether the command of an attached container may have run, although the engine calls it never started.
    pub async fn may_have_run(&self, container: &ContainerRecord, saw_outage: bool) -> Result<bool> {
        if self.kind == Kind::Docker {
            return self.has_restarted_under(container, saw_outage).await;
        }
        // Podman tidies up after a run that it never recorded, and then the container looks new. Until that, its
        // runtime refuses a second start.
        let record = self.call(Method::GET, &format!("/v4.0.0/libpod/containers/{}/json", container.id), None).await?;
        Ok(text(&record, "/State/Status") != Some("initialized"))
    }

    /// Whether Docker has restarted since the container started, or since it was made if it has not.
    async fn has_restarted_under(&self, container: &ContainerRecord, saw_outage: bool) -> Result<bool> {
        if let Some(started) = container.started_at {
            return self.has_restarted_since(started, saw_outage).await;
        }
        if self.has_event("create", &container.id, container.created_at).await? {
            return Ok(false);
        }
        self.explains_lost_events(saw_outage).await
    }

    /// Whether a restart is why Docker lacks an event, rather than the number of later ones.
    async fn explains_lost_events(&self, saw_outage: bool) -> Result<bool> {
        Ok(saw_outage || self.events_until(self.clock().await?).await?.len() < FULL_EVENT_BUFFER)
    }

    /// Reconnects to a running container whose attachment is gone. It opens the gate, in case the attachment broke too
    /// soon, and leaves an event by which [`Engine::has_restarted_since`] knows this run of Docker.
    pub async fn rejoin(&self, container: &ContainerRecord) -> Result<()> {
        let attached = match self.kind {
            Kind::Docker if container.is_gated => self.open_gate_again(&container.id).await,
            Kind::Docker => self.attach(&container.id).await.map(drop),
            Kind::Podman => Ok(()),
        };
        // A container that has just gone, or is paused, refuses an attachment.
        attached.or_else(|error| if matches!(error.status(), Some(404 | 409)) { Ok(()) } else { Err(error) })
    }

    /// Tells why the exit code cannot be trusted, if so, for a container whose end the node did not watch. `saw_outage`
    /// says that the engine went away while the node took the container to be running.
    pub async fn lost_exit(&self, id: &str, exit: &Exit, saw_outage: bool) -> Result<Option<LostExit>> {
        let lost = match self.kind {
            Kind::Docker => self.lost_to_docker(id, exit, saw_outage).await?,
            Kind::Podman => lost_to_podman(exit),
        };
        let may_hide_stop = lost.is_none() && exit.code == 0 && self.has_booted_since(exit);
        if may_hide_stop && self.stop_record(id).await? == StopRecord::Missing {
            return Ok(Some(LostExit::PerhapsStopped));
        }
        Ok(lost)
    }

    /// Whether the machine has booted since the container ended. Only the machine that the node runs on can be asked.
    fn has_booted_since(&self, exit: &Exit) -> bool {
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let booted_at = since_epoch().saturating_sub(uptime);
        self.peer.is_some() && exit.time().is_some_and(|end| end < booted_at)
    }

    async fn lost_to_docker(&self, id: &str, exit: &Exit, saw_outage: bool) -> Result<Option<LostExit>> {
        let Some(container) = self.find_container(id).await? else { return Ok(None) };
        if !self.has_restarted_under(&container, saw_outage).await? {
            return Ok(None);
        }
        let about = self.call(Method::GET, "/info", None).await?;
        let keeps_containers = about.get("LiveRestoreEnabled") == Some(&Value::Bool(true));
        let is_signalled = SIGNALLED.contains(&exit.code);
        if is_signalled && !keeps_containers {
            return Ok(Some(LostExit::NoLiveRestore));
        }
        // Whether this run of Docker saw it end. One without `live-restore` has then stopped it as it started.
        let has_seen_exit = self.has_event("die", id, exit.time()).await?;
        if !has_seen_exit && exit.code == UNKNOWN_TO_DOCKER {
            return Ok(Some(LostExit::Unknown));
        }
        // A command that is told to stop may exit with any code, and Docker's record does not say that it was told.
        Ok(match self.stop_record(id).await? {
            StopRecord::NotTold => None,
            StopRecord::Told if keeps_containers => Some(LostExit::StoppedFromOutside),
            StopRecord::Told => Some(LostExit::NoLiveRestore),
            StopRecord::Missing if keeps_containers => {
                (is_signalled && !has_seen_exit).then_some(LostExit::StoppedFromOutside)
            }
            StopRecord::Missing if saw_outage || has_seen_exit => Some(LostExit::NoLiveRestore),
            // With any other code the op has failed either way.
            StopRecord::Missing => (exit.code == 0).then_some(LostExit::PerhapsStopped),
        })
    }
}
