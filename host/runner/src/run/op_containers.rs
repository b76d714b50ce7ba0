//! The node as one op's plugin sees it. Names given here mean something only within this op.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_engine::LocalImage;
use berth_job::container::ContainerSpec;
use berth_job::results::Extracted;
use berth_job::state::{ErrorEvent, OpError, Stream};
use berth_sandbox::{Container, Failure, FailureKind, JobHost, Started};
use berth_store::blocking;
use berth_store::results::{self, Results};
use futures_util::future::select_all;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::container::Supervised;
use super::container_handle::ContainerHandle;
use super::host::OpHost;

const MAX_RUNNING_CONTAINERS: usize = 64;

/// The containers that an op's plugin has asked for, by its names for them.
pub(super) struct OpContainers {
    host: Arc<OpHost>,
    containers: Mutex<HashMap<String, Arc<Supervised>>>,
    /// The results that the plugin has set.
    results: Mutex<Results>,
}

impl OpContainers {
    pub fn new(host: &Arc<OpHost>) -> Arc<Self> {
        let earlier = host.run.options.is_resumed.then(|| host.resume_state().ok()).flatten();
        let results = Mutex::new(earlier.map(|state| state.results).unwrap_or_default());
        Arc::new(Self { host: host.clone(), containers: Mutex::default(), results })
    }

    /// Writes the results that the plugin has set to the op's file. `has_matches` says that the file is there already.
    pub fn store_results(&self, has_matches: bool) -> Result<(), OpError> {
        let run = &self.host.run;
        let set = std::mem::take(&mut *self.results.lock());
        if set.is_empty() {
            return Ok(());
        }
        let path = run.node.home.results(&run.id, self.host.index);
        let stored = blocking(|| if has_matches { results::extend(&path, &set) } else { results::write(&path, &set) });
        stored.map_err(|cause| OpError::new(ErrorEvent::Operation, format!("its results cannot be stored: {cause}")))
    }

    /// Stops the op's containers, and waits for their last output.
    pub async fn stop_all(&self) {
        self.host.over.cancel();
        self.adopt_the_rest();
        self.host.supervisors.close();
        self.host.supervisors.wait().await;
    }

    /// Adopts the containers that the last process started and the plugin has not asked for again, so that they are
    /// stopped too.
    fn adopt_the_rest(&self) {
        let run = &self.host.run;
        let left = run.options.is_resumed.then(|| run.node.store.unfinished_containers(self.host.attempt()).ok());
        let mut containers = self.containers.lock();
        for entry in left.flatten().unwrap_or_default() {
            if !containers.contains_key(&entry.name) {
                let adopted =
                    Supervised::spawn(&self.host, &entry.name, ContainerSpec::default(), LocalImage::default());
                containers.extend(adopted.map(|container| (entry.name, container)));
            }
        }
    }

    fn supervise(&self, name: &str, spec: ContainerSpec) -> Result<Arc<Supervised>, Failure> {
        let mut containers = self.containers.lock();
        if let Some(known) = containers.get(name) {
            return Ok(known.clone());
        }
        if self.host.supervisors.len() >= MAX_RUNNING_CONTAINERS {
            let message = format!("an op may run at most {MAX_RUNNING_CONTAINERS} containers at once");
            return Err(Failure::new(FailureKind::Denied, message));
        }
        let tunnel = self.host.run.node.config.tunnel.as_ref();
        if let Some(tunnel) = tunnel.filter(|it| spec.aliases.iter().any(|alias| it.is_imitated_by(alias))) {
            let message = format!("an alias may not stand for the tunnel's server, {}", tunnel.server.0);
            return Err(Failure::new(FailureKind::Denied, message));
        }
        let image = self.host.image(&spec.image);
        let image = image.ok_or_else(|| Failure::new(FailureKind::Denied, "that image was not declared"))?;
        let container =
            Supervised::spawn(&self.host, name, spec, image).map_err(|error| self.host.hand_to_plugin(error))?;
        Ok(containers.entry(name.into()).or_insert(container).clone())
    }
}

#[async_trait]
impl JobHost for OpContainers {
    async fn create_volume(&self, name: &str) -> Result<(), Failure> {
        self.host.run.volumes.get(name).await.map(drop).map_err(|error| self.host.hand_to_plugin(error))
    }

    async fn start(&self, name: &str, spec: ContainerSpec) -> Result<Arc<dyn Container>, Failure> {
        let container = self.supervise(name, spec)?;
        container.started().await?;
        Ok(Arc::new(ContainerHandle::new(&self.host, name, container)))
    }

    fn print(&self, stream: Stream, line: &str) {
        self.host.print(stream, line);
    }

    async fn wait_any(&self, containers: &[Started], timeout: Option<Duration>) -> Result<Option<usize>, Failure> {
        let ended = async {
            if containers.is_empty() {
                return std::future::pending().await;
            }
            let (ended, position, _) = select_all(containers.iter().map(|started| started.container.wait())).await;
            ended.map(|_| position)
        };
        let live = async { tokio::time::timeout(timeout.unwrap_or(Duration::MAX), ended).await.ok().transpose() };
        let names = Vec::from_iter(containers.iter().map(|started| &started.name));
        self.host.answer(json!(["wait-any", names, timeout]), live).await
    }

    async fn read_file(&self, volume: &str, path: &str) -> Result<Option<Vec<u8>>, Failure> {
        self.host.read_file(volume, path).await
    }

    async fn write_file(&self, volume: &str, path: &str, content: Vec<u8>) -> Result<(), Failure> {
        self.host.write_file(volume, path, content).await
    }

    fn set_result(&self, name: &str, value: Map<String, Value>) {
        let run = &self.host.run;
        let value = Extracted::Set(run.masker.mask_object(value));
        let is_new = self.results.lock().insert(name.into(), value.clone()).as_ref() != Some(&value);
        // A resumed op may be stopped before its plugin has set the result again.
        if is_new && run.options.is_resumable {
            run.state.update_resume_state(self.host.index, |kept| drop(kept.results.insert(name.into(), value)));
        }
    }

    fn age(&self) -> Duration {
        let run = &self.host.run;
        let start = run.options.is_resumed.then(|| run.state.op(self.host.index)?.start_time).flatten();
        start.and_then(|start| Some(run.node.store.clock().ok()?.age_of(start))).unwrap_or_default()
    }
}
