//! The daemon dies, or the engine does, and the jobs go on.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Daemon, HOLD, SETTINGS, node};
use crate::resources::{config, described, listed};
use crate::support::server::{Reply, Server};
use crate::support::{Dice, Node, assert_has, engine, error_of, eventually, job, log_of, rounds, script, shell};

const COUNT: &str = "i=0; until [ -e /tmp/go ]; do i=$((i+1)); echo $i; echo e$i >&2; usleep 5000; done; printf end$i";

#[track_caller]
fn assert_counted(state: &Value) {
    let of = |stream: &str| {
        let entries = state["opStates"][0]["logs"].as_array().unwrap().iter().filter(|entry| entry["type"] == stream);
        entries.map(|entry| entry["log"].as_str().unwrap()).collect::<String>()
    };
    let last: usize = of("stdout").rsplit("end").next().unwrap().parse().unwrap();
    assert_eq!(of("stdout"), (1..=last).map(|it| format!("{it}\n")).collect::<String>() + &format!("end{last}"));
    assert_eq!(of("stderr"), (1..=last).map(|it| format!("e{it}\n")).collect::<String>());
    assert_eq!(state["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine"]
fn no_line_is_lost_or_doubled_and_an_op_that_ended_meanwhile_is_collected() {
    let node = node("");
    let mut daemon = Daemon::start(&node);
    let id = node.submit(&script(COUNT), &[]);
    let following = crate::support::Process::spawn(&mut node.command(&["logs", "-f", &id]));
    for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
        let seen = node.berth(&["logs", &id]).stdout.lines().count();
        node.printed(&id, &format!("\n{}\n", seen + 30));
        assert_eq!(daemon.end(signal).code, if signal == Signal::TERM { 0 } else { -1 });
        daemon = Daemon::start(&node);
    }
    daemon.end(Signal::KILL);
    finish_unwatched(&id);
    let _daemon = Daemon::start(&node);
    assert_counted(&node.ended(&id));
    assert_eq!(following.finish().exits(0).stdout, node.berth(&["logs", &id]).stdout);
}

#[test]
#[ignore = "needs an engine"]
fn urls_deadlines_and_stops_outlast_the_daemon_and_orphans_do_not() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let check = json!({"type": "http", "method": "GET", "path": "/", "expected_status": 200, "continuous": true});
    let expose = json!({"args": {"expose": [{"port": 80, "health_checks": [check]}], "private": true}});
    let web = node.submit(&job([shell("web", "echo page > /tmp/index.html; httpd -f -p 80 -h /tmp", expose)]), &[]);
    let url = |daemon: &Daemon<'_>| {
        eventually("the URL", || {
            let endpoints: Value =
                serde_json::from_str(&daemon.as_owner("GET", &web, "endpoints", None).stdout).ok()?;
            let url = endpoints["urls"].as_object()?.values().next()?["url"].as_str()?.to_owned();
            (endpoints["status"] == "ONLINE" && daemon.call("GET", &url, "", None).stdout == "page\n").then_some(url)
        })
    };
    let before = url(&daemon);
    let removed = node.hold();
    let stopped = node.hold();
    let timed = node.submit(&script(HOLD), &["--timeout", "6"]);
    node.printed(&timed, "holding");
    daemon.end(Signal::KILL);

    let own = engine::docker(&["inspect", "--format", "{{index .Config.Labels \"berth.node\"}}", &format!("{web}-0")]);
    let orphan = format!("orphan{}", &web[..8]);
    engine::docker(&[
        "create",
        "-l",
        &format!("berth.node={own}"),
        "-l",
        &format!("berth.job={orphan}"),
        crate::support::IMAGE,
        "true",
    ]);
    engine::docker(&["kill", &format!("{removed}-0")]);
    eventually("its removal", || (engine::try_docker(&["rm", &format!("{removed}-0")]).code == 0).then_some(()));
    node.berth(&["stop", &stopped]).exits(1).says("next starts");
    let daemon = Daemon::start(&node);
    assert_eq!(url(&daemon), before);
    assert_eq!([&timed, &stopped].map(|id| node.ended(id)["outcome"].clone()), ["expired", "stopped"]);
    assert_eq!(error_of(&node.ended(&removed)["opStates"][0]), "the container was removed while the node was down");
    eventually("the sweep", || engine::remains_of(&orphan).is_empty().then_some(()));
    node.berth(&["stop", &web]).exits(0);
}

