//! Names, labels and filters, and the parts of a log.

use serde_json::json;

use super::listed;
use crate::daemon::{Daemon, HOLD, node};
use crate::support::{Node, assert_has, eventually, job, script, shell};

#[test]
#[ignore = "needs an engine"]
fn jobs_are_found_by_name_label_state_owner_time_and_text() {
    let node = node("serve.slots = 1");
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &[]);
    let file = node.write("Train.v2.json", script("exec >&2; seq 30; echo 'no such file'; exit 3").to_string());
    node.berth(&["submit", file, "-f", "--label", "team=vision", "--label", "run=7"]).exits(1);
    node.try_submit(&job([shell("prepare", "true", json!({}))]), &["-f", "--label", "team=speech"]).exits(0);
    let running = alice.submit(&script(HOLD), &["--name", "serve 100%", "--label", "team=vision"]);
    node.printed(&running, "holding");
    alice.submit(&script(HOLD), &["--name", "prepare"]);

    let cases: [(&[&str], &str, &[&str]); 12] = [
        (&[], "", &["prepare", "serve 100%", "prepare", "Train.v2"]),
        (&["--failed"], "failed=true", &["Train.v2"]),
        (&["--running"], "running=true", &["serve 100%"]),
        (&["--queued"], "queued=true", &["prepare"]),
        (&["--owner", "operator"], "owner=operator", &["prepare", "Train.v2"]),
        (&["--owner", "alice", "--label", "team=vision"], "owner=alice&label=team%3Dvision", &["serve 100%"]),
        (&["--label", "team=vision", "--label", "run=7"], "label=team=vision&label=run=7", &["Train.v2"]),
        (&["--search", "TRAIN"], "text=TRAIN", &["Train.v2"]),
        (&["--search", "0%"], "text=0%25", &["serve 100%"]),
        (&["--search", "speech"], "text=speech", &["prepare"]),
        (&["--since", "1h", "-n", "2"], "since=1h&limit=2", &["prepare", "serve 100%"]),
        (&["--since", "2999-01-01"], "since=2999-01-01", &[]),
    ];
    let ada = daemon.add_user("ada", &["--admin"]);
    for (options, query, names) in cases {
        assert_eq!(listed(&node, "name", options), names, "{options:?}");
        let here = node.berth(&[&["jobs", "--json"], options].concat()).json();
        assert_eq!(daemon.call("GET", &format!("/jobs?{query}"), &daemon.operator(), None).json(), here, "{query}");
        assert_eq!(ada.berth(&[&["jobs", "--json"], options].concat()).json(), here, "{options:?}");
    }
    for (query, cause) in
        [("faild=true", "faild"), ("failed=yes", "failed"), ("since=soon", "not a time"), ("label=x", "KEY=VALUE")]
    {
        daemon.call("GET", &format!("/jobs?{query}"), &daemon.operator(), None).exits(400).prints(cause);
    }
    let table = node.berth(&["jobs"]).stdout;
    let rows = Vec::from_iter(
        table.lines().map(|line| Vec::from_iter(line.split("  ").map(str::trim).filter(|it| !it.is_empty()))),
    );
    assert_eq!(rows[0], ["ID", "NAME", "OWNER", "NODE", "OUTCOME", "STARTED", "TOOK", "DETAIL"]);
    assert_eq!([rows[1][2], rows[1][4], rows[1][7]], ["alice", "queued", "waits for a slot"]);
    assert_eq!(
        [rows[4][1], rows[4][2], rows[4][4], rows[4][7]],
        ["Train.v2", "operator", "failed", "main: exit code 3"]
    );

    let shown =
        node.berth(&["jobs", "Train.v2"]).exits(0).prints("label team=vision").prints("  30\n").prints("no such file");
    assert!(!shown.stdout.contains("  20\n"), "{}", shown.stdout);
    daemon.call("GET", "/jobs/Train.v2/logs?tail=2", &daemon.operator(), None).exits(200).prints("no such file");
    let path = format!("/jobs?id={:0<32}&name=decoy", "training");
    daemon.call("POST", &path, &daemon.operator(), Some(&job([]))).exits(201);
    node.submit(&job([]), &["--name", "training"]);
    node.berth(&["logs", "training"]).exits(2).says("starts another's id");
    node.berth(&["logs", "prepare"]).exits(2).says("several jobs are called `prepare`");
    daemon.call("POST", "/jobs/prepare/stop", &daemon.operator(), None).exits(409);
    alice.berth(&["stop", "prepare", "serve 100%"]).exits(0);
    node.try_submit(&job([]), &["--name", "a\nb"]).exits(2).says("cannot name a job");
}

#[test]
#[ignore = "needs an engine"]
fn a_log_can_be_read_from_near_its_end_with_times_and_by_attempt() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let ada = daemon.add_user("ada", &["--admin"]);
    let id = node.submit(&script(&format!("seq 5000; {HOLD}")), &[]);
    node.printed(&id, "holding");
    daemon.as_owner("POST", &id, "group/main/operation/main/restart", None).exits(202);
    eventually("the second attempt", || {
        (node.berth(&["logs", &id]).stdout.matches("holding").count() == 2).then_some(())
    });
    node.release(&id);
    let logs = |options: &[&str]| {
        let args = [&["logs", &id], options].concat();
        let here = node.berth(&args).exits(0).stdout;
        assert!(ada.berth(&args).exits(0).stdout == here, "{options:?}");
        here
    };
    assert_eq!(logs(&["--tail", "3"]), "5000\nholding\nreleased\n");
    assert_eq!(logs(&["--tail", "0", "-f"]), "");
    assert_eq!(logs(&["--attempt", "1", "--tail", "2"]), "5000\nholding\n");
    assert_eq!(logs(&["--attempt", "2"]).lines().count(), 5002);
    let stamped = logs(&["--tail", "1", "--timestamps"]);
    let (time, text) = stamped.split_once(' ').unwrap();
    assert!(humantime::parse_rfc3339(time).is_ok() && text == "released\n", "{stamped}");
    ada.berth(&["logs", &id, "--attempt", "3"]).exits(2).says("its last is 2");
}

#[test]
#[ignore = "needs an engine"]
fn a_job_of_berth_run_has_its_name_and_counts_as_failed_once_its_process_has_died() {
    let node = Node::new();
    let mut running = node.start(&script(HOLD), &["--name", "mine", "--label", "a=b"]);
    node.job_that_printed("holding");
    assert_eq!(
        (listed(&node, "name", &["--running"]), listed(&node, "name", &["--failed"])),
        (vec!["mine".into()], vec![])
    );
    running.signal(rustix::process::Signal::KILL);
    running.finish();
    assert_eq!(listed(&node, "name", &["--running"]), [""; 0]);
    assert_has(&listed(&node, "failure", &["--failed", "--label", "a=b"])[0], "died");
}
