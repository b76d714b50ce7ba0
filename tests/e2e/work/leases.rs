//! A FlashML lease through cancels, signals, crashes and restarts.

use rustix::process::Signal;
use serde_json::json;

use super::coordinator::{Coordinator, DONE, command};
use super::{HOLD, holder, release};
use crate::support::{Node, assert_has, engine, eventually};

/// It holds after a whole checkpoint and half of a later one, unless it has resumed.
fn resumable(coordinator: &Coordinator, attempts: u8) -> String {
    let script = format!(
        "if ! cat inputs/resume.json; then mkdir out/ckpt; echo '[1]' > out/ckpt/step-1.json; echo '[2,' > out/ckpt/step-2.json; {HOLD}; fi; {DONE}"
    );
    coordinator.submit(&command(
        &script,
        json!({"checkpoint": {}, "lease_seconds": 30, "spec": {"retryPolicy": {"maxTaskAttempts": attempts}}}),
    ))
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn a_cancel_kills_the_task_and_a_busy_node_keeps_up_its_heartbeat() {
    let node = Node::new();
    let coordinator = Coordinator::start(&[]);
    let job = resumable(&coordinator, 1);
    let working = coordinator.worker(&node, &[]);
    let held = holder(&node);
    let age = || coordinator.get("nodes")[0]["last_heartbeat_age_s"].as_f64().unwrap();
    eventually("a silence", || (age() > 2.0).then_some(()));
    eventually("a heartbeat", || (age() < 2.0).then_some(()));
    coordinator.post(&format!("jobs/{job}/cancel"), &json!({}));
    working.logged("lease lost");
    eventually("the container to go", || engine::remains_of(&held).is_empty().then_some(()));
    assert_eq!((&*coordinator.ended(&job), coordinator.output(&job, "logs/stdout.txt")), ("CANCELLED", None));
    let state = node.state(&held);
    assert_eq!(state["outcome"], "stopped");
    assert_has(state["errors"][0].as_str().unwrap(), "the lease was lost");

    // One that ends before it has learnt of its loss must not overwrite another attempt's files.
    let job = resumable(&coordinator, 1);
    let held = holder(&node);
    coordinator.post(&format!("jobs/{job}/cancel"), &json!({}));
    release(&node, &held);
    working.end(Signal::TERM).exits(0).says("\"lost\":2");
    assert_eq!(coordinator.output(&job, "metrics.json"), None);
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn the_first_signal_drains_and_the_second_or_a_crash_hands_the_task_back() {
    let node = Node::new();
    let coordinator = Coordinator::start(&[]);
    let [drained, later] = [1, 2].map(|attempts| resumable(&coordinator, attempts));
    let mut working = coordinator.worker(&node, &[]);
    let held = holder(&node);
    working.process.signal(Signal::TERM);
    working.logged("draining");
    release(&node, &held);
    working.finish().exits(0);
    coordinator.succeeds(&drained);
    assert_eq!(coordinator.get(&format!("jobs/{later}/tasks"))[0]["attempts"], 0);

    let mut working = coordinator.worker(&node, &[]);
    let held = holder(&node);
    working.process.signal(Signal::INT);
    working.logged("draining");
    working.end(Signal::INT).exits(130);
    assert_eq!(engine::remains_of(&held), [""; 0]);
    assert_has(&coordinator.events(&later), "handed back: the node is shutting down");

    let crashed = resumable(&coordinator, 2);
    let working = coordinator.worker(&node, &[]);
    let held = holder(&node);
    working.end(Signal::KILL);
    coordinator.worker(&node, &["--max-tasks", "1"]).finish().exits(0);
    assert_has(&coordinator.events(&crashed), "process died");
    assert_eq!([&later, &crashed].map(|job| coordinator.output(job, "logs/stdout.txt").unwrap()), ["[1]\n"; 2]);
    assert_eq!((engine::remains_of(&held).len(), node.home().join("cache/tasks").read_dir().unwrap().count()), (0, 0));
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn a_task_and_its_result_outlast_restarts_of_the_coordinator_and_the_node() {
    let node = Node::new();
    let mut coordinator = Coordinator::start(&[]);
    let job = coordinator.submit(&command(
        &format!("mkdir out/ckpt; echo '[]' > out/ckpt/step-7.json; {HOLD}; {DONE}"),
        json!({"checkpoint": {}, "lease_seconds": 600}),
    ));
    let working = coordinator.worker(&node, &[]);
    let held = holder(&node);
    let latest = format!("jobs/{job}/tasks/task-000/checkpoints/latest");
    eventually("the checkpoint", || coordinator.try_get(&latest));
    coordinator.go_down();
    coordinator.come_up();
    // The coordinator has forgotten both the node and the checkpoint.
    assert_eq!(eventually("the checkpoint, again", || coordinator.try_get(&latest))["step"], 7);
    coordinator.go_down();
    release(&node, &held);
    working.logged("the result is kept");
    working.end(Signal::KILL);
    let working = coordinator.worker(&node, &["--max-tasks", "1"]);
    working.logged("cannot reach");
    coordinator.come_up();
    working.finish().exits(0);
    coordinator.succeeds(&job);
    assert_eq!(coordinator.get(&format!("jobs/{job}/tasks"))[0]["attempts"], 1);
    assert_eq!(node.state(&held)["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn a_checkpoint_that_a_restart_made_the_coordinator_forget_reaches_the_attempt_after_next() {
    let node = Node::new();
    let mut coordinator = Coordinator::start(&[]);
    let script = format!(
        "cat inputs/resume.json || {{ mkdir out/ckpt; echo [NaN] > out/ckpt/step-1.json; exit 3; }}; {HOLD}; test ! -e /tmp/fail; {DONE}"
    );
    let job = coordinator
        .submit(&command(&script, json!({"checkpoint": {}, "spec": {"retryPolicy": {"maxTaskAttempts": 3}}})));
    let working = coordinator.worker(&node, &["--max-tasks", "1"]);
    let second = holder(&node);
    coordinator.go_down();
    node.berth(&["exec", &second, "touch", "/tmp/fail", "/tmp/go"]);
    working.logged("the result is kept");
    coordinator.come_up();
    release(&node, &holder(&node));
    working.finish().exits(0);
    assert_eq!(coordinator.output(&job, "logs/stdout.txt").unwrap(), "[NaN]\nholding\n");
}

#[test]
#[ignore = "needs an engine to itself, and the FlashML coordinator"]
fn alone_a_node_whose_engine_has_gone_claims_nothing_and_stops() {
    let node = Node::new();
    let coordinator = Coordinator::start(&[]);
    let working = coordinator.worker(&node, &["--max-consecutive-failures", "2"]);
    working.logged("working");
    let (job, ran) = engine::restart(Signal::TERM, || {
        working.logged("the engine does not answer");
        (coordinator.submit(&command(DONE, json!({}))), working.finish())
    });
    ran.exits(2).says("fix: start ");
    assert_eq!(coordinator.get(&format!("jobs/{job}/tasks"))[0]["attempts"], 0);
}
