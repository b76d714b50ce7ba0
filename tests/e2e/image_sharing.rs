//! Engines share layers by digest, and another owner must not get a private image through that.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::images::{as_stranger, reading};
use crate::support::registry::{ARCHITECTURE, MANIFEST_TYPE, PASSWORD, Registry, image_config};
use crate::support::server::{Reply, Request, Server};
use crate::support::{Node, assert_has, engine, error_of, log_of};

const INDEX_TYPE: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
const REFUSAL: &str = "may use only an image that its registry serves whole";

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

fn stored(registry: &Registry, digest: &Value) -> Vec<u8> {
    fs::read(registry.blob(digest.as_str().unwrap().trim_start_matches("sha256:"))).unwrap()
}

fn manifest_of(registry: &Registry, digest: &str) -> Value {
    serde_json::from_slice(&stored(registry, &json!(digest))).unwrap()
}

/// A registry with tokens and an index, as the large ones have. It serves `manifest` as `app`, and only `blobs` of it.
fn serving(manifest: &Value, blobs: &[Vec<u8>]) -> Server {
    Server::start(answers(&[manifest], blobs))
}

/// The index lists `manifests`, and one for another processor that the registry lacks.
fn answers(manifests: &[&Value], blobs: &[Vec<u8>]) -> impl Fn(&Request) -> Reply + use<> {
    let entry = |manifest: &[u8], os: &str, architecture: &str| {
        let platform = json!({"os": os, "architecture": architecture});
        json!({"mediaType": MANIFEST_TYPE, "digest": digest_of(manifest), "size": manifest.len(), "platform": platform})
    };
    let mut files = HashMap::new();
    let mut entries = vec![entry(b"absent", "linux", "s390x")];
    // An engine takes the first. Any other is listed before it, and as for Windows.
    for (position, manifest) in manifests.iter().enumerate().rev() {
        let manifest = manifest.to_string().into_bytes();
        entries.push(entry(&manifest, if position == 0 { "linux" } else { "windows" }, ARCHITECTURE));
        files.insert(format!("manifests/{}", digest_of(&manifest)), (MANIFEST_TYPE, manifest));
    }
    let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}).to_string().into_bytes();
    files.insert(format!("manifests/{}", digest_of(&index)), (INDEX_TYPE, index.clone()));
    files.insert("manifests/latest".to_owned(), (INDEX_TYPE, index));
    for blob in blobs {
        files.insert(format!("blobs/{}", digest_of(blob)), ("application/octet-stream", blob.clone()));
    }
    move |request| {
        if let Some(query) = request.target.strip_prefix("/token?") {
            let is_right = query.contains("service=mock") && query.contains("scope=repository%3Aapp%3Apull");
            return if is_right { Reply::new(200, r#"{"token": "given"}"#) } else { Reply::new(400, "{}") };
        }
        if request.header("authorization") != Some("Bearer given") {
            let challenge =
                format!(r#"Bearer realm="http://{}/token",service="mock""#, request.header("host").unwrap());
            return Reply::new(401, "{}").header("www-authenticate", &challenge);
        }
        match request.target.strip_prefix("/v2/app/").and_then(|name| files.get(name)) {
            Some((media_type, content)) => Reply::new(200, content.clone())
                .header("content-type", media_type)
                .header("docker-content-digest", &digest_of(content)),
            None => Reply::new(404, "{}"),
        }
    }
}

fn with_config(manifest: &Value, config: &[u8]) -> Value {
    let mut manifest = manifest.clone();
    manifest["config"]["digest"] = digest_of(config).into();
    manifest["config"]["size"] = config.len().into();
    manifest
}

#[test]
#[ignore = "needs an engine and a registry"]
fn a_registry_that_only_names_a_private_images_digests_does_not_get_it_run() {
    let node = Node::new();
    let closed = Registry::start(true);
    let (private, digest) = closed.publish("named/private", "by-digest");
    node.run(&reading(&private, Some(PASSWORD))).exits(0);
    let manifest = manifest_of(&closed, &digest);
    let config = stored(&closed, &manifest["config"]["digest"]);
    let own_config = [config.as_slice(), b"\n"].concat();
    // Podman does not hold a configuration against the layers.
    let false_config = image_config(&[digest_of(b"another layer")]).to_string().into_bytes();
    let registries = [
        serving(&manifest, &[]),
        serving(&manifest, &[config]),
        serving(&with_config(&manifest, &own_config), &[own_config]),
        serving(&with_config(&manifest, &false_config), &[false_config]),
    ];
    let mut pulled = Vec::new();
    for registry in &registries {
        let image = format!("{}/app", registry.authority);
        let op = as_stranger(&node, &image);
        assert_eq!(op["errors"][0]["event"], "image-pull-error", "{op:#}");
        assert_eq!(log_of(&op), "");
        if error_of(&op).contains(REFUSAL) {
            pulled.push(image);
        }
    }
    // An engine fails some of those pulls by itself. What the others left must not run once the original has gone.
    assert!(pulled.len() >= 2, "{pulled:?}");
    engine::docker(&["rmi", &private]);
    for image in pulled {
        assert_has(error_of(&as_stranger(&node, &image)), REFUSAL);
    }
}

#[test]
#[ignore = "needs an engine and a registry"]
fn a_layer_that_another_owners_image_shares_with_the_operators_is_downloaded_once_for_it() {
    let node = Node::new();
    let origin = Registry::start(false);
    let (operators, _) = origin.publish_layers("shared/operators", &["shared-base", "operators-top"]);
    engine::docker(&["pull", &operators]);
    let mut downloads_of_base = 0;
    let mut downloads_of_own_layer = |top: &str| {
        let published = origin.publish_layers(&format!("shared/{top}"), &["shared-base", top]);
        let manifest = manifest_of(&origin, &published.1);
        let digests = [&manifest["config"], &manifest["layers"][0], &manifest["layers"][1]].map(|blob| &blob["digest"]);
        let registry = serving(&manifest, &digests.map(|digest| stored(&origin, digest)));
        let image = format!("{}/app", registry.authority);
        assert_eq!(log_of(&as_stranger(&node, &image)), top);
        let requests = registry.requests();
        assert_eq!(log_of(&as_stranger(&node, &image)), top);
        assert_eq!(registry.requests().len(), requests.len());
        let [_, of_base, of_top] = digests.map(|digest| {
            requests.iter().filter(|it| it.method == "GET" && it.target.ends_with(digest.as_str().unwrap())).count()
        });
        downloads_of_base += of_base;
        of_top
    };
    // Berth downloads a new layer again when the engine cannot vouch for it, as while another test removes an image.
    let is_spared = ["own-top-1", "own-top-2", "own-top-3"].into_iter().any(|top| downloads_of_own_layer(top) == 1);
    assert!(is_spared, "the layer that the engine has downloaded is always downloaded again");
    assert_eq!(downloads_of_base, 1);
}

#[test]
#[ignore = "needs an engine and a registry"]
fn another_owners_login_serves_the_check_too() {
    let node = Node::new();
    let closed = Registry::start(true);
    for top in ["first-top", "second-top"] {
        let (image, _) = closed.publish_layers(&format!("login/{top}"), &["login-base", top]);
        let ran = node.start(&reading(&image, Some(PASSWORD)), &["--owner", "a-stranger"]).finish();
        assert_eq!(log_of(&ran.exits(0).ops()[0]), top);
    }
}

#[test]
#[ignore = "needs an engine and a registry"]
fn a_second_manifest_does_not_vouch_for_the_one_that_the_engine_took() {
    let node = Node::new();
    let origin = Registry::start(false);
    let (private, _) = origin.publish("decoy/private", "decoy-secret");
    engine::docker(&["pull", &private]);
    let manifest = manifest_of(&origin, &origin.publish_layers("decoy/above", &["decoy-secret", "decoy-top"]).1);
    let [config, top] = [&manifest["config"], &manifest["layers"][1]].map(|blob| stored(&origin, &blob["digest"]));
    // The engine does download the top layer, and this names it in the place of the private one too.
    let mut decoy = manifest.clone();
    decoy["layers"][0] = manifest["layers"][1].clone();
    let registry = Server::start(answers(&[&manifest, &decoy], &[config, top]));
    assert_has(error_of(&as_stranger(&node, &format!("{}/app", registry.authority))), REFUSAL);
}

#[test]
#[ignore = "needs an engine and a registry"]
fn the_check_outlasts_a_busy_registry_and_a_broken_download() {
    let origin = Registry::start(false);
    let (operators, digest) = origin.publish("busy/operators", "busy");
    engine::docker(&["pull", &operators]);
    let manifest = manifest_of(&origin, &digest);
    let blobs = [&manifest["config"], &manifest["layers"][0]].map(|blob| stored(&origin, &blob["digest"]));
    let answer = answers(&[&manifest], &blobs);
    let layer = digest_of(&blobs[1]);
    let troubles = Mutex::new(vec!["cut", "busy"]);
    let registry = Server::start(move |request| {
        let is_check_of_layer =
            request.target.ends_with(&layer) && request.header("user-agent").is_some_and(|it| it.starts_with("berth/"));
        match is_check_of_layer.then(|| troubles.lock().unwrap().pop()).flatten() {
            Some("busy") => Reply::new(429, "{}"),
            Some(_) => answer(request).with(|reply| reply.cut_after = Some(1000)),
            None => answer(request),
        }
    });
    let op = as_stranger(&Node::new(), &format!("{}/app", registry.authority));
    assert_eq!(log_of(&op), "busy", "{op:#}");
    assert_eq!(registry.requests().iter().filter(|it| it.target.ends_with(&digest_of(&blobs[1]))).count(), 3);
}
