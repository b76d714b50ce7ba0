//! The `[required]` table of `berth.toml`: what the node fetches before any job asks, and never evicts.

use std::collections::HashSet;

use berth_job::image::ImageRef;
use berth_sandbox::Plugins;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use super::{Planned, Stock, plan_from_text};
use crate::images::{Fetch, Requester};
use crate::{Events, Node, NodeError};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequiredSettings {
    images: Vec<String>,
    /// Each a short form or a table.
    resources: Vec<Value>,
}

#[derive(Clone)]
pub struct Required {
    pub(crate) images: Vec<ImageRef>,
    pub(crate) resources: Vec<Planned>,
}

impl RequiredSettings {
    pub fn has_images(&self) -> bool {
        !self.images.is_empty()
    }

    /// The message and help with which every command would stop, if these were the node's plugins.
    pub(crate) async fn fault(&self, plugins: &Plugins) -> Option<(String, String)> {
        Required::plan(self, plugins).await.err()
    }
}

impl Required {
    /// The error is a message and its help.
    pub(super) async fn plan(settings: &RequiredSettings, plugins: &Plugins) -> Result<Self, (String, String)> {
        let images = settings.images.iter().map(|image| image.parse::<ImageRef>()).collect::<Result<_, _>>();
        let images = images
            .map_err(|cause| (format!("`required.images`: {cause}"), "write one such as `ubuntu:24.04`".into()))?;
        let mut resources = Vec::new();
        for (position, spec) in settings.resources.iter().enumerate() {
            let planned = plan_from_text(plugins, &spec.as_str().map_or_else(|| spec.to_string(), String::from)).await;
            resources.push(
                planned.map_err(|(message, help)| (format!("`required.resources[{position}]`: {message}"), help))?,
            );
        }
        Ok(Self { images, resources })
    }
}

impl Stock {
    pub fn required_resources(&self) -> &[Planned] {
        &self.required.resources
    }

    pub fn required_images(&self) -> Vec<String> {
        self.required.images.iter().map(ToString::to_string).collect()
    }

    pub(super) fn required_trees(&self) -> Result<HashSet<String>, NodeError> {
        let known = self.required.resources.iter().filter_map(|it| self.store.resource(&it.want.key).transpose());
        Ok(known.map(|resource| resource.map(|it| it.tree)).collect::<Result<_, _>>()?)
    }
}

impl Node {
    /// Gives a message for each that could not be had.
    pub async fn pull_required_images(&self, events: &Events) -> Vec<String> {
        let pull = async |image: &ImageRef| {
            let obtained =
                Fetch { node: self, image, events, op: None, requester: Requester::Config }.obtain(None).await;
            obtained.err().map(|cause| format!("cannot get the required image {}: {cause}", image.short()))
        };
        join_all(self.stock.required.images.iter().map(pull)).await.into_iter().flatten().collect()
    }

    /// Fetches what is required and has never been had. A failure is only a warning.
    pub async fn prefetch_required(&self, events: &Events) {
        let is_missing =
            |resource: &&Planned| self.stock.store.resource(&resource.want.key).is_ok_and(|known| known.is_none());
        let pull = async |resource: &Planned| {
            let pulled = self.stock.pull(resource, Some(&self.engine), events).await;
            pulled.err().map(|cause| format!("cannot get the required resource {}: {cause}", resource.want.name))
        };
        let resources = join_all(self.stock.required.resources.iter().filter(is_missing).map(pull));
        let (of_images, of_resources) = tokio::join!(self.pull_required_images(events), resources);
        of_images.into_iter().chain(of_resources.into_iter().flatten()).for_each(|failure| events.warn(None, failure));
    }
}
