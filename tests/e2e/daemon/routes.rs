//! What an owner sees of a job, and can order.

use serde_json::{Value, json};

use super::{Daemon, HOLD, header, node};
use crate::support::{Node, Process, Ran, eventually, job, log_of, rounds, script, shell};

fn frames(stream: &Ran) -> Vec<Value> {
    stream.stdout.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

#[test]
#[ignore = "needs an engine"]
fn an_owner_stops_restarts_and_moves() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let op = |id, group| shell(id, &format!("echo {id} runs; sleep 600"), json!({"execution": {"group": group}}));
    let definition = job([op("a", "one"), op("b", "one"), op("c", "two")]);
    let id = node.submit(&definition, &[]);
    let stream = Process::spawn(&mut daemon.request("GET", &format!("/job/{id}/info"), &header(7, &id)));
    let get = |path| daemon.as_owner("GET", &id, path, None);
    let post = |path| daemon.as_owner("POST", &id, path, None);
    let until = |ops: Value| {
        eventually(&ops.to_string(), || (serde_json::from_str::<Value>(&get("ops").stdout).ok()? == ops).then_some(()))
    };
    until(json!({"a": "running", "b": "running", "c": "init"}));
    assert_eq!(get("job-definition").json(), definition);
    assert_eq!([get("ops/c").json(), get("group/two").json()], [json!({"c": "init"}), json!({"c": "init"})]);
    assert_eq!(get("group/current").json(), json!({"a": "running", "b": "running"}));
    assert_eq!(["ops/z", "group/z", "results", "endpoints"].map(|path| get(path).code), [404, 404, 400, 400]);
    post("group/two/restart").exits(409).prints("GROUP_NOT_ACTIVE");
    post("group/one/move").exits(409).prints("GROUP_ACTIVE");
    post("group/one/operation/c/stop").exits(404).prints("INVALID_OPID");

    node.printed(&id, "a runs");
    post("group/one/operation/a/stop").exits(200).prints("Operation Stopped");
    assert_eq!(get("ops/a").json(), json!({"a": "stopped"}));
    post("group/one/operation/a/restart").exits(202);
    let runs = |op: usize, count| {
        eventually("a run", || (log_of(&node.state(&id)["opStates"][op]).lines().count() == count).then_some(()))
    };
    runs(0, 2);
    post("group/one/restart").exits(202);
    [(0, 3), (1, 2)].into_iter().for_each(|(op, count)| runs(op, count));
    post("group/one/stop").exits(200);
    until(json!({"a": "stopped", "b": "stopped", "c": "running"}));
    post("group/one/move").exits(202);
    until(json!({"a": "running", "b": "running", "c": "stopped"}));
    post("stop").exits(200).prints("job stopped successfully");

    let frames = frames(&stream.finish().exits(0));
    assert!(frames.iter().any(|frame| frame["operations"]["currentGroup"] == "two"));
    let last = frames.last().unwrap();
    assert_eq!(
        json!([last["status"], last["errors"], last["operations"], last["opStates"][0].get("providerId")]),
        json!(["success", [], null, null])
    );
    assert_eq!(get("results").exits(200).ops()[0]["diagnostics"]["reason"]["jobExpired"], true);
    eventually("the job to be let go", || (get("ops").stdout == "invalid job id").then_some(()));
}

#[test]
#[ignore = "needs an engine"]
fn restarts_in_a_row_lose_no_run_and_no_line() {
    let node = Node::new().with("serve.ssh = false\nimages.allow = [\"local/*\"]");
    let daemon = Daemon::start(&node);
    let script = "trap 'echo goodbye; exit' TERM; echo hello; while true; do sleep 0.1; done";
    let op = |id| shell(id, script, json!({"execution": {"group": "g"}}));
    let id = node.submit(&job([op("a"), op("b")]), &[]);
    for restarts in 0..rounds("BERTH_TEST_OP_RESTARTS", 5) {
        let wanted = format!("{}hello\n", "hello\ngoodbye\n".repeat(restarts));
        for op in 0..2 {
            let log = || log_of(&node.state(&id)["opStates"][op]);
            eventually("the next run", || (log().matches("hello").count() > restarts).then_some(()));
            assert_eq!(log(), wanted);
        }
        daemon.as_owner("POST", &id, "group/g/restart", None).exits(202);
    }
    daemon.as_owner("POST", &id, "stop", None).exits(200);
    node.ended(&id);
}

