//! What a component inherits from the plugin that had its name.

use std::fs;

use serde_json::{Value, json};

use super::{component, patched};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Ran, assert_has, job};

impl Node {
    pub(super) fn add(&self, source: &str, options: &[&str]) -> Ran {
        self.berth(&[&["plugin", "add", "--yes", source], options].concat())
    }

    pub(super) fn grants_given(&self, plugin: &str) -> Vec<Value> {
        let report = self.berth(&["plugin", "inspect", "--json", plugin]).exits(0).json();
        let given = report["grants"].as_array().unwrap().iter().filter(|grant| grant["given"] == true);
        given.map(|grant| grant["name"].clone()).collect()
    }

    /// `unruly` answers with the value of its setting, as an error.
    pub(super) fn ask_for_setting(&self) -> Ran {
        self.validate(&job([json!({"type": "test/unruly", "id": "a", "args": {"do": "setting", "in_check": true}})]))
    }
}

#[test]
fn a_namesake_from_another_source_needs_replace_and_inherits_nothing() {
    let node = Node::offline();
    node.add(&component("unruly"), &["--set", "greeting=hunter2"]).exits(0);
    node.configure(node.config_text() + "grants.secrets = [\"MINE\"]\nlimits.handles = 99\n");
    let before = node.config_text();
    let namesake = node.write("namesake.wasm", patched("unruly", "Printed on", "PRINTED ON"));
    node.add(namesake, &[]).exits(2).says("it came from another source").says("--upgrade").says("--replace");
    assert_eq!(node.config_text(), before);
    node.ask_for_setting().says("greeting=\"hunter2\"");

    node.add(namesake, &["--replace"]).exits(0).says("gets none of its grants or settings");
    assert!(["MINE", "hunter2", "handles"].iter().all(|old| !node.config_text().contains(old)));
    let reading = json!({"type": "unruly", "do": "secret", "name": "MINE"}).to_string();
    Ran::of(node.command(&["resource", "pull", &reading]).env("MINE", "abc")).says("may not read the secret `MINE`");
}

#[test]
fn an_upgrade_drops_the_grants_that_are_no_longer_asked_for() {
    let node = Node::offline().with("[plugins.vast]\nenabled = false\n");
    let file = node.write("cloud.wasm", fs::read(component("vast")).unwrap());
    node.add(file, &["--name", "cloud"]).exits(0);
    assert_eq!(node.grants_given("cloud"), ["https://console.vast.ai", "VAST_API_KEY"]);
    node.write(file, patched("vast", "VAST_API_KEY", "VAST_API_TWO"));
    let offer = node.add(file, &["--name", "cloud"]).exits(0).stderr;
    assert_has(&offer.split_whitespace().collect::<Vec<_>>().join(" "), "it loses secret VAST_API_KEY");
    assert_eq!(node.grants_given("cloud"), ["https://console.vast.ai", "VAST_API_TWO"]);
}

#[test]
fn an_upgrade_that_lacks_a_setting_is_refused_and_the_old_one_works_on() {
    let node = Node::offline();
    let file = node.write("plugin.wasm", fs::read(component("unruly")).unwrap());
    node.add(file, &["--set", "greeting=hello"]).exits(0);
    let before = node.config_text();
    node.write(file, patched("unruly", "greeting", "salutary"));
    node.add(file, &[]).exits(2).says("sets `greeting`, which plugin `unruly` 0.1.0 lacks").says("--unset greeting");
    assert_eq!(node.config_text(), before);
    node.ask_for_setting().says("greeting=\"hello\"");

    // Only the daemon's environment may have the variable.
    node.configure(before.replace("settings.greeting = \"hello\"", "settings-from-env.greeting = \"GREETING\""));
    node.add(file, &[]).exits(2).says("--unset greeting");

    node.configure(before);
    node.add(file, &["--unset", "greeting", "--set", "salutary=hi"]).exits(0);
    node.ask_for_setting().says("salutary=\"hi\"");
    assert_eq!(node.files_in("plugins").len(), 1);
}

