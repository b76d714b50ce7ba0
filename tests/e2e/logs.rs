//! Logs on disk, `berth logs` and `berth jobs`.

use serde_json::{Value, json};

use crate::support::{Node, Process, Ran, assert_has, engine, job, log_of, script, shell};

#[test]
#[ignore = "needs an engine"]
fn every_line_is_kept_and_searched_though_the_state_holds_the_last() {
    let node = Node::new();
    let flow = node
        .run(&job([shell("count", "seq 200000", json!({"results": {"ends": "^(?:1|200000)(?=\\n)"}}))]))
        .exits(0)
        .json();
    let op = &flow["opStates"][0];
    assert_eq!((&op["results"]["ends"], &op["logsOmitted"]), (&json!(["1", "200000"]), &json!(175_001)));
    assert!(log_of(op).lines().map(str::parse).eq((175_002..=200_000).map(Ok)));
    let id = flow["id"].as_str().unwrap();
    assert!(node.berth(&["logs", id]).exits(0).stdout.lines().map(str::parse).eq((1..=200_000).map(Ok)));
    assert_eq!(node.berth(&["jobs", id, "--json"]).json(), flow);
}

#[test]
#[ignore = "needs an engine"]
fn the_cap_leaves_a_mark() {
    let op = Node::new()
        .with("logs.cap = \"4KiB\"")
        .run(&script("seq 100000"))
        .exits(0)
        .says("passed the log cap")
        .ops()
        .remove(0);
    let log = log_of(&op);
    let (kept, mark) = log.split_once('[').unwrap();
    assert!(
        kept.len() > 1000
            && kept.len() < 4096
            && kept.lines().zip(1..).all(|(line, number)| line.parse() == Ok(number))
    );
    assert_eq!(mark, "berth: this op's log reached its cap of 4 KiB; later output is dropped]\n");
    assert_has(op["warnings"][0].as_str().unwrap(), &format!("{} bytes", 588_895 - kept.len()));
}

#[test]
#[ignore = "needs an engine"]
fn jobs_are_listed_and_their_logs_picked_out() {
    let node = Node::new();
    let ops = [shell("a", "echo one; printf '\\377' >&2", json!({})), shell("b", "echo two; exit 9", json!({}))];
    let file = node.write("two.json", job(ops).to_string());
    assert_eq!(node.berth(&["run", file]).exits(1).says("exit code 9").stdout, "a | one\nb | two\n");
    let id = node.job_that_printed("two");
    let prefix = id.get(..6).unwrap();
    node.berth(&["jobs"]).lists(&id, "  two  ").lists(&id, "failed");
    assert_has(&node.berth(&["jobs", prefix]).stdout, "exit code 9");
    let raw = node.command(&["logs", prefix, "--op", "a"]).output().unwrap();
    assert_eq!((&raw.stdout[..], &raw.stderr[..]), (&b"one\n"[..], &b"\xFF"[..]));
    let entries = node.berth(&["logs", prefix, "--json"]).json();
    assert_eq!((&entries[2]["operationId"], &entries[2]["log"]), (&json!("b"), &json!("two\n")));
    node.berth(&["logs", prefix, "--op", "c"]).exits(2).says("has no op `c`");
    node.berth(&["logs", "nonesuch"]).exits(2).says("has no job `nonesuch`");
}

#[test]
#[ignore = "needs an engine"]
fn following_lasts_until_the_job_ends() {
    let node = Node::new();
    let running = node.start(&script("echo early; until test -e /go; do sleep 0.1; done; echo late"), &[]);
    let id = node.job_that_printed("early");
    let following = Process::spawn(&mut node.command(&["logs", "-f", &id]));
    engine::try_docker(&["exec", "--detach", &format!("{id}-0"), "touch", "/go"]);
    assert_eq!(following.finish().exits(0).stdout, "early\nlate\n");
    running.finish().exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn a_reader_that_stalls_or_leaves_holds_nothing_up() {
    let node = Node::new();
    let mut running =
        Process::spawn(&mut node.command(&["run", node.write("job.json", script("seq 500000").to_string())]));
    node.job_that_printed("\n500000\n");
    drop(running.child().stdout.take());
    running.finish().exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn output_that_cannot_be_written_is_a_failure() {
    let node = Node::new();
    let mut berth = node.command(&["run", node.write("job.json", script("echo lost").to_string())]);
    Ran::of(berth.stdout(std::fs::File::create("/dev/full").unwrap())).exits(1).says("`berth logs` has all of it");
}

#[test]
#[ignore = "needs an engine"]
fn a_line_is_shown_as_it_grows_and_is_one_entry_in_the_end() {
    let node = Node::new();
    let wait = |file| format!("until [ -e /tmp/{file} ]; do sleep 0.1; done");
    let script = format!("printf '\\rstep 1'; {}; printf '\\rstep 2\\ndots..'; {}; echo .", wait("a"), wait("b"));
    let results = json!({"results": {"bar": "1\\rstep 2", "dots": "dots\\.+"}});
    let running = node.start(&job([shell("main", &script, results)]), &[]);
    for (shown, file) in [("\rstep 1", "/tmp/a"), ("dots..", "/tmp/b")] {
        let id = node.job_that_printed(shown);
        engine::try_docker(&["exec", "--detach", &format!("{id}-0"), "touch", file]);
    }
    let flow = running.finish().exits(0).says("main | \rstep 1\rstep 2\nmain | dots...\n").json();
    let op = &flow["opStates"][0];
    assert_eq!(op["results"], json!({"bar": ["1\rstep 2"], "dots": ["dots..."]}));
    for entries in [op["logs"].clone(), node.berth(&["logs", flow["id"].as_str().unwrap(), "--json"]).json()] {
        let texts = Value::from_iter(entries.as_array().unwrap().iter().map(|entry| entry["log"].clone()));
        assert_eq!(texts, json!(["\rstep 1\rstep 2\n", "dots...\n"]));
    }
}
