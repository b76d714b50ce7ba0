//! `HF`: a repository of the Hugging Face Hub, pinned to one commit.

mod hub;
mod spec;
mod tree;

use berth_sdk::http::{Request, Response, encode, encode_path};
use berth_sdk::resource::{Digest, File, Findings, Listing, Resource, Spec};
use berth_sdk::{Error, ErrorKind, Manifest, Result, Schema, Schemas, Value, json, quote, serde_json};

use crate::hub::Hub;
use crate::spec::HubSpec;
use crate::tree::TreeListing;

const HUB_CACHE: &str = "/root/.cache/huggingface/hub";

struct HuggingFace;

struct Cursor {
    commit: String,
    is_public: bool,
    page_url: String,
    /// The positions in `files` of the entries that nothing has matched yet.
    unmatched: Vec<usize>,
    tree: TreeListing,
}

impl Resource for HuggingFace {
    fn manifest() -> Manifest {
        let manifest = berth_sdk::manifest!("huggingface").resource("HF").wants_secret(hub::OPERATORS_TOKEN);
        let origins = ["https://huggingface.co", "https://hf.co", "https://*.huggingface.co", "https://*.hf.co"];
        origins
            .into_iter()
            .fold(manifest, Manifest::wants_http)
            .setting("endpoint", "A mirror to use in place of huggingface.co")
    }

    fn from_short_form(text: &str) -> Option<Value> {
        let rest = text.strip_prefix("hf://")?;
        Some(rest.split_once('@').map_or_else(
            || json!({"type": "HF", "repo": rest}),
            |(repo, revision)| json!({"type": "HF", "repo": repo, "revision": revision}),
        ))
    }

    fn check(spec: &Spec, findings: &Findings) -> Result<()> {
        let layout = |field: berth_sdk::Field<'_>| field.value().get("layout").map(|layout| layout == "hub");
        if spec.check_fields(findings, layout)? == Some(true) {
            findings.set_default_target(HUB_CACHE);
        }
        if let Some(spec) = spec.check_fields(findings, HubSpec::read)? {
            let revision = if spec.revision == "main" { String::new() } else { format!("@{}", spec.revision) };
            findings.set_name(&format!("hf://{}{revision}", spec.web_path()));
        }
        Ok(())
    }

    fn resolve(spec: &Spec, cursor: Option<String>, listing: &Listing) -> Result<Option<String>> {
        list_page(&spec.read_fields(HubSpec::read)?, spec.is_optional(), cursor, listing)
            .map_err(|error| spec.must_fail(error))
    }

    fn explain(spec: &Spec, _: &str, response: &Response) -> Error {
        spec.read_fields(HubSpec::read).map_or_else(|error| error, |spec| Hub::new(&spec).refusal(response))
    }
}

fn list_page(spec: &HubSpec, is_optional: bool, cursor: Option<String>, listing: &Listing) -> Result<Option<String>> {
    let hub = Hub::new(spec);
    let mut cursor = match cursor.and_then(|cursor| serde_json::from_str(&cursor).ok()) {
        Some((commit, is_public, page_url, unmatched, tree)) => {
            Cursor { commit, is_public, page_url, unmatched, tree: TreeListing(tree) }
        }
        None => match pin(spec, &hub, is_optional)? {
            Some(cursor) => cursor,
            None => return Ok(None),
        },
    };
    listing.mark_present();
    if cursor.is_public {
        listing.mark_public();
    }
    let page = hub.get(&cursor.page_url)?;
    let entries = page.json()?;
    let entries =
        entries.as_array().ok_or_else(|| Error::new(ErrorKind::Unavailable, "the Hub's list of files is broken"))?;
    for entry in entries.iter().filter(|entry| entry.get("type").is_some_and(|kind| kind == "file")) {
        let path = entry.get("path").and_then(Value::as_str).unwrap_or_default();
        cursor.unmatched.retain(|position| !spec.files.get(*position).is_some_and(|wanted| wanted.matches(path)));
        if spec.files.is_empty() || spec.files.iter().any(|wanted| wanted.matches(path)) {
            listing.add(file(spec, &hub, &cursor.commit, path, entry));
            if spec.is_hub_layout {
                cursor.tree.add(path, entry);
            }
        }
    }
    match (hub.next_page(&page)?, cursor.unmatched.first().and_then(|position| spec.files.get(*position))) {
        (Some(next), _) => {
            Ok(Some(json!([cursor.commit, cursor.is_public, next, cursor.unmatched, cursor.tree.0]).to_string()))
        }
        (None, Some(wanted)) if !is_optional => {
            Err(Error::new(ErrorKind::NotFound, format!("no file matches {}", quote(&wanted.text))).with_help(
                "an entry of `files` is a path from the top of the repository, a folder, or a pattern with `*`",
            ))
        }
        (None, _) => {
            let has_files = spec.files.is_empty() || cursor.unmatched.len() < spec.files.len();
            if has_files && spec.is_hub_layout {
                add_cache_records(spec, &cursor, listing);
            }
            Ok(None)
        }
    }
}

