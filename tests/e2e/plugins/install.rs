//! `berth plugin add` and `remove`.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{component, patched};
use crate::support::registry::{PASSWORD, Registry, USER};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Process, Ran, assert_has, job, shell};

const OPERATORS_OWN: &str = "# My node\r\n[logs]\r\ncap = \"1MiB\"  # small disk\r\n# cap = \"2MiB\"\r\n";

fn needing_listed() -> Value {
    job([shell("a", "true", json!({"args": {"resources": [{"type": "listed", "target": "/a"}]}}))])
}

fn digest(name: &str) -> String {
    hex::encode(Sha256::digest(fs::read(component(name)).unwrap()))
}

#[test]
fn adding_asks_pins_and_precompiles_and_removing_undoes_it() {
    let node = Node::offline().with(OPERATORS_OWN);
    let file = component("nosy");
    node.berth(&["plugin", "add", &file]).exits(2).says("connect to ANY public address").says("add --yes");
    node.berth(&["plugin", "add", "--yes", "--digest", "sha256:00", &file]).exits(2).says("not `sha256:00`");
    assert_eq!(node.config_text(), OPERATORS_OWN);

    node.berth(&["plugin", "add", "--yes", "--digest", &digest("nosy"), &file]).exits(0).prints("added [plugins.nosy]");
    let hex = digest("nosy");
    let table = [
        format!("source = \"plugins/nosy-{hex:.16}.wasm\""),
        format!("digest = \"sha256:{hex}\""),
        format!("added-from = {file:?}"),
        format!("lineage = \"{hex:.32}\""),
        "grants.http = [\"public\"]".into(),
    ]
    .join("\r\n");
    assert_eq!(node.config_text(), format!("{OPERATORS_OWN}\r\n[plugins.nosy]\r\n{table}\r\n"));
    let checked =
        job([shell("a", "true", json!({"args": {"expose": [{"port": 80, "health_checks": [{"type": "nosy"}]}]}}))]);
    let ran = node.berth(&["validate", "--verbose", node.write("job.json", checked.to_string())]).exits(0);
    assert!(!ran.stderr.contains("compiling"));

    node.berth(&["plugin", "remove", "nosy"]).exits(0);
    assert_eq!(node.config_text(), OPERATORS_OWN);
    assert_eq!(fs::read_dir(node.home().join("plugins")).unwrap().count(), 0);
    node.berth(&["plugin", "remove", "s3"]).exits(2).says("set `enabled = false`");
}

#[test]
#[ignore = "needs `script` for a terminal"]
fn on_a_terminal_only_a_yes_adds_it() {
    let node = Node::offline();
    let add = format!("{} plugin add {}", env!("CARGO_BIN_EXE_berth"), component("listed"));
    for (answer, code) in [("\n", 1), ("y\n", 0)] {
        let mut terminal =
            Process::spawn(node.program("script").args(["-qec", &add, "/dev/null"]).stdin(Stdio::piped()));
        let mut keyboard = terminal.child().stdin.take().unwrap();
        keyboard.write_all(answer.as_bytes()).unwrap();
        terminal.finish().exits(code).prints("Add it, with these grants? [y/N]");
        assert_eq!(node.config_text().contains("[plugins.listed]"), code == 0);
    }
}

#[test]
fn an_upgrade_keeps_the_operators_keys_and_drops_the_old_copy() {
    let node = Node::offline();
    node.berth(&["plugin", "add", "--yes", &component("listed")]).exits(0);
    node.configure(node.config_text() + "grants.secrets = [\"MINE\"] # ours\n");
    let newer = node.write("newer.wasm", patched("listed", "A resource", "A RESOURCE"));
    node.berth(&["plugin", "add", "--yes", "--upgrade", newer])
        .exits(0)
        .says("read the secret MINE, or the variable of that name (berth.toml grants this already)");
    assert!(node.config_text().contains("# ours") && !node.config_text().contains(&digest("listed")));
    assert_eq!(node.files_in("plugins").len(), 1);
    node.validate(&needing_listed()).exits(0);
}

#[test]
fn a_grant_that_was_taken_away_stays_away_and_another_plugin_inherits_none() {
    let node = Node::offline();
    node.berth(&["plugin", "add", "--yes", &component("nosy")]).exits(0);
    node.configure(node.config_text().replace("public", "https://only.example"));
    node.berth(&["plugin", "add", "--yes", &component("nosy")]).exits(0);
    assert_has(&node.config_text(), "grants.http = [\"https://only.example\"]");
    let other = ["plugin", "add", "--yes", "--name", "nosy", &component("listed"), "--replace"];
    node.berth(&other[..6]).exits(2).says("is another plugin");
    node.berth(&other).exits(0);
    assert!(!node.config_text().contains("only.example"));
}

