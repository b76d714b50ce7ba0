//! Pulls a WebAssembly component from an OCI registry, in the CNCF's artifact layout that `wkg` publishes.
//!
//! The operator names the registry, so no address policy applies.

use berth_job::Diagnostic;
use berth_job::image::ImageRef;
use docker_credential::DockerCredential;
use http::StatusCode;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::oci_errors::explain;
use crate::repository::{Access, MANIFEST_TYPES};
use crate::{Client, Login, Repository, Response};

pub(crate) const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
pub(crate) const LAYER_TYPE: &str = "application/wasm";
const MAX_MANIFEST_BYTES: usize = 4 << 20;

pub struct Artifact {
    /// The reference with a digest in place of a tag.
    pub pinned: String,
    pub component: Vec<u8>,
}

#[derive(Deserialize)]
struct Manifest {
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
}

/// A component's download that has begun.
struct Download {
    response: Response,
    /// The digest that the bytes must have.
    digest: String,
    /// The digest by which the registry gives the same component again.
    pin: String,
}

pub fn is_oci_reference(text: &str) -> bool {
    text.parse::<ImageRef>().is_ok()
}

pub(crate) fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

pub(crate) fn parse_reference(reference: &str) -> Result<ImageRef, Diagnostic> {
    let form = "write oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:..., with the name in lower case";
    reference.parse().map_err(|_| Diagnostic::invalid("that is not an OCI reference", form))
}

/// The login that `docker login` or `podman login` has stored.
fn stored_login(registry: &str) -> Option<Login> {
    let registry = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential(registry).or_else(|_| docker_credential::get_podman_credential(registry)) {
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            Some(Login { username, password: password.into() })
        }
        _ => None,
    }
}

/// The digest of the one layer that a Wasm artifact has.
fn component_digest(manifest: &[u8]) -> Result<String, Diagnostic> {
    match &serde_json::from_slice(manifest) {
        Ok(Manifest { config, layers })
            if let [layer] = &layers[..]
                && config.media_type == CONFIG_TYPE
                && layer.media_type == LAYER_TYPE =>
        {
            Ok(layer.digest.clone())
        }
        _ => Err(Diagnostic::invalid(
            "it is not a Wasm artifact, but an image or something else",
            "publish it with `berth plugin push`",
        )),
    }
}

fn wrong_bytes(what: &str) -> Diagnostic {
    Diagnostic::invalid(
        format!("the download failed: the registry's {what} does not have the digest that names it"),
        "try again, or have its author push it again",
    )
}

impl Repository<'_> {
    async fn read_manifest(&mut self, image: &ImageRef) -> Result<Vec<u8>, Diagnostic> {
        let reply = self.get("manifests", image.version(), MANIFEST_TYPES).await;
        let mut response = self.expect(StatusCode::OK, reply).await?;
        let manifest = response.body(MAX_MANIFEST_BYTES).await.map_err(|error| self.explain(error))?;
        if image.is_pinned() && digest_of(&manifest) != image.version() {
            return Err(wrong_bytes("manifest"));
        }
        Ok(manifest)
    }

    async fn request_blob(&mut self, digest: &str) -> Result<Response, Diagnostic> {
        let reply = self.get("blobs", digest, "*/*").await;
        self.expect(StatusCode::OK, reply).await
    }

    async fn request_component(&mut self, image: &ImageRef) -> Result<Download, Diagnostic> {
        match self.read_manifest(image).await {
            Ok(manifest) => {
                let digest = component_digest(&manifest)?;
                Ok(Download { response: self.request_blob(&digest).await?, digest, pin: digest_of(&manifest) })
            }
            // Registries differ in how they say that a digest is not a manifest's.
            Err(error) if image.is_pinned() => {
                let response = self.request_blob(image.version()).await.map_err(|_| error)?;
                Ok(Download { response, digest: image.version().into(), pin: image.version().into() })
            }
            Err(error) => Err(error),
        }
    }
}

impl Client {
    /// Without a `login`, that of `docker login` or `podman login` is used if there is one.
    pub(crate) async fn open_repository<'a>(
        &'a self,
        image: &'a ImageRef,
        login: Option<&Login>,
        access: Access,
    ) -> Result<Repository<'a>, Diagnostic> {
        let login = login.cloned().or_else(|| stored_login(&image.registry));
        let username = login.as_ref().map(|login| login.username.clone());
        let opened = Repository::open_for_operator(self, image, login, access).await;
        opened.map_err(|error| explain(error, username.as_deref()))
    }

    /// Pulls a component. A digest in `reference` may be its manifest's or its own.
    pub async fn pull_component(
        &self,
        reference: &str,
        login: Option<&Login>,
        max_bytes: usize,
        mut on_progress: impl FnMut(usize, Option<u64>),
    ) -> Result<Artifact, Diagnostic> {
        let image = parse_reference(reference)?;
        let mut repository = self.open_repository(&image, login, Access::Pull).await?;
        let Download { mut response, digest, pin } = repository.request_component(&image).await?;
        let length = response.header("content-length").and_then(|length| length.parse().ok());
        let broken = |cause| Diagnostic::invalid(format!("the download failed: {cause}"), "try again");
        let mut component = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            component.extend_from_slice(&chunk);
            if component.len() > max_bytes {
                return Err(Diagnostic::invalid(format!("it is larger than {} MiB", max_bytes >> 20), "name a plugin"));
            }
            on_progress(component.len(), length);
        }
        if digest_of(&component) != digest {
            return Err(wrong_bytes("component"));
        }
        Ok(Artifact { pinned: format!("{}@{pin}", image.repository()), component })
    }
}
