//! What `[required]` in `berth.toml` names, which the node fetches before any job asks and never evicts.

use std::collections::HashSet;
use std::sync::Arc;

use berth_config::RequiredSettings;
use berth_job::Diagnostic;
use berth_job::image::ImageRef;
use berth_sandbox::Plugins;
use futures_util::future::join_all;

use super::{ArtifactStore, PlannedResource, plan_from_text};
use crate::{Events, ImageStore};

pub struct Required {
    pub(crate) images: Vec<ImageRef>,
    pub(crate) resources: Vec<PlannedResource>,
}

impl Required {
    pub async fn plan(settings: &RequiredSettings, plugins: &Plugins) -> Result<Self, Diagnostic> {
        let images = settings.images.iter().map(|image| image.parse::<ImageRef>()).collect::<Result<_, _>>();
        let images = images.map_err(|cause| {
            Diagnostic::invalid(cause, "write one such as `ubuntu:24.04`").context("`required.images`")
        })?;
        let mut resources = Vec::new();
        for (position, spec) in settings.resources.iter().enumerate() {
            let planned = plan_from_text(plugins, &spec.as_str().map_or_else(|| spec.to_string(), String::from)).await;
            resources.push(planned.map_err(|error| error.context(format_args!("`required.resources[{position}]`")))?);
        }
        Ok(Self { images, resources })
    }
}

impl ArtifactStore {
    pub fn required_resources(&self) -> &[PlannedResource] {
        &self.required.resources
    }

    pub fn required_images(&self) -> Vec<String> {
        self.required.images.iter().map(ToString::to_string).collect()
    }

    pub(super) fn required_trees(&self) -> Result<HashSet<String>, Diagnostic> {
        let known = self.required.resources.iter().filter_map(|it| self.store.resource(&it.want.key).transpose());
        Ok(known.map(|resource| resource.map(|it| it.tree)).collect::<Result<_, _>>()?)
    }

    /// Fetches what is required and has never been had. A failure is only a warning.
    pub async fn prefetch_required(self: &Arc<Self>, images: &ImageStore, events: &Events) {
        let is_missing =
            |resource: &&PlannedResource| self.store.resource(&resource.want.key).is_ok_and(|known| known.is_none());
        let pull = async |resource: &PlannedResource| {
            let pulled = self.pull(resource, Some(&images.engine), events).await;
            pulled.err().map(|cause| format!("cannot get the required resource {}: {cause}", resource.want.name))
        };
        let resources = join_all(self.required.resources.iter().filter(is_missing).map(pull));
        let (of_images, of_resources) = tokio::join!(images.pull_required(events), resources);
        of_images.into_iter().chain(of_resources.into_iter().flatten()).for_each(|failure| events.warn(None, failure));
    }
}