#[test]
fn removing_a_replaced_replacement_leaves_no_conflict() {
    let node = Node::offline();
    for name in ["one", "two"] {
        node.berth(&["plugin", "add", "--yes", "--replace", "--name", name, &component("tcp")]).exits(0);
    }
    node.berth(&["plugin", "remove", "one"]).exits(0);
    assert!(!node.berth(&["plugin", "list"]).stdout.contains("conflict"));
    for mistake in ["ftp://me:hunter22@127.0.0.1/a.wasm", "oci://A B"] {
        assert!(!node.berth(&["plugin", "add", "--yes", mistake]).exits(2).stderr.contains("hunter22"));
    }
}

#[test]
fn a_bundled_plugin_is_replaced_only_on_request_and_comes_back() {
    let node = Node::offline();
    let file = component("s3");
    let sources = || {
        let all = node.berth(&["plugin", "list", "--json"]).json();
        let is_s3 = |it: &&Value| it["state"] == "on" && it["types"][0]["name"] == "S3";
        all.as_array()
            .unwrap()
            .iter()
            .filter(is_s3)
            .map(|it| format!("{:.8}", it["source"].as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    node.berth(&["plugin", "add", "--yes", &file]).exits(2).says("a bundled plugin is called `s3`").says("--replace");
    node.berth(&["plugin", "add", "--yes", "--name", "mine", &file])
        .exits(2)
        .says("already provides `S3`")
        .says("--replace");
    for name in ["s3", "mine"] {
        node.berth(&["plugin", "add", "--yes", "--replace", "--name", name, &file]).exits(0);
        assert_eq!(sources(), ["plugins/"]);
        node.berth(&["plugin", "remove", name]).exits(0);
        assert_eq!((sources(), node.config_text()), (vec!["bundled".into()], String::new()));
    }
}

#[test]
fn a_url_is_pinned_without_its_query_and_another_node_can_fetch_it() {
    let node = Node::offline();
    let server = Server::saying(fs::read(component("listed")).unwrap());
    node.berth(&["plugin", "add", "--yes", &format!("{}/listed.wasm?token=hunter2", server.origin())]).exits(0);
    assert_has(&node.config_text(), &format!("source = \"{}/listed.wasm\"\n", server.origin()));
    let other = Node::offline().with(node.config_text());
    other.validate(&needing_listed()).exits(2).says("it has not been fetched");
    other.berth(&["plugin", "add"]).exits(0).prints("fetched 1 plugin");
    server.go_down();
    other.validate(&needing_listed()).exits(0);

    let swapped = Server::saying(fs::read(component("nosy")).unwrap());
    let fooled = Node::offline().with(node.config_text().replace(&server.origin(), &swapped.origin()));
    fooled.berth(&["plugin", "add"]).exits(2).says("the component's digest is");
    node.berth(&["plugin", "add", &Server::start(|_| Reply::new(404, "")).origin()]).exits(1).says("answered 404");
}

#[test]
#[ignore = "needs a registry"]
fn an_oci_artifact_is_pinned_by_its_manifest() {
    let node = Node::offline();
    let registry = Registry::start(false);
    let (name, manifest) = registry.publish_component("team/listed", &fs::read(component("listed")).unwrap());
    node.berth(&["plugin", "add", "--yes", &format!("oci://{name}:latest")]).exits(0);
    assert_has(
        &node.config_text(),
        &format!("source = \"oci://{name}@{manifest}\"\ndigest = \"sha256:{}\"", digest("listed")),
    );
    node.validate(&needing_listed()).exits(0);

    let by_hand = Node::offline().with(format!("[plugins.listed]\nsource = \"oci://{name}@{manifest}\"\n"));
    by_hand.berth(&["plugin", "add"]).exits(0);
    by_hand.validate(&needing_listed()).exits(0);

    let add =
        |reference: &str| Node::offline().berth(&["plugin", "add", "--yes", &format!("oci://{reference}")]).exits(1);
    add(&format!("{name}:absent")).says("manifest unknown");
    add(&registry.publish("team/image", "").0).says("it is not a Wasm artifact");
    fs::write(registry.blob(&digest("listed")), patched("listed", "A resource", "A RESOURCE")).unwrap();
    add(&name).says("the download failed");
}

#[test]
#[ignore = "needs a registry"]
fn a_registry_takes_a_typed_login_or_dockers() {
    let node = Node::offline();
    let registry = Registry::start(true);
    let (name, _) = registry.publish_component("team/listed", &fs::read(component("listed")).unwrap());
    let add = ["plugin", "add", "--yes", &format!("oci://{name}"), "--username", USER];
    node.berth(&add[..4]).exits(1).says("wants a login");
    assert!(
        !node
            .berth_with_input(&add, "hunter2\n")
            .exits(1)
            .says("refused the login of `reader`")
            .stderr
            .contains("hunter2")
    );
    node.berth_with_input(&add, format!("{PASSWORD}\n")).exits(0);
    assert!(!node.config_text().contains(PASSWORD));

    let other = Node::offline();
    let auth = crate::support::engine::sh(&format!("printf {USER}:{PASSWORD} | base64"));
    other.write("config.json", json!({"auths": {&registry.authority: {"auth": auth.trim()}}}).to_string());
    Ran::of(other.command(&add[..4]).env("DOCKER_CONFIG", other.path(""))).exits(0);
}
