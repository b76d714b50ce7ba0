//! A plugin's schemas: `plugin docs`, `schema job`, and settings that are required, typed or have defaults.

use std::fs;

use serde_json::{Value, json};

use super::{component, patched};
use crate::support::{Node, Ran, assert_has, job, shell};

const RESOURCE: &str = r#"{"type": "typed", "dataset": "cats"}"#;

impl Node {
    fn add_typed(&self, settings: &[&str]) -> Ran {
        let file = component("typed");
        let options = settings.iter().flat_map(|setting| ["--set", setting]);
        self.berth(&Vec::from_iter(["plugin", "add", "--yes", &file].into_iter().chain(options)))
    }

    /// The settings that `typed` is given while the variable `COPIES` has this value.
    fn settings_seen(&self, copies: &str) -> Value {
        let pulled = Ran::of(self.command(&["resource", "pull", RESOURCE]).env("COPIES", copies)).exits(0);
        let given = fs::read(format!("{}/given.json", pulled.stdout.trim())).unwrap();
        serde_json::from_slice::<Value>(&given).unwrap()["settings"].take()
    }
}

#[test]
fn add_checks_settings_and_the_plugin_gets_their_types_and_defaults() {
    let node = Node::offline();
    node.add_typed(&[]).exits(2).says("`team` is missing").says("--set team=VALUE");
    let refused = node.add_typed(&["team=Hunter2", "copies=hunter2"]).exits(2);
    let refused = refused.says("`copies` must be a whole number from 1 to 9").says("`team` must be text that matches");
    assert!(!refused.stderr.contains("unter2"));
    assert_eq!(node.config_text(), "");

    node.add_typed(&["team=vision", "labels=[\"a\"]"]).exits(0).says("connect to https://zoo.example,");
    let seen = json!({"team": "vision", "copies": 2, "endpoint": "https://zoo.example/v1", "labels": ["a"]});
    assert_eq!(node.settings_seen("5"), seen);
    node.add_typed(&["copies=3"]).exits(0);
    assert_has(&node.config_text(), "settings.copies = 3\n");

    node.configure(node.config_text().replace("settings.copies = 3", "settings-from-env.copies = 'COPIES'"));
    assert_eq!(node.settings_seen("5")["copies"], 5);
    let listed = Ran::of(node.command(&["plugin", "list"]).env("COPIES", "many"));
    listed.exits(0).prints("broken").prints("it comes from the variable `COPIES`");
}

#[test]
fn a_table_that_does_not_match_is_broken_and_a_default_grants_nothing() {
    let table = format!("[plugins.typed]\nsource = {:?}\ngrants.http = ['setting:endpoint']\n", component("typed"));
    let node = Node::offline().with(&table);
    node.berth(&["plugin", "list"])
        .exits(0)
        .prints("broken")
        .prints("write `settings.team = VALUE` under [plugins.typed]");
    node.berth(&["plugin", "docs", "typed"]).exits(0).prints("team = \"vision\"").prints("dataset: \"cats\"");

    node.configure(table + "settings.team = 'vision'");
    let asking = RESOURCE.replace('}', r#", "ask": true}"#);
    node.berth(&["resource", "pull", &asking]).exits(1).says("may not connect to https://zoo.example");
}

#[test]
fn an_index_from_an_older_berth_hides_no_schema() {
    let node = Node::offline().with(format!("[plugins.typed]\nsource = {:?}", component("typed")));
    node.berth(&["plugin", "list"]).exits(0).prints("`team` is missing");
    let files = fs::read_dir(berth_store::Home::new(node.home()).compiled_plugins()).unwrap();
    let entries =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "manifest"));
    for path in entries {
        let stored = fs::read(&path).unwrap();
        let mut entry: Value = serde_json::from_slice(&stored[..stored.len() - 4]).unwrap();
        entry.as_object_mut().unwrap().remove("provenance").unwrap();
        entry["manifest"].as_object_mut().unwrap().remove("settings_schema");
        let older = entry.to_string().into_bytes();
        fs::remove_file(&path).unwrap();
        fs::write(&path, [&older[..], &crc32fast::hash(&older).to_le_bytes()].concat()).unwrap();
    }
    node.berth(&["plugin", "list"]).exits(0).prints("`team` is missing");
}

