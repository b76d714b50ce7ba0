//! Updates and rollbacks lose no request.

use std::sync::{Arc, RwLock};

use serde_json::json;

use super::client::under_load;
use super::{WAIT_FOR_GO, gpu_node, jobs_in, metric, node, on_gpu, web, web_with};
use crate::daemon::Daemon;
use crate::resources::{config, described, listed};
use crate::support::server::{Reply, Server};
use crate::support::{engine, script};

#[test]
#[ignore = "needs an engine"]
fn an_update_and_a_rollback_under_load_fail_no_request_and_cut_no_stream() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let service = node.deploy(&web("one"), "web", &[]);
    let versions = under_load(&[&service], || {
        let (stream, old) = service.drip();
        let again = node.deploy(&web("two"), "web", &[]);
        assert_eq!((&again.url, &again.key), (&service.url, &service.key));
        assert_eq!(service.version(), "two");
        assert_eq!(node.replica("web", "draining"), old);
        node.let_go(&old);
        assert_eq!(stream.rest(), "end");
        node.ended(&old);

        let failed = node.try_deploy(&web_with("three", "echo no such model; exit 3", json!({})), "web", &["--no-key"]);
        failed.exits(1).says("no such model").says("exit code 3").says("rolled back to revision 2");
        assert_eq!(service.with_key(None).status(), 401);
        node.service(&["rollback", "web"]).exits(0).prints("serves revision 1");
    });
    assert_eq!(versions, [["one", "two", "one"]]);
    assert_eq!(metric(&daemon, "held_requests_total", "web", ""), 0.0);
    node.service(&["rollback", "web", "--to", "3"]).exits(2).says("no revision 3 that was healthy");
    node.remove(&["web"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_swap_on_one_gpu_holds_requests_and_lets_no_queued_job_in_between() {
    let node = gpu_node(1);
    let daemon = Daemon::start(&node);
    let service = node.deploy(&on_gpu("one"), "web", &[]);
    let mut batch = script("true");
    batch["ops"][0]["args"]["gpu"] = 1.into();
    let queued = node.submit(&batch, &[]);
    let versions = under_load(&[&service], || {
        node.deploy(&on_gpu("two"), "web", &[]);
        assert_eq!(service.version(), "two");
        let never_healthy = web_with("three", WAIT_FOR_GO, json!({"gpu": 1}));
        let failed = node.try_deploy(&never_healthy, "web", &["--start-timeout", "1s"]);
        failed.exits(1).says("not healthy after 1s: port 80").says("rolled back to revision 2");
        assert_eq!(service.version(), "two");
        node.service(&["rollback", "web"]).exits(0);
    });
    assert_eq!(versions, [["one", "two", "one"]]);
    assert!(metric(&daemon, "held_requests_total", "web", "") >= 3.0);
    assert_eq!(node.state(&queued)["phase"], "waiting");
    node.berth(&["exec", "web", "cat", "/tmp/www/index.html"]).exits(0).prints("one");
    daemon.call("GET", "/jobs/web/logs", &daemon.operator(), None).exits(200).prints("starting one");
    let mut second = node.start_deploy(&on_gpu("one"), "second", &[]);
    second.wait_to_hear("the service web makes way only if it is deployed with --idle");
    second.signal(rustix::process::Signal::INT);
    second.finish().exits(130).says("the daemon goes on");
    node.remove(&["second"]);
    node.remove(&["web"]);
    assert_eq!(node.ended(&queued)["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine"]
fn a_service_that_fills_two_gpus_is_updated_one_replica_at_a_time() {
    let node = gpu_node(2);
    let daemon = Daemon::start(&node);
    node.try_deploy(&on_gpu("one"), "web", &["--replicas", "3"]).exits(2).says("2 would fit");
    let service = node.deploy(&on_gpu("one"), "web", &["--replicas", "2"]);
    under_load(&[&service], || drop(node.deploy(&on_gpu("two"), "web", &[])));
    assert_eq!(metric(&daemon, "held_requests_total", "web", ""), 0.0);
    let shown = node.show("web");
    assert_eq!(jobs_in(&shown, "ready").len(), 2);
    assert!(shown["replicas"].as_array().unwrap().iter().all(|replica| replica["revision"] == 2), "{shown:#}");
    node.remove(&["web"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_revision_takes_no_gpu_until_it_has_its_weights_and_one_without_them_changes_nothing() {
    let gate = Arc::new(RwLock::new(()));
    let server = Server::start({
        let gate = gate.clone();
        move |request| gate.read().map(|_| Reply::file(request, b"heavy", "1")).unwrap()
    });
    let node = gpu_node(1);
    node.configure(config(&[&server], &std::fs::read_to_string(node.home().join("berth.toml")).unwrap()));
    let _daemon = Daemon::start(&node);
    let service = node.deploy(&on_gpu("one"), "web", &[]);
    let first = node.replica("web", "ready");
    let with_weights = |content: &[u8]| {
        let mut weights = listed([described(&server, "weights", content)]);
        weights["target"] = "/model".into();
        web_with("two", "VERSION=$(cat /model/weights)", json!({"gpu": 1, "resources": [weights]}))
    };
    node.try_deploy(&with_weights(b"other"), "web", &[]).exits(1).says("cannot get the resource");

    let closed = gate.write().unwrap();
    let asked_before = server.requests().len();
    let deploying = node.start_deploy(&with_weights(b"heavy"), "web", &[]);
    crate::support::eventually("the download", || (server.requests().len() > asked_before).then_some(()));
    assert_eq!(node.state(&node.replica("web", "fetching"))["waitingFor"], "its images and resources");
    assert_eq!(service.send("/cgi-bin/who").text(), format!("one {first}"));
    drop(closed);
    deploying.finish().exits(0);
    assert_eq!(service.version(), "heavy");
    node.remove(&["web"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_rollback_gets_the_image_that_the_revision_had_and_a_newer_deploy_supersedes() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let image = "local/moving-tag:1";
    let build = |mark: &str| engine::make_image(image, |root| std::fs::write(root.join("mark"), mark).unwrap());
    let job = web_with("", "VERSION=$(cat /mark)", json!({"image": image}));
    build("first");
    let service = node.deploy(&job, "web", &[]);
    build("second");
    node.deploy(&job, "web", &[]);
    assert_eq!(service.version(), "second");
    node.service(&["rollback", "web"]).exits(0);
    assert_eq!(service.version(), "first");

    let slow = web_with("slow", WAIT_FOR_GO, json!({}));
    let superseded = node.start_deploy(&slow, "web", &[]);
    node.replica("web", "starting");
    let cancelled = node.start_deploy(&slow, "web", &[]);
    superseded.finish().exits(1).says("revision 4 took its place");
    node.service(&["rollback", "web"]).exits(0).prints("serves revision 1");
    cancelled.finish().exits(1).says("it was rolled back");
    assert_eq!(service.version(), "first");
    node.remove(&["web"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_swap_that_waits_for_a_stream_takes_nothing_from_another_services_update() {
    let node = gpu_node(2);
    let _daemon = Daemon::start(&node);
    let [first, second] = ["first", "second"].map(|name| node.deploy(&on_gpu("one"), name, &[]));
    let (stream, old) = first.drip();
    let slow = node.start_deploy(&on_gpu("two"), "first", &[]);
    node.replica("first", "draining");
    let next = node.start_deploy(&on_gpu("two"), "second", &[]);
    node.replica("second", "waiting");
    assert_eq!(second.version(), "one");
    node.let_go(&old);
    assert_eq!(stream.rest(), "end");
    slow.finish().exits(0);
    next.finish().exits(0);
    assert_eq!([first.version(), second.version()], ["two", "two"]);
    // Neither lost its GPU to the other, or it would have had to start the old revision again.
    let has_run = |job: &&String| node.state(job)["opStates"][0]["gpus"].is_array();
    assert_eq!(["first", "second"].map(|name| node.jobs_of(name).iter().filter(has_run).count()), [2, 2]);
    node.remove(&["first", "second"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_revision_that_needs_another_services_gpu_too_leaves_its_own_serving_until_it_has_that() {
    let node = gpu_node(2);
    let _daemon = Daemon::start(&node);
    let service = node.deploy(&on_gpu("one"), "web", &[]);
    let old = node.replica("web", "ready");
    let (stream, streaming) = node.deploy(&on_gpu("other"), "other", &["--idle", "1h"]).drip();
    let growing = node.start_deploy(&web_with("two", "", json!({"gpu": 2})), "web", &[]);
    node.replica("other", "draining");
    assert_eq!(service.send("/cgi-bin/who").text(), format!("one {old}"));
    node.let_go(&streaming);
    assert_eq!(stream.rest(), "end");
    growing.finish().exits(0);
    assert_eq!(service.version(), "two");
    node.remove(&["web", "other"]);
}
