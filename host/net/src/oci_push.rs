//! Pushes a WebAssembly component to an OCI registry, in the layout that [`crate::oci`] pulls.

use std::collections::BTreeMap;

use berth_job::Diagnostic;
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use serde_json::{Value, json};
use url::Url;

use crate::oci::{CONFIG_TYPE, LAYER_TYPE, digest_of, parse_reference};
use crate::repository::Access;
use crate::{Client, Login, Repository, Request, Response, parse_url};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// The layout's readers want a time. A fixed one gives the same component the same manifest at every push.
const CREATED: &str = "1970-01-01T00:00:00Z";

/// A component, and what its artifact says of it.
pub struct Publication<'a> {
    pub component: Bytes,
    pub file_name: String,
    pub imports: &'a [String],
    pub exports: &'a [String],
    /// The manifest's annotations, such as `org.opencontainers.image.source`.
    pub annotations: BTreeMap<String, String>,
}

pub struct Pushed {
    /// The registry and the repository.
    pub repository: String,
    pub tag: String,
    pub manifest_digest: String,
}

impl Publication<'_> {
    fn config(&self, component_digest: &str) -> Value {
        json!({
            "created": CREATED,
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [component_digest],
            "component": {"exports": self.exports, "imports": self.imports},
        })
    }

    fn manifest(&self, config: &[u8], component_digest: &str) -> Value {
        json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": {"mediaType": CONFIG_TYPE, "digest": digest_of(config), "size": config.len()},
            "layers": [{
                "mediaType": LAYER_TYPE,
                "digest": component_digest,
                "size": self.component.len(),
                "annotations": {"org.opencontainers.image.title": self.file_name},
            }],
            "annotations": self.annotations,
        })
    }
}

fn put(url: Url, media_type: &'static str, body: Bytes) -> Request {
    let mut request = Request { method: Method::PUT, body, ..Request::get(url) };
    request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    request
}

/// Where the registry wants the upload that it has opened with this response.
fn upload_url(response: &Response) -> Result<Url, Diagnostic> {
    let url = response.header("location").and_then(|location| response.url().join(location).ok());
    url.and_then(|url| parse_url(url.as_str()).ok()).ok_or_else(|| {
        Diagnostic::invalid("the registry gave no valid URL for the upload", "check it, and any proxy before it")
    })
}

impl Repository<'_> {
    async fn push_blob(&mut self, content: Bytes, digest: &str) -> Result<(), Diagnostic> {
        let open = Request { method: Method::POST, ..Request::get(self.url("blobs/uploads", "")) };
        let reply = self.call(open).await;
        let mut url = upload_url(&self.expect(StatusCode::ACCEPTED, reply).await?)?;
        url.query_pairs_mut().append_pair("digest", digest);
        let reply = self.upload(put(url, "application/octet-stream", content)).await;
        self.expect(StatusCode::CREATED, reply).await.map(drop)
    }

    async fn push_manifest(&mut self, manifest: String, tag: &str) -> Result<(), Diagnostic> {
        let reply = self.call(put(self.url("manifests", tag), MANIFEST_TYPE, manifest.into())).await;
        self.expect(StatusCode::CREATED, reply).await.map(drop)
    }
}

impl Client {
    /// Pushes a component. The manifest goes last, so the tag never names one that is half there.
    pub async fn push_component(
        &self,
        reference: &str,
        login: Option<&Login>,
        publication: Publication<'_>,
    ) -> Result<Pushed, Diagnostic> {
        let image = parse_reference(reference)?;
        if image.is_pinned() {
            return Err(Diagnostic::invalid("a push goes to a tag, not to a digest", "write oci://REGISTRY/NAME:TAG"));
        }
        let component_digest = digest_of(&publication.component);
        let config = publication.config(&component_digest).to_string();
        let config_digest = digest_of(config.as_bytes());
        let manifest = publication.manifest(config.as_bytes(), &component_digest).to_string();
        let manifest_digest = digest_of(manifest.as_bytes());

        let mut repository = self.open_repository(&image, login, Access::Push).await?;
        repository.push_blob(publication.component, &component_digest).await?;
        repository.push_blob(config.into(), &config_digest).await?;
        repository.push_manifest(manifest, image.version()).await?;
        Ok(Pushed { repository: image.repository(), tag: image.version().into(), manifest_digest })
    }
}
