//! Pulls, logins and the allow-list, against a real registry.

use serde_json::{Value, json};

use crate::support::engine::{self, sh};
use crate::support::registry::{PASSWORD, Registry, USER};
use crate::support::server::{Reply, Server};
use crate::support::{Node, assert_has, error_of, job, log_of, script, shell};

pub fn reading(image: &str, password: Option<&str>) -> Value {
    let login = password.map(|password| json!({"docker": {"username": USER, "password": password}}));
    job([shell("read", "cat /marker", json!({"args": {"image": image, "authentication": login}}))])
}

#[test]
#[ignore = "needs an engine and a registry"]
fn an_image_is_pulled_once_and_a_moving_tag_is_refreshed() {
    let node = Node::new();
    let registry = Registry::start(false);
    let (image, digest) = registry.publish("public/app", "first");
    let op = node.run(&reading(&image, None)).exits(0).says(&format!("read: pulling {image}:latest")).ops().remove(0);
    assert_eq!((log_of(&op), op["imageDigest"].as_str().unwrap()), ("first".into(), digest.as_str()));
    registry.publish("public/app", "second");
    assert_eq!(log_of(&node.run(&reading(&image, None)).ops()[0]), "first");
    node.configure("images.refresh-after = 0");
    assert_eq!(log_of(&node.run(&reading(&image, None)).ops()[0]), "second");
    assert_eq!(log_of(&node.run(&reading(&format!("{image}@{digest}"), None)).ops()[0]), "first");
    let missing = node.run(&reading(&format!("{image}:missing"), None)).exits(1).ops().remove(0);
    assert_eq!(missing["errors"][0]["event"], "image-pull-error");
    drop(registry);
    assert_eq!(log_of(&node.run(&reading(&image, None)).says("which may be old").ops()[0]), "second");
}

#[test]
#[ignore = "needs an engine and a registry"]
fn one_jobs_login_does_not_serve_another() {
    let node = Node::new();
    let registry = Registry::start(true);
    let (image, digest) = registry.publish("private/app", "confidential");
    let ran = node.start(&reading(&image, Some(PASSWORD)), &["--verbose"]).finish().exits(0);
    assert_eq!(log_of(&ran.ops()[0]), "confidential");
    let id = engine::docker(&["image", "inspect", "--format", "{{.Id}}", &image]);
    node.run(&reading(&id, None)).exits(2).says("an image's id");
    let by_digest = format!("{image}@{digest}");
    for (name, password) in
        [(&image, None), (&image, Some("wrong")), (&by_digest, None), (&by_digest, Some("wrong")), (&image, None)]
    {
        let op = node.run(&reading(name, password)).exits(1).ops().remove(0);
        assert_eq!((&op["errors"][0]["event"], log_of(&op)), (&json!("image-pull-error"), String::new()), "{name}");
    }
    node.run(&reading(&by_digest, Some(PASSWORD))).exits(0);
    assert!(!(ran.stdout + &ran.stderr).contains(PASSWORD));
    assert_eq!(sh(&format!("grep -rl {PASSWORD} {} || true", node.home().display())), "");
}

#[test]
#[ignore = "needs an engine"]
fn the_allow_list_binds_local_images_too() {
    let node = Node::new().with("images.allow = [\"ubuntu\"]");
    assert_has(
        error_of(&node.run(&script("true")).exits(1).ops()[0]),
        "add \"docker.io/local/busybox\" to `images.allow`",
    );
    node.configure("images.allow = [\"docker.io/local/busybox\"]");
    node.run(&script("true")).exits(0);
}

pub fn as_stranger(node: &Node, image: &str) -> Value {
    node.start(&reading(image, None), &["--owner", "a-stranger"]).finish().ops().remove(0)
}

#[test]
#[ignore = "needs an engine"]
fn an_image_that_the_operator_built_runs_for_another_owner_only_if_it_is_listed() {
    let registry = Server::start(|request| Reply::new(if request.target == "/v2/" { 200 } else { 404 }, "{}"));
    let repository = format!("{}/operators-own", registry.authority);
    let image = &format!("{repository}:1");
    engine::make_image(image, |root| std::fs::write(root.join("marker"), "secret").unwrap());
    let node = Node::new();
    assert_eq!(log_of(&node.run(&reading(image, None)).exits(0).ops()[0]), "secret");
    for allow in ["", "images.allow = [\"*\"]"] {
        node.configure(allow);
        let op = as_stranger(&node, image);
        assert_has(error_of(&op), "only the operator's own jobs may use an image that is only on this engine");
        assert_has(error_of(&op), &format!("add \"{repository}\" to `images.allow`"));
        assert_eq!(log_of(&op), "");
    }
    node.configure(format!("images.allow = [\"{repository}\"]"));
    assert_eq!(log_of(&as_stranger(&node, image)), "secret");
}

#[test]
#[ignore = "needs an engine and a registry"]
fn another_owner_gets_of_the_operators_images_only_what_their_registry_gives_to_anyone() {
    let node = Node::new();
    let open = Registry::start(false);
    let closed = Registry::start(true);
    let (pulled, _) = open.publish("pulled", "public");
    engine::docker(&["pull", &pulled]);
    assert_eq!(log_of(&as_stranger(&node, &pulled)), "public");

    // The operator's job has had this one from a registry that other jobs may not name.
    let (internal, _) = open.publish("internal", "internal");
    node.run(&reading(&internal, None)).exits(0);
    node.configure("images.registries = [\"public\"]");
    assert_has(error_of(&as_stranger(&node, &internal)), "to `images.registries`");
    node.configure("");

    // The operator's own build has a name that the registry knows too, and must be neither used nor replaced.
    let (patched, _) = open.publish("patched", "public");
    engine::make_image(&format!("{patched}:latest"), |root| std::fs::write(root.join("marker"), "patched").unwrap());
    assert_has(error_of(&as_stranger(&node, &patched)), "only on this engine");
    assert_eq!(log_of(&node.run(&reading(&patched, None)).exits(0).ops()[0]), "patched");

    // The operator has logged in, as `docker login` and `podman login` record it, and has pulled one of two images.
    let [(stored, _), (remote, _)] = ["stored", "remote"].map(|name| closed.publish(name, "confidential"));
    let login = sh(&format!("printf {USER}:{PASSWORD} | base64"));
    let logins = json!({"auths": {&closed.authority: {"auth": login.trim()}}}).to_string();
    std::fs::create_dir_all("/run/containers/0").unwrap();
    std::fs::write("/run/containers/0/auth.json", &logins).unwrap();
    node.write("config.json", logins);
    engine::docker(&["--config", node.path("").to_str().unwrap(), "pull", &stored]);
    for image in [stored, remote] {
        let op = as_stranger(&node, &image);
        assert_eq!((&op["errors"][0]["event"], log_of(&op)), (&json!("image-pull-error"), String::new()), "{image}");
    }
}

#[test]
#[ignore = "needs an engine"]
fn what_a_registry_redirects_to_is_not_quoted_to_another_owner() {
    let inner = Server::start(|_| Reply::new(403, "inner-text"));
    let location = inner.origin() + "/page";
    let registry = Server::start(move |request| match request.target.as_str() {
        "/v2/" => Reply::new(200, "{}"),
        _ => Reply::redirect(&location),
    });
    let node = Node::new();
    let image = format!("{}/app", registry.authority);
    assert_has(error_of(&node.run(&reading(&image, None)).exits(1).ops()[0]), "inner-text");
    let op = as_stranger(&node, &image);
    assert_eq!(op["errors"][0]["event"], "image-pull-error");
    assert!(!op.to_string().contains("inner-text"), "{op:#}");
}
