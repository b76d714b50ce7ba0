//! Pushes a WebAssembly component to an OCI registry, in the layout that [`crate::oci`] pulls.

use std::collections::BTreeMap;

use berth_job::Diagnostic;
use bytes::Bytes;
use http::HeaderValue;
use oci_client::RegistryOperation;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::oci::{CONFIG_TYPE, LAYER_TYPE, credentials, explain, parse_reference};
use crate::{Client, Login};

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

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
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
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": {"mediaType": CONFIG_TYPE, "digest": digest(config), "size": config.len()},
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

impl Client {
    /// Pushes a component. The manifest goes last, so the tag never names one that is half there.
    pub async fn push_component(
        &self,
        reference: &str,
        login: Option<&Login>,
        publication: Publication<'_>,
    ) -> Result<Pushed, Diagnostic> {
        let image = parse_reference(reference)?;
        let Some(tag) = image.tag().filter(|_| image.digest().is_none()) else {
            return Err(Diagnostic::invalid("a push goes to a tag, not to a digest", "write oci://REGISTRY/NAME:TAG"));
        };
        let component_digest = digest(&publication.component);
        let config = publication.config(&component_digest).to_string();
        let config_digest = digest(config.as_bytes());
        let manifest = publication.manifest(config.as_bytes(), &component_digest).to_string();
        let manifest_digest = digest(manifest.as_bytes());

        let client = self.registry_client(image.resolve_registry())?;
        client.auth(&image, &credentials(&image, login), RegistryOperation::Push).await.map_err(explain)?;
        client.push_blob(&image, publication.component, &component_digest).await.map_err(explain)?;
        client.push_blob(&image, config, &config_digest).await.map_err(explain)?;
        let media_type = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        client.push_manifest_raw(&image, manifest, media_type).await.map_err(explain)?;
        let repository = format!("{}/{}", image.registry(), image.repository());
        Ok(Pushed { repository, tag: tag.into(), manifest_digest })
    }
}
