//! `Ollama`: a model from a registry, laid out as Ollama's own store.

mod manifest;
mod name;
mod token;

use std::time::Duration;

use berth_sdk::http::{Request, Response};
use berth_sdk::resource::{Digest, File, Findings, Listing, Resource, Spec};
use berth_sdk::{Error, ErrorKind, Field, Manifest, Result, Schema, Schemas, Value, json, quote};

use crate::name::Name;

const STORE: &str = "/root/.ollama/models";

struct Ollama;

fn model(spec: Field<'_>) -> Option<(String, Name)> {
    let field = spec.object(&["model"])?.require("model")?;
    let text = field.text()?;
    match Name::parse(text) {
        Ok(name) => Some((text.into(), name)),
        Err(part) => field.fail(
            format!("the {part} in {} is malformed", quote(text)),
            "write MODEL[:TAG], NAMESPACE/MODEL[:TAG] or HOST/NAMESPACE/MODEL[:TAG]",
        ),
    }
}

impl Resource for Ollama {
    fn manifest() -> Manifest {
        berth_sdk::manifest!("ollama").resource("Ollama").wants_http("public")
    }

    fn from_short_form(text: &str) -> Option<Value> {
        Some(json!({"type": "Ollama", "model": text.strip_prefix("ollama://")?}))
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        findings.set_default_target(STORE);
        spec.check_fields(findings, model)?.inspect(|(text, _)| findings.set_name(&format!("ollama://{text}")));
        Ok(())
    }

    fn resolve(spec: &Spec, _: Option<String>, listing: &Listing) -> Result<Option<String>> {
        let (_, name) = spec.read_fields(model)?;
        let lower = name.in_lower_case();
        let (served_as, manifest) = match manifest::fetch(spec, &name) {
            Err(error) if error.kind == ErrorKind::NotFound && lower != name => {
                // The model may be there in lower case, so an optional one is missing only if that is too.
                let reported = |second: Error| if spec.is_optional() { second } else { error };
                (&lower, manifest::fetch(spec, &lower).map_err(reported)?)
            }
            other => (&name, other?),
        };
        let repository = served_as.repository_url();
        for (hex, size) in manifest::blobs(&manifest.json()?)? {
            let file = File::remote(&format!("blobs/sha256-{hex}"), &Request::get(served_as.blob_url(hex)));
            file.set_size(size);
            file.set_digest(&Digest::Sha256(hex.into()));
            file.set_source(&repository);
            file.set_context("");
            listing.add(file);
        }
        // Byte for byte, since the model's id is the hash of this file.
        for path in name.manifest_paths() {
            listing.add(File::inline(&path, &manifest.body));
        }
        listing.mark_public();
        listing.mark_present();
        Ok(None)
    }

    fn authorize(_: &Spec, _: &str, request: Request) -> Result<Request> {
        Ok(token::attach(request))
    }

    fn explain(_: &Spec, _: &str, response: &Response) -> Error {
        match token::answer_challenge(response) {
            Ok(true) => response.error(None).retry_after(Duration::ZERO),
            Ok(false) => response.error(None),
            Err(error) => error,
        }
    }
}

impl Schemas for Ollama {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("fields.schema.json")))
    }
}

berth_sdk::resource_plugin!(Ollama);
berth_sdk::schemas!(Ollama);
