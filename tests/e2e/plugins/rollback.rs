//! `berth plugin rollback` and `configure`, and what an upgrade shows.

use std::fs;

use super::{as_version, assert_shows, component, patched};
use crate::support::{Node, Ran, assert_has};

impl Node {
    pub(super) fn roll_back(&self, plugin: &str) -> Ran {
        self.berth(&["plugin", "rollback", "--yes", plugin])
    }
}

fn listed(summary: &str) -> Vec<u8> {
    patched("listed", "A resource", summary)
}

#[test]
fn a_rollback_brings_back_the_component_with_its_grants_and_settings_and_a_second_undoes_it() {
    let node = Node::offline().with("[plugins.vast]\nenabled = false\n");
    let file = node.write("cloud.wasm", fs::read(component("vast")).unwrap());
    node.add(file, &["--name", "cloud", "--set", "endpoint=https://old.example"]).exits(0);
    node.roll_back("cloud").exits(2).says("no earlier version of `cloud` is kept");
    let first = node.inspected("cloud");

    node.write(file, as_version(patched("vast", "VAST_API_KEY", "VAST_API_TWO"), "2.0.0"));
    let offer = node.add(file, &["--name", "cloud", "--unset", "endpoint"]).exits(0).stderr;
    assert_shows(&offer, "upgrades 0.1.0 -> 2.0.0");
    assert_shows(&offer, "changes the setting `endpoint` it gains secret VAST_API_TWO it loses secret VAST_API_KEY");
    let second = node.inspected("cloud");
    // Adding the same component again is no new version.
    node.add(file, &["--name", "cloud"]).exits(0);
    fs::remove_file(node.path(file)).unwrap();

    let offer = node.berth(&["plugin", "rollback", "cloud"]).exits(2).says("add --yes").stderr;
    assert_shows(&offer, "goes back 2.0.0 -> 0.1.0");
    assert_shows(&offer, "it gains secret VAST_API_KEY it loses secret VAST_API_TWO");
    assert_eq!(node.inspected("cloud"), second);
    node.roll_back("cloud").exits(0).prints("rolled `cloud` back to 0.1.0");
    assert_eq!(node.inspected("cloud"), first);
    assert_has(&node.config_text(), "settings.endpoint = \"https://old.example\"");
    node.roll_back("cloud").exits(0).prints("back to 2.0.0");
    assert_eq!(node.inspected("cloud"), second);

    node.berth(&["plugin", "remove", "cloud"]).exits(0);
    assert_eq!(fs::read_dir(node.home().join("plugins")).unwrap().count(), 0);
    node.roll_back("cloud").exits(2).says("no plugin is called `cloud`");
}

#[test]
fn a_crash_on_either_side_of_saving_the_table_leaves_the_right_version_to_go_back_to() {
    let node = Node::offline();
    let files = || {
        let paths = [node.files_in("plugins"), node.files_in("plugins/previous")].concat();
        Vec::from_iter(paths.into_iter().map(|path| (fs::read(&path).unwrap(), path)))
    };
    let install = |summary: &str| {
        node.add(node.write("a.wasm", listed(summary)), &[]).exits(0);
        (node.inspected("listed"), node.config_text(), files())
    };
    let (first, ..) = install("A resource");
    let (second, text_before, files_before) = install("A RESOURCE");
    let (_, text_after, files_after) = install("A stranger");
    for (text, earlier) in [(text_before, first), (text_after, second)] {
        files_before.iter().chain(&files_after).for_each(|(content, path)| fs::write(path, content).unwrap());
        node.configure(text);
        node.roll_back("listed").exits(0);
        assert_eq!(node.inspected("listed"), earlier);
        assert_eq!(node.files_in("plugins/previous").len(), 2);
    }
}

#[test]
fn a_rollback_writes_to_no_file_of_the_operators_and_refuses_a_changed_copy() {
    let node = Node::offline().with("[plugins.listed]\nsource = \"mine.wasm\"\nadmission = true\n");
    node.write("home/mine.wasm", listed("A resource"));
    let digest = node.inspected("listed")["digest"].clone();
    node.add(node.write("new.wasm", listed("A RESOURCE")), &["--upgrade"]).exits(0);
    node.write("home/mine.wasm", "something else");
    node.configure(node.config_text() + "enabled = false\n");
    node.roll_back("listed").exits(0);
    assert_eq!(node.inspected("listed")["digest"], digest);
    assert_eq!(fs::read(node.path("home/mine.wasm")).unwrap(), b"something else");
    let text = node.config_text();
    assert!(text.contains("enabled = false") && !text.contains("admission"), "{text}");

    let kept = node.files_in("plugins/previous").into_iter().find(|path| path.extension().unwrap() == "wasm");
    fs::write(kept.unwrap(), listed("A stranger")).unwrap();
    node.roll_back("listed").exits(2).says("it has changed since it was kept");
    assert_eq!(node.config_text(), text);
}

