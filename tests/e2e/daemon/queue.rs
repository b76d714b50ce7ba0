//! The queue, and the commands and signals that act on the daemon.

use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use super::{Daemon, HOLD, node};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Process, assert_has, engine, error_of, eventually, job, log_of, repository, script, shell};

#[test]
fn without_a_daemon_the_commands_say_so() {
    let node = Node::offline();
    node.try_submit(&script("true"), &[]).exits(2).says("start `berth serve`");
    node.berth(&["drain"]).exits(2).says("no daemon runs");
    node.berth(&["stop", "abc"]).exits(2).says("has no job `abc`");
    node.with("serve.slots = 0").berth(&["serve"]).exits(2).says("berth.toml:1");
}

#[test]
#[ignore = "needs an engine"]
fn jobs_take_the_slots_in_turn_and_the_queue_outlasts_a_crash() {
    let node = node("serve.slots = 1\nserve.queue = 3");
    let daemon = Daemon::start(&node);
    node.berth(&["serve", "--listen", "0"]).exits(2).says("already");
    let first = node.hold();
    let [second, dropped, third] = ["2", "never", "3"].map(|word| node.submit(&script(&format!("echo {word}")), &[]));
    node.try_submit(&script("true"), &[]).exits(2).says("serve.queue");
    daemon.end(Signal::KILL);
    node.berth(&["jobs"]).prints("queued").prints("running");
    let daemon = Daemon::start(&node);
    node.berth(&["stop", &dropped]).exits(0).prints("stopped");
    let ends = [node.release(&first), node.ended(&second), node.ended(&third)];
    assert_eq!(ends.each_ref().map(|end| log_of(&end["opStates"][0])), ["holding\nreleased\n", "2\n", "3\n"]);
    assert!(ends.windows(2).all(|pair| pair[0]["endTime"].as_i64() <= pair[1]["startTime"].as_i64()));
    assert_eq!(log_of(&node.state(&dropped)["opStates"][0]), "");

    let figures = || daemon.call("GET", "/metrics", &daemon.operator(), None).exits(200);
    let metrics = eventually("the slot", || Some(figures()).filter(|it| it.stdout.contains("{state=\"running\"} 0")));
    let wanted = [
        "jobs_ended_total{outcome=\"succeeded\"} 3",
        "op_phase_seconds_count{phase=\"running\"}",
        "plugin_calls_total{",
    ];
    wanted.iter().for_each(|line| assert_has(&metrics.stdout, line));
    let page = daemon.call("GET", &format!("/jobs?limit=1&before={third}"), &daemon.operator(), None).json();
    assert_eq!((&page[0]["id"], &page[1]), (&json!(dropped), &json!(null)));
}

#[test]
#[ignore = "needs an engine"]
fn following_a_submission_is_like_running_it() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    assert_eq!(node.try_submit(&script("echo out; echo err >&2"), &["--follow"]).exits(0).says("err").stdout, "out\n");
    assert_eq!(node.try_submit(&script("exit 3"), &["--follow", "--json"]).exits(1).ops()[0]["exitCode"], 3);
    assert_eq!(
        node.try_submit(&script("sleep 600"), &["-f", "--json", "--timeout", "1"]).exits(1).json()["outcome"],
        "expired"
    );
    node.try_submit(&json!({"ops": [{"type": "container/rnu", "id": "a"}]}), &[]).exits(2).says("standard input:1:");
    node.try_submit(&script("true"), &["--owner", "me"]).exits(2).says("base58");
    let yaml =
        node.write("job.yaml", "ops: [{type: container/run, id: a, args: {image: 'local/busybox:1', cmd: echo yaml}}]");
    node.berth(&["submit", "-f", yaml]).exits(0).prints("yaml");
}

#[test]
#[ignore = "needs an engine"]
fn exec_and_stop_reach_a_foreground_job_too() {
    let node = node("");
    let running = node.start(&script(HOLD), &[]);
    let job = node.job_that_printed("holding");
    let ran = node.berth_with_input(&["exec", &job, "sh", "-c", "cat; echo err >&2; exit 7"], "typed");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (7, "typed", "err\n"));
    node.berth(&["exec", "--op", "other", &job]).exits(2).says("no running container");
    node.berth(&["stop", &job]).exits(0).prints("has ended: stopped");
    running.finish().exits(130);
}