/// Lets the first op of a job go on while there is no daemon, and waits for its end.
fn finish_unwatched(id: &str) {
    engine::try_docker(&["exec", &format!("{id}-0"), "touch", "/tmp/go"]);
    engine::until_exited(&format!("{id}-0"));
}

#[test]
#[ignore = "needs an engine"]
fn an_overflow_of_the_engines_log_is_said_even_if_nothing_came_before() {
    let node = node("logs.cap = \"1MiB\"");
    let daemon = Daemon::start(&node);
    let flood =
        "touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.1; done; yes $(printf %04000d 0) | head -c 70000000";
    let id = node.submit(&script(flood), &[]);
    // A container takes an `exec` while its own command is still held at the gate.
    eventually("the start", || (node.berth(&["exec", &id, "test", "-e", "/tmp/began"]).code == 0).then_some(()));
    daemon.end(Signal::KILL);
    finish_unwatched(&id);
    let _daemon = Daemon::start(&node);
    assert!(log_of(&node.ended(&id)["opStates"][0]).starts_with("[berth: the engine's log overflowed"));
}

#[test]
#[ignore = "needs an engine"]
fn a_log_that_rotates_on_the_engine_after_a_restart_has_each_line_once() {
    let node = node("logs.cap = \"32MiB\"");
    let daemon = Daemon::start(&node);
    // Docker's log takes six bytes for each of these characters, so it rotates twice before the op's log is half full.
    let flood = "wide=$(printf %01000d 0 | tr 0 '<'); for k in $(seq 0 11); do \
                 seq $((k * 1000 + 1)) $((k * 1000 + 1000)) | sed \"s/$/$wide/\"; sleep 0.3; done";
    let id = node.submit(&script(&format!("{HOLD}; {flood}")), &[]);
    node.printed(&id, "holding");
    daemon.end(Signal::KILL);
    let _daemon = Daemon::start(&node);
    node.berth(&["exec", &id, "touch", "/tmp/go"]);
    let ran = node.berth(&["logs", "-f", &id]).exits(0);
    let numbers = ran.stdout.lines().skip(2).map(|line| line.trim_end_matches('<').parse());
    assert!(numbers.eq((1..=12_000).map(Ok)), "{} lines, and {}", ran.stdout.lines().count(), ran.stderr);
    assert_eq!(ran.stderr, "");
}

#[test]
#[ignore = "needs an engine"]
fn an_op_that_ended_unwatched_has_its_own_end_and_its_own_exit_code() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.submit(&script(&format!("{HOLD}; exit 255")), &[]);
    node.printed(&id, "holding");
    daemon.end(Signal::KILL);
    finish_unwatched(&id);
    let ended_by = u64::try_from(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis()).unwrap();
    let daemon = Daemon::start(&node);
    let state = node.ended(&id);
    let op = &state["opStates"][0];
    assert_eq!((&op["exitCode"], &op["errors"]), (&json!(255), &json!([])));
    let finished = op["diagnostics"]["state"]["FinishedAt"].as_str().unwrap();
    let finished = humantime::parse_rfc3339(finished).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    assert_eq!([&op["endTime"], &state["endTime"]], [&json!(finished.as_millis()); 2]);
    assert!(op["endTime"].as_u64().unwrap() <= ended_by);
    let timeline = daemon.call("GET", &format!("/jobs/{id}/progress"), &daemon.operator(), None).stdout;
    assert_has(&timeline, &format!("\"end\":{}", op["endTime"]));
}

