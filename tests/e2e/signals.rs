//! Ctrl-C, SIGTERM and `kill -9`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Node, assert_has, engine, eventually, job, log_of, script, shell};

fn with_volume(script: &str) -> Value {
    let volumes = json!({"args": {"volumes": [{"name": "v", "dest": "/v"}]}, "results": {"last": "bye"}});
    job([shell("long", script, volumes), shell("next", "true", json!({}))])
}

/// Waits for the job's volume and its running container.
fn wait_for_all_of(job: &str) {
    eventually("the job's two objects", || (engine::remains_of(job).len() == 2).then_some(()));
}

#[test]
#[ignore = "needs an engine"]
fn a_signal_stops_the_job_and_frees_all_it_held() {
    let node = Node::new();
    for signal in [Signal::INT, Signal::TERM] {
        let marker = format!("up-{}", signal.as_raw());
        let mut running =
            node.start(&with_volume(&format!("trap 'echo bye; exit 3' TERM; echo {marker}; sleep 120 & wait")), &[]);
        let id = node.job_that_printed(&marker);
        wait_for_all_of(&id);
        running.signal(signal);
        let flow = running.finish().exits(130).json();
        let [long, next] = [0, 1].map(|op| &flow["opStates"][op]);
        assert_eq!([&flow["status"], &flow["outcome"], &long["status"], &next["status"]], ["stopped"; 4]);
        assert_eq!((&long["exitCode"], &long["results"]["last"]), (&json!(3), &json!(["bye"])));
        assert_eq!(long["diagnostics"]["reason"]["jobStopped"], true);
        assert_eq!(node.berth(&["jobs", &id, "--json"]).json(), flow);
        assert_eq!(engine::remains_of(&id), [""; 0]);
    }
    assert_has(&node.berth(&["prune"]).stdout, "1 idle network and the remains of 0 dead jobs");
}

#[test]
#[ignore = "needs an engine"]
fn a_second_signal_kills() {
    let node = Node::new().with("containers.stop-grace = \"1h\"");
    let mut running = node.start(&script("trap 'echo never-mind' TERM; echo up; while :; do sleep 0.1; done"), &[]);
    let id = node.job_that_printed("up");
    running.signal(Signal::INT);
    node.job_that_printed("never-mind");
    running.signal(Signal::INT);
    eventually("the kill", || running.child().try_wait().unwrap());
    assert_eq!(running.finish().exits(130).says("stopped after").ops()[0]["exitCode"], 137);
    assert_eq!(engine::remains_of(&id), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn the_next_run_sweeps_the_dead_and_spares_the_living() {
    let node = Node::new().with("containers.stop-grace = 0");
    let other_node = Node::new();
    let mut living = node.start(&with_volume("echo alive; exec sleep 120"), &[]);
    let mut doomed = [&node, &other_node].map(|node| node.start(&with_volume("echo doomed; exec sleep 120"), &[]));
    let alive = node.job_that_printed("alive");
    let [dead, foreign] = [&node, &other_node].map(|node| node.job_that_printed("doomed"));
    [&alive, &dead, &foreign].into_iter().for_each(|job| wait_for_all_of(job));
    for process in &mut doomed {
        process.signal(Signal::KILL);
        process.child().wait().unwrap();
    }
    assert_eq!(node.berth(&["jobs", &dead, "--json"]).json()["outcome"], "failed");
    node.run(&script("true")).exits(0).says(&format!("cleaned up after job {dead}"));
    assert_eq!([&dead, &alive, &foreign].map(|job| engine::remains_of(job).len()), [0, 2, 2]);
    let flow = node.berth(&["jobs", &dead, "--json"]).json();
    let op = &flow["opStates"][0];
    assert_eq!((&op["diagnostics"]["reason"]["hostShutDown"], log_of(op)), (&json!(true), "doomed\n".into()));
    assert_eq!(node.berth(&["jobs", &alive, "--json"]).json()["status"], "running");
    living.signal(Signal::TERM);
    living.finish().exits(130);
}

#[test]
#[ignore = "needs an engine"]
fn a_signal_at_any_moment_leaves_nothing() {
    let node = Node::new().with("containers.stop-grace = 0");
    node.run(&script("true")).exits(0);
    for (step, signal) in (0..12).zip([Signal::TERM, Signal::KILL].into_iter().cycle()) {
        let mut running = node.start(&with_volume("exec sleep 120"), &[]);
        std::thread::sleep(std::time::Duration::from_millis(40 + 45 * step));
        running.signal(signal);
        running.finish();
    }
    let jobs = node.berth(&["jobs", "--json"]).json();
    let ids: Vec<&str> = jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect();
    assert!(ids.len() > 1);
    // The engine may still be finishing what a killed process asked for.
    eventually("a clean engine", || {
        node.berth(&["prune"]);
        ids.iter().all(|id| engine::remains_of(id).is_empty()).then_some(())
    });
}