#[test]
fn a_component_that_would_break_the_node_is_refused() {
    let node = Node::offline();
    node.add(&component("listed"), &[]).exits(0);
    let installed = node.config_text();
    node.configure(format!("required.resources = [{{ type = \"listed\" }}]\n{installed}"));
    node.add(&component("unruly"), &["--name", "listed", "--replace"]).exits(2).says("`required.resources[0]`");
    let spec = crate::resources::listed([json!({"path": "file", "content": "text"})]);
    node.berth(&["resource", "pull", &spec.to_string()]).exits(0);

    node.configure(installed + "limits.memory = \"1KiB\"\n");
    let newer = node.write("newer.wasm", patched("listed", "A resource", "A RESOURCE"));
    node.add(newer, &["--upgrade"]).exits(2).says("nothing was changed").says("limits.memory");
}

#[test]
fn a_url_upgrades_only_from_the_same_address() {
    let versions = [fs::read(component("listed")).unwrap(), patched("listed", "A resource", "A RESOURCE")];
    let server = Server::start(move |request| Reply::new(200, versions[request.number.min(1)].clone()));
    let node = Node::offline();
    let add = |path: &str| node.add(&format!("{}/{path}", server.origin()), &[]);
    add("team/listed.wasm").exits(0);
    add("other/listed.wasm").exits(2).says("another source");
    add("team/listed.wasm?id=2").exits(2).says("another source");
    add("team/listed.wasm").exits(0).says("keeps its settings");
}

#[test]
fn a_file_swapped_under_its_pin_is_not_taken_for_an_upgrade() {
    let node = Node::offline();
    let digest = node.berth(&["plugin", "inspect", "--json", &component("listed")]).json()["digest"].clone();
    node.configure(format!("[plugins.listed]\nsource = \"mine.wasm\"\ndigest = {digest}\ngrants.secrets = [\"MINE\"]"));
    let swapped = node.write("home/mine.wasm", patched("listed", "A resource", "A RESOURCE"));
    node.add(swapped, &[]).exits(2).says("it cannot be loaded to compare them");
    node.add(swapped, &["--upgrade"]).exits(0);
    assert_eq!(node.grants_given("listed"), [""; 0]);
}

#[test]
fn the_cache_serves_an_upgrade_and_not_a_replacement() {
    let server = Server::start(|request| Reply::file(request, b"weights", "1"));
    let node = Node::offline();
    let grant = || node.configure(format!("{}grants.http = [{:?}]\n", node.config_text(), server.origin()));
    let file = json!({"path": "file", "url": format!("{}/file", server.origin()), "size": 7, "etag": "\"1\""});
    let spec = crate::resources::listed([file]).to_string();
    let downloaded = || node.berth(&["resource", "pull", "--json", &spec]).exits(0).json()["downloadedBytes"].clone();
    node.add(&component("listed"), &[]).exits(0);
    grant();
    assert_eq!(downloaded(), 7);
    node.add(node.write("newer.wasm", patched("listed", "A resource", "A RESOURCE")), &["--upgrade"]).exits(0);
    assert_eq!(downloaded(), 0);
    node.add(node.write("other.wasm", patched("listed", "A resource", "A stranger")), &["--replace"]).exits(0);
    grant();
    assert_eq!(downloaded(), 7);
}

#[test]
fn a_replacement_keeps_off_what_would_contest_its_types() {
    let node = Node::offline();
    node.add(&component("tcp"), &["--name", "mine", "--replace"]).exits(0);
    let mut other = fs::read(component("tcp")).unwrap();
    // A custom section called `x`, which changes the digest.
    other.extend(b"\0\x02\x01x");
    node.add(node.write("other.wasm", other), &["--name", "mine", "--replace"]).exits(0);
    assert_eq!(node.berth(&["plugin", "inspect", "--json", "mine"]).json()["state"], "on");
}