#[test]
fn the_table_and_the_screen_say_whether_the_component_is_an_admission_plugin() {
    let node = Node::offline();
    let is_marked = || node.config_text().contains("admission = true");
    node.add(&component("doorman"), &["--name", "rule"]).exits(0).says("see EVERY job that comes to this node");
    assert!(is_marked());
    let replaced = node.add(&component("listed"), &["--name", "rule", "--replace"]).exits(0);
    assert_shows(&replaced.stderr, "it loses http setting:ask the right to see and refuse every job");
    assert!(!is_marked());
    assert_shows(
        &node.roll_back("rule").exits(0).stderr,
        "it gains http setting:ask the right to see and refuse every job",
    );
    assert!(is_marked());
    node.add(
        node.write("a.wasm", as_version(fs::read(component("doorman")).unwrap(), "2.0.0")),
        &["--name", "rule", "--upgrade"],
    )
    .exits(0);
    assert!(is_marked());
}

#[test]
fn settings_change_without_a_component_and_a_misspelt_one_is_refused() {
    let node = Node::offline();
    let configure = |args: &[&str]| node.berth(&[&["plugin", "configure"], args].concat());
    node.add(&component("unruly"), &["--set", "greeting=hello"]).exits(0);
    configure(&["unruly", "--set", "greeting=hi"]).exits(0).prints("changed `greeting`");
    node.ask_for_setting().says("greeting=\"hi\"");
    configure(&["unruly", "--unset", "greting"]).exits(2).says("did you mean `greeting`");
    configure(&["unruly", "--set", "greting=hi"]).exits(2).says("has no setting `greting`");
    node.add(&component("unruly"), &["--unset", "greting"]).exits(2).says("to take away");
    configure(&["unruly", "--unset", "greeting"]).exits(0);
    assert!(!node.config_text().contains("greeting"));

    configure(&["s3", "--set", "endpoint=https://s3.example"]).exits(0);
    assert_has(&node.config_text(), "[plugins.s3]\nsettings.endpoint = \"https://s3.example\"\n");
}

#[test]
fn a_downgrade_says_so_and_a_signature_alone_is_no_new_version() {
    let node = Node::offline();
    let version = |version| as_version(fs::read(component("vast")).unwrap(), version);
    let add = |file, more: &[&str]| node.add(file, &[&["--name", "cloud", "--replace"], more].concat());
    add(node.write("a.wasm", version("2.0.0")), &[]).exits(0);
    let offer = add(node.write("a.wasm", version("1.0.0")), &["--upgrade"]).exits(0).stderr;
    assert_shows(&offer, "DOWNGRADES 2.0.0 -> 1.0.0");
    node.keygen("key");
    add(node.signed("a.wasm", &version("1.0.0"), "key"), &["--upgrade", "--key", "key.pub"]).exits(0);
    node.berth(&["plugin", "rollback", "--yes", "cloud", "--change-key"]).exits(0).prints("back to 2.0.0");
}

#[test]
fn a_rollback_to_the_unsigned_component_can_be_undone() {
    let node = Node::offline();
    node.keygen("key");
    node.add(node.write("a.wasm", listed("A resource")), &[]).exits(0);
    node.add(node.signed("a.wasm", &listed("A resource"), "key"), &["--key", "key.pub"]).exits(0);
    let signed = node.inspected("listed");
    node.berth(&["plugin", "rollback", "--yes", "listed", "--change-key"]).exits(0);
    assert_ne!(node.inspected("listed")["digest"], signed["digest"]);
    node.roll_back("listed").exits(0);
    assert_eq!(node.inspected("listed"), signed);
}

#[test]
fn a_rollback_takes_its_types_back_from_the_plugin_that_has_replaced_it() {
    let node = Node::offline();
    let add = |name: &str, summary: &str, flag: &str| {
        node.add(node.write(&format!("{name}.wasm"), listed(summary)), &["--name", name, flag]).exits(0);
    };
    add("two", "A stranger", "--replace");
    add("one", "A resource", "--replace");
    add("one", "A RESOURCE", "--upgrade");
    add("two", "A stranger", "--replace");
    node.roll_back("one").exits(0);
    assert_eq!([&node.inspected("one")["state"], &node.inspected("two")["state"]], ["on", "off"]);
}
