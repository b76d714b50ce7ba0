//! `berth secret`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::component;
use crate::support::{Node, Ran};

fn node() -> Node {
    Node::offline().with(format!("[plugins.unruly]\nsource = {:?}\ngrants.secrets = [\"MINE\"]\n", component("unruly")))
}

/// The plugin tells the length of what it got.
fn read(node: &Node, name: &str, in_environment: &str) -> Ran {
    let spec = json!({"type": "unruly", "do": "secret", "name": name}).to_string();
    Ran::of(node.command(&["resource", "pull", &spec]).env(name, in_environment))
}

#[test]
fn a_plugin_reads_only_what_is_granted_from_the_store_or_else_the_environment() {
    let node = node();
    read(&node, "MINE", "").says("length=None");
    read(&node, "MINE", "abc").says("length=Some(3)");
    node.berth_with_input(&["secret", "set", "MINE"], "\u{FEFF}stored-value\r\n").exits(0);
    node.berth_with_input(&["secret", "set", "OTHER"], "other").exits(0);
    read(&node, "MINE", "abc").says("length=Some(12)");
    read(&node, "OTHER", "").says("may not read the secret `OTHER`");

    let listed = node.berth(&["secret", "list", "--json"]).exits(0);
    assert_eq!((&listed.json()[0]["grantedTo"], &listed.json()[1]["name"]), (&json!(["unruly"]), &json!("OTHER")));
    assert!(!listed.stdout.contains("stored-value"));
    node.berth(&["secret", "remove", "MINE"]).exits(0);
    read(&node, "MINE", "abc").says("length=Some(3)");
    node.berth(&["secret", "remove", "OTHR"]).exits(2).says("did you mean `OTHER`?");
}

#[test]
fn no_file_holds_the_value_and_the_key_must_be_private() {
    let node = node();
    node.berth_with_input(&["secret", "set", "MINE"], "stored-value").exits(0);
    for file in fs::read_dir(node.home()).unwrap().flatten().filter(|file| file.path().is_file()) {
        assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains("stored-value"));
    }
    let key = node.home().join("secrets.key");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::rename(&key, node.home().join("lost")).unwrap();
    node.berth_with_input(&["secret", "set", "OTHER"], "more").exits(2).says("restore the key");
    node.berth(&["secret", "list"]).prints("unreadable");
    fs::rename(node.home().join("lost"), &key).unwrap();
    fs::write(&key, [7; 32]).unwrap();
    read(&node, "MINE", "abc").says("does not open the secret MINE").says("berth secret set");
    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    node.berth_with_input(&["secret", "set", "MINE"], "again").exits(2).says("chmod 600");
}

#[test]
fn a_value_is_refused_on_the_command_line_without_being_repeated() {
    let node = Node::cold();
    for args in [&["secret", "set", "MINE", "hunter2"][..], &["secret", "set", "MINE=hunter2"]] {
        assert!(!node.berth(args).exits(2).says("can be seen by other users").stderr.contains("hunter2"));
    }
    node.berth_with_input(&["secret", "set", "MINE"], "\n").exits(2).says("the value is empty");
    node.berth_with_input(&["secret", "set", "MINE"], vec![b'a'; 65_537]).exits(2).says("limit of 64 KiB");
}
