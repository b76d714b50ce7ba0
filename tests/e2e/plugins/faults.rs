//! A plugin that cannot be used says why and how to put it right, and fails only the jobs that need it.

use std::fs;

use serde_json::json;

use super::{component, patched};
use crate::support::{Node, assert_has, job, script};

#[test]
fn each_fault_names_its_fix_and_leaves_the_others_working() {
    let node = Node::offline().with("[plugins.mine]\nsource = \"mine.wasm\"\n");
    let whole = fs::read(component("nosy")).unwrap();
    for (content, cause, fix) in [
        (b"#!/bin/sh".to_vec(), "is not a WebAssembly component", "that `berth plugin build` makes"),
        (b"\0asm\x01\0\0\0".to_vec(), "is a core WebAssembly module", "wasm-tools component new"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "has nothing of berth:plugin", "berth plugin new"),
        (whole[..whole.len() / 2].to_vec(), "is cut short", "copy or download it again"),
        (whole[..6].to_vec(), "is cut short", "copy or download it again"),
        (patched("nosy", "@0.1.0", "@0.9.0"), "built for version `0.9.0` of berth:plugin", "upgrade Berth"),
        (patched("nosy", "berth:plugin/log", "other:things/log"), "imports `other:things/log@0.1.0`", "rebuild it"),
        (patched("nosy", "plugin/log@", "plugin/gol@"), "imports more of `berth:plugin/gol@0.1.0`", "upgrade Berth"),
    ] {
        node.write("home/mine.wasm", content);
        node.validate(&script("true")).exits(0).says("plugin `mine` cannot be loaded").says(cause).says(fix);
        node.berth(&["plugin", "list"]).exits(0).prints("broken").prints(cause).prints(fix);
        node.berth(&["plugin", "add", "--yes", "home/mine.wasm"]).exits(2).says(cause).says(fix);
    }
    let needing = job([json!({"type": "mine/run", "id": "a", "args": {}})]);
    node.validate(&needing).exits(2).says("`berth plugin list` says what is wrong with `mine`");
}

#[test]
fn a_changed_file_is_never_compiled() {
    let node = Node::offline();
    let added = node.berth(&["plugin", "add", "--yes", "--json", &component("listed")]).exits(0).json();
    fs::copy(component("nosy"), node.home().join(added["source"].as_str().unwrap())).unwrap();
    let ran = node.berth(&["validate", "--verbose", node.write("job.json", script("true").to_string())]).exits(0);
    assert!(!ran.stderr.contains("compiling"));
    ran.says(&format!("its file has changed: berth.toml pins {}", added["digest"].as_str().unwrap()))
        .says("berth plugin add");
}

#[test]
fn a_type_that_two_plugins_claim_goes_to_neither() {
    let node = Node::offline().with(format!("[plugins.mine]\nsource = {:?}\n", component("volume")));
    let volume = job([json!({"type": "container/create-volume", "id": "a", "args": {"name": "v"}})]);
    node.validate(&script("true")).exits(0);
    let conflict = "plugin `mine` 0.1.0 and plugin `volume` 0.1.0 both provide `container/create-volume`";
    node.validate(&volume)
        .exits(2)
        .says(&format!("error: {conflict}"))
        .says("set `enabled = false` under [plugins.mine] or");
    node.berth(&["plugin", "list"]).prints("conflict");
    node.configure(node.config_text() + "[plugins.volume]\nenabled = false\n");
    node.validate(&volume).exits(0);
}

#[test]
fn the_list_says_why_each_is_off_or_broken() {
    let config = "[plugins.ollama]\nenabled = false\n[plugins.s3]\nsettings.endpont = 1
        [plugins.far]\nsource = \"https://me:hunter2@plugins.example/far.wasm?key=hunter2\"";
    let ran = Node::offline().with(config).berth(&["plugin", "list", "--json"]).exits(0);
    let all = ran.json();
    let of = |name: &str| all.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(
        (&of("ollama")["state"], &of("ollama")["types"]),
        (&json!("off"), &json!([{"kind": "resource", "name": "Ollama"}]))
    );
    assert_eq!((&of("s3")["state"], &of("s3")["help"]), (&json!("broken"), &json!("did you mean `endpoint`?")));
    assert_eq!((&of("tcp")["state"], &of("tcp")["source"]), (&json!("on"), &json!("bundled")));
    assert_has(of("far")["reason"].as_str().unwrap(), "is remote and has no `digest`");
    assert!(!ran.stdout.contains("hunter2"));
}

#[test]
fn inspect_sets_what_is_asked_beside_what_is_given() {
    let node =
        Node::offline().with("[plugins.huggingface]\ngrants.http = [\"https://hf.co\", \"https://mirror.example\"]");
    let shown = node.berth(&["plugin", "inspect", "huggingface"]).exits(0).stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    for wanted in [
        "http https://hf.co asked for, and given",
        "secret HF_TOKEN asked for, and NOT given",
        "http https://mirror.example given, and not asked for",
        "WIT berth:plugin@0.1.0",
        "digest sha256:",
    ] {
        assert_has(&shown, wanted);
    }
    let file = node.berth(&["plugin", "inspect", "--json", &component("unruly")]).exits(0).json();
    assert_has(&file["imports"].to_string(), "wasi:sockets/tcp-create-socket@0.2");
    node.berth(&["plugin", "inspect", "hugingface"]).exits(2).says("did you mean `huggingface`?");
}