/// Adds what the hub cache keeps beside a snapshot: the list of its files, and the commit that the revision stands for.
fn add_cache_records(spec: &HubSpec, Cursor { commit, tree, .. }: &Cursor, listing: &Listing) {
    let folder = spec.cache_folder();
    listing.add(File::inline(&format!("{folder}/trees/{commit}.json"), tree.content().as_bytes()));
    if spec.revision != *commit {
        listing.add(File::inline(&format!("{folder}/refs/{}", spec.revision), commit.as_bytes()));
    }
}

/// Finds the revision's commit. Returns `None` if an optional resource's revision is not there.
fn pin(spec: &HubSpec, hub: &Hub, is_optional: bool) -> Result<Option<Cursor>> {
    let api = format!("{}/api/{}/{}", hub.endpoint, spec.kind, spec.repo);
    let reply = hub.send(&format!("{api}/revision/{}", encode(&spec.revision)))?;
    if is_optional && reply.header("x-error-code") == Some("RevisionNotFound") {
        return Ok(None);
    }
    let about = hub.accept(reply)?.json()?;
    let commit = about.get("sha").and_then(Value::as_str).filter(|sha| is_hex(sha, &[40, 64]));
    let commit = commit.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the Hub's reply names no commit"))?;
    // A mirror may leave these out. What it shows without a token is public.
    let is_unset = |key| about.get(key).map_or(hub.token.is_none(), |flag| flag == false);
    Ok(Some(Cursor {
        commit: commit.into(),
        is_public: is_unset("private") && is_unset("gated"),
        page_url: format!("{api}/tree/{commit}?recursive=true&expand=false"),
        unmatched: (0..spec.files.len()).collect(),
        tree: TreeListing::default(),
    }))
}

fn is_hex(text: &str, lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn file(spec: &HubSpec, hub: &Hub, commit: &str, path: &str, entry: &Value) -> File {
    let repository = format!("{}/{}", hub.endpoint, spec.web_path());
    let place =
        if spec.is_hub_layout { format!("{}/snapshots/{commit}/{path}", spec.cache_folder()) } else { path.into() };
    let file = File::remote(
        &place,
        &hub.with_token(Request::get(format!("{repository}/resolve/{commit}/{}", encode_path(path)))),
    );
    file.set_source(&repository);
    // With `lfs`, the outer id is only that of the pointer file. A gated repository may mask either.
    let described = entry.get("lfs").filter(|lfs| lfs.is_object());
    let size = described.and_then(|lfs| lfs.get("size")).or(entry.get("size")).and_then(Value::as_u64);
    size.inspect(|size| file.set_size(*size));
    match described.unwrap_or(entry).get("oid").and_then(Value::as_str) {
        Some(id) if described.is_some() && is_hex(id, &[64]) => file.set_digest(&Digest::Sha256(id.into())),
        Some(id) if described.is_none() && size.is_some() && is_hex(id, &[40, 64]) => {
            file.set_digest(&Digest::GitBlob(id.into()))
        }
        _ => {}
    }
    file
}

impl Schemas for HuggingFace {
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        Some(Schema::from_json(include_str!("fields.schema.json")))
    }
}

berth_sdk::resource_plugin!(HuggingFace);
berth_sdk::schemas!(HuggingFace);