#[test]
#[ignore = "needs an engine"]
fn stats_come_from_the_engine_and_the_node_describes_itself() {
    let node = node("serve.stats-interval = 1");
    let daemon = Daemon::start(&node);
    let about = || daemon.call("GET", "/node/info", "", None).json();
    assert_eq!(
        json!([about()["state"], about()["node"], about()["info"]["protocol"]]),
        json!(["QUEUED", daemon.field("node"), "socket"])
    );
    let id = node.submit(&script(&format!("head -c 20000000 /dev/zero > /dev/shm/held; {HOLD}")), &[]);
    node.printed(&id, "holding");
    assert!(about()["state"] == "RUNNING_JOB" && about()["info"]["ram_mb"].as_u64() > Some(100));
    let stream =
        Process::spawn(&mut daemon.request("GET", &format!("/job/{id}/stats/stream?interval=1"), &header(7, &id)));
    let samples = |query: &str| daemon.as_owner("GET", &id, &format!("stats?{query}"), None);
    let third = eventually("samples", || samples("").json().get(2).cloned());
    assert!(
        (19.0..60.0).contains(&third["memory"]["memory_usage"].as_f64().unwrap()) && third["opId"] == "main",
        "{third}"
    );
    assert_eq!(samples(&format!("start={0}&end={0}", third["timestamp"])).json(), json!([third]));
    assert_eq!(samples("interval=3600").json().as_array().unwrap().len(), 1);
    assert_eq!(["start=2&end=1", "interval=0", "end=soon"].map(|query| samples(query).code), [400; 3]);
    node.release(&id);
    assert!(frames(&stream.finish().exits(0))[0][0]["cpu"]["cpu_percent"].is_number());
    daemon
        .call("GET", &format!("/jobs/{id}/logs?follow=true"), &daemon.operator(), None)
        .prints("\"log\":\"released\\n\"");
    let status_of = |op| daemon.call("GET", &format!("/jobs/{id}/logs?op={op}"), &daemon.operator(), None).code;
    assert_eq!(["main", "mian"].map(status_of), [200, 404]);
}

#[test]
#[ignore = "needs an engine"]
fn a_restarted_op_waits_until_what_it_depends_on_is_up_again() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let check = json!({"type": "http", "method": "GET", "path": "/", "expected_status": 200, "continuous": false});
    let exposed = json!({"args": {"expose": [{"port": 80, "health_checks": [check]}]}, "execution": {"group": "g"}});
    let web = shell("web", &format!("{}; echo page > /tmp/index.html; httpd -f -p 80 -h /tmp", super::HOLD), exposed);
    let after_web = json!({"execution": {"group": "g", "depends_on": ["web"]}});
    let client = shell("client", "wget -qO- http://%%ops.web.host%%/ && sleep 600", after_web);
    let id = node.submit(&job([web, client]), &[]);
    let log = |op: usize| log_of(&node.state(&id)["opStates"][op]);
    for (run, restarted) in [(1, "group/g/operation/client/restart"), (2, "group/g/restart")] {
        eventually("the first run", || log(0).contains("holding").then_some(()));
        daemon.as_owner("POST", &id, restarted, None).exits(202);
        eventually("web's run", || (log(0).matches("holding").count() == run).then_some(()));
        assert_eq!(daemon.as_owner("GET", &id, "ops/client", None).json(), json!({"client": "restarting"}));
        crate::support::engine::docker(&["exec", &format!("{id}-0"), "touch", "/tmp/go"]);
        eventually("the client's page", || (log(1) == "page\n".repeat(run)).then_some(()));
    }
    node.berth(&["stop", &id]).exits(0);
}
