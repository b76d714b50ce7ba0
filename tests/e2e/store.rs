//! The node's folder: its database and its secrets.

use std::fs;

use crate::support::engine::sh;
use crate::support::{Node, log_of, script};

#[test]
fn a_newer_or_damaged_database_is_left_untouched() {
    let node = Node::offline();
    node.run(&script("true")).says("cannot reach");
    let path = node.home().join("berth.db");
    let sound = fs::read(&path).unwrap();
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let newer = fs::read(&path).unwrap();
    let mut overwritten = sound.clone();
    overwritten[4096..12_288].fill(0xA5);
    for (bytes, wanted) in [
        (newer, "written by a newer Berth (format 99"),
        (overwritten, "is damaged"),
        (sound[..6000].to_vec(), "is damaged"),
        (b"a shopping list, saved in the wrong place".repeat(20), "is damaged"),
    ] {
        fs::write(&path, &bytes).unwrap();
        node.berth(&["jobs"]).exits(2).says(wanted);
        node.run(&script("true")).exits(2).says(wanted).says("the file was not changed");
        assert!(fs::read(&path).unwrap() == bytes, "{wanted}");
    }
}

#[test]
fn a_bad_wallet_is_not_quoted() {
    let node = Node::offline();
    let ran = node.start(&script("true"), &["--wallet", node.write("key.json", "[\"hunter2\"]")]).finish();
    assert!(!ran.exits(2).says("key.json is not a wallet").stderr.contains("hunter2"));
}

#[test]
#[ignore = "needs an engine"]
fn several_processes_share_a_new_folder_that_is_private() {
    let node = Node::cold().on_engine();
    let running: Vec<_> = (0..5).map(|_| node.start(&script("echo %%global.host%%"), &[])).collect();
    let hosts: Vec<String> = running.into_iter().map(|process| log_of(&process.finish().exits(0).ops()[0])).collect();
    assert!(hosts.iter().all(|host| *host == hosts[0]), "{hosts:?}");
    assert_eq!(node.berth(&["jobs", "--json"]).json().as_array().unwrap().len(), 5);
    assert_eq!(sh(&format!("find {} -perm /077", node.home().display())), "");
}
