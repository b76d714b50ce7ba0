//! Checks that a registry really serves an image that the engine has under its name.
//!
//! An engine takes any layer that it has already, and Docker any whole image, by its digest alone. So a registry that
//! only names the digests of a private image would get that image run.
//!
//! Invariant: an image passes only if its repository has served its configuration and each of its layers, to the
//! engine or to this check.

use berth_cache::{FetchError, check_layer, read_document};
use berth_engine::{ImageDigests, LocalImage, PullReport};
use berth_job::container::RegistryLogin;
use berth_job::event::{Event, Transfer};
use berth_net::{Login, NetError, Repository};
use berth_store::StoreError;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Fetch;
use crate::NodeError;

/// An index has a manifest or two for each kind of processor.
const MAX_MANIFESTS: usize = 64;

/// An image's manifest, or an index of those.
#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    rootfs: RootFs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RootFs {
    diff_ids: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error("the registry does not have {0}")]
    Missing(&'static str),
    #[error("the registry describes another image than the engine has")]
    OtherImage,
    #[error("the registry's {0} is malformed")]
    Malformed(&'static str),
    #[error("its index has more than {MAX_MANIFESTS} manifests")]
    TooManyManifests,
    #[error(transparent)]
    Request(#[from] NetError),
    #[error("a part of it cannot be read: {0}")]
    Download(#[from] FetchError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

struct Check<'a> {
    fetch: &'a Fetch<'a>,
    repository: Repository<'a>,
    pull: &'a PullReport,
}

fn parse<T: DeserializeOwned>(what: &'static str, document: &[u8]) -> Result<T, CheckError> {
    serde_json::from_slice(document).map_err(|_| CheckError::Malformed(what))
}

impl Fetch<'_> {
    /// `pull` is the report of the pull that has just brought the image, or else empty.
    pub(super) async fn require_served(
        &self,
        local: &LocalImage,
        login: Option<&RegistryLogin>,
        pull: &PullReport,
    ) -> Result<(), NodeError> {
        let node = self.node;
        // Docker Hub takes no manifest from someone who lacks its blobs, and the engine may reach it only by a mirror.
        let is_trusted = self.image.registry == "docker.io" || node.stock.required.images.contains(self.image);
        let name = self.image.repository();
        let item = format!("image {} {}", local.id, local.digest);
        if is_trusted || self.may_use_operators_image() || node.store.was_served(&name, &item)? {
            return Ok(());
        }
        let digests = node.engine.image_digests(&local.id, self.image).await?;
        let login = login.map(|login| Login { username: login.username.clone(), password: login.password.clone() });
        let check = async {
            let registries = node.config.images.registries.as_deref();
            let repository = Repository::new(&node.client, registries, &self.image.registry, &self.image.path, login)?;
            Check { fetch: self, repository, pull }.image(&local.id, &digests).await
        };
        match check.await {
            Ok(()) => Ok(node.store.record_served(&name, &item)?),
            Err(CheckError::Store(cause)) => Err(cause.into()),
            Err(cause) => Err(NodeError::Refused(format!(
                "another owner's job may use only an image that its registry serves whole: {cause}\n\
                 help: push the image again; if Berth cannot reach the registry as the engine does, the operator can \
                 set `[http]`, or add \"{name}\" to `images.allow` in berth.toml"
            ))),
        }
    }
}

impl Check<'_> {
    async fn image(&mut self, id: &str, digests: &ImageDigests) -> Result<(), CheckError> {
        let manifests = self.image_manifests(&digests.manifests).await?;
        // An image's id is its configuration's digest. In Docker's containerd store it is its manifest's or its
        // index's, and then any of the configurations may be the one that runs.
        let is_id_of_manifest = digests.manifests.iter().any(|digest| digest == id);
        let mut is_found = false;
        for manifest in manifests {
            let Some(config) = manifest.config.filter(|config| is_id_of_manifest || config.digest == id) else {
                continue;
            };
            let response =
                self.repository.blob(&config.digest).await?.ok_or(CheckError::Missing("its configuration"))?;
            let config: Config = parse("configuration", &read_document(response, &config.digest).await?)?;
            if config.rootfs.diff_ids == digests.layers {
                self.layers(&manifest.layers.unwrap_or_default(), &digests.layers).await?;
                is_found = true;
            }
        }
        if is_found { Ok(()) } else { Err(CheckError::OtherImage) }
    }

    async fn manifest(&mut self, digest: &str) -> Result<Option<Manifest>, CheckError> {
        let Some(response) = self.repository.manifest(digest).await? else { return Ok(None) };
        parse("manifest", &read_document(response, digest).await?).map(Some)
    }

    /// The first of `digests` that the repository has, and all that it lists. Podman gives an image the digests that
    /// it has in other repositories too.
    async fn image_manifests(&mut self, digests: &[String]) -> Result<Vec<Manifest>, CheckError> {
        let mut manifests = Vec::new();
        for digest in digests.iter().take(MAX_MANIFESTS) {
            if let Some(manifest) = self.manifest(digest).await? {
                manifests.push(manifest);
                break;
            }
        }
        let mut listed =
            std::mem::take(&mut manifests.first_mut().ok_or(CheckError::Missing("its manifest"))?.manifests);
        while let Some(descriptor) = listed.pop() {
            if manifests.len() + listed.len() > MAX_MANIFESTS {
                return Err(CheckError::TooManyManifests);
            }
            let manifest = self.manifest(&descriptor.digest).await?;
            let mut manifest = manifest.ok_or(CheckError::Missing("a manifest that its index lists"))?;
            listed.append(&mut manifest.manifests);
            manifests.push(manifest);
        }
        Ok(manifests)
    }

    async fn layers(&mut self, layers: &[Descriptor], diff_ids: &[String]) -> Result<(), CheckError> {
        if layers.len() != diff_ids.len() {
            return Err(CheckError::OtherImage);
        }
        let store = &self.fetch.node.store;
        let name = self.fetch.image.repository();
        for (layer, diff_id) in layers.iter().zip(diff_ids) {
            let item = format!("layer {} {diff_id}", layer.digest);
            if !self.pull.has_downloaded(&layer.digest) && !store.was_served(&name, &item)? {
                self.download(layer, diff_id).await?;
            }
            store.record_served(&name, &item)?;
        }
        Ok(())
    }

    async fn download(&mut self, layer: &Descriptor, diff_id: &str) -> Result<(), CheckError> {
        let Fetch { events, op, .. } = *self.fetch;
        let report = |activity: &str, done_bytes, finished| {
            let name = format!("{:.12}", layer.digest.trim_start_matches("sha256:"));
            let activity = activity.into();
            let transfer =
                Transfer { name, activity, done_bytes, total_bytes: layer.size, finished, ..Transfer::default() };
            events.send(Event::Transfer { op, transfer });
        };
        let response = self.repository.blob(&layer.digest).await?.ok_or(CheckError::Missing("one of its layers"))?;
        check_layer(response, &layer.digest, diff_id, |bytes| report("Checking", bytes, false)).await?;
        report("Checked", layer.size.unwrap_or(0), true);
        Ok(())
    }
}
