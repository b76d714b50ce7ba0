//! A running job's volumes, each of which is created when an op first names it.

use std::collections::HashMap;

use berth_engine::Mount;
use berth_job::Diagnostic;
use berth_job::container::{ContainerSpec, VolumeMount};
use berth_job::state::{ErrorEvent, OpError};
use parking_lot::Mutex;

use super::background::Pending;
use super::scope::JobScope;

pub(super) struct JobVolumes {
    scope: JobScope,
    created: Mutex<HashMap<String, Pending<String>>>,
}

impl JobVolumes {
    pub fn new(scope: JobScope) -> Self {
        Self { scope, created: Mutex::default() }
    }

    /// Gives the volume's name on the engine.
    pub fn get(&self, name: &str) -> Pending<String> {
        let JobScope { id, node, retry, .. } = self.scope.clone();
        let volume = format!("{id}-{name}");
        let doing = format!("create the volume `{name}`");
        let create = async move {
            let created = async {
                node.store.journal_volume(&id, &volume)?;
                Ok::<_, Diagnostic>(retry.call(|| node.engine.create_volume(&volume, &id)).await?)
            };
            created.await.map_err(|cause| OpError::during(ErrorEvent::Resource, doing, cause))?;
            Ok(volume)
        };
        self.created.lock().entry(name.into()).or_insert_with(|| self.scope.background.share(create)).clone()
    }

    pub async fn mounts(&self, spec: &ContainerSpec) -> Result<Vec<Mount>, OpError> {
        let mut mounts = Vec::new();
        for VolumeMount { name, path, read_only } in &spec.volumes {
            mounts.push(Mount { source: self.get(name).await?, target: path.clone(), read_only: *read_only });
        }
        Ok(mounts)
    }
}
