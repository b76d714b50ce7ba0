//! `Ollama`: a model from a registry, laid out as Ollama's own store.

mod name;
mod token;

use std::collections::BTreeMap;
use std::time::Duration;

use berth_sdk::http::{Request, Response};
use berth_sdk::resource::{Digest, File, Findings, Listing, Resource, Spec};
use berth_sdk::{Error, ErrorKind, Field, Manifest, Result, Value, json, quote};

use crate::name::Name;

const STORE: &str = "/root/.ollama/models";
const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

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
        let (served_as, manifest) = match fetch_manifest(spec, &name) {
            Err(error) if error.kind == ErrorKind::NotFound && lower != name => {
                // The model may be there in lower case, so an optional one is missing only if that is too.
                let reported = |second: Error| if spec.is_optional() { second } else { error };
                (&lower, fetch_manifest(spec, &lower).map_err(reported)?)
            }
            other => (&name, other?),
        };
        let repository = served_as.repository_url();
        for (hex, size) in
            blobs(&manifest.json()?).ok_or_else(|| Error::invalid("the registry's reply is not a model's manifest"))?
        {
            let file =
                File::remote(&format!("blobs/sha256-{hex}"), &Request::get(format!("{repository}/blobs/sha256:{hex}")));
            file.set_size(size);
            file.set_digest(&Digest::Sha256(hex.into()));
            file.set_source(&repository);
            file.set_context("");
            listing.add(file);
        }
        // Byte for byte, since the model's id is the hash of this file.
        listing.add(File::inline(&name.manifest_path(), &manifest.body));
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

fn fetch_manifest(spec: &Spec, name: &Name) -> Result<Response> {
    let ask = || token::attach(Request::get(name.manifest_url()).header("accept", MANIFEST_TYPE)).send();
    let mut reply = ask()?;
    if token::answer_challenge(&reply).map_err(|error| spec.must_fail(error))? {
        reply = ask()?;
    }
    match reply.status {
        200 => Ok(reply),
        401 | 403 => Err(reply.error(None).with_help("check the model's name; private models are not supported")),
        404 => Err(reply.error(None).with_help("check the model's name and tag")),
        _ => Err(reply.error(None)),
    }
}

/// The config and every layer, each once.
fn blobs(manifest: &Value) -> Option<BTreeMap<&str, u64>> {
    let described = manifest.get("layers")?.as_array()?.iter().chain([manifest.get("config")?]);
    described
        .map(|blob| {
            let hex = blob.get("digest")?.as_str()?.strip_prefix("sha256:")?;
            (hex.len() == 64 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
                .then_some((hex, blob.get("size")?.as_u64()?))
        })
        .collect()
}

berth_sdk::resource_plugin!(Ollama);
