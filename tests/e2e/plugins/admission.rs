//! Admission plugins: what they are told, what a refusal does, and that no answer is a refusal.

use std::fs;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::component;
use crate::daemon::{Daemon, OWNER, SETTINGS};
use crate::support::server::{Reply, Server};
use crate::support::{IMAGE, Node, assert_has, error_of, eventually, job, log_of, script, shell};

/// The server that the plugin `doorman` asks about each job.
pub struct Policy {
    server: Server,
    /// A job whose description holds this text is refused.
    forbidden: Arc<Mutex<&'static str>>,
}

impl Policy {
    pub const REFUSAL: &str = "this node's rule `doorman` refuses the job: not today";

    pub fn start() -> Self {
        let forbidden = Arc::new(Mutex::new("nothing at all"));
        let text = forbidden.clone();
        let server = Server::start(move |request| {
            match String::from_utf8_lossy(&request.body).contains(*text.lock().unwrap()) {
                true => Reply::new(403, "not today"),
                false => Reply::new(200, ""),
            }
        });
        Self { server, forbidden }
    }

    pub fn forbid(&self, text: &'static str) {
        *self.forbidden.lock().unwrap() = text;
    }

    pub fn table(&self) -> String {
        let source = component("doorman");
        let url = self.server.origin();
        format!(
            "\n[plugins.doorman]\nsource = {source:?}\nadmission = true\nsettings.ask = {url:?}\ngrants.http = [{url:?}]\n"
        )
    }

