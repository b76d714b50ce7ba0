//! `url`: one file, or the content of one archive, from any web server.

mod address;
mod format;
mod probe;
mod spec;

use berth_sdk::http::Response;
use berth_sdk::resource::{Digest, File, Findings, Listing, Resource, Spec};
use berth_sdk::{Error, Manifest, Result, Schema, Schemas, Value, json};

use crate::probe::Metadata;
use crate::spec::UrlSpec;

struct Url;

impl Resource for Url {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("url").resource("url").wants_http("public")
    }

    fn from_short_form(text: &str) -> Option<Value> {
        Some(json!({"type": "url", "url": text.strip_prefix("url+")?}))
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        if let Some(spec) = spec.check_fields(findings, UrlSpec::read)? {
            findings.set_name(&format!("url+{}", spec.address.base));
        }
        Ok(())
    }

    fn resolve(spec: &Spec, _: Option<String>, listing: &Listing) -> Result<Option<String>> {
        let spec = spec.read_fields(UrlSpec::read)?;
        let metadata = probe::probe(&spec)?;
        if metadata.is_some() {
            listing.mark_present();
        }
        if spec.is_public() {
            listing.mark_public();
        }
        listing.add(file(&spec, &metadata.unwrap_or_default()));
        Ok(None)
    }

    fn explain(spec: &Spec, _: &str, response: &Response) -> Error {
        spec.read_fields(UrlSpec::read).map_or_else(|error| error, |spec| probe::refusal(&spec, response))
    }
}

fn file(spec: &UrlSpec, metadata: &Metadata) -> File {
    let file = File::remote(&spec.path, &spec.request("GET"));
    file.set_source(&source(spec, metadata));
    if let Some(size) = metadata.size {
        file.set_size(size);
    }
    if let Some(hex) = &spec.sha256 {
        file.set_digest(&Digest::Sha256(hex.clone()));
    } else if let Some(etag) = &metadata.etag {
        file.set_etag(etag);
    }
    if let Some(format) = &spec.archive {
        file.set_archive(format);
        file.set_strip(spec.strip);
    }
    file
}

/// Names the file for the cache, which keeps only a hash of this. A new signature or token leaves it the same.
///
/// A server may answer a stranger with a login page and 200, and a job's `sha256` proves nothing about its access. So
/// specs with different credentials share a source only if the server gives them the same size or ETag.
fn source(spec: &UrlSpec, metadata: &Metadata) -> String {
    let address = &spec.address;
    if spec.is_public() {
        return address.base.clone();
    }
    match (metadata.size, &metadata.etag) {
        (Some(size), _) => json!([address.base, address.selecting_parameters(), size]),
        (None, Some(etag)) => json!([address.base, address.selecting_parameters(), etag]),
        (None, None) => json!([address.url(), spec.headers]),
    }
    .to_string()
}

impl Schemas for Url {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("fields.schema.json")))
    }
}

berth_sdk::resource_plugin!(Url);
berth_sdk::schemas!(Url);
