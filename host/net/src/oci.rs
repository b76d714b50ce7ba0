//! Pulls a WebAssembly component from an OCI registry, in the CNCF's artifact layout that `wkg` publishes.
//!
//! The operator names the registry, so no address policy applies. The proxy and the certificates of `[http]` do.

use std::time::Duration;

use berth_job::Diagnostic;
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use oci_client::Reference;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{OciDescriptor, OciManifest};
use oci_client::secrets::RegistryAuth;
use secrecy::{ExposeSecret, SecretString};

use crate::client::{install_tls_provider, root_cause};
use crate::settings::literal_address;
use crate::{Client, NetError, Url, parse_url};

pub(crate) const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
pub(crate) const LAYER_TYPE: &str = "application/wasm";
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Login {
    pub username: String,
    pub password: SecretString,
}

pub struct Artifact {
    /// The reference with a digest in place of a tag.
    pub pinned: String,
    pub component: Vec<u8>,
}

pub fn is_oci_reference(text: &str) -> bool {
    text.parse::<Reference>().is_ok()
}

/// Words a registry's refusal without quoting a URL.
pub(crate) fn explain(error: OciDistributionError) -> Diagnostic {
    use OciDistributionError::{AuthenticationFailure, RegistryError, ServerError, UnauthorizedError};
    let is_refusal = |code: &OciErrorCode| matches!(code, OciErrorCode::Unauthorized | OciErrorCode::Denied);
    let login = "log in with `docker login` or `podman login`, or give --username";
    match &error {
        AuthenticationFailure(_) | UnauthorizedError { .. } | ServerError { code: 401 | 403, .. } => {
            Diagnostic::invalid("the registry wants a login, or refused this one", login)
        }
        RegistryError { envelope, .. } if envelope.errors.iter().any(|it| is_refusal(&it.code)) => {
            Diagnostic::invalid("the registry wants a login, or refused this one", login)
        }
        RegistryError { envelope, .. } => {
            let said: Vec<&str> = envelope.errors.iter().map(|error| error.message.as_str()).collect();
            Diagnostic::invalid(
                format!("the registry answered: {:.300}", said.join("; ")),
                "check the name and the tag",
            )
        }
        // Their own wording holds the URL, which may be a signed one.
        ServerError { code, .. } => {
            Diagnostic::invalid(format!("the registry answered {code}"), "check the name, or try later")
        }
        OciDistributionError::RequestError(cause) if let Some(status) = cause.status() => {
            Diagnostic::invalid(format!("the registry answered {status}"), "check the name, or try later")
        }
        OciDistributionError::RequestError(cause) if let Some(cause) = std::error::Error::source(cause) => {
            Diagnostic::invalid(
                format!("cannot reach the registry: {}", root_cause(cause)),
                "check its name, and `[http]`",
            )
        }
        _ => {
            Diagnostic::invalid(format!("{:.300}", error.to_string()), "check that the name is that of a Wasm artifact")
        }
    }
}

/// A registry's base URL. As Docker has it, a registry on this machine speaks plain HTTP.
pub(crate) fn registry_url(registry: &str) -> Result<Url, NetError> {
    let url = parse_url(&format!("https://{registry}"))?;
    let is_local = url.domain() == Some("localhost") || literal_address(&url).is_some_and(|it| it.is_loopback());
    if is_local { parse_url(&format!("http://{registry}")) } else { Ok(url) }
}

fn stored_login(registry: &str) -> RegistryAuth {
    let registry = if registry == "index.docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential(registry).or_else(|_| docker_credential::get_podman_credential(registry)) {
        Ok(DockerCredential::UsernamePassword(username, password)) => RegistryAuth::Basic(username, password),
        _ => RegistryAuth::Anonymous,
    }
}

/// Without a `login`, that of `docker login` or `podman login` is used if there is one.
pub(crate) fn credentials(image: &Reference, login: Option<&Login>) -> RegistryAuth {
    let given = |it: &Login| RegistryAuth::Basic(it.username.clone(), it.password.expose_secret().into());
    login.map_or_else(|| stored_login(image.resolve_registry()), given)
}

pub(crate) fn parse_reference(reference: &str) -> Result<Reference, Diagnostic> {
    let form = "write oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:..., with the name in lower case";
    reference.parse().map_err(|_| Diagnostic::invalid("that is not an OCI reference", form))
}

fn component_layer(manifest: &OciManifest) -> Result<&OciDescriptor, Diagnostic> {
    match manifest {
        OciManifest::Image(image)
            if let [layer] = &image.layers[..]
                && image.config.media_type == CONFIG_TYPE
                && layer.media_type == LAYER_TYPE =>
        {
            Ok(layer)
        }
        _ => Err(Diagnostic::invalid(
            "it is not a Wasm artifact, but an image or something else",
            "publish it with `berth plugin push`",
        )),
    }
}

impl Client {
    pub(crate) fn registry_client(&self, registry: &str) -> Result<oci_client::Client, Diagnostic> {
        let url = registry_url(registry).map_err(|cause| Diagnostic::invalid(cause, "check the registry"))?;
        let pem = self.settings.ca_file.as_ref().map(std::fs::read).transpose();
        let pem =
            pem.map_err(|cause| Diagnostic::invalid(format!("cannot read `http.ca-file`: {cause}"), "check the path"))?;
        install_tls_provider();
        oci_client::Client::try_from(ClientConfig {
            protocol: if url.scheme() == "http" { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: Vec::from_iter(
                pem.map(|data| Certificate { encoding: CertificateEncoding::Pem, data }),
            ),
            https_proxy: self.settings.proxy_for(&url).map(String::from),
            read_timeout: Some(SILENCE_TIMEOUT),
            connect_timeout: Some(SILENCE_TIMEOUT),
            ..ClientConfig::default()
        })
        .map_err(explain)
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
        let client = self.registry_client(image.resolve_registry())?;
        // Either stream fails at its end if the bytes do not have the digest that was asked for.
        let (mut blob, digest) = match client.pull_manifest(&image, &credentials(&image, login)).await {
            Ok((manifest, digest)) => {
                (client.pull_blob_stream(&image, component_layer(&manifest)?).await.map_err(explain)?, digest)
            }
            // Registries differ in how they say that a digest is not a manifest's.
            Err(error) => match image.digest() {
                Some(digest) if let Ok(blob) = client.pull_blob_stream(&image, digest).await => (blob, digest.into()),
                _ => return Err(explain(error)),
            },
        };
        let mut component = Vec::new();
        let broken = |cause| Diagnostic::invalid(format!("the download failed: {}", root_cause(&cause)), "try again");
        while let Some(chunk) = blob.stream.try_next().await.map_err(broken)? {
            component.extend_from_slice(&chunk);
            if component.len() > max_bytes {
                return Err(Diagnostic::invalid(format!("it is larger than {} MiB", max_bytes >> 20), "name a plugin"));
            }
            on_progress(component.len(), blob.content_length);
        }
        Ok(Artifact { pinned: format!("{}/{}@{digest}", image.registry(), image.repository()), component })
    }
}
