//! The outputs of a fleet's jobs.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::nats_server::Nats;
use super::{HOLD, holder, release};
use crate::faults::disk::SmallDisk;
use crate::support::engine::remains_of;
use crate::support::minio::{Minio, SECRET, signed};
use crate::support::{Node, assert_has, eventually, free_address, job, log_of, script, shell};

#[test]
#[ignore = "needs an engine and nats-server"]
fn an_output_is_fetched_from_a_machine_that_has_no_engine_after_its_node_has_gone() {
    let nats = Nats::start("", "max_payload: 64KB");
    let node = Node::new();
    let text = format!("mkdir -p /out/deep; seq 200000 > /out/deep/a; echo b > /out/b; {HOLD}");
    let id = nats.submit(&job([shell("main", &text, json!({"args": {"outputs": [{"path": "/out"}]}}))]), &[]);
    let working = nats.worker(&node, &["--max-tasks", "1"]);
    holder(&node);
    nats.berth(&["cp", &format!("{id}:/out"), "."]).exits(2).says("has not ended");
    release(&node, &id);
    working.finish().exits(0);
    drop(node);

    nats.berth(&["jobs", &id]).exits(0).prints("kept on the fleet");
    nats.berth(&["cp", &format!("{id}:"), "."]).exits(0).prints("copied 2 files");
    nats.berth(&["cp", &format!("{id}:/out/deep/a"), "lone"]).exits(0).prints("copied 1 file");
    let numbers = String::from_iter((1..=200_000).map(|number| format!("{number}\n")));
    assert!(["out/deep/a", "lone"].map(|name| fs::read_to_string(nats.client.path(name)).unwrap()) == [&*numbers; 2]);
    nats.berth(&["cp", &format!("{id}:/out/absent"), "."]).exits(1).says("nothing is at `absent`");
    nats.berth(&["cp", &format!("{id}:/etc"), "."]).exits(2).says("has no output at `/etc`");
}

#[test]
#[ignore = "needs an engine, nats-server, MinIO and s5cmd"]
fn served_the_next_attempt_finds_what_every_has_published() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    let settings = format!("plugins.s3.settings.endpoint = {:?}\nnats.lease = 3", minio.origin);
    let nats = Nats::start(&settings, "");
    let [dying, next] = [(); 2].map(|()| Node::new().with(&settings));
    let mut place = signed("s3://results/run", SECRET);
    let outputs = json!([{"path": "/out", "to": place, "every": "1s"}]);
    place["target"] = "/last".into();
    place["optional"] = true.into();
    let text = format!("cat /last/step && exit; mkdir /out; echo 7 > /out/step; {HOLD}");
    let id =
        nats.submit(&job([shell("main", &text, json!({"args": {"outputs": outputs, "resources": [place]}}))]), &[]);
    let working = nats.worker(&dying, &[]);
    eventually("the checkpoint", || (minio.s5cmd(&["cat", "s3://results/run/step"]).code == 0).then_some(()));
    working.end(Signal::KILL);
    nats.worker(&next, &["--max-tasks", "1"]).finish().exits(0);
    let state = nats.ended(&id);
    assert_eq!(
        json!([state["attempt"], state["outcome"], log_of(&state["opStates"][0])]),
        json!([2, "succeeded", "7\n"])
    );
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_job_whose_store_is_down_leaves_its_slot_to_the_next() {
    let nats = Nats::start("", "");
    let node = Node::new().with(format!("plugins.s3.settings.endpoint = \"http://{}\"", free_address()));
    let outputs = json!([{"path": "/tmp/a", "to": signed("s3://results/run", SECRET)}]);
    let stuck = nats.submit(&job([shell("main", "echo made > /tmp/a", json!({"args": {"outputs": outputs}}))]), &[]);
    let _working = nats.worker(&node, &["--slots", "1"]);
    assert_eq!(nats.ended(&nats.submit(&script("true"), &[]))["outcome"], "succeeded");
    eventually("its delivery", || nats.berth(&["jobs", &stuck]).stdout.contains("delivering").then_some(()));

    nats.berth(&["stop", &stuck]).exits(0);
    assert_has(&nats.ended(&stuck)["opStates"][0]["warnings"].to_string(), "`berth cp --nats");
    nats.berth(&["cp", &format!("{stuck}:/tmp/a"), "a"]).exits(0);
    assert_eq!(fs::read_to_string(nats.client.path("a")).unwrap(), "made\n");
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_held_output_goes_to_the_fleet_and_its_container_is_removed() {
    let nats = Nats::start("", "");
    let node = Node::new();
    let _disk = SmallDisk::at(node.home().join("outputs"), 1);
    let outputs = json!({"args": {"outputs": [{"path": "/tmp/a"}]}});
    let id = nats.submit(&job([shell("main", "seq 400000 > /tmp/a", outputs)]), &[]);
    nats.worker(&node, &["--max-tasks", "1"]).finish().exits(0);
    assert_eq!(remains_of(&id), [""; 0]);
    node.berth(&["jobs", &id]).prints("kept on the fleet\n");
    nats.berth(&["cp", &format!("{id}:"), "a"]).exits(0);
    assert_eq!(fs::read_to_string(nats.client.path("a")).unwrap().lines().count(), 400_000);
}
