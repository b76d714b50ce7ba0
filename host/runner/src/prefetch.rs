//! Fetches what `[required]` in `berth.toml` names, before any job asks for it.

use futures_util::future::join_all;

use crate::{Events, Node, PlannedResource};

/// Fetches what is required and has never been had. A failure is only a warning.
pub async fn prefetch_required(Node { artifacts, images, engine, store, .. }: &Node, events: &Events) {
    let is_missing =
        |resource: &&PlannedResource| store.resource(&resource.want.key).is_ok_and(|known| known.is_none());
    let pull = async |resource: &PlannedResource| {
        let pulled = artifacts.pull(resource, Some(engine), events).await;
        pulled.err().map(|cause| format!("cannot get the required resource {}: {cause}", resource.want.name))
    };
    let resources = join_all(artifacts.required_resources().iter().filter(is_missing).map(pull));
    let (of_images, of_resources) = tokio::join!(images.pull_required(events), resources);
    of_images.into_iter().chain(of_resources.into_iter().flatten()).for_each(|failure| events.warn(None, failure));
}
