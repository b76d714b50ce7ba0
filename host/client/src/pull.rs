//! Fetches what `berth resource pull` asks for, in this process or in the daemon.

use std::path::PathBuf;
use std::sync::Arc;

use berth_config::Config;
use berth_job::Diagnostic;
use berth_runner::{ArtifactStore, Events, Node, PlannedResource, plan_from_text};
use berth_sandbox::Plugins;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Result;

/// What a pull has fetched.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PullReport {
    /// The resources that are in the cache now.
    pub resources: Vec<PulledResource>,
    /// Why others are not.
    pub errors: Vec<String>,
}

/// A resource that has been fetched.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PulledResource {
    /// Its folder on the node.
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// Its name, such as `hf://OWNER/REPO`.
    pub name: String,
    /// How many files it has.
    pub files: u64,
    /// The size of those.
    pub bytes: u64,
    /// How much of that the cache did not have.
    pub downloaded_bytes: u64,
    /// How much of that came from the fleet's other nodes.
    #[serde(default)]
    pub peer_bytes: u64,
    /// What went wrong without failing it.
    pub warning: Option<String>,
}

/// What a pull is to fetch.
pub struct PullPlan {
    resources: Vec<PlannedResource>,
    /// Whether there are images too, which take an engine.
    pub has_images: bool,
}

impl PullPlan {
    /// The plan for the resource in `spec`, or else for all that the node requires.
    pub async fn new(
        spec: Option<&str>,
        config: &Config,
        plugins: &Plugins,
        artifacts: &ArtifactStore,
    ) -> Result<Self> {
        let resources = match spec {
            Some(text) => vec![plan_from_text(plugins, text.trim()).await?],
            None => artifacts.required_resources().into(),
        };
        let has_images = spec.is_none() && !config.required.images.is_empty();
        if resources.is_empty() && !has_images {
            return Err(Diagnostic::invalid("berth.toml requires nothing", "name a resource, such as hf://OWNER/REPO"));
        }
        Ok(Self { resources, has_images })
    }

    /// Fetches it all. `node` is needed only for images.
    pub async fn run(&self, artifacts: &Arc<ArtifactStore>, node: Option<&Node>, events: &Events) -> PullReport {
        let of_images = async {
            match node.filter(|_| self.has_images) {
                Some(node) => node.images.pull_required(events).await,
                None => Vec::new(),
            }
        };
        let engine = node.map(|node| &node.engine);
        let of_resources = join_all(self.resources.iter().map(|resource| artifacts.pull(resource, engine, events)));
        let (errors, outcomes) = tokio::join!(of_images, of_resources);
        let mut report = PullReport { resources: Vec::new(), errors };
        for (resource, outcome) in self.resources.iter().zip(outcomes) {
            let name = resource.want.name.clone();
            match outcome {
                Ok(fetched) => {
                    if let Err(cause) = artifacts.tidy(None, Some(&fetched.tree.id)).await {
                        events.warn(None, format!("cannot evict old resources: {cause}"));
                    }
                    report.resources.push(PulledResource {
                        path: artifacts.path_of(&fetched),
                        name,
                        files: fetched.tree.files,
                        bytes: fetched.tree.bytes,
                        downloaded_bytes: fetched.downloaded_bytes,
                        peer_bytes: fetched.peer_bytes,
                        warning: fetched.warning,
                    });
                }
                Err(cause) => report.errors.push(format!("cannot get the resource {name}: {cause}")),
            }
        }
        report
    }
}
