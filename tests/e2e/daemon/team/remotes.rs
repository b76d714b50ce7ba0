//! Reaching a node from another machine, and what keeps a token safe on the way.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{Person, fed};
use crate::daemon::{Daemon, HOLD, SETTINGS, node};
use crate::gpus::with_gpus;
use crate::resources::{self, listed};
use crate::support::engine::sh;
use crate::support::server::Server;
use crate::support::{Node, Process, Ran, assert_has, eventually, job, script, shell, tls};

const NOBODY: &str = "65534";

fn beyond_loopback<'a>(node: &'a Node, more: &[&str]) -> Daemon<'a> {
    Daemon::of(node, node.command(&["serve", "--listen", "0.0.0.0:0"]).args(more))
}

fn operators_token(daemon: &Daemon<'_>) -> String {
    daemon.operator().replace("Bearer ", "")
}

/// Berth as another Unix user, who may read neither the node's folder nor the engine's socket.
fn as_nobody(person: &Person, args: &[&str]) -> Command {
    let mut command = person.laptop.program("setpriv");
    command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "./berth"]).args(args);
    command.env("BERTH_URL", &person.url).env("BERTH_TOKEN", &person.token);
    command
}

#[test]
#[ignore = "needs an engine, and root to become another user"]
fn a_second_unix_user_with_a_url_and_a_token_submits_follows_execs_and_stops_over_tls() {
    let node = node("");
    let daemon = beyond_loopback(&node, &[]);
    let alice = daemon.add_user("alice", &[]);
    assert!(alice.url.starts_with("https://"));
    alice.laptop.write("hold.json", script(HOLD).to_string());
    alice.laptop.write("fail.json", script("echo out; exit 3").to_string());
    sh(&format!("cd {}; cp {} .; chown -R {NOBODY} .", alice.laptop.path("").display(), env!("CARGO_BIN_EXE_berth")));
    let berth = |args: &[&str]| Ran::of(&mut as_nobody(&alice, args));

    assert_eq!(berth(&["submit", "fail.json", "--follow"]).exits(1).says("exit code 3").stdout, "out\n");
    let id = berth(&["submit", "hold.json"]).exits(0).stdout.trim().to_owned();
    let following = Process::spawn(&mut as_nobody(&alice, &["logs", "-f", "hold"]));
    node.printed(&id, "holding");
    let ran = berth(&["exec", "hold", "sh", "-c", "echo out; echo err >&2; exit 7"]).exits(7);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("out\n", "err\n"));
    let bytes = Vec::from_iter((0..=255u8).cycle().take(3 << 20));
    std::fs::write(alice.laptop.path("sent"), &bytes).unwrap();
    let mut copy = as_nobody(&alice, &["exec", &id, "cat"]);
    let output = copy.stdin(std::fs::File::open(alice.laptop.path("sent")).unwrap()).output().unwrap();
    assert!(output.status.success() && output.stdout == bytes);
    berth(&["exec", "--op", "absent", &id, "true"]).exits(2).says("no running container");

    berth(&["stop", "hold"]).exits(0).prints("stopped");
    assert_eq!(following.finish().exits(0).stdout, "holding\n");
    assert_eq!(node.state(&id)["owner"], "alice");
    assert!(!alice.laptop.home().exists());
}

#[test]
#[ignore = "needs an engine and openssl"]
fn a_remote_is_pinned_and_its_token_goes_to_no_other_certificate() {
    let node = node("");
    // The kernel hands no port this low to another test while the daemon is down.
    let port = 15001;
    let start = || Daemon::of(&node, &mut node.command(&["serve", "--listen", &format!("0.0.0.0:{port}")]));
    let daemon = start();
    let url = daemon.url();
    let fingerprint = daemon.field("fingerprint").to_owned();
    let seen = sh(&format!(
        "openssl s_client -connect 127.0.0.1:{port} </dev/null | openssl x509 -noout -fingerprint -sha256"
    ));
    assert_has(&seen.replace(':', "").to_lowercase(), &fingerprint["sha256:".len()..]);
    let laptop = Node::cold();
    let token = operators_token(&daemon);
    let add =
        |token: &str, more: &[&str]| laptop.berth_with_input(&[&["remote", "add", "box", &url], more].concat(), token);

    add(&token, &[]).exits(2).says(&fingerprint).says("--fingerprint");
    add(&token, &["--fingerprint", &"0".repeat(64)]).exits(2).says("not the one that is pinned");
    add("wrong", &["--fingerprint", &fingerprint]).exits(2).says("does not take this token");
    let by_variables = Person { laptop: Node::cold(), url: url.clone(), token: token.clone() };
    by_variables.berth(&["jobs"]).exits(2).says("BERTH_FINGERPRINT");
    Ran::of(by_variables.command(&["jobs"]).env("BERTH_FINGERPRINT", &fingerprint)).exits(0);
    assert_eq!(laptop.berth(&["remote", "list", "--json"]).json(), json!([]));

    add(&format!("{token}\r\n"), &["--fingerprint", &fingerprint]).exits(0).prints("you are operator");
    add(&token, &["--yes"]).exits(2).says("is taken");
    let id = node.submit(&job([]), &[]);
    laptop.berth(&["jobs"]).prints("no jobs yet");
    laptop.berth(&["--remote", "box", "jobs"]).prints(&id);
    laptop.berth(&["jobs", "--remote", "bxo"]).exits(2).says("box");
    laptop.berth(&["serve", "--remote", "box"]).exits(2).says("only on the machine");
    laptop.berth(&["remote", "use", "box"]).exits(0);
    laptop.berth(&["jobs"]).prints(&id).says("on the remote box");
    laptop.berth(&["jobs", "--local"]).prints("no jobs yet");
    let expected = json!([{"name": "box", "url": url, "fingerprint": fingerprint, "rented": false, "current": true}]);
    assert_eq!(laptop.berth(&["remote", "list", "--json"]).json(), expected);
    let alice = daemon.add_user("alice", &[]);
    fed(&mut alice.laptop.command(&["remote", "add", "box", &url]), alice.token.clone()).exits(0).says("confirms");
    fed(&mut alice.laptop.command(&["remote", "add", "twin", &url]), alice.token.clone()).exits(0);
    alice.laptop.berth(&["user", "token", "alice", "--remote", "box"]).exits(0).says("now has your new token");
    alice.laptop.berth(&["jobs", "--remote", "box"]).exits(0);
    alice.laptop.berth(&["jobs", "--remote", "twin"]).exits(0);

    daemon.end(Signal::TERM);
    let daemon = start();
    laptop.berth(&["jobs"]).prints(&id);
    daemon.end(Signal::TERM);
    std::fs::remove_file(node.home().join("api-tls.pem")).unwrap();
    let _impostor = start();
    laptop.berth(&["jobs"]).exits(2).says("not the one that is pinned");
    alice.berth(&["jobs", "--remote", "box"]).exits(2).says("not the one that is pinned");
    Person { laptop: Node::cold(), ..alice }.berth(&["jobs"]).exits(2).says("nothing vouches");
    laptop.berth(&["remote", "remove", "box"]).exits(0).prints("this machine");
    laptop.berth(&["jobs"]).prints("no jobs yet");
}

