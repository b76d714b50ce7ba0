//! `S3`: an object, a prefix or named files, from S3 or anything that speaks like it. It is a publisher too.

mod address;
mod bucket;
mod destination;
mod files;
mod key;
mod listing;
mod multipart;
mod ollama;
mod publisher;
mod sign;
mod spec;

use berth_sdk::http::{Request, Response};
use berth_sdk::resource::{Findings, Listing, Resource, Spec};
use berth_sdk::{Error, ErrorKind, Manifest, Result, Schema, Schemas, Value, json, quote, serde_json};

use crate::address::Address;
use crate::bucket::Bucket;
use crate::files::Files;
use crate::key::as_prefix;
use crate::ollama::OllamaStores;
use crate::sign::Credentials;
use crate::spec::{Part, S3Spec};

/// Each takes a request, and a call has a time limit.
const NAMED_FILES_PER_PAGE: usize = 16;

struct S3;

/// How far the listing of one part has come.
#[derive(Default)]
struct Cursor {
    part: usize,
    /// The bucket as it was found to be, with the prefix.
    found: Option<(Bucket, String)>,
    token: Option<String>,
    named_files_done: usize,
}

impl Cursor {
    /// Reads a cursor, with what the earlier pages have shown of Ollama's stores.
    fn parse(text: &str) -> Option<(Self, OllamaStores)> {
        let (part, found, token, named_files_done, stores): (_, Option<(String, String, String)>, _, _, _) =
            serde_json::from_str(text).ok()?;
        let found = found.map(|(root, region, prefix)| (Bucket { root, region }, prefix));
        Some((Self { part, found, token, named_files_done }, OllamaStores::from_json(stores)?))
    }

    fn text(&self, stores: &OllamaStores) -> String {
        let found = self.found.as_ref().map(|(bucket, prefix)| [&bucket.root, &bucket.region, prefix]);
        json!([self.part, found, self.token, self.named_files_done, stores.to_json()]).to_string()
    }
}

impl Resource for S3 {
    fn manifest() -> Manifest {
        let manifest = berth_sdk::manifest!("s3").resource("S3").wants_http("public");
        manifest.setting("endpoint", "The store that s3:// URLs mean, in place of AWS")
    }

    fn from_short_form(text: &str) -> Option<Value> {
        ["s3://", "http://", "https://"]
            .iter()
            .any(|scheme| text.starts_with(scheme))
            .then(|| json!({"type": "S3", "url": text}))
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        if let Some(spec) = spec.check_fields(findings, S3Spec::read)? {
            findings.set_name(&spec.parts.iter().map(|part| part.name.as_str()).collect::<Vec<_>>().join(", "));
        }
        Ok(())
    }

    fn resolve(given: &Spec, cursor: Option<String>, listing: &Listing) -> Result<Option<String>> {
        let spec = given.read_fields(S3Spec::read)?;
        let (cursor, stores) = cursor.as_deref().and_then(Cursor::parse).unwrap_or_default();
        let position = cursor.part;
        let login = spec.credentials.as_ref();
        let part = spec.parts.get(position).ok_or_else(|| Error::invalid("the resource names no bucket"))?;
        if login.is_none() && matches!(part.address, Address::Buckets(_)) {
            listing.mark_public();
        }
        listing.mark_present();
        let mut files = Files { listing, login, stores };
        let next = page(part, given.is_optional(), cursor, &mut files)
            .map_err(|error| given.must_fail(error))
            .map_err(|error| if spec.parts.len() > 1 { error.about(&part.name) } else { error })?;
        let next_part =
            || (position + 1 < spec.parts.len()).then(|| Cursor { part: position + 1, ..Cursor::default() });
        let next = next.or_else(next_part).map(|cursor| cursor.text(&files.stores));
        if next.is_none() {
            files.finish();
        }
        Ok(next)
    }

    fn authorize(_: &Spec, context: &str, request: Request) -> Result<Request> {
        let (credentials, region) =
            Credentials::from_context(context).ok_or_else(|| Error::invalid("a damaged context"))?;
        Ok(credentials.sign(request, &region, berth_sdk::clock::now_ms()))
    }

    fn explain(_: &Spec, _: &str, response: &Response) -> Error {
        bucket::refusal(response)
    }
}

fn page(part: &Part, is_optional: bool, cursor: Cursor, files: &mut Files<'_>) -> Result<Option<Cursor>> {
    let readings = match &part.address {
        Address::Presigned { url, file_name } => {
            return bucket::add_presigned(url, file_name, is_optional, files).map(|()| None);
        }
        Address::Buckets(readings) => cursor.found.clone().map_or_else(|| readings.clone(), |found| vec![found]),
    };
    let Some((mut first, key)) = readings.first().cloned() else { return Ok(None) };
    if !part.files.is_empty() {
        for name in part.files.iter().skip(cursor.named_files_done).take(NAMED_FILES_PER_PAGE) {
            first
                .add_object(&(as_prefix(&key) + name), name, is_optional, files)
                .map_err(|error| error.about(quote(name)))?;
        }
        let named_files_done = cursor.named_files_done + NAMED_FILES_PER_PAGE;
        return Ok((named_files_done < part.files.len()).then_some(Cursor {
            found: Some((first, key)),
            named_files_done,
            ..cursor
        }));
    }
    let mut unlisted: Option<Error> = None;
    let mut is_empty_prefix = false;
    for (mut bucket, key) in readings {
        match bucket.list(&as_prefix(&key), cursor.token.as_deref(), files) {
            Ok((count, token)) if count > 0 || token.is_some() || cursor.token.is_some() => {
                return Ok(token.map(|token| Cursor { found: Some((bucket, key)), token: Some(token), ..cursor }));
            }
            Ok(_) => {
                is_empty_prefix = true;
                unlisted = Some(Error::new(ErrorKind::NotFound, "nothing is stored under that prefix"));
            }
            Err(error) if cursor.token.is_some() || is_final(&error) => return Err(error),
            Err(error) => unlisted = unlisted.or(Some(error)),
        }
    }
    // A prefix that could not be listed may well have files.
    let may_be_empty = is_optional && is_empty_prefix;
    let as_object = match key.rsplit('/').next().filter(|name| !name.is_empty()) {
        Some(name) => first.add_object(&key, name, may_be_empty, files),
        None if may_be_empty => Ok(()),
        None => Err(Error::invalid("the URL names no object")),
    };
    match (as_object, unlisted) {
        (Err(error), _) if may_be_empty && !is_final(&error) => {
            Err(error.with_help("check `IAM`; if `url` is a prefix and not an object, end it with `/`"))
        }
        (Err(error), Some(unlisted)) if !is_final(&error) && !is_optional && unlisted.kind == ErrorKind::NotFound => {
            Err(unlisted)
        }
        (Err(error), Some(unlisted)) if !is_final(&error) => Err(Error {
            message: format!("cannot list it ({}) or read it as one object ({})", unlisted.message, error.message),
            help: unlisted
                .help
                .or(Some("check `url` and `IAM`; if the bucket forbids listing, name its `files`".into())),
            ..error
        }),
        (outcome, _) => outcome.map(|()| None),
    }
}

/// Whether reading the URL in another way would only hide the cause.
fn is_final(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Denied | ErrorKind::Unavailable | ErrorKind::RateLimited)
}

impl Schemas for S3 {
    fn of_type(kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(match kind {
            "publisher" => include_str!("destination.schema.json"),
            _ => include_str!("resource.schema.json"),
        }))
    }
}

berth_sdk::plugin!(S3: resource, publisher);
berth_sdk::schemas!(S3);
