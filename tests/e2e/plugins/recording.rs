//! `berth plugin test --record`.

use std::fs;

use serde_json::json;

use super::component;
use crate::support::server::{Reply, Server};
use crate::support::{IMAGE, Node, assert_has};

/// Gives the case as it was written, which has passed.
fn record(node: &Node, plugin: &str, case: &str, more: &[&str]) -> String {
    let component = component(plugin);
    let file = node.write("case.toml", case);
    node.berth(&[&["plugin", "test", "--component", &component, "--record", file], more].concat()).exits(0);
    fs::read_to_string(node.path(file)).unwrap()
}

#[test]
fn a_recording_holds_no_secret_and_replays_without_the_server() {
    let hub = Server::start(|request| match request.target.as_str() {
        _ if request.header("authorization") != Some("Bearer hf_real/token") => Reply::new(401, ""),
        target if target.contains("/revision/") => {
            let about = json!({"sha": "a".repeat(40), "echo": "hf_real/token", "refreshToken": "long-lived-secret"});
            Reply::new(200, about.to_string()).header("set-cookie", "sid=cookie-secret; Path=/")
        }
        target if target.contains("/tree/") => Reply::redirect("/listing?Signature=signed-secret"),
        _ => Reply::new(200, json!([{"type": "file", "path": "a.bin", "size": 3}]).to_string()),
    });
    let node = Node::offline();
    let case = format!(
        "# Stays.\ncall = \"resolve\"\ninput.repo = \"a/b\"\nsettings.endpoint = {0:?}\nsecrets.HF_TOKEN = \"made-up\"
         grants = {{ http = [{0:?}], secrets = [\"HF_TOKEN\"] }}\n",
        hub.origin()
    );
    let file = node.write("unset.toml", &case);
    let plugin = component("huggingface");
    node.berth(&["plugin", "test", "--record", file, "--component", &plugin]).exits(2).says("HF_TOKEN is not set");
    node.berth_with_input(&["secret", "set", "HF_TOKEN"], "hf_real/token").exits(0);
    let written = record(&node, "huggingface", &case, &[]);
    assert_eq!(hub.requests().len(), 3);
    ["# Stays.", "Bearer made-up", "path = \"a.bin\"", "Signature=redacted-"]
        .iter()
        .for_each(|it| assert_has(&written, it));
    assert!(!written.contains("hf_real") && !written.contains("-secret"), "{written}");
    hub.go_down();
    Node::offline().test_case("huggingface", written).exits(0);
}

#[test]
fn nothing_derived_from_a_jobs_own_credentials_is_recorded() {
    let store = Server::saying("abc");
    let case = format!(
        "call = \"resolve\"\ngrants.http = [{:?}]\n[input]\nurl = \"{0}/bucket\"\nfiles = [\"a\"]
         IAM = {{ ACCESS_KEY_ID = \"real-key-id\", SECRET_ACCESS_KEY = \"real-key-secret\" }}\n",
        store.origin()
    );
    let written = record(&Node::offline(), "s3", &case, &[]);
    let signature = store.requests()[0].header("authorization").unwrap().rsplit('=').next().unwrap().to_owned();
    assert!(
        written.contains("Signature=") && !written.contains(&signature) && !written.contains("real-key"),
        "{written}"
    );
}

#[test]
fn a_probe_is_recorded_against_a_service() {
    let node = Node::offline();
    let service = Server::start(|_| Reply::new(503, "loading"));
    let case = "call = \"probe\"\ninput = { path = \"/up\", method = \"GET\", expected_status = 200 }\n";
    assert_has(&record(&node, "http", case, &["--service", &service.authority]), "expected 200, got 503");
    let lacking = node.berth(&["plugin", "test", "--component", &component("http"), "--record", "case.toml"]);
    lacking.exits(2).says("add --service");
}

#[test]
#[ignore = "needs an engine"]
fn an_op_is_recorded_on_the_engine() {
    let case = format!("call = \"run\"\ninput = {{ image = {IMAGE:?}, cmd = \"exit 4\" }}\n");
    let written = record(&Node::new(), "container", &case, &[]);
    ["[expect]\nexit-code = 4", "\"job.start\"", "reply = { exit-code = 4 }"]
        .iter()
        .for_each(|it| assert_has(&written, it));
}

#[test]
fn a_folder_is_recorded_readably_but_for_what_was_written_by_hand() {
    let hub = Server::start(|request| {
        let file = |path| json!({"type": "file", "path": path, "size": 3, "oid": "b".repeat(40), "lastCommit": null});
        let listing = json!([file("a.bin"), file("b.bin")]);
        let reply = if request.target.contains("/tree/") { listing } else { json!({"sha": "a".repeat(40)}) };
        Reply::new(200, reply.to_string()).header("access-control-allow-origin", "*")
    });
    let node = Node::offline();
    fs::create_dir(node.path("cases")).unwrap();
    let case = format!(
        "call = \"resolve\"\ninput.repo = \"a/b\"\nsettings.endpoint = {0:?}\ngrants.http = [{0:?}]\n",
        hub.origin()
    );
    let by_hand = "call = \"check\"\ninput.repo = \"a/b\"\nexpect = {}";
    node.write("cases/one.toml", &case);
    node.write("cases/two.toml", &case);
    node.write("cases/by-hand.toml", by_hand);
    let record = || {
        let ran = node.berth(&["plugin", "test", "--component", &component("huggingface"), "--record", "cases"]);
        ran.exits(0).prints("2 passed");
        fs::read_to_string(node.path("cases/two.toml")).unwrap()
    };
    let written = record();
    ["\n[[expect.files]]\npath = \"a.bin\"\n", "\n    \"path\": \"b.bin\",\n"]
        .iter()
        .for_each(|it| assert_has(&written, it));
    assert!(!written.contains("access-control"), "{written}");
    assert_eq!(record(), written);
    assert_eq!(hub.requests().len(), 8);
    assert_eq!(fs::read_to_string(node.path("cases/by-hand.toml")).unwrap(), by_hand);

    hub.go_down();
    let ran = node.berth(&["plugin", "test", "--component", &component("huggingface"), "--record", "cases"]);
    ran.exits(1).says("now fails");
    assert_eq!(fs::read_to_string(node.path("cases/one.toml")).unwrap(), written);
}
