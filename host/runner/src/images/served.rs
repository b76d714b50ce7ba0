//! Checks that a registry really serves an image that the engine has under its name.
//!
//! An engine takes any layer that it has already, and Docker any whole image, by its digest alone. So a registry that
//! only names the digests of a private image would get that image run.
//!
//! Invariant: an image passes only if its repository has served its configuration, and each of its layers has been
//! served by that repository or with no login, to the engine or to this check.

use std::collections::VecDeque;

use berth_cache::{FetchError, FetchErrorKind, check_layer, read_document};
use berth_engine::{ImageParts, Kind, LocalImage, PullReport};
use berth_job::Diagnostic;
use berth_job::container::RegistryLogin;
use berth_job::event::{Event, Transfer};
use berth_net::{Login, NetError, Repository};
use berth_store::StoreError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ImageFetch;

/// The most manifests that are read for one image. An index has a manifest or two for each kind of processor.
const MAX_MANIFESTS: usize = 64;
const MAX_DOWNLOAD_TRIES: usize = 3;
/// The name recorded in place of a repository's, for a layer that was served with no login.
const PUBLIC: &str = "";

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
    #[serde(default)]
    platform: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    rootfs: RootFs,
    config: Value,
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

impl CheckError {
    fn help(&self, repository: &str) -> String {
        let cure = match self {
            Self::Request(NetError::Denied { origin, .. }) => return super::how_to_admit(origin),
            Self::Request(_) | Self::Download(FetchError { kind: FetchErrorKind::Down, .. }) => {
                "try again; if only the engine can reach the registry, the operator can set `[http]`"
            }
            _ => "push the image again",
        };
        format!("{cure}; or {}", super::how_to_list(repository))
    }
}

struct Check<'a> {
    fetch: &'a ImageFetch<'a>,
    repository: Repository<'a>,
    /// Where its layers are recorded: under the repository's name, or as [`PUBLIC`].
    scope: &'a str,
    id: &'a str,
    parts: &'a ImageParts,
    pull: &'a PullReport,
}

/// Whether two configurations give a container the same variables and command line.
fn run_alike(one: &Value, other: &Value) -> bool {
    let words = |config: &Value, key| config.get(key).and_then(Value::as_array).cloned().unwrap_or_default();
    ["Env", "Entrypoint", "Cmd"].into_iter().all(|key| words(one, key) == words(other, key))
}

fn parse<T: DeserializeOwned>(what: &'static str, document: &[u8]) -> Result<T, CheckError> {
    serde_json::from_slice(document).map_err(|_| CheckError::Malformed(what))
}

impl ImageFetch<'_> {
    /// Fails unless the image is trusted, or its registry really serves it.
    /// `pull` is the report of the pull that has just brought the image, or else empty.
    pub(super) async fn require_served(
        &self,
        local: &LocalImage,
        login: Option<&RegistryLogin>,
        pull: &PullReport,
    ) -> Result<(), Diagnostic> {
        let images = self.images;
        let is_trusted = self.may_use_operators_image() || images.required.contains(self.image);
        let name = self.image.repository();
        let item = format!("image {} {}", local.id, local.digest);
        if is_trusted || images.store.was_served(&name, &item)? {
            return Ok(());
        }
        let parts = images.engine.image_parts(&local.id, self.image).await?;
        let scope = if login.is_some() { &name } else { PUBLIC };
        let login = login.map(|login| Login { username: login.username.clone(), password: login.password.clone() });
        let check = async {
            let registries = images.config.images.registries.as_deref();
            let repository = Repository::open(&images.client, registries, self.image, login).await?;
            Check { fetch: self, repository, scope, id: &local.id, parts: &parts, pull }.run().await
        };
        match check.await {
            Ok(()) => Ok(images.store.record_served(&name, &item)?),
            Err(CheckError::Store(cause)) => Err(cause.into()),
            Err(cause) => Err(Diagnostic::invalid(
                format!("another owner's job may use only an image that its registry serves whole: {cause}"),
                cause.help(&name),
            )),
        }
    }
}

impl Check<'_> {
    /// Looks for a manifest that describes the image, and checks its layers. A repository need not have every
    /// manifest that an index lists, nor those by which Podman knows the image from elsewhere.
    async fn run(&mut self) -> Result<(), CheckError> {
        let mut digests = VecDeque::from(self.parts.manifests.clone());
        for _ in 0..MAX_MANIFESTS {
            let digest = digests.pop_front().ok_or(CheckError::Missing("its manifest"))?;
            let Some(response) = self.repository.manifest(&digest).await? else { continue };
            let Manifest { mut manifests, config, layers } =
                parse("manifest", &read_document(response, &digest).await?)?;
            if let Some(config) = config
                && self.is_images_config(&config.digest).await?
            {
                return self.check_layers(&layers.unwrap_or_default()).await;
            }
            // Podman does not hold a configuration against the layers, so only the manifest that it names will do.
            if self.fetch.images.engine.kind() == Kind::Docker {
                manifests.sort_by_key(|it| {
                    it.platform.get("architecture").and_then(Value::as_str) != Some(&self.parts.architecture)
                });
                digests.extend(manifests.into_iter().take(MAX_MANIFESTS).map(|manifest| manifest.digest));
            }
        }
        Err(CheckError::TooManyManifests)
    }

    async fn is_images_config(&mut self, digest: &str) -> Result<bool, CheckError> {
        // An image's id is its configuration's digest. In Docker's containerd store it is its manifest's or its index's.
        let is_id_of_manifest = self.parts.manifests.iter().any(|manifest| manifest == self.id);
        if digest != self.id && !is_id_of_manifest {
            return Ok(false);
        }
        let response = self.repository.blob(digest).await?.ok_or(CheckError::Missing("its configuration"))?;
        let served: Config = parse("configuration", &read_document(response, digest).await?)?;
        let is_same = digest == self.id || run_alike(&served.config, &self.parts.config);
        Ok(is_same && served.rootfs.diff_ids == self.parts.layers)
    }

    async fn check_layers(&mut self, layers: &[Descriptor]) -> Result<(), CheckError> {
        let parts = self.parts;
        if layers.len() != parts.layers.len() {
            return Err(CheckError::Malformed("list of layers"));
        }
        let store = &self.fetch.images.store;
        for (layer, diff_id) in layers.iter().zip(&parts.layers) {
            let item = format!("layer {} {diff_id}", layer.digest);
            let is_new = self.pull.has_downloaded(&layer.digest) && !parts.shared_layers.contains(diff_id);
            if !is_new && !store.was_served(PUBLIC, &item)? && !store.was_served(self.scope, &item)? {
                self.download_with_retries(layer, diff_id).await?;
            }
            store.record_served(self.scope, &item)?;
        }
        Ok(())
    }

    async fn download_with_retries(&mut self, layer: &Descriptor, diff_id: &str) -> Result<(), CheckError> {
        for _ in 1..MAX_DOWNLOAD_TRIES {
            match self.download(layer, diff_id).await {
                Err(CheckError::Download(FetchError { kind: FetchErrorKind::Down, .. })) => {}
                outcome => return outcome,
            }
        }
        self.download(layer, diff_id).await
    }

    async fn download(&mut self, layer: &Descriptor, diff_id: &str) -> Result<(), CheckError> {
        let ImageFetch { events, op, .. } = *self.fetch;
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
