//! A service gives up its containers while it is idle, and a request wakes it.

use serde_json::json;
use tungstenite::ClientRequestBuilder;

use super::{WAIT_FOR_GO, metric, node, web, web_with};
use crate::daemon::Daemon;
use crate::support::server::{Reply, Server};
use crate::support::{engine, eventually, job};

#[test]
#[ignore = "needs an engine"]
fn two_hundred_requests_wake_a_service_once_and_all_are_answered() {
    let node = node("");
    let daemon = Daemon::start(&node);
    // The job has no health check, and takes a while to listen.
    let deploying = node.start_deploy(&web_with("one", WAIT_FOR_GO, json!({"expose": 80})), "web", &["--idle", "1s"]);
    eventually("the service", || (node.service(&["show", "web"]).code == 0).then_some(()));
    let first = node.replica("web", "starting");
    node.let_go(&first);
    let service = super::Address::of(&deploying.finish().exits(0).json());
    node.until_asleep("web");
    assert_eq!(engine::remains_of(&first), [""; 0]);

    let wrong_key = format!("bsk_{}", "0".repeat(40));
    assert_eq!([None, Some(&*wrong_key)].map(|key| service.with_key(key).status()), [401, 401]);
    assert_eq!((&node.show("web")["state"], node.jobs_of("web").len()), (&json!("asleep"), 1));

    let requests = Vec::from_iter((0..200).map(|_| service.send("/")));
    node.show_once("web", "all to be held", |it| it["held"] == 200);
    assert_eq!(metric(&daemon, "requests_held_now", "web", ""), 200.0);
    node.let_go(&node.replica("web", "starting"));
    assert!(requests.into_iter().all(|request| request.text() == "one"));
    assert_eq!(node.jobs_of("web").len(), 2);
    assert_eq!(["wakes_total", "held_requests_total"].map(|name| metric(&daemon, name, "web", "")), [1.0, 200.0]);
    node.remove(&["web"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_request_in_flight_keeps_a_service_awake() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let busy = node.deploy(&web("busy"), "busy", &["--idle", "300ms"]);
    let (stream, job) = busy.drip();
    // This one was used later, and may be idle for longer.
    node.deploy(&web("idle"), "idle", &["--idle", "1s"]);
    node.until_asleep("idle");
    assert_eq!(node.replica("busy", "ready"), job);
    node.let_go(&job);
    assert_eq!(stream.rest(), "end");
    node.until_asleep("busy");
    node.service(&["logs", "busy"]).exits(0).prints("starting busy");
    node.remove(&["busy", "idle"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_wake_asks_no_source_and_a_prune_spares_the_weights_until_the_service_goes() {
    let server = Server::start(|request| Reply::file(request, b"heavy", "1"));
    let node = node(&format!("plugins.url.grants.http = [{:?}]", server.origin()));
    let _daemon = Daemon::start(&node);
    let weights = json!({"type": "url", "url": format!("{}/weights", server.origin()), "target": "/model"});
    let job = web_with("", "VERSION=$(cat /model/weights)", json!({"resources": [weights]}));
    let service = node.deploy(&job, "web", &["--idle", "300ms"]);
    node.until_asleep("web");
    node.berth(&["prune"]).exits(0);
    let asked = server.requests().len();
    assert_eq!(service.version(), "heavy");
    assert_eq!(server.requests().len(), asked);
    node.remove(&["web"]);
    node.berth(&["prune"]).exits(0);
    assert_eq!(node.berth(&["resource", "list", "--json"]).json(), json!([]));
}

#[test]
#[ignore = "needs an engine"]
fn a_websocket_wakes_a_service_and_keeps_it_awake() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let echo = job([crate::services::service("echo", "exec websocketd --port 80 cat", 80.into())]);
    let service = node.deploy(&echo, "echo", &["--idle", "300ms", "--listen", "0"]);
    node.until_asleep("echo");
    let request = ClientRequestBuilder::new(service.url.replace("http", "ws").parse().unwrap());
    let (mut socket, _) = tungstenite::connect(request.with_header("x-berth-token", service.key.unwrap())).unwrap();
    node.deploy(&web("idle"), "idle", &["--idle", "1s"]);
    node.until_asleep("idle");
    socket.send("still there".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "still there".into());
    drop(socket);
    node.until_asleep("echo");
    node.remove(&["echo", "idle"]);
}

#[test]
#[ignore = "needs an engine"]
fn the_daemon_reads_the_weights_while_the_container_starts() {
    const BYTES: usize = 32 << 20;
    let content = vec![7; BYTES];
    let server = Server::start(move |request| Reply::file(request, &content, "1"));
    let node = node(&format!("plugins.url.grants.http = [{:?}]", server.origin()));
    let mut daemon = Daemon::start(&node).detach();
    let weights = json!({"type": "url", "url": format!("{}/weights", server.origin()), "target": "/model"});
    let service = node.deploy(&web_with("one", "", json!({"resources": [weights]})), "web", &["--idle", "300ms"]);
    node.until_asleep("web");
    let counters = format!("/proc/{}/io", daemon.child().id());
    let bytes_read = || {
        let text = std::fs::read_to_string(&counters).unwrap();
        text.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<usize>().unwrap()
    };
    let before = bytes_read();
    let (stream, job) = service.drip();
    eventually("the weights to be read", || (bytes_read() >= before + BYTES).then_some(()));
    node.let_go(&job);
    assert_eq!(stream.rest(), "end");
    node.remove(&["web"]);
}
