//! Reading and checking job definitions, which needs no engine.

use std::fs::File;

use serde_json::json;

use crate::support::server::{Reply, Server};
use crate::support::{Node, Ran, assert_has, job, repository, script, shell};

const FAULTY: &str = r#"{
  "ops": [
    {"type": "container/run", "id": "a", "args": {"imgae": "x", "expose": 70000}},
    {"type": "vm/run", "id": "b", "args": {}},
    {"type": "container/run", "id": "c", "args": {"image": "x"}, "execution": {"depends_on": ["aa"]}}
  ]
}"#;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect()
}

#[test]
fn all_problems_come_at_once_with_their_places() {
    let node = Node::offline();
    let verdict = node.berth(&["validate", "--json", node.write("job.json", FAULTY)]).exits(2).json();
    let problems = verdict["files"][0]["problems"].as_array().unwrap();
    let at =
        |path: &str| problems.iter().find(|problem| problem["path"] == path).unwrap_or_else(|| panic!("{verdict:#}"));
    for (path, line, help) in [
        ("$.ops[0].args.imgae", 3, "did you mean `image`?"),
        ("$.ops[0].args.expose", 3, "65535"),
        ("$.ops[1].type", 4, "available types: `container/create-volume`, `container/run`"),
        ("$.ops[2].execution.depends_on[0]", 5, "did you mean `a`?"),
    ] {
        assert_eq!(at(path)["line"], line);
        assert_has(at(path)["help"].as_str().unwrap(), help);
    }
    node.berth(&["run", "job.json"]).exits(2).says("at: job.json:4:14, $.ops[1].type");
    assert!(!node.home().join("berth.db").exists());
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let node = Node::offline();
    let yaml = "ops:\n  - type: container/run\n    id: é\n    args:\n      imgae: x\n";
    for (name, text) in [("job.json", FAULTY), ("job.yaml", yaml)] {
        let verdict = |bytes: &[u8]| node.berth(&["validate", "--json", node.write(name, bytes)]).exits(2).json();
        let clean = verdict(text.as_bytes());
        let crlf = text.replace('\n', "\r\n");
        assert_has(&clean.to_string(), "did you mean `image`?");
        for bytes in [
            format!("\u{FEFF}{text}").into(),
            utf16(&crlf, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
            crlf.into(),
        ] {
            assert_eq!(verdict(&bytes), clean);
        }
    }
}

#[test]
fn hopeless_input_gets_a_short_error() {
    let node = Node::offline();
    let in_cycle = |id, other| shell(id, "true", json!({"execution": {"group": "g", "depends_on": [other]}}));
    for (name, content, wanted) in [
        ("a.json", "{\"ops\": [,]}".into(), "a.json:1:10"),
        ("a.json", "{}".into(), "`ops`"),
        ("a.json", String::new(), "the file is empty"),
        ("a.json", job([in_cycle("a", "b"), in_cycle("b", "a")]).to_string(), "cycle"),
        ("a.json", "[".repeat(10_000) + &"]".repeat(10_000), "64"),
        ("a.yaml", "[".repeat(10_000) + &"]".repeat(10_000), "64"),
        ("a.yaml", "- ".repeat(10_000) + "x", "64"),
    ] {
        for verb in ["validate", "run"] {
            let ran = node.berth(&[verb, node.write(name, &content)]).exits(2).says(wanted);
            assert!(ran.stderr.len() < 600, "{}", ran.stderr);
        }
    }
    File::create(node.home().with_file_name("large.json")).unwrap().set_len(100_000_000).unwrap();
    node.berth(&["run", "large.json"]).exits(2).says("larger than the limit of 4 MiB");
    node.berth(&["run", "nowhere.json"]).exits(2).says("No such file");
}

#[test]
fn a_missing_socket_is_named() {
    let ran =
        Node::offline().run(&script("true")).exits(2).says("cannot reach the container engine at").says("absent.sock");
    assert_has(ran.json()["error"]["help"].as_str().unwrap(), "--docker");
}

#[test]
fn a_definition_comes_from_standard_input_or_a_url() {
    let node = Node::offline();
    let example = File::open(repository().join("examples/hello.yaml")).unwrap();
    assert_has(&Ran::of(node.command(&["validate", "-"]).stdin(example)).exits(0).stdout, "standard input: valid");
    let server = Server::saying(FAULTY);
    let ran = node.berth(&["run", "--url", &format!("{}/job?token=hunter2", server.origin())]).exits(2);
    assert!(!ran.says(&format!("at: {}/job:4:14", server.origin())).stderr.contains("hunter2"));
    let missing = Server::start(|_| Reply::new(404, ""));
    node.berth(&["run", "--url", &missing.origin()]).exits(2).says("the server answered 404");
}

#[test]
fn what_only_may_go_wrong_is_a_warning() {
    let op = shell("a", "echo %%ops.b.results.x%%", json!({"results": {"r": "("}}));
    let ran = Node::offline()
        .validate(&job([op]))
        .exits(0)
        .says("cannot resolve")
        .says("not a JavaScript regular expression");
    assert_has(&ran.stdout, "valid, 2 warnings");
}

#[test]
fn a_misspelt_literal_gets_its_real_name_and_other_percent_signs_no_word() {
    let node = Node::offline();
    let validate = |command: &str| {
        let mut definition = script(command);
        definition["global"] = json!({"variables": {"lr": 1}});
        node.validate(&definition).exits(0)
    };
    validate("train %%global.variable.lr%%").says("did you mean `%%global.variables.lr%%`?").says("args.cmd");
    assert_eq!(validate("printf '%d%% of %%s.%%d' ${n%%.*} %%global.variables.lr%%").stderr, "");
}

#[test]
fn anchors_may_be_kept_under_a_top_level_x_key() {
    let yaml = "x-base: &base {image: x}\nops: [{type: container/run, id: a, args: {<<: *base, cmd: 'true'}}]\n";
    let node = Node::offline();
    assert_eq!(node.berth(&["validate", node.write("job.yaml", yaml)]).exits(0).stderr, "");
    node.berth(&["validate", node.write("job.yaml", yaml.replace("x-base", "base"))]).exits(2).says("unknown key");
}

#[test]
fn a_mount_point_cannot_smuggle_options() {
    let volumes = json!({"args": {"volumes": [{"name": "v", "dest": "/x,type=bind,source=/etc"}, {"name": "../etc", "dest": "/y"}]}});
    Node::offline()
        .validate(&job([shell("a", "true", volumes)]))
        .exits(2)
        .says("volumes[0].dest")
        .says("cannot name a volume");
}

#[test]
fn a_port_may_come_from_a_variable_and_yaml_may_end_with_a_marker() {
    let yaml = "global: {variables: {P: '8080'}}\nops: [{type: container/run, id: a, args: {image: x, expose: '%%global.variables.P%%'}}]\n---\n";
    let node = Node::offline();
    node.berth(&["validate", node.write("job.yaml", yaml)]).exits(0);
    node.berth(&["validate", node.write("job.yaml", yaml.repeat(2))]).exits(2).says("a second YAML document");
}

#[test]
fn the_examples_are_valid() {
    let examples = std::fs::read_dir(repository().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    for example in examples.filter(|path| path.is_file()) {
        let ran = Node::offline().berth(&["validate", example.to_str().unwrap()]).exits(0);
        assert_eq!(ran.stderr, "");
    }
}
