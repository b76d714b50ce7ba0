//! What the real registry cannot show: one that gives out tokens, as the hosted ones do, and ones that misbehave.

use std::collections::HashMap;
use std::sync::Mutex;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::component;
use crate::support::registry::{PASSWORD, USER};
use crate::support::server::{Reply, Request, Server};
use crate::support::{Node, Ran};

const REPOSITORY: &str = "/v2/team/listed";

fn parameter(request: &Request, name: &str) -> Option<String> {
    let url = berth_net::parse_url(&format!("http://server{}", request.target)).unwrap();
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

fn challenge(token_server: &str) -> Reply {
    Reply::new(401, "").header("www-authenticate", &format!(r#"Bearer realm="{token_server}/token",service="hosted""#))
}

/// A token server whose token is the list of actions that it allows.
fn token_server() -> Server {
    let login = format!("Basic {}", STANDARD.encode(format!("{USER}:{PASSWORD}")));
    Server::start(move |request| {
        let scope = parameter(request, "scope").unwrap_or_default();
        let is_for_registry = parameter(request, "service").as_deref() == Some("hosted");
        match scope.strip_prefix("repository:team/listed:").filter(|_| is_for_registry) {
            _ if request.header("authorization") != Some(&login) => Reply::new(401, ""),
            Some(actions) => Reply::new(200, json!({"token": actions}).to_string()),
            None => Reply::new(400, ""),
        }
    })
}

/// A store for blobs on another origin than its registry's. Its URLs are signed, so it refuses any other credential.
fn blob_store() -> Server {
    let blobs = Mutex::new(HashMap::new());
    Server::start(move |request| {
        if request.header("authorization").is_some() || parameter(request, "signature").is_none() {
            return Reply::new(400, "");
        }
        let digest = parameter(request, "digest").unwrap_or_default();
        let mut blobs = blobs.lock().unwrap();
        match &*request.method {
            "PUT" if digest == digest_of(&request.body) => {
                blobs.insert(digest, request.body.clone());
                Reply::new(201, "")
            }
            "GET" if let Some(blob) = blobs.get(&digest) => Reply::new(200, blob.clone()),
            _ => Reply::new(400, ""),
        }
    })
}

fn hosted_registry(tokens: String, blobs: String) -> Server {
    let manifest = Mutex::new(Vec::new());
    Server::start(move |request| {
        let needed = if request.method == "GET" { "pull" } else { "push" };
        let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        if !token.is_some_and(|actions| actions.contains(needed)) {
            return challenge(&tokens);
        }
        let signed = format!("{blobs}/blobs?signature=1");
        let is_manifest = request.header("content-type") == Some("application/vnd.oci.image.manifest.v1+json");
        match (&*request.method, request.target.strip_prefix(REPOSITORY).unwrap_or_default()) {
            ("POST", "/blobs/uploads/") => Reply::new(202, "").header("location", &signed),
            ("PUT", "/manifests/1") if is_manifest => {
                manifest.lock().unwrap().clone_from(&request.body);
                Reply::new(201, "")
            }
            ("GET", "/manifests/1") => Reply::new(200, manifest.lock().unwrap().clone()),
            ("GET", path) if let Some(digest) = path.strip_prefix("/blobs/") => {
                Reply::redirect(&format!("{signed}&digest={digest}"))
            }
            _ => Reply::new(404, ""),
        }
    })
}

fn reference(registry: &Server, version: &str) -> String {
    format!("oci://{}/team/listed{version}", registry.authority)
}

#[test]
fn a_token_is_asked_for_each_purpose_and_goes_to_the_registry_alone() {
    let node = Node::offline();
    let tokens = token_server();
    let blobs = blob_store();
    let registry = hosted_registry(tokens.origin(), blobs.origin());
    let reference = reference(&registry, ":1");
    let push = ["plugin", "push", &reference, &component("listed"), "--username", USER];
    node.berth_with_input(&push, "hunter2").exits(1).says("refused the login of `reader`");
    node.berth_with_input(&push, PASSWORD).exits(0);
    let inspect = ["plugin", "inspect", "--json", &reference, "--username", USER];
    let inspected = node.berth_with_input(&inspect, PASSWORD).exits(0).json();
    assert_eq!(inspected["digest"], digest_of(&std::fs::read(component("listed")).unwrap()));
    let scopes = Vec::from_iter(tokens.requests().iter().filter_map(|request| parameter(request, "scope")));
    assert_eq!(scopes, ["pull,push", "pull,push", "pull"].map(|actions| format!("repository:team/listed:{actions}")));
}

#[test]
fn a_registry_that_misbehaves_gets_an_error_that_names_the_cause() {
    let node = Node::offline();
    let inspect = |registry: Server, version: &str| -> Ran {
        node.berth(&["plugin", "inspect", &reference(&registry, version)]).exits(1)
    };
    let endless = Server::start(|_| Reply::new(200, vec![b' '; 5 << 20]).with(|reply| reply.hides_length = true));
    inspect(endless, ":1").says("larger than the limit of 4194304 bytes");

    let swapped = Server::start(|request| Reply::new(if request.target.contains("/blobs/") { 404 } else { 200 }, "{}"));
    inspect(swapped, &format!("@{}", digest_of(b"another"))).says("manifest does not have the digest");

    let tokens = Server::saying(json!({"token": "one\ntwo"}).to_string());
    let tokens = tokens.origin();
    inspect(Server::start(move |_| challenge(&tokens)), ":1").says("token is malformed");

    let read_only = Server::start(|_| Reply::new(405, ""));
    node.berth(&["plugin", "push", &reference(&read_only, ":1"), &component("listed")]).exits(1).says("read-only");

    for location in ["http://[", "ftp://127.0.0.1/upload", "http://127.0.0.1:99999/"] {
        let registry = Server::start(move |_| Reply::new(202, "").header("location", location));
        let push = ["plugin", "push", &reference(&registry, ":1"), &component("listed")];
        node.berth(&push).exits(1).says("no valid URL for the upload");
    }
}