#[test]
#[ignore = "needs an engine"]
fn past_its_deadline_a_resumed_job_keeps_only_what_ended_in_time() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let two = job([shell("a", HOLD, json!({})), shell("b", "echo too late", json!({}))]);
    // Two of them must have started and ended in this time, also on a busy engine.
    let timeout = Duration::from_secs(40);
    let option = format!("--timeout={}", timeout.as_secs());
    let ids = [&script(HOLD), &two, &script(HOLD)].map(|it| node.submit(it, &[&option]));
    ids.iter().for_each(|id| node.printed(id, "holding"));
    daemon.end(Signal::KILL);
    ids[..2].iter().for_each(|id| finish_unwatched(id));
    let deadline = Duration::from_millis(node.state(&ids[2])["startTime"].as_u64().unwrap() + 100) + timeout;
    std::thread::sleep(deadline.saturating_sub(std::time::UNIX_EPOCH.elapsed().unwrap()));
    finish_unwatched(&ids[2]);
    let _daemon = Daemon::start(&node);
    let ends = ids.map(|id| node.ended(&id));
    let outcomes = ends.each_ref().map(|end| json!([end["outcome"], end["opStates"][0]["outcome"]]));
    assert_eq!(json!(outcomes), json!([["succeeded", "succeeded"], ["expired", "succeeded"], ["expired", "expired"]]));
    assert_eq!(log_of(&ends[1]["opStates"][1]), "");
}

#[test]
#[ignore = "needs an engine"]
fn a_resumed_job_has_the_plugins_that_it_began_with() {
    let server = Server::saying("weights");
    let node = Node::new().with(config(&[&server], SETTINGS));
    let daemon = Daemon::start(&node);
    let mut resource = listed([described(&server, "file", b"weights")]);
    resource["target"] = json!("/data");
    let definition =
        job([shell("main", &format!("{HOLD}; cat /data/file"), json!({"args": {"resources": [resource]}}))]);
    let id = node.submit(&definition, &[]);
    node.printed(&id, "holding");
    daemon.end(Signal::TERM).exits(0);
    server.go_down();
    node.configure(SETTINGS);
    node.berth(&["prune"]).exits(0);
    let _daemon = Daemon::start(&node);
    node.try_submit(&definition, &[]).exits(2).says("unknown type `listed`");
    let state = node.release(&id);
    assert_eq!(
        (&state["outcome"], log_of(&state["opStates"][0])),
        (&json!("succeeded"), "holding\nreleased\nweights".into())
    );
}

/// Each op notes its run on a volume, which the last one prints.
fn eventful(server: &Server, content: &str) -> Value {
    let op = |id: &str, script: &str, mut more: Value| {
        more["args"]["volumes"] = json!([{"name": "v", "dest": "/v"}]);
        shell(id, &format!("echo {id} >> /v/runs; {script}"), more)
    };
    let mut resource = listed([described(server, content, content.repeat(20_000).as_bytes())]);
    resource["target"] = json!("/data");
    let check = json!({"type": "http", "method": "GET", "path": "/runs", "expected_status": 200, "continuous": false});
    let exposed = json!({"args": {"expose": [{"port": 80, "health_checks": [check]}]}, "execution": {"group": "g"}});
    job([
        json!({"type": "container/create-volume", "id": "volume", "args": {"name": "v"}}),
        op(
            "read",
            "cat /data/* | wc -c; for i in $(seq 30); do echo $i; usleep 5000; done",
            json!({"args": {"resources": [resource]}, "results": {"size": "^\\d{6}"}}),
        ),
        op("web", "httpd -p 80 -h /v; until [ -e /v/done ]; do usleep 20000; done", exposed),
        op(
            "client",
            "echo %%ops.read.results.size%%; touch /v/done; exit 3",
            json!({"execution": {"group": "g", "depends_on": ["web"]}}),
        ),
        op("last", "cat /v/runs", json!({})),
    ])
}

