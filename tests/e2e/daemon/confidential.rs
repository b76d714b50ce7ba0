//! `logistics`, and where a stranger's job may make the node connect.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Daemon, node};
use crate::support::server::{Reply, Server};
use crate::support::{assert_has, engine, error_of, eventually, job, log_of, script, shell};

fn stub(kind: &str, endpoint: &str) -> Value {
    let side = json!({"type": kind, "args": {"endpoint": endpoint}});
    json!({"version": "0.1", "type": "container", "ops": [], "logistics": {"send": side, "receive": side}})
}

#[test]
#[ignore = "needs an engine"]
fn the_owner_sends_the_definition_and_fetches_the_result_across_restarts() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.submit(&stub("api-listen", ""), &[]);
    eventually("the wait", || (node.state(&id)["status"] == "waiting-for-job-definition").then_some(()));
    daemon.end(Signal::KILL);
    let daemon = Daemon::start(&node);
    let real = script("echo confidential | wc -c");
    daemon.as_owner("GET", &id, "job-definition", None).exits(400);
    daemon.as_owner("POST", &id, "job-definition", Some(&json!({"ops": 1}))).exits(400).prints("not valid");
    daemon.as_owner("POST", &id, "job-definition", Some(&real)).exits(200);
    daemon.as_owner("POST", &id, "job-definition", Some(&real)).exits(400).prints("at this time");
    node.ended(&id);
    daemon.end(Signal::KILL);
    let daemon = Daemon::start(&node);
    let status = || daemon.call("GET", &format!("/jobs/{id}"), &daemon.operator(), None).json()["status"].clone();
    eventually("the offer", || (status() == "waiting-for-result").then_some(()));
    let result = daemon.as_owner("GET", &id, "results", None).json();
    assert_eq!(
        json!([result["status"], log_of(&result["opStates"][0]), status()]),
        json!(["waiting-for-result", "13\n", "success"])
    );
    assert_eq!(engine::sh(&format!("grep -rl 'echo confidential' {} || true", node.home().display())), "");
}

#[test]
#[ignore = "needs an engine"]
fn the_node_calls_only_endpoints_and_registries_that_the_policy_allows() {
    let owner = Server::start(|request| {
        Reply::new(if request.number == 0 { 503 } else { 200 }, script("echo fetched").to_string())
    });
    let private = Server::saying("");
    let node = node(&format!("serve.logistics = [\"public\", {:?}]\nserve.logistics-interval = 0", owner.origin()));
    let daemon = Daemon::start(&node);
    let id = node.try_submit(&stub("api", &format!("{}/%%global.job%%", owner.origin())), &[]).stdout.trim().to_owned();
    let sent = eventually("the result", || owner.requests().into_iter().find(|request| request.method == "POST"));
    let result: Value = serde_json::from_slice(&sent.body).unwrap();
    assert_eq!((&*sent.target, log_of(&result["opStates"][0])), (&*format!("/{id}"), "fetched\n".into()));
    // The node owns this job, and what it signed for the endpoint must not open it.
    let signed = sent.header("authorization").unwrap();
    assert!(signed.starts_with(&format!("{id}:")));
    daemon.call("GET", &format!("/job/{id}/results"), signed, None).exits(401);

    let refused = node.ended(&node.submit(&stub("api", &private.origin()), &[]));
    assert_eq!(refused["status"], "logistics-error");
    assert_has(refused["errors"][0].as_str().unwrap(), "serve.logistics");
    let image = json!({"args": {"image": format!("{}/app:1", private.authority)}});
    assert_has(
        error_of(&node.ended(&node.submit(&job([shell("a", "true", image)]), &[]))["opStates"][0]),
        "images.registries",
    );
    assert_eq!(private.requests().len(), 0);
}

#[test]
#[ignore = "needs an engine"]
fn a_stopped_job_offers_its_result_once_and_a_waiting_one_holds_up_no_drain() {
    let node = node("serve.slots = 1");
    let daemon = Daemon::start(&node);
    let [first, waiting, queued] = [(); 3].map(|()| node.submit(&stub("api-listen", ""), &[]));
    node.berth(&["stop", &queued]).exits(0);
    eventually("the wait", || {
        (daemon.as_owner("POST", &first, "job-definition", Some(&script("true"))).code == 200).then_some(())
    });
    for (id, last) in [(&first, "success"), (&queued, "stopped")] {
        let result = || Some(daemon.as_owner("GET", id, "results", None)).filter(|it| it.code == 200);
        let statuses = [(); 2].map(|()| eventually("the result", result).json()["status"].clone());
        assert_eq!(statuses, ["waiting-for-result", last]);
    }
    node.berth(&["drain"]).exits(0);
    assert_eq!(node.state(&waiting)["outcome"], json!(null));
}

#[test]
#[ignore = "needs an engine"]
fn one_that_format_1_left_in_the_queue_still_asks_for_its_definition() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let stub = json!({"ops": [], "logistics": {"send": {"type": "api-listen", "args": {}}}});
    let id = node.submit(&stub, &[]);
    daemon.end(rustix::process::Signal::TERM);
    // This is the row as the migration's SQL leaves it.
    let sql = "UPDATE jobs SET needs = NULL, state = json_set(state, '$.status', 'init', '$.phase', 'queued')";
    rusqlite::Connection::open(node.home().join("berth.db")).unwrap().execute(sql, []).unwrap();
    let daemon = Daemon::start(&node);
    daemon.as_owner("POST", &id, "job-definition", Some(&script("echo real"))).exits(200);
    node.printed(&id, "real");
}
