//! A service outlives its replicas, its daemon and its machine's containers.

use rustix::process::Signal;
use serde_json::json;

use super::{jobs_in, metric, node, web, web_with};
use crate::daemon::Daemon;
use crate::support::{Node, assert_has, engine, eventually, free_address, script};

fn kill_container(job: &str) {
    engine::docker(&["kill", &engine::docker(&["ps", "-q", &format!("--filter=label=berth.job={job}")])]);
}

#[test]
#[ignore = "needs an engine"]
fn requests_go_to_the_replica_with_the_fewest_and_scaling_cuts_none() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let deployed = node.try_deploy(&web("one"), "web", &["--replicas", "2"]).exits(0).json();
    assert_eq!(Vec::from_iter(deployed.as_object().unwrap().keys()), ["name", "url", "key"]);
    let web = super::Address::of(&deployed);
    assert!(web.url.starts_with("http://web.localhost:"), "{}", web.url);
    node.service(&["list"]).exits(0).prints("ready").prints("2/2").prints(&web.url);
    let lines = jobs_in(&node.show("web"), "ready").into_iter().map(|job| format!("{job:.8} web | starting one\n"));
    assert_eq!(node.service(&["logs", "web"]).exits(0).stdout, String::from_iter(lines));
    // A replica takes none of the queue's slots.
    node.try_submit(&script("true"), &["--follow"]).exits(0);

    let (first, busy) = web.drip();
    let answers = [(); 5].map(|()| web.send("/cgi-bin/who").text());
    assert!(answers.iter().all(|answer| !answer.contains(&busy)), "{answers:?}");
    let (second, other) = web.drip();
    assert_ne!(busy, other);
    assert_eq!(metric(&daemon, "requests_in_flight", "web", ""), 2.0);
    assert_eq!(metric(&daemon, "requests_total", "web", ",status=\"2xx\""), 7.0);
    assert_eq!(metric(&daemon, "latency_seconds_count", "web", ""), 7.0);

    node.service(&["scale", "web", "0"]).exits(0);
    assert_eq!(
        web.send("/").reply(),
        (503, "berth: this service is scaled to no replica; see `berth service scale`".into())
    );
    assert_eq!(jobs_in(&node.show("web"), "draining").len(), 2);
    [busy, other].iter().for_each(|job| node.let_go(job));
    assert_eq!([first.rest(), second.rest()], ["end", "end"]);
    node.show_once("web", "no replica", |it| it["replicas"] == json!([]));
    node.service(&["scale", "web", "3"]).exits(0);
    assert_eq!(jobs_in(&node.show("web"), "ready").len(), 3);
    node.remove(&["web"]);
    assert_eq!(web.status(), 404);
    assert!(!daemon.call("GET", "/metrics", &daemon.operator(), None).stdout.contains("service=\"web\""));
}

