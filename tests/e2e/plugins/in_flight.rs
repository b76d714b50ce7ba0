//! What a resumed job's plugins may do, once the node's have changed.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{component, patched};
use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::resources::{config, described, listed};
use crate::support::server::Server;
use crate::support::{Node, assert_has, error_of, eventually, job, log_of, shell};

/// Starts a job that waits to be released, and then has `unruly` do each deed.
pub(super) fn held_job(node: &Node, deeds: &[Value]) -> String {
    let op = |(index, deed)| json!({"type": "test/unruly", "id": format!("deed-{index}"), "args": deed});
    let ops = [shell("hold", HOLD, json!({}))].into_iter().chain(deeds.iter().enumerate().map(op));
    let id = node.submit(&job(ops), &[]);
    node.printed(&id, "holding");
    id
}

fn reading(secret: &str) -> Value {
    json!({"do": "secret", "name": secret})
}

#[test]
#[ignore = "needs an engine"]
fn a_removed_plugin_gets_nothing_from_the_bundled_one_whose_name_it_had() {
    let server = Server::saying("private");
    let grants = format!("grants = {{ secrets = [\"STORE\"], http = [{:?}] }}\n", server.origin());
    let node = Node::new().with(SETTINGS);
    node.berth_with_input(&["secret", "set", "STORE"], "the-stores-key").exits(0);
    node.berth(&["plugin", "add", "--yes", "--replace", "--name", "s3", &component("unruly")]).exits(0);
    let daemon = Daemon::start(&node);
    let id = held_job(&node, &[reading("STORE"), json!({"do": "http", "url": server.origin()})]);
    daemon.end(Signal::TERM).exits(0);

    node.berth(&["plugin", "remove", "s3"]).exits(0);
    node.configure(format!("{}[plugins.s3]\n{grants}", node.config_text()));
    let _daemon = Daemon::start(&node);
    let state = node.release(&id);
    assert_has(error_of(&state["opStates"][1]), "may not read the secret `STORE`");
    assert_has(error_of(&state["opStates"][2]), "may not connect");
    assert_eq!(server.requests().len(), 0);
}

#[test]
#[ignore = "needs an engine"]
fn after_a_swap_and_a_reload_the_old_component_keeps_only_its_own() {
    let table = |greeting: &str, secrets: &[&str]| {
        let own = format!("source = \"mine.wasm\"\nsettings.greeting = {greeting:?}\ngrants.secrets = {secrets:?}");
        format!("{SETTINGS}[plugins.mine]\n{own}\n")
    };
    let node = Node::new().with(table("old", &["KEPT", "REVOKED"]));
    node.berth_with_input(&["secret", "set", "KEPT"], "a-kept-value").exits(0);
    node.write("home/mine.wasm", fs::read(component("unruly")).unwrap());
    let mut daemon = Daemon::start(&node).detach();
    let id = held_job(&node, &[json!({"do": "setting"}), reading("KEPT"), reading("REVOKED"), reading("NEW")]);

    node.write("home/mine.wasm", patched("unruly", "Printed on", "PRINTED ON"));
    node.configure(table("new", &["KEPT", "NEW"]));
    daemon.signal(Signal::HUP);
    eventually("the reload", || {
        fs::read_to_string(node.path("daemon.log")).unwrap().contains("\"reloaded\"").then_some(())
    });
    drop(daemon);
    let _daemon = Daemon::start(&node);
    let ops = node.release(&id)["opStates"].clone();
    assert_eq!([log_of(&ops[1]), log_of(&ops[2])], ["greeting=\"old\"\n", "length=Some(12)\n"]);
    assert_has(error_of(&ops[3]), "may not read the secret `REVOKED`");
    assert_has(error_of(&ops[4]), "may not read the secret `NEW`");
}

/// Berth 0.1 kept the components of its jobs, and no record of their grants.
#[test]
#[ignore = "needs an engine"]
fn with_no_record_an_old_operation_has_no_grant_and_todays_plugin_does_the_download() {
    let server = Server::saying("weights");
    let tables = config(&[&server], SETTINGS).replace(&component("listed"), "listed.wasm");
    let node = Node::new().with(tables + "[plugins.mine]\nsource = \"mine.wasm\"\ngrants.secrets = [\"MINE\"]\n");
    node.write("home/listed.wasm", fs::read(component("listed")).unwrap());
    node.write("home/mine.wasm", fs::read(component("unruly")).unwrap());
    let daemon = Daemon::start(&node);
    let mut resource = listed([described(&server, "file", b"weights")]);
    resource["target"] = json!("/data");
    // A literal keeps it from being fetched ahead.
    resource["name"] = json!("%%global.job%%");
    let id = node.submit(
        &job([
            shell("hold", HOLD, json!({})),
            json!({"type": "test/unruly", "id": "read", "args": reading("MINE")}),
            shell("show", "cat /data/file", json!({"args": {"resources": [resource]}})),
        ]),
        &[],
    );
    node.printed(&id, "holding");
    daemon.end(Signal::TERM).exits(0);

    assert_eq!(server.requests().len(), 0);
    for file in fs::read_dir(node.home().join("plugins/kept")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().unwrap() != "wasm" {
            fs::remove_file(file).unwrap();
        }
    }
    node.write("home/listed.wasm", patched("listed", "A resource", "A RESOURCE"));
    node.write("home/mine.wasm", patched("unruly", "Printed on", "PRINTED ON"));
    let _daemon = Daemon::start(&node);
    let ops = node.release(&id)["opStates"].clone();
    assert_has(error_of(&ops[1]), "may not read the secret `MINE`");
    assert_eq!(log_of(&ops[2]), "weights");
}