fn essence(state: &Value) -> Value {
    let op =
        |op: &Value| json!([op["operationId"], op["status"], op["exitCode"], op["errors"], op["results"], log_of(op)]);
    json!([
        state["status"],
        state["outcome"],
        state["errors"],
        Value::from_iter(state["opStates"].as_array().unwrap().iter().map(op))
    ])
}

/// `BERTH_TEST_CRASHES` and `BERTH_TEST_SEED` make it longer or different.
#[test]
#[ignore = "needs an engine"]
fn a_crash_at_any_instant_changes_no_result() {
    let server = Server::start(|request| {
        Reply::file(request, request.target[1..].repeat(20_000).as_bytes(), "1")
            .with(|it| it.pause = Duration::from_millis(20))
    });
    let node = Node::new().with(config(&[&server], SETTINGS));
    let mut daemon = Daemon::start(&node);
    let began = Instant::now();
    let undisturbed = essence(&node.ended(&node.submit(&eventful(&server, "at-rest"), &[])));
    assert_eq!(undisturbed[3][4][5], "read\nweb\nclient\nlast\n", "{undisturbed}");
    let span = began.elapsed().min(Duration::from_secs(4));
    let mut dice = Dice::seeded();
    for round in 0..rounds("BERTH_TEST_CRASHES", 6) {
        let id = node.submit(&eventful(&server, &format!("{round:07}")), &[]);
        // Every fourth job is hit again, as it is being taken up.
        for limit in [span, span / 8].into_iter().take(if round % 4 == 0 { 2 } else { 1 }) {
            std::thread::sleep(dice.part_of(limit));
            daemon.end(Signal::KILL);
            daemon = Daemon::start(&node);
        }
        let history = || std::fs::read_to_string(node.home().join(format!("jobs/{id}/history.jsonl"))).unwrap();
        assert_eq!(essence(&node.ended(&id)), undisturbed, "round {round}:\n{}", history());
        let database = rusqlite::Connection::open(node.home().join("berth.db")).unwrap();
        let held =
            "SELECT (SELECT count(*) FROM pins) + (SELECT count(*) FROM routes) + (SELECT count(job) FROM networks)";
        eventually("the job's leases to go", || {
            (database.query_one(held, [], |row| row.get(0)) == Ok(0)).then_some(())
        });
        assert_eq!(engine::remains_of(&id), [""; 0], "round {round}:\n{}", history());
    }
}

/// The job prints before, during and after the outage, but not as the engine exits: Docker drops what it has just read.
#[test]
#[ignore = "needs an engine to itself"]
fn alone_a_restart_of_the_engine_costs_a_job_nothing() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let pausing = "case $i in 30) until [ -e /tmp/down ]; do usleep 5000; done;; 60) touch /tmp/sixty;; esac; usleep";
    let counting = node.submit(&script(&COUNT.replace("usleep", pausing)), &[]);
    let container = format!("{counting}-0");
    node.printed(&counting, "\n30\n");
    eventually("the engine to log it", || {
        let logged = engine::try_docker(&["logs", &container]);
        (logged.stdout.ends_with("\n30\n") && logged.stderr.ends_with("\ne30\n")).then_some(())
    });
    let process = engine::docker(&["inspect", "--format", "{{.State.Pid}}", &container]);
    let its_tmp = PathBuf::from(format!("/proc/{process}/root/tmp"));
    let meanwhile = engine::restart(Signal::TERM, || {
        std::fs::write(its_tmp.join("down"), "").unwrap();
        eventually("output with no engine", || its_tmp.join("sixty").exists().then_some(()));
        node.submit(&script("echo late"), &[])
    });
    assert_eq!(log_of(&node.ended(&meanwhile)["opStates"][0]), "late\n");
    let state = node.release(&counting);
    assert_counted(&state);
    let mark = "[berth: Docker restarted while this op ran; some of what the op printed meanwhile may be missing]\n";
    let log = log_of(&state["opStates"][0]);
    let (before, _) = log.split_once(mark).unwrap_or_default();
    assert_eq!(before.lines().count(), if engine::is_podman() { 0 } else { 60 }, "{log}");
}
