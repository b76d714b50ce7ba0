//! A container's life once it exists: attach, start, wait, stop, remove.

use std::time::{Duration, Instant};

use berth_job::state::Stream;
use bollard::container::LogOutput;
use bollard::query_parameters::{AttachContainerOptions, RemoveContainerOptions, StopContainerOptions};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::Method;
use serde_json::Value;

use crate::connect::{items, text};
use crate::error::found;
use crate::log::parse_time;
use crate::{Engine, EngineError, JOB_LABEL, Kind, Result};

const CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A container's output, in frames that are not lines. It ends when the container does.
pub type Output = BoxStream<'static, Result<(Stream, Bytes)>>;
pub(crate) type Input = std::pin::Pin<Box<dyn tokio::io::AsyncWrite + Send>>;

#[derive(Debug, Clone)]
pub struct Exit {
    pub code: i32,
    /// The engine's own record of the container's state.
    pub state: Value,
}

impl Exit {
    /// How long the container ran.
    pub fn duration(&self) -> Option<Duration> {
        self.time()?.checked_sub(self.started_at()?)
    }

    /// When the container started, since the Unix epoch by the engine's clock.
    pub fn started_at(&self) -> Option<Duration> {
        parse_time(text(&self.state, "/StartedAt")?)
    }

    /// When the container ended, since the Unix epoch by the engine's clock.
    pub fn time(&self) -> Option<Duration> {
        parse_time(text(&self.state, "/FinishedAt")?)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Life {
    NeverStarted,
    Running,
    Ended,
}

fn life(state: &Value) -> Life {
    let is_unset = |time| text(state, time).is_some_and(|time| time.starts_with("0001-"));
    match text(state, "/Status") {
        Some("running" | "paused" | "restarting" | "stopping") => Life::Running,
        // Podman calls a container `created` again after a reboot, so only the times tell. An engine that died as it
        // started a container may record the end alone.
        _ if is_unset("/StartedAt") && is_unset("/FinishedAt") => Life::NeverStarted,
        _ => Life::Ended,
    }
}

/// What the engine has recorded of a container.
#[derive(Debug, Clone)]
pub struct ContainerRecord {
    pub id: String,
    pub life: Life,
    /// Whether its command waits at a closed [`crate::Gate`] each time that it starts.
    pub is_gated: bool,
    /// When the container was created, since the Unix epoch by the engine's clock.
    pub(crate) created_at: Option<Duration>,
    pub started_at: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct OwnedContainer {
    pub id: String,
    pub(crate) name: String,
    pub job: String,
}

impl Engine {
    /// Attaches to a container's output. Call it before each start, or the first output is lost.
    pub async fn attach(&self, id: &str) -> Result<Output> {
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        let (output, input) = self.attach_with(id, options).await?;
        // The engine would take a closed input for a client that has gone.
        let output = output.inspect(move |_| {
            let _open = &input;
        });
        Ok(output.boxed())
    }

    pub(crate) async fn attach_with(&self, id: &str, options: AttachContainerOptions) -> Result<(Output, Input)> {
        let attached = self.docker.attach_container(id, Some(options)).await.map_err(|cause| self.error(cause))?;
        let engine = self.clone();
        let frames = attached.output.map(move |frame| {
            match frame.map_err(|cause| engine.error(cause))? {
                LogOutput::StdOut { message } => Ok((Stream::Stdout, message)),
                LogOutput::StdErr { message } => Ok((Stream::Stderr, message)),
                // bollard gives half a frame this way, without its stream.
                _ => Err(engine.address.unreachable(&std::io::Error::other("the output was cut off"))),
            }
        });
        Ok((frames.boxed(), attached.input))
    }

    /// Starts a container. It is no error if the container runs already.
    pub async fn start_container(&self, id: &str) -> Result<()> {
        self.docker.start_container(id, None).await.map_err(|cause| self.error(cause))
    }

    /// Waits until a started container has ended.
    pub async fn wait_for_exit(&self, id: &str) -> Result<Exit> {
        loop {
            let mut state = self.container_state(id).await?;
            // `stopped` is Podman's word for an exit that it has not tidied up after yet.
            if let Some(status) = state.get_mut("Status").filter(|status| *status == "stopped") {
                *status = "exited".into();
            }
            if life(&state) != Life::Running {
                let code = state.get("ExitCode").and_then(Value::as_i64).and_then(|code| i32::try_from(code).ok());
                let lacking =
                    || EngineError::Refused { status: None, message: "the engine reported no exit code".into() };
                return Ok(Exit { code: code.ok_or_else(lacking)?, state });
            }
            match self.patient().wait_container(id, None).next().await {
                // bollard calls a non-zero exit an error.
                None | Some(Ok(_) | Err(bollard::errors::Error::DockerContainerWaitError { .. })) => {}
                Some(Err(cause)) => return Err(self.error(cause)),
            }
        }
    }

    /// Waits until Podman has tidied up after an exit. Call it before attaching again: Podman tidies up in another
    /// process, which would undo an attachment made meanwhile, and it has no call that waits for this.
    pub async fn wait_until_restartable(&self, id: &str) -> Result<()> {
        let path = format!("/v4.0.0/libpod/containers/{id}/json");
        let started = Instant::now();
        while self.kind == Kind::Podman
            && started.elapsed() < CLEANUP_TIMEOUT
            && text(&self.call(Method::GET, &path, None).await?, "/State/Status") == Some("stopped")
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Looks a container up by its name or its id.
    pub async fn find_container(&self, name: &str) -> Result<Option<ContainerRecord>> {
        let record = found(self.call(Method::GET, &format!("/containers/{name}/json"), None).await)?;
        Ok(record.and_then(|record| {
            Some(ContainerRecord {
                id: text(&record, "/Id")?.into(),
                life: life(record.get("State")?),
                is_gated: record.pointer("/Config/OpenStdin") == Some(&Value::Bool(true)),
                created_at: text(&record, "/Created").and_then(parse_time),
                started_at: text(&record, "/State/StartedAt").and_then(parse_time),
            })
        }))
    }

    pub(crate) async fn container_state(&self, id: &str) -> Result<Value> {
        let mut record = self.call(Method::GET, &format!("/containers/{id}/json"), None).await?;
        Ok(record.get_mut("State").map(Value::take).unwrap_or_default())
    }

    /// Sends the image's stop signal, and kills the container after `grace`.
    pub async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let seconds = i32::try_from(grace.as_millis().div_ceil(1000)).unwrap_or(i32::MAX);
        let options = StopContainerOptions { t: Some(seconds), signal: None };
        let docker = self.docker.clone().with_timeout(self.docker.timeout().saturating_add(grace));
        found(docker.stop_container(id, Some(options)).await.map_err(|cause| self.error(cause))).map(drop)
    }

    pub async fn kill_container(&self, id: &str) -> Result<()> {
        self.docker.kill_container(id, None).await.map_err(|cause| self.error(cause))
    }

    /// Removes a container and its anonymous volumes, killing it if it runs. It is no error if it is gone already.
    pub async fn remove_container(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let began = Instant::now();
        loop {
            match found(
                self.docker.remove_container(id, Some(options.clone())).await.map_err(|cause| self.error(cause)),
            ) {
                // Another request is removing it, perhaps one of a process that has died.
                Err(error) if error.status() == Some(409) && began.elapsed() < CLEANUP_TIMEOUT => {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                removed => return removed.map(drop),
            }
        }
    }

    pub(crate) async fn list_containers(&self, job: Option<&str>, with_sizes: bool) -> Result<Value> {
        let query = self.label_query(job);
        self.call(Method::GET, &format!("/containers/json?all=true&size={with_sizes}&{query}"), None).await
    }

    /// This node's containers, running or not: those of one job, or all.
    pub async fn owned_containers(&self, job: Option<&str>) -> Result<Vec<OwnedContainer>> {
        let list = self.list_containers(job, false).await?;
        let owned = |entry| {
            Some(OwnedContainer {
                id: text(entry, "/Id")?.into(),
                name: text(entry, "/Names/0").unwrap_or_default().into(),
                job: text(entry, &format!("/Labels/{JOB_LABEL}"))?.into(),
            })
        };
        Ok(items(&list, "").filter_map(owned).collect())
    }
}
