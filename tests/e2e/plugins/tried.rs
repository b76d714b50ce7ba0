//! `--plugin FILE` of `berth run` and `berth validate`.

use serde_json::{Value, json};

use super::{component, patched};
use crate::support::server::{Reply, Request, Server};
use crate::support::{Node, assert_has, job, log_of, shell};

fn unruly(args: Value) -> Value {
    job([json!({"type": "test/unruly", "id": "op", "args": args})])
}

#[test]
fn a_job_is_validated_with_a_plugin_that_is_not_installed() {
    let node = Node::offline();
    let file = node.write("job.json", unruly(json!({"do": "setting", "in_check": true})).to_string());
    let plugin = component("unruly");
    let validate = |more: &[&str]| node.berth(&[&["validate", file, "--plugin", &plugin], more].concat()).exits(2);
    node.berth(&["validate", file]).exits(2).says("no plugin provides it");
    validate(&["--plugin-set", "greeting=hello"]).says("greeting=\"hello\"");
    validate(&["--plugin-set", "greting=hello"]).says("did you mean `greeting`?");
    validate(&["--plugin", &plugin]).says("give --plugin only one of them");
    assert_eq!(node.config_text(), "");
    assert!(!node.home().join("plugins").exists());
}

#[test]
fn a_tried_plugin_gets_no_grant_without_consent() {
    let node = Node::offline();
    let ran = node.start(&job([]), &["--plugin", &component("huggingface")]).finish().exits(2);
    ran.says("in place of plugin `huggingface`").says("it may read the secret HF_TOKEN").says("add --yes");
    node.start(&job([]), &["--plugin", &component("webhook")]).finish().exits(2).says("each `[[notify]]`");
}

#[test]
fn a_tried_plugin_cannot_stand_in_for_an_admission_plugin() {
    let doorman = component("doorman");
    let node = Node::offline().with(format!("[plugins.doorman]\nsource = {doorman:?}\nadmission = true"));
    node.start(&job([]), &["--plugin", &doorman, "--yes"]).finish().exits(2).says("decides what this node takes");
}

#[test]
fn a_node_that_demands_signatures_tries_no_unsigned_plugin() {
    let node = Node::offline().with("trust.plugin-keys = []");
    node.start(&job([]), &["--plugin", &component("listed")]).finish().exits(2).says("demands a key");
}

#[test]
#[ignore = "needs an engine"]
fn a_tried_plugin_gets_nothing_of_the_installed_one_of_its_name() {
    let plugin = component("unruly");
    let table =
        format!("[plugins.unruly]\nsource = {plugin:?}\nsettings.greeting = \"own\"\ngrants.secrets = [\"KEY\"]\n");
    let node = Node::new().with(&table);
    node.berth_with_input(&["secret", "set", "KEY"], "the operator's").exits(0);
    let output = |args: Value, options: &[&str]| node.start(&unruly(args), options).finish().stdout;
    let secret = json!({"do": "secret", "name": "KEY"});
    assert_has(&output(secret.clone(), &[]), "length=Some(14)");
    assert_has(&output(secret, &["--plugin", &plugin, "--yes"]), "may not read the secret `KEY`");
    let greeting = |options: &[&str]| log_of(&node.start(&unruly(json!({"do": "setting"})), options).finish().ops()[0]);
    assert_eq!(greeting(&[]).trim(), "greeting=\"own\"");
    assert_eq!(greeting(&["--plugin", &plugin, "--yes"]).trim(), "greeting=null");
    assert_eq!(node.config_text(), table);
}

#[test]
#[ignore = "needs an engine"]
fn a_tried_plugin_shares_no_cached_file_with_the_installed_one() {
    let hub = Server::start(|request| match request.target.as_str() {
        target if target.contains("/revision/") => Reply::new(200, json!({"sha": "a".repeat(40)}).to_string()),
        target if target.contains("/tree/") => {
            let lfs = json!({"oid": berth_sandbox::digest_of(b"weights"), "size": 7});
            Reply::new(200, json!([{"type": "file", "path": "a.bin", "size": 7, "lfs": lfs}]).to_string())
        }
        _ => Reply::file(request, b"weights", "\"v1\""),
    });
    let node = Node::new()
        .with(format!("[plugins.huggingface]\nsettings.endpoint = {0:?}\ngrants.http = [{0:?}]", hub.origin()));
    let resource = json!({"type": "HF", "repo": "a/b", "target": "/model"});
    let reading = job([shell("op", "cat /model/a.bin", json!({"args": {"resources": [resource]}}))]);
    let downloads_after = |options: &[&str]| {
        assert_eq!(log_of(&node.start(&reading, options).finish().exits(0).ops()[0]), "weights");
        let is_download = |it: &&Request| it.target.contains("/resolve/") && it.range() != Some((0, 0));
        hub.requests().iter().filter(is_download).count()
    };
    assert_eq!(downloads_after(&[]), 1);
    assert_eq!(downloads_after(&[]), 1);
    // This copy asks to reach the test's own hub.
    let tried = node.write("tried.wasm", patched("huggingface", "https://huggingface.co", &hub.origin()));
    let endpoint = format!("endpoint={}", hub.origin());
    assert_eq!(downloads_after(&["--plugin", tried, "--plugin-set", &endpoint, "--yes"]), 2);
}