#[test]
#[ignore = "needs an engine"]
fn a_drain_finishes_what_runs_and_keeps_what_is_queued() {
    let node = node("");
    let systemd = UnixDatagram::bind(node.path("notify")).unwrap();
    let daemon = Daemon::of(
        &node,
        node.command(&["serve", "--listen", "0", "--slots", "1"]).env("NOTIFY_SOCKET", node.path("notify")),
    );
    let mut heard = [0; 7];
    systemd.recv(&mut heard).unwrap();
    assert_eq!(&heard, b"READY=1");
    let running = node.hold();
    let queued = node.submit(&script("true"), &[]);
    let mut drain = Process::spawn(&mut node.command(&["drain"]));
    drain.wait_to_hear("waits for 1 job");
    std::fs::write(node.path("late.json"), script("true").to_string()).unwrap();
    node.berth(&["submit", node.path("late.json").to_str().unwrap()]).exits(0).says("is draining");
    assert_eq!(node.release(&running)["outcome"], "succeeded");
    drain.finish().exits(0);
    daemon.process.finish().exits(0);
    assert_eq!((&node.state(&queued)["status"], engine::remains_of(&running)), (&json!("init"), vec![]));
}

#[test]
#[ignore = "needs an engine"]
fn a_reload_changes_only_later_jobs_and_a_bad_file_nothing() {
    let node = node("");
    let mut daemon = Daemon::start(&node);
    let two = node.submit(&job([shell("a", HOLD, json!({})), shell("b", "true", json!({}))]), &[]);
    node.printed(&two, "holding");
    let with_resource =
        job([shell("a", "true", json!({"args": {"resources": [{"type": "listed", "target": "/a", "files": []}]}}))]);
    node.try_submit(&with_resource, &[]).exits(2).says("unknown type `listed`");
    let plugin = repository().join("tests/plugins/dist/listed.wasm");
    node.configure(format!(
        "containers.stop-grace = 0\nserve.ssh = 0\nserve.connections = 9\nimages.allow = [\"ubuntu\"]\nplugins.listed.source = {plugin:?}"
    ));
    daemon.process.signal(Signal::HUP);
    daemon.logged("reloaded");
    daemon.logged("`serve.connections` has changed, which takes a restart");
    for (bad, said) in [
        ("serve.slots = \"many\"", "not reloaded"),
        ("serve = { certificate = \"gone.pem\", key = \"gone.pem\" }", "not reloaded: cannot read"),
        ("plugins.gone.source = \"gone.wasm\"", "not reloaded: plugin `gone`"),
    ] {
        node.configure(bad);
        daemon.process.signal(Signal::HUP);
        daemon.logged(said);
    }
    assert_has(error_of(&node.ended(&node.submit(&with_resource, &[]))["opStates"][0]), "images.allow");
    assert_eq!(node.release(&two)["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine"]
fn old_jobs_are_forgotten_with_their_logs() {
    let node = node("serve.keep-jobs = 1");
    let _daemon = Daemon::start(&node);
    let mut offered = script("echo");
    offered["logistics"] = json!({"receive": {"type": "api-listen", "args": {}}});
    let follow = |job| node.try_submit(&job, &["-f", "--json"]).json()["id"].as_str().unwrap().to_owned();
    let ids = [offered, script("echo"), script("echo")].map(follow);
    eventually("the old job to go", || (node.berth(&["jobs", &ids[1]]).code == 2).then_some(()));
    assert_eq!(ids.map(|id| node.home().join("jobs").join(id).exists()), [true, false, true]);
}

#[test]
#[ignore = "needs an engine"]
fn a_definition_that_is_too_large_as_json_is_refused_before_it_is_queued() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let ops = script("true")["ops"].clone();
    // In JSON each of these quotes takes two bytes.
    let yaml = format!("meta:\n  text: '{}'\nops: {ops}\n", "\"".repeat(3 << 20));
    node.berth(&["submit", node.write("job.yaml", yaml)])
        .exits(2)
        .says("as JSON the definition is larger than the limit");
    assert_eq!(node.berth(&["jobs", "--json"]).exits(0).json(), json!([]));
}

#[test]
#[ignore = "needs an engine"]
fn an_id_may_be_sent_again_only_with_the_same_job() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let path = format!("/jobs?id={}", "a".repeat(32));
    let send = |text| daemon.call("POST", &path, &daemon.operator(), Some(&script(text))).code;
    assert_eq!(["true", "true", "false"].map(send), [201, 201, 400]);
    assert_eq!(node.ended("aaaa")["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine"]
fn a_gpu_stays_leased_while_the_daemon_is_down_and_its_use_is_the_containers_own() {
    let node = crate::gpus::with_gpus(
        Node::new(),
        &[],
        "allow = \"0\"\n[images]\nallow = [\"local/*\"]\n[serve]\nssh = false\nstats-interval = 1",
    );
    node.script_gpus("driver loads 1");
    let daemon = Daemon::start(&node);
    let load = "printf '#!/bin/sh\\nsleep 600; :' > /tmp/gpu-load; chmod +x /tmp/gpu-load; /tmp/gpu-load &";
    let with = |gpu: bool| job([shell("main", &format!("{load} {HOLD}"), json!({"args": {"gpu": gpu}}))]);
    let first = node.submit(&with(true), &[]);
    let stranger = node.submit(&with(false), &[]);
    [&first, &stranger].iter().for_each(|job| node.printed(job, "holding"));
    daemon.end(Signal::KILL);
    node.berth(&["prune"]).exits(0);
    node.berth(&["gpus"]).prints(&first[..8]);
    let daemon = Daemon::start(&node);
    let second = node.submit(&with(true), &[]);
    let gpu = eventually("a sample", || {
        let samples = daemon.as_owner("GET", &first, "stats", None).json();
        Some(samples.as_array()?.last()?["gpu"].clone()).filter(|gpu| gpu["gpu_percent"] != 0)
    });
    assert_eq!(json!([gpu["gpu_percent"], gpu["memory_usage"], gpu["devices"][0]["index"]]), json!([40, 1024.0, 0]));
    daemon.call("GET", "/metrics", &daemon.operator(), None).prints("berth_gpu_leases{uuid=\"GPU-a\"} 1");
    assert_eq!(log_of(&node.state(&second)["opStates"][0]), "");
    node.release(&first);
    // The stand-in shows the stranger's load on the GPU too, and no job gets a GPU that another program uses.
    let waits_for = || node.state(&second)["waitingFor"].as_str().map(String::from);
    eventually("the wait", || waits_for().filter(|reason| reason.contains("in use by another program")));
    node.release(&stranger);
    node.printed(&second, "holding");
    node.release(&second);
}

#[test]
#[ignore = "needs an engine"]
fn a_queued_job_fetches_ahead_with_its_secret_and_mounts_what_is_there_when_it_starts() {
    let version = Arc::new(Mutex::new("old"));
    let served = version.clone();
    let server = Server::start(move |request| match *served.lock().unwrap() {
        _ if request.header("x-key") != Some("open-sesame") => Reply::new(403, ""),
        version if request.target == "/changing" => Reply::file(request, version.as_bytes(), version),
        _ => Reply::file(request, b"steady", "only"),
    });
    let node = node(&format!("serve.slots = 1\nplugins.url.grants.http = [{:?}]", server.origin()));
    let _daemon = Daemon::start(&node);
    node.berth_with_input(&["secret", "set", "KEY"], "open-sesame").exits(0);
    let first = node.hold();
    let resources = ["changing", "steady"].map(|name| {
        let url = format!("{}/{name}", server.origin());
        json!({"type": "url", "url": url, "target": "/data", "headers": {"x-key": "%%secrets.KEY%%"}})
    });
    let reading = job([shell("main", "cat /data/*", json!({"args": {"resources": resources}}))]);
    let second = node.submit(&reading, &["--secret", "KEY"]);
    eventually("both resources", || node.berth(&["resource", "list", "--json"]).json().get(1).map(drop));
    assert_eq!(node.state(&second)["phase"], "queued");
    *version.lock().unwrap() = "new";
    node.release(&first);
    assert_eq!(log_of(&node.ended(&second)["opStates"][0]).trim(), "newsteady");
    assert_eq!(server.requests().iter().filter(|it| it.target == "/steady" && it.range().is_none()).count(), 1);
}

#[test]
#[ignore = "needs an engine"]
fn a_job_whose_url_expires_in_the_queue_gets_what_was_fetched_for_it() {
    let has_expired = Arc::new(Mutex::new(false));
    let expired = has_expired.clone();
    let server = Server::start(move |request| match request.target.split_once("?refusal=") {
        Some((_, status)) if *expired.lock().unwrap() => Reply::new(status.parse().unwrap(), "it has expired"),
        _ => Reply::file(request, b"fetched ", "only"),
    });
    let node = node(&format!("serve.slots = 1\nplugins.url.grants.http = [{:?}]", server.origin()));
    let _daemon = Daemon::start(&node);
    let first = node.hold();
    let resources = [400, 403].map(|status| {
        json!({"type": "url", "url": format!("{}/{status}?refusal={status}", server.origin()), "target": "/data"})
    });
    let second = node.submit(&job([shell("main", "cat /data/*", json!({"args": {"resources": resources}}))]), &[]);
    eventually("both resources", || node.berth(&["resource", "list", "--json"]).json().get(1).map(drop));
    *has_expired.lock().unwrap() = true;
    node.release(&first);
    let op = &node.ended(&second)["opStates"][0];
    assert_eq!(log_of(op).trim(), "fetched fetched", "{op}");
    assert_eq!(op["warnings"].to_string().matches("as it was while the job waited").count(), 2, "{op}");
}