#[test]
fn every_example_in_the_docs_is_accepted() {
    let node = Node::offline();
    node.add_typed(&["team=vision"]).exits(0);
    let mut ops = Vec::new();
    for plugin in "container volume http tcp websocket HF ollama s3 url typed".split(' ') {
        for described in node.berth(&["plugin", "docs", "--json", plugin]).exits(0).json()["types"].as_array().unwrap()
        {
            let example = &described["example"];
            assert!(example.is_object(), "{described}");
            let mut op = match described["kind"].as_str().unwrap() {
                "operation" => example.clone(),
                "resource" => shell("", "true", json!({"args": {"resources": [example]}})),
                "health" => shell("", "true", json!({"args": {"expose": {"port": 80, "health_checks": [example]}}})),
                _ => shell("", "true", json!({"args": {"outputs": [{"path": "/out", "to": example}]}})),
            };
            op["id"] = json!(format!("op-{}", ops.len()));
            ops.push(op);
        }
    }
    node.validate(&job(ops)).exits(0);

    let text = node.berth(&["plugin", "docs", "container/run"]).exits(0).prints("volumes[].dest: text").stdout;
    let example = text.split_once("as a job:\n").unwrap().1.split_once("\n\n").unwrap().0;
    node.berth(&["validate", node.write("job.yaml", example)]).exits(0);
    node.berth(&["plugin", "docs", &component("listed")]).exits(0).prints("does not describe this type's keys");
    node.berth(&["plugin", "docs", "contianer"]).exits(2).says("did you mean `container`?");
}

#[test]
fn the_schema_of_a_job_and_a_derived_spec_agree() {
    let node = Node::offline();
    node.add_typed(&["team=vision"]).exits(0);
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("berth:///job.json", node.berth(&["schema", "job"]).exits(0).json()).unwrap();
    let mut schemas = boon::Schemas::new();
    let index = compiler.compile("berth:///job.json", &mut schemas).unwrap();
    let literal = "%%ops.first.results.out%%";
    for (mut resource, problem) in [
        (json!({"dataset": "cats", "shards": [{"index": 1}], "optional": true}), None),
        (json!({"dataset": literal, "ask": literal, "shards": [{"index": literal}, literal]}), None),
        (json!({"__spread__": literal}), None),
        (json!({"datset": "cats"}), Some("did you mean `dataset`?")),
        (json!({"dataset": literal, "shards": [{"index": 300}]}), Some("shards[0].index")),
    ] {
        resource["type"] = json!("typed");
        resource["target"] = json!("/data");
        let first = shell("first", "true", json!({"results": {"out": ".+"}}));
        let job = job([first, shell("second", "true", json!({"args": {"resources": [resource]}}))]);
        assert_eq!(schemas.validate(&job, index).is_ok(), problem.is_none(), "{job}");
        node.validate(&job).exits(if problem.is_some() { 2 } else { 0 }).says(problem.unwrap_or_default());
    }
}

#[test]
fn cases_get_the_defaults_and_refusals_of_a_node() {
    let node = Node::offline();
    let case = "call = 'resolve'\ninput = { dataset = 'cats' }\n\
        expect.files = [{ path = 'given.json', body = '{{any}}\"copies\":2,{{any}}' }]\n";
    node.test_case("typed", case).exits(1).prints("`team` is missing");
    node.test_case("typed", format!("{case}settings.team = 'vision'")).exits(0);
    node.berth(&["plugin", "test", "--component", &component("typed")]).exits(0).prints("ok    sound schemas");
}

#[test]
fn an_unsound_schema_fails_the_tests_and_no_job() {
    let node = Node::offline();
    let test = |plugin, from, to| {
        let file = node.write("spoilt.wasm", patched(plugin, from, to));
        node.berth(&["plugin", "test", "--component", file]).exits(1)
    };
    test("url", "https://example.org/data", "gopher://example.org/dat").prints("`check` refuses the example");
    test("http", r#""minimum": 100"#, r##""$ref":    "#""##).prints("leads back to itself");

    node.berth(&["plugin", "add", "--yes", "--replace", "spoilt.wasm"]).exits(0);
    node.berth(&["schema", "job"]).exits(0).says("leads back to itself, and is left out");
    let check = json!({"type": "http", "method": "GET", "path": "/", "expected_status": 200});
    node.validate(&job([shell("a", "true", json!({"args": {"expose": {"port": 80, "health_checks": [check]}}}))]))
        .exits(0);
}

#[test]
fn a_schemas_text_cannot_steer_the_terminal() {
    let node = Node::offline();
    let file = node.write("loud.wasm", patched("tcp", "Passes when the port takes", r"\u001b[2J\u009b\u202e\nxyz"));
    node.berth(&["plugin", "add", "--yes", "--replace", file]).exits(0);
    for words in [&["plugin", "docs", "tcp"][..], &["schema", "job"]] {
        let text = node.berth(words).exits(0).prints("xyz a connection").stdout;
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !text.contains("\nxyz"));
    }
}
