//! A plugin's way through a real registry: push, inspect, a signed install, an upgrade and a rollback.

use std::fs;

use serde_json::{Value, json};

use super::in_flight::held_job;
use super::{as_version, assert_shows, component, patched, replace_all};
use crate::daemon::{Daemon, SETTINGS};
use crate::support::registry::{PASSWORD, Registry, USER};
use crate::support::{Node, eventually, log_of};

fn push(node: &Node, reference: &str, file: &str) -> Value {
    node.berth(&["plugin", "push", "--json", reference, file]).exits(0).json()
}

#[test]
#[ignore = "needs a registry"]
fn a_push_has_the_standard_layout_and_either_of_its_digests_names_it() {
    let node = Node::offline();
    let registry = Registry::start(false);
    let repository = format!("oci://{}/team/listed", registry.authority);
    let tagged = format!("{repository}:1");
    let pushed = push(&node, &tagged, &component("listed"));
    assert_eq!(push(&node, &tagged, &component("listed")), pushed);

    let manifest = registry.json("team/listed/manifests/1");
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    let config = registry.json(&format!("team/listed/blobs/{}", manifest["config"]["digest"].as_str().unwrap()));
    assert_eq!([&config["architecture"], &config["os"]], ["wasm", "wasip2"]);
    assert_eq!(config["layerDigests"], json!([pushed["digest"]]));

    let remote = node.inspected(&tagged);
    assert_eq!((&remote["digest"], &remote["exports"]), (&pushed["digest"], &config["component"]["exports"]));
    assert_eq!(node.config_text(), "");
    for digest in [&pushed["digest"], &pushed["manifestDigest"]].map(|digest| digest.as_str().unwrap()) {
        node.add(&tagged, &["--digest", digest]).exits(0);
        node.add(&format!("{repository}@{digest}"), &[]).exits(0);
        Node::offline().with(node.config_text()).berth(&["plugin", "add"]).exits(0).prints("fetched 1 plugin");
    }
    let unknown = format!("sha256:{}", "0".repeat(64));
    node.add(&tagged, &["--digest", &unknown]).exits(2).says("not the one that you expected");
    node.add(&format!("{repository}@{unknown}"), &[]).exits(1).says("manifest unknown");
    node.berth(&["plugin", "push", &tagged, node.write("a.wasm", "text")]).says("is not a WebAssembly component");
}

#[test]
#[ignore = "needs a registry"]
fn a_push_and_an_inspection_log_in() {
    let node = Node::offline();
    let registry = Registry::start(true);
    let reference = format!("oci://{}/team/listed:1", registry.authority);
    let push = ["plugin", "push", &reference, &component("listed"), "--username", USER];
    node.berth(&push[..4]).exits(1).says("wants a login");
    assert!(
        !node
            .berth_with_input(&push, "hunter2")
            .exits(1)
            .says("refused the login of `reader`")
            .stderr
            .contains("hunter2")
    );
    node.berth_with_input(&push, PASSWORD).exits(0).prints("signed by  nobody");
    node.berth_with_input(&["plugin", "inspect", &reference, "--username", USER], PASSWORD).exits(0).prints("listed");
}

#[test]
#[ignore = "needs an engine and a registry"]
fn each_job_in_flight_keeps_its_version_through_a_signed_upgrade_and_a_rollback() {
    let author = Node::offline();
    let key = author.keygen("author");
    let stranger = author.keygen("stranger");
    let registry = Registry::start(false);
    let tag = |tag: &str| format!("oci://{}/team/unruly:{tag}", registry.authority);
    let first = as_version(fs::read(component("unruly")).unwrap(), "1.0.0");
    let second = as_version(patched("unruly", "greeting", "salutary"), "2.0.0");
    push(&author, &tag("1"), author.signed("1.wasm", &first, "author"));
    push(&author, &tag("2"), author.signed("2.wasm", &second, "author"));
    push(&author, &tag("foreign"), author.signed("foreign.wasm", &second, "stranger"));
    let mut tampered = fs::read(author.path("2.wasm")).unwrap();
    assert!(replace_all(&mut tampered, b"Printed on", b"PRINTED ON") > 0);
    registry.publish_component("team/unruly", &tampered);

    let node = Node::new().with(SETTINGS);
    node.add(&tag("1"), &["--key", &stranger]).exits(2).says("the component is refused");
    node.add(&tag("1"), &["--key", &key, "--set", "greeting=one"]).exits(0).says("good, by your key");
    let mut daemon = Daemon::start(&node);
    let printing = [json!({"do": "setting"})];
    let old_job = held_job(&node, &printing);

    let settings = ["--unset", "greeting", "--set", "salutary=two"];
    node.add(&tag("latest"), &settings).exits(2).says("it was changed after it was signed");
    node.add(&tag("foreign"), &settings).exits(2).says("the key of `unruly` is");
    assert_shows(&node.add(&tag("2"), &settings).exits(0).stderr, "upgrades 1.0.0 -> 2.0.0");
    daemon.reload();
    eventually("the reload", || {
        fs::read_to_string(node.path("daemon.log")).unwrap().contains("\"reloaded\"").then_some(())
    });
    assert_eq!(log_of(&node.release(&old_job)["opStates"][1]), "greeting=\"one\"\n");
    let new_job = held_job(&node, &printing);

    drop(registry);
    assert_shows(&node.roll_back("unruly").exits(0).stderr, "goes back 2.0.0 -> 1.0.0");
    drop(daemon);
    let _daemon = Daemon::start(&node);
    assert_eq!(log_of(&node.release(&new_job)["opStates"][1]), "salutary=\"two\"\n");
    node.ask_for_setting().says("greeting=\"one\"");
}

#[test]
#[ignore = "needs an engine"]
fn a_resumed_job_does_not_bring_back_a_component_that_the_node_no_longer_trusts() {
    let node = Node::new().with(SETTINGS);
    let key = node.keygen("author");
    let unruly = fs::read(component("unruly")).unwrap();
    node.add(node.write("a.wasm", &unruly), &["--set", "greeting=unsigned"]).exits(0);
    let daemon = Daemon::start(&node);
    let job = held_job(&node, &[json!({"do": "setting"})]);
    drop(daemon);

    node.configure(format!("{}[trust]\nplugin-keys = [{key:?}]\n", node.config_text()));
    node.add(node.signed("a.wasm", &unruly, "author"), &["--set", "greeting=signed"]).exits(0);
    let _daemon = Daemon::start(&node);
    assert_eq!(log_of(&node.release(&job)["opStates"][1]), "greeting=\"signed\"\n");
}