    /// The jobs that it has been asked about.
    pub fn asked(&self) -> Vec<Value> {
        self.server.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_plugin_is_told_the_needs_and_a_refused_job_fetches_nothing() {
    let policy = Policy::start();
    let origin = Server::saying("weights");
    let node = Node::new().with(format!("plugins.url.grants.http = [{:?}]\n{}", origin.origin(), policy.table()));
    let url = format!("{}/model", origin.origin());
    let args = json!({
        "env": {"TOKEN": "not for the plugin"},
        "cpus": 0.5,
        "memory": "64MiB",
        "expose": 80,
        "volumes": [{"name": "scratch", "dest": "/s"}],
        "outputs": [{"path": "/s"}],
        "resources": [{"type": "url", "url": format!("{url}?signature=private"), "target": "/m"}],
    });
    policy.forbid("/model");

    node.run(&job([shell("main", "true", json!({"args": args}))])).exits(2).says(Policy::REFUSAL);
    assert!(origin.requests().is_empty());
    let op = json!({
        "id": "main", "type": "container/run", "images": [IMAGE], "gpus": 0, "gpu-memory": 0,
        "cpus": 500, "memory": 64 << 20, "disk": 0, "ports": [{"first": 80, "last": 80, "private": false}],
        "resources": [{"type": "url", "name": format!("url+{url}")}], "outputs": [{"type": null, "name": null}],
        "volumes": ["scratch"], "kept-volumes": [], "folders": [], "trusted-execution": null,
    });
    let owner = json!({"kind": "operator", "name": null});
    assert_eq!(policy.asked(), [json!({"version": 1, "owner": owner, "origin": "run", "price": null, "ops": [op]})]);

    let flow = node.run(&script("true")).exits(0).json();
    assert_eq!(flow["plugins"][1]["name"], "doorman");
    assert_eq!(policy.asked().len(), 2);
}

#[test]
#[ignore = "needs an engine"]
fn a_secret_cannot_get_a_resource_fetched_ahead_of_the_plugin() {
    let policy = Policy::start();
    let origin = Server::saying("weights");
    let node = Node::new().with(format!("plugins.url.grants.http = [{:?}]\n{}", origin.origin(), policy.table()));
    node.berth_with_input(&["secret", "set", "KEY"], "open-sesame").exits(0);
    let url = format!("{}/model", origin.origin());
    let resource = json!({"type": "url", "url": url, "target": "/m", "headers": {"x-key": "%%secrets.KEY%%"}});
    let ops = [shell("first", "true", json!({})), shell("second", "true", json!({"args": {"resources": [resource]}}))];
    policy.forbid("/model");

    let ops = node.start(&job(ops), &["--secret", "KEY"]).finish().exits(1).ops();
    assert_has(error_of(&ops[1]), Policy::REFUSAL);
    assert!(origin.requests().is_empty());
}

#[test]
#[ignore = "needs an engine"]
fn a_literal_cannot_carry_an_image_past_the_plugin() {
    let policy = Policy::start();
    let node = Node::new().with(policy.table());
    let naming = |image| shell("name", &format!("echo {image}"), json!({"results": {"image": "local/\\S+"}}));
    let using = shell("use", "echo ran", json!({"args": {"image": "%%ops.name.results.image.0%%"}}));
    policy.forbid("forbidden");

    let ops = node.run(&job([naming("local/forbidden:1"), using.clone()])).exits(1).ops();
    assert_has(error_of(&ops[1]), Policy::REFUSAL);
    assert_eq!(log_of(&node.run(&job([naming(IMAGE), using])).exits(0).ops()[1]), "ran\n");
}

#[test]
#[ignore = "needs an engine"]
fn a_hostile_or_broken_plugin_refuses_and_is_contained() {
    let policy = Policy::start();
    let stranger = Server::saying("");
    let node = Node::new();
    node.berth_with_input(&["secret", "set", "OTHER"], "not yours").exits(0);
    let refuses = |table: String, cause: &str| {
        node.configure(table);
        node.run(&script("true")).exits(2).says("this node's rule `doorman`").says(cause)
    };
    for (deed, cause) in [
        ("trap", "the doorman gave up"),
        ("loop", "used more than 1s of CPU time"),
        ("memory", "used more than 128 MiB of memory"),
        ("secret", "may not read the secret `OTHER`"),
        ("shout", "refuses the job"),
    ] {
        let ran = refuses(format!("{}limits.cpu = \"1s\"\nsettings.do = {deed:?}", policy.table()), cause);
        assert!(ran.stderr.len() < 20_000 && !ran.stderr.contains("\u{1b}[2J"));
    }
    let ask = |origin: &str| format!("settings.ask = {origin:?}");
    refuses(policy.table().replace(&ask(&policy.server.origin()), &ask(&stranger.origin())), "may not connect to");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let table = policy.table().replace(&policy.server.authority, &silent.local_addr().unwrap().to_string());
    refuses(table + "limits.call-timeout = \"1s\"", "no whole reply came");
    refuses(policy.table().replace("admission = true", ""), "add `admission = true`");
    assert!(stranger.requests().is_empty() && policy.asked().is_empty());

    node.configure("");
    let ask = format!("ask={}", policy.server.origin());
    node.berth(&["plugin", "add", "--yes", &component("doorman"), "--set", &ask]).exits(0);
    node.run(&script("true")).exits(0);
    let copies = fs::read_dir(node.home().join("plugins")).unwrap().flatten().map(|file| file.path());
    copies.filter(|path| path.is_file()).for_each(|path| fs::remove_file(path).unwrap());
    node.run(&script("true")).exits(2).says("`doorman` could not decide");
    node.berth(&["plugin", "remove", "doorman"]).exits(0);
    node.run(&script("true")).exits(0);
}

#[test]
fn switching_between_two_rules_of_one_type_leaves_one_on() {
    let node = Node::offline();
    let add = |args: &[&str]| node.berth(&[&["plugin", "add", "--yes", &component("doorman")], args].concat()).exits(0);
    let states = || {
        let listed = node.berth(&["plugin", "list", "--json"]).json();
        let state = |name| listed.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["state"].clone();
        json!([state("first"), state("second")])
    };
    add(&["--name", "first"]);
    add(&["--name", "second", "--replace"]).says("your ADMISSION RULE `first`");
    assert_eq!(states(), json!(["off", "on"]));
    add(&["--name", "first", "--upgrade", "--replace"]);
    assert_eq!(states(), json!(["on", "off"]));

    node.configure(node.config_text().replace("replaces = []", "replaces = [\"first\"]"));
    assert_eq!(states(), json!(["conflict", "conflict"]));
}

#[test]
#[ignore = "needs an engine"]
fn the_daemon_asks_about_queued_confidential_and_deployed_jobs() {
    let policy = Policy::start();
    let node = Node::new().with(format!("{SETTINGS}serve.slots = 1"));
    let daemon = Daemon::start(&node);
    let holder = node.hold();
    let queued = node.submit(&job([shell("early", "true", json!({}))]), &[]);
    daemon.end(Signal::TERM);
    node.configure(format!("{SETTINGS}serve.slots = 1{}", policy.table()));
    policy.forbid("container/run");

    let daemon = Daemon::start(&node);
    assert_eq!(node.release(&holder)["outcome"], "succeeded");
    assert_has(&node.ended(&queued)["errors"].to_string(), Policy::REFUSAL);

    let mut stub = script("true");
    stub["logistics"] = json!({"send": {"type": "api-listen", "args": {}}});
    let id = node.submit(&stub, &[]);
    eventually("the wait", || (node.state(&id)["status"] == "waiting-for-job-definition").then_some(()));
    daemon.as_owner("POST", &id, "job-definition", Some(&script("true"))).exits(400).prints("not today");
    assert_eq!(policy.asked().pop().unwrap()["owner"], json!({"kind": "stranger", "name": OWNER}));

    let service = job([shell("main", "httpd -f", json!({"args": {"expose": 80}}))]);
    let file = node.write("service.json", service.to_string());
    node.berth(&["service", "deploy", "--name", "web", file]).exits(2).says(Policy::REFUSAL);
    assert_eq!(policy.asked().pop().unwrap()["origin"], "service");

    node.berth(&["plugin", "remove", "doorman"]).exits(0).prints("the running daemon has been reloaded");
    node.try_submit(&script("true"), &[]).exits(0);
    let ask = format!("ask={}", policy.server.origin());
    node.berth(&["plugin", "add", "--yes", &component("doorman"), "--set", &ask]).exits(0);
    node.try_submit(&script("true"), &[]).exits(2).says(Policy::REFUSAL);

    policy.forbid("nothing at all");
    let path = format!("/jobs?id={}", "a".repeat(32));
    let again = || daemon.call("POST", &path, &daemon.operator(), Some(&script("true"))).exits(201);
    again();
    policy.server.go_down();
    again();
    let ran = node.try_submit(&script("true"), &["--owner", OWNER]).exits(2).says("could not decide");
    assert!(!ran.stderr.contains(&policy.server.authority));
}
