//! The jobs that a daemon takes from its sources are jobs like any other.

use rustix::process::Signal;
use serde_json::json;

use super::coordinator::{Coordinator, DONE, command};
use super::nats_server::Nats;
use super::{HOLD, holder, release};
use crate::daemon::{Daemon, OWNER};
use crate::support::{Node, Process, eventually, log_of, script};

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_fleet_job_is_counted_steered_and_stopped_with_grace() {
    let nats = Nats::start("", "");
    let node = Node::new().with(format!("serve.ssh = false\nimages.allow = [\"local/*\"]\nwork.nats = {:?}", nats.url));
    let daemon = Daemon::start(&node);
    let operator = |method: &str, path: &str| daemon.call(method, path, &daemon.operator(), None).exits(200);
    let start = || {
        let id = nats.submit(&script(&format!("trap 'echo goodbye; exit' TERM; {HOLD}")), &["--owner", OWNER]);
        assert_eq!(holder(&node), id);
        id
    };
    let farewell = |id: &str| {
        let state = nats.ended(id);
        json!([state["outcome"], log_of(&state["opStates"][0]).ends_with("goodbye\n")])
    };

    let id = start();
    let status = operator("GET", "/node/status").json();
    assert_eq!([&status["running"], &status["idleMs"]], [1, 0]);
    operator("GET", "/metrics").prints("{state=\"running\"} 1");
    operator("GET", "/node/info").prints("RUNNING_JOB");
    assert_eq!(daemon.as_owner("GET", &id, "ops", None).exits(200).json(), json!({"main": "running"}));
    daemon.as_owner("GET", &id, "ssh/keys", None).exits(200);
    daemon.as_owner("POST", &id, "group/main/operation/main/restart", None).exits(202);
    node.printed(&id, "goodbye\nholding");
    operator("POST", &format!("/jobs/{id}/stop"));
    assert_eq!(farewell(&id), json!(["stopped", true]));

    let id = start();
    nats.berth(&["stop", "--kill", &id]).exits(0);
    assert_eq!(farewell(&id), json!(["stopped", false]));

    let id = start();
    let mut drain = Process::spawn(&mut node.command(&["drain"]));
    drain.wait_to_hear("waits for 1 job");
    nats.berth(&["stop", &id]).exits(0).prints("has ended: stopped");
    assert_eq!(farewell(&id), json!(["stopped", true]));
    drain.finish().exits(0);
}

#[test]
#[ignore = "needs an engine, nats-server and the FlashML coordinator"]
fn a_fleet_job_and_a_task_go_on_as_the_same_attempts_after_a_restart() {
    let nats = Nats::start("", "");
    let coordinator = Coordinator::start(&[]);
    let sources = format!("work.nats = {:?}\nwork.coordinator = {:?}", nats.url, coordinator.url);
    let node = Node::new().with(format!("serve.ssh = false\nflashml.images = [\"local/*\"]\n{sources}"));
    let daemon = Daemon::start(&node);
    // The task may be tried only once.
    let task = coordinator.submit(&command(&format!("{HOLD}; {DONE}"), json!({})));
    let of_task = holder(&node);
    let of_fleet = nats.submit(&script(HOLD), &[]);
    node.printed(&of_fleet, "holding");
    daemon.end(Signal::TERM).exits(0);

    let daemon = Daemon::start(&node);
    let running = || daemon.call("GET", "/node/status", &daemon.operator(), None).json()["running"].take();
    assert_eq!(running(), 2);
    release(&node, &of_task);
    release(&node, &of_fleet);
    coordinator.succeeds(&task);
    assert_eq!(coordinator.output(&task, "logs/stdout.txt").unwrap(), "holding\n");
    let state = nats.ended(&of_fleet);
    assert_eq!(
        json!([state["attempt"], state["outcome"], log_of(&state["opStates"][0])]),
        json!([1, "succeeded", "holding\n"])
    );
    eventually("both to end", || (running() == 0).then_some(()));
    let listed = node.berth(&["jobs"]).stdout;
    assert_eq!(listed.lines().skip(1).count(), 2, "{listed}");
}

#[test]
#[ignore = "needs an engine and the FlashML coordinator"]
fn a_task_is_delivering_until_its_coordinator_has_the_outputs_and_a_stop_ends_that() {
    let mut coordinator = Coordinator::start(&[]);
    let source = format!("work.coordinator = {:?}", coordinator.url);
    let node = Node::new().with(format!("serve.ssh = false\nflashml.images = [\"local/*\"]\n{source}"));
    let daemon = Daemon::start(&node);
    let end_unheard = |coordinator: &mut Coordinator| {
        let script = format!("{HOLD}; echo made > out/model; {DONE}");
        let task = coordinator.submit(&command(&script, json!({"lease_seconds": 600})));
        let id = holder(&node);
        coordinator.go_down();
        release(&node, &id);
        eventually("its delivery", || (node.state(&id)["phase"] == "delivering").then_some(()));
        (task, id)
    };

    let (task, id) = end_unheard(&mut coordinator);
    daemon.end(Signal::KILL);
    let _daemon = Daemon::start(&node);
    node.berth(&["jobs"]).lists(&id, "delivering");
    eventually("its reason", || node.berth(&["jobs", &id]).stdout.contains("waits for its source").then_some(()));
    coordinator.come_up();
    assert_eq!(node.ended(&id)["outcome"], "succeeded");
    assert_eq!(coordinator.output(&task, "model").unwrap(), "made\n");
    coordinator.succeeds(&task);

    let (task, id) = end_unheard(&mut coordinator);
    node.berth(&["stop", &id]).exits(0);
    assert_eq!(node.ended(&id)["outcome"], "failed");
    coordinator.come_up();
    coordinator.fails_with(&task, "its source did not get its outputs");

    let task = coordinator.submit(&command(HOLD, json!({})));
    let id = holder(&node);
    release(&node, &id);
    coordinator.fails_with(&task, "left no regular file out/metrics.json");
    assert_eq!(node.ended(&id)["outcome"], "failed");
}