#[test]
#[ignore = "needs an engine"]
fn a_replica_that_dies_or_stays_unhealthy_is_replaced_and_the_reason_shows() {
    // A busy engine must have reported the kill within three intervals, or the replica counts as unhealthy instead.
    let node = node("health.continuous-interval = \"1s\"");
    let _daemon = Daemon::start(&node);
    let kept = json!({"volumes": [{"name": "marks", "dest": "/marks", "keep": true}]});
    let web = node.deploy(&web_with("one", "[ ! -e /marks/broken ] || exit 7", kept), "web", &[]);
    let first = node.replica("web", "ready");
    kill_container(&first);
    let failed = node.show_once("web", "a failure", |it| it["lastFailure"]["job"] == first);
    assert_has(failed["lastFailure"]["reason"].as_str().unwrap(), "exit code 137");
    assert_eq!(web.version(), "one");

    let second = node.replica("web", "ready");
    node.berth(&["exec", &second, "touch", "/marks/broken", "/tmp/sick"]).exits(0);
    node.show_once("web", "a failure", |it| it["lastFailure"]["job"] == second);
    assert_has(&node.ended(&second)["errors"].to_string(), "unhealthy for 3s: port 80");
    // Requests are held through the first tries, and then told at once.
    let (status, text) = web.send("/").reply();
    assert_eq!((status, text.contains("fails to start")), (503, true), "{text}");
    node.service(&["show", "web"])
        .exits(0)
        .prints("web is failing: a replica failed, and the next starts in")
        .prints("exit code 7");
    assert_eq!(node.jobs_of("web").len(), 5);
    // An update does not wait for the pause.
    assert_eq!(node.deploy(&super::web("two"), "web", &[]).version(), "two");
    node.remove(&["web"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_service_keeps_its_address_and_key_through_a_crash_a_reboot_and_a_drain() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let own_port = node.deploy(&web("one"), "web", &["--listen", &free_address()]);
    let named = super::Address { url: node.show("web")["ingressUrl"].as_str().unwrap().into(), ..own_port.clone() };
    let first = node.replica("web", "ready");
    daemon.end(Signal::KILL);
    let daemon = Daemon::start(&node);
    assert_eq!([&own_port, &named].map(|it| it.send("/cgi-bin/who").text()), [(); 2].map(|()| format!("one {first}")));

    daemon.end(Signal::KILL);
    kill_container(&first);
    let daemon = Daemon::start(&node);
    assert_eq!(own_port.version(), "one");
    let (stream, second) = named.drip();
    assert_ne!(first, second);

    let drain = crate::support::Process::spawn(&mut node.command(&["drain"]));
    node.replica("web", "draining");
    assert_eq!(named.send("/").reply(), (503, "berth: the node is shutting down".into()));
    node.let_go(&second);
    assert_eq!(stream.rest(), "end");
    drain.finish().exits(0);
    daemon.detach().finish().exits(0);
    assert_eq!(engine::remains_of(&second), [""; 0]);
    let squatter = std::net::TcpListener::bind(named.url.replace("http://web.localhost", "127.0.0.1")).unwrap();
    let daemon = Daemon::start(&node);
    daemon.logged("the ingress cannot listen");
    daemon.end(Signal::TERM);
    drop(squatter);
    let _daemon = Daemon::start(&node);
    assert_eq!(named.version(), "one");
    node.remove(&["web"]);
    eventually("the port to close", || own_port.try_send("/").err());
}

#[test]
#[ignore = "needs an engine"]
fn a_foreground_job_gives_the_shared_port_up_to_the_daemon() {
    let node = node(&format!("ingress.listen = {:?}", free_address()));
    let mut running = node.start(&web("foreground"), &[]);
    let url = running.wait_to_hear("is ONLINE at ").rsplit(' ').next().unwrap().trim().to_owned();
    let foreground = super::Address { url, key: None };
    let daemon = Daemon::start(&node);
    let web = node.deploy(&web("one"), "web", &[]);
    eventually("the daemon's turn", || web.try_send("/").ok().filter(|_| web.status() == 200));
    assert_eq!(foreground.version(), "foreground");
    node.remove(&["web"]);
    daemon.end(Signal::TERM);
    assert_eq!(eventually("the job's turn", || foreground.try_send("/").ok()).text(), "foreground");
    running.signal(Signal::TERM);
    running.finish().exits(130);
}

#[test]
#[ignore = "needs an engine"]
fn what_cannot_be_a_service_is_refused_and_changes_nothing() {
    let node = node("");
    node.service(&["list"]).exits(2).says("start `berth serve`");
    let _daemon = Daemon::start(&node);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let refused = |job, name, args: &[&str], cause| node.try_deploy(&job, name, args).exits(2).says(cause);
    refused(script("true"), "web", &[], "exposes no port");
    refused(json!({"ops": 7}), "web", &[], "ops");
    refused(web("one"), "My_Web", &[], "cannot name a service");
    refused(web("one"), "web", &["--port", "81"], "one of 80");
    refused(web("one"), "web", &["--replicas", "65"], "64 replicas");
    refused(web("one"), "web", &["--listen", &taken.local_addr().unwrap().to_string()], "cannot listen on");
    refused(web_with("one", "", json!({"cpus": 1})), "web", &["--replicas", "64"], "would fit");
    node.service(&["rollback", "web"]).exits(2).says("no service is called `web`");
    assert_eq!(node.service(&["list", "--json"]).json(), json!([]));
    Node::cold().service(&["scale", "web", "-1"]).exits(2);
}
