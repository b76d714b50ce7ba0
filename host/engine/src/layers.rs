//! What an image is made of, and which of its layers the engine may have had before it was pulled.

use std::collections::HashSet;

use berth_job::event::Transfer;
use berth_job::image::ImageRef;
use http::Method;
use serde_json::Value;

use crate::connect::{items, text};
use crate::error::found;
use crate::{Engine, EngineError, Kind, Result};

/// An image, by the engine's record.
#[derive(Debug)]
pub struct ImageParts {
    /// The digests of the manifests and indexes by which it was pulled. Podman has the manifest's beside its index's.
    pub manifests: Vec<String>,
    /// The digests of its layers once they are unpacked, the lowest first.
    pub layers: Vec<String>,
    /// Those of `layers` that another image on Docker has too. Docker may have taken them from there, even if it has
    /// downloaded something in their name.
    pub shared_layers: HashSet<String>,
    pub architecture: String,
    /// Its variables and its command line, under the names that they have in an image's configuration.
    pub config: Value,
}

/// How a pull came by its layers, which engines name by the first digits of their digests.
#[derive(Debug, Default)]
pub struct PullReport {
    downloaded: HashSet<String>,
    reused: HashSet<String>,
}

impl PullReport {
    pub(crate) fn note(&mut self, transfer: &Transfer) {
        match transfer.activity.as_str() {
            "Download complete" => self.downloaded.insert(transfer.name.clone()),
            "Already exists" => self.reused.insert(transfer.name.clone()),
            _ => false,
        };
    }

    /// Whether the engine got the layer with this digest from the registry, and not from its own store.
    pub fn has_downloaded(&self, digest: &str) -> bool {
        let name = format!("{:.12}", digest.trim_start_matches("sha256:"));
        self.downloaded.contains(&name) && !self.reused.contains(&name)
    }
}

fn layers_of(image: &Value) -> impl Iterator<Item = String> {
    items(image, "/RootFS/Layers").filter_map(Value::as_str).map(String::from)
}

impl Engine {
    /// Describes the image with this id, as it came from the repository of `name`.
    pub async fn image_parts(&self, id: &str, name: &ImageRef) -> Result<ImageParts> {
        let record = self.inspect_image(id).await?;
        let pinned = items(&record, "/RepoDigests").filter_map(|pinned| pinned.as_str()?.parse::<ImageRef>().ok());
        let pinned = pinned.filter(|pinned| pinned.repository() == name.repository());
        let layers = Vec::from_iter(layers_of(&record));
        let shared_layers = match self.layers_of_others(id).await {
            Ok(of_others) => layers.iter().filter(|layer| of_others.contains(*layer)).cloned().collect(),
            // Docker's containerd store cannot list images while one is being removed, and then any layer may be shared.
            Err(EngineError::Refused { .. }) => layers.iter().cloned().collect(),
            Err(outage) => return Err(outage),
        };
        Ok(ImageParts {
            manifests: pinned.map(|pinned| pinned.version().to_owned()).collect(),
            layers,
            shared_layers,
            architecture: text(&record, "/Architecture").unwrap_or_default().into(),
            config: record.get("Config").cloned().unwrap_or_default(),
        })
    }

    async fn layers_of_others(&self, id: &str) -> Result<HashSet<String>> {
        // Podman says truly which layers it has downloaded.
        if self.kind == Kind::Podman {
            return Ok(HashSet::new());
        }
        let images = self.call(Method::GET, "/images/json", None).await?;
        let others = Vec::from_iter(items(&images, "").filter_map(|image| text(image, "/Id")).filter(|it| *it != id));
        let mut layers = HashSet::new();
        for other in others {
            layers.extend(layers_of(&found(self.inspect_image(other).await)?.unwrap_or_default()));
        }
        Ok(layers)
    }
}