#[test]
#[ignore = "needs an engine and openssl"]
fn a_certificate_that_an_authority_has_signed_is_not_pinned_so_it_can_be_renewed() {
    let node = node("serve.certificate = \"cert.pem\"\nserve.key = \"key.pem\"");
    tls::make_certificate(&node.home(), &["localhost"]);
    let daemon = beyond_loopback(&node, &[]);
    let laptop = Node::cold().with(format!("http.ca-file = {:?}", node.home().join("ca.pem")));
    let url = daemon.url().replace("127.0.0.1", "localhost");
    let added = laptop.berth_with_input(&["remote", "add", "box", &url, "--json"], operators_token(&daemon)).exits(0);
    assert_eq!(added.json(), json!({"name": "box", "url": url, "fingerprint": null, "user": "operator"}));
}

#[test]
#[ignore = "needs an engine"]
fn a_token_travels_in_the_clear_beyond_loopback_only_if_both_ends_say_so() {
    let node = node("");
    let daemon = beyond_loopback(&node, &["--plain-http"]);
    daemon.logged("the API is served without TLS");
    // 0.0.0.0 means this machine, and is no loopback address.
    let alice = Person { url: daemon.field("api").into(), ..daemon.add_user("alice", &[]) };
    assert!(alice.url.starts_with("http://0.0.0.0"));
    alice.berth(&["jobs"]).exits(2).says("in the clear");
    Ran::of(alice.command(&["jobs"]).env("BERTH_PLAIN_HTTP", "1")).exits(0);
    let add = |more: &[&str]| {
        alice.laptop.berth_with_input(&[&["remote", "add", "box", &alice.url], more].concat(), &alice.token)
    };
    add(&[]).exits(2).says("--plain-http");
    add(&["--plain-http"]).exits(0);
    alice.laptop.berth(&["jobs", "--remote", "box"]).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn an_admin_looks_after_the_node_from_a_machine_without_an_engine() {
    let server = Server::saying("weights");
    let node = with_gpus(Node::new(), &[], "");
    let gpus = format!("gpus.library = {:?}", node.home().join("nvml.so"));
    node.configure(resources::config(&[&server], &format!("{SETTINGS}{gpus}")));
    let daemon = beyond_loopback(&node, &[]);
    let ada = daemon.add_user("ada", &["--admin"]);

    assert_eq!(ada.berth(&["gpus", "--json"]).exits(0).json(), node.berth(&["gpus", "--json"]).json());
    ada.berth(&["gpus"]).prints("GPU-b");
    ada.berth(&["doctor", "--offline"]).prints("behind the firewall");
    ada.berth(&["plugin", "list"]).exits(0).prints("listed (resource)");
    let resource = listed([json!({"path": "model", "url": format!("{}/model", server.origin())})]);
    let folder = fed(&mut ada.command(&["resource", "pull", "-"]), resource.to_string()).exits(0).stdout;
    assert_eq!(std::fs::read_to_string(format!("{}/model", folder.trim())).unwrap(), "weights");
    ada.berth(&["resource", "pull", "nonsense"]).exits(2).says("no enabled plugin knows");
    assert_eq!(ada.berth(&["resource", "list", "--json"]).json()[0]["path"], folder.trim());
    ada.berth(&["prune"]).exits(0).prints("removed 1 resource");
    ada.berth(&["dashboard"]).exits(0).prints(&format!("{}/dashboard/#code=", ada.url));
    let file =
        ada.laptop.write("job.json", job([shell("a", "true", json!({"args": {"resources": [resource]}}))]).to_string());
    ada.berth(&["validate", file]).exits(2).says("`target` is missing");
    ada.berth(&["user", "add", "bob"]).exits(0);

    ada.laptop.write("hold.json", script(HOLD).to_string());
    let mut running = Process::spawn(&mut ada.command(&["run", "hold.json"]));
    let id = node.job_that_printed("holding");
    running.signal(Signal::INT);
    running.finish().exits(130);
    assert_eq!(node.state(&id)["outcome"], "stopped");
    ada.berth(&["drain"]).exits(0).prints("no longer answers");
    let mut process = daemon.detach();
    assert!(eventually("the daemon's exit", || process.child().try_wait().unwrap()).success());
}
