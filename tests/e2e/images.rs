//! Pulls, logins and the allow-list, against a real registry.

use serde_json::{Value, json};

use crate::support::engine::sh;
use crate::support::registry::{PASSWORD, Registry, USER};
use crate::support::{Node, assert_has, error_of, job, log_of, script, shell};

fn reading(image: &str, password: Option<&str>) -> Value {
    let login = password.map(|password| json!({"docker": {"username": USER, "password": password}}));
    job([shell("read", "cat /marker", json!({"args": {"image": image, "authentication": login}}))])
}

#[test]
#[ignore = "needs an engine and a registry"]
fn an_image_is_pulled_once_and_a_moving_tag_is_refreshed() {
    let (node, registry) = (Node::new(), Registry::start(false));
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
    let (node, registry) = (Node::new(), Registry::start(true));
    let (image, digest) = registry.publish("private/app", "confidential");
    let ran = node.start(&reading(&image, Some(PASSWORD)), &["--verbose"]).finish().exits(0);
    assert_eq!(log_of(&ran.ops()[0]), "confidential");
    let id = crate::support::engine::docker(&["image", "inspect", "--format", "{{.Id}}", &image]);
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
