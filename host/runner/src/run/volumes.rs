//! A running job's volumes, each of which is created when an op first names it, and its warm caches.

use std::collections::{BTreeSet, HashMap};

use berth_data::Volumes;
use berth_engine::Mount;
use berth_job::Diagnostic;
use berth_job::container::{ContainerSpec, VolumeMount};
use berth_job::state::{ErrorEvent, OpError};
use parking_lot::Mutex;

use super::RunOptions;
use super::background::Pending;
use super::scope::JobScope;
use crate::data_needs::DataNeeds;
use crate::{Job, Result};

pub(super) struct JobVolumes {
    scope: JobScope,
    owner: String,
    has_warm_caches: bool,
    /// The names that any op has with `keep`. They mean the owner's volume in every op.
    kept: Mutex<BTreeSet<String>>,
    created: Mutex<HashMap<String, Pending<String>>>,
}

async fn create(JobScope { id, node, retry, .. }: &JobScope, name: &str) -> Result<String> {
    let volume = format!("{id}-{name}");
    node.store.journal_volume(id, &volume)?;
    retry.call(|| node.engine.create_volume(&volume, Some(id))).await?;
    Ok(volume)
}

async fn attach(JobScope { id, node, retry, events, .. }: &JobScope, owner: &str, name: &str) -> Result<String> {
    let volumes = Volumes { store: &node.store, engine: &node.engine };
    let (volume, was_lost) = retry.call(|| volumes.attach(id, owner, name)).await?;
    if was_lost {
        events.warn(None, format!("the kept volume `{name}` starts empty: something other than Berth had removed it"));
    }
    Ok(volume)
}

impl JobVolumes {
    pub fn new(scope: JobScope, job: &Job, options: &RunOptions) -> Self {
        Self {
            scope,
            owner: options.data_owner.clone(),
            has_warm_caches: options.overrides.is_none(),
            kept: Mutex::new(job.ops.iter().flat_map(|op| op.data.kept_volumes.clone()).collect()),
            created: Mutex::default(),
        }
    }

    /// Takes in what an op asks for once its literals are filled in. Gives the mounts of the operator's folders.
    pub fn grant(&self, needs: DataNeeds) -> Result<Vec<Mount>, OpError> {
        let folders = needs.grant(&self.scope.node.config.data, &self.owner);
        let folders = folders.map_err(|refusal| OpError::of(ErrorEvent::Resource, refusal))?;
        self.kept.lock().extend(needs.kept_volumes);
        Ok(folders)
    }

    /// Gives the volume's name on the engine.
    pub fn get(&self, name: &str) -> Pending<String> {
        let scope = self.scope.clone();
        let keeper = self.kept.lock().contains(name).then(|| self.owner.clone());
        let own_name = name.to_owned();
        let obtain = async move {
            let volume = match keeper {
                Some(owner) => attach(&scope, &owner, &own_name).await,
                None => create(&scope, &own_name).await,
            };
            let doing = format!("create the volume `{own_name}`");
            volume.map_err(|cause: Diagnostic| OpError::during(ErrorEvent::Resource, doing, cause))
        };
        self.created.lock().entry(name.into()).or_insert_with(|| self.scope.background.share(obtain)).clone()
    }

    pub async fn mounts(&self, spec: &ContainerSpec) -> Result<Vec<Mount>, OpError> {
        let mut mounts = Vec::new();
        for VolumeMount { name, path, read_only } in &spec.volumes {
            mounts.push(Mount { source: self.get(name).await?, target: path.clone(), read_only: *read_only });
        }
        Ok(mounts)
    }

    /// The warm caches for a container whose other mounts are `beside`. An op can run without, so a failure is a warning.
    pub async fn warm_mounts(&self, op: usize, image_id: &str, spec: &ContainerSpec, beside: &[Mount]) -> Vec<Mount> {
        let JobScope { id, node, retry, events, .. } = &self.scope;
        let folders = if self.has_warm_caches { &node.config.data.warm[..] } else { &[] };
        let volumes = Volumes { store: &node.store, engine: &node.engine };
        let mounts = retry.call(|| volumes.warm_mounts(id, &self.owner, image_id, spec, folders, beside)).await;
        mounts.unwrap_or_else(|cause| {
            events.warn(Some(op), format!("it runs without its warm caches: {cause}"));
            Vec::new()
        })
    }
}
