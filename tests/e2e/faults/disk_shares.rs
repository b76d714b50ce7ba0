//! One job fills a disk, and only that job pays for it.

use serde_json::{Value, json};

use super::disk::SmallDisk;
use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::resources::{config, inline, listed};
use crate::support::{Node, assert_has, eventually, job, script, shell};

/// A job that has a folder on the cache's disk at `/m`.
fn writing(text: &str) -> Value {
    let mut folder = listed([inline("seed", "")]);
    folder["target"] = "/m".into();
    folder["allowWrite"] = true.into();
    job([shell("main", text, json!({"args": {"resources": [folder]}}))])
}

fn node_with_floor() -> Node {
    Node::new().with(config(&[], &format!("{SETTINGS}cache.min-free = \"32MiB\"")))
}

/// Waits until all but `count` jobs have been cleaned up after, which comes later than their outcome.
fn until_running(daemon: &Daemon<'_>, count: usize) {
    let metrics = || daemon.call("GET", "/metrics", &daemon.operator(), None).stdout;
    eventually("the clean-up", || metrics().contains(&format!("state=\"running\"}} {count}\n")).then_some(()));
}

/// Runs `greedy` beside a job that has written 30 MiB, and gives the reason that the first was stopped for.
fn fate_beside_a_modest_job(node: &Node, greedy: &str) -> String {
    let daemon = Daemon::start(node);
    let modest = node.submit(&writing(&format!("dd if=/dev/zero of=/m/file bs=1M count=30; {HOLD}")), &[]);
    node.printed(&modest, "holding");
    let state = node.ended(&node.submit(&writing(greedy), &[]));
    until_running(&daemon, 1);
    assert_eq!(node.ended(&node.submit(&writing("touch /m/new"), &[]))["outcome"], "succeeded");
    assert_eq!(node.release(&modest)["outcome"], "succeeded");
    state["errors"][0].as_str().unwrap_or_else(|| panic!("{state:#}")).into()
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn a_deleted_open_file_counts_against_the_job_that_holds_it() {
    let node = node_with_floor();
    let _disk = SmallDisk::at(node.home().join("cache"), 160);
    let greedy =
        "exec 3> /m/hidden; rm /m/hidden; for i in $(seq 14); do head -c 8000000 /dev/zero >&3; done; sleep 600";
    let reason = fate_beside_a_modest_job(&node, greedy);
    let (_, amount) = reason.split_once("it has written most, ").unwrap_or_else(|| panic!("{reason}"));
    let mebibytes: f64 = amount.trim_end_matches(" MiB").parse().unwrap_or_else(|_| panic!("{reason}"));
    // The disk is low from 98 MiB on, and the job may be measured at any time from then until it has written 107.
    assert!((97.0..=107.0).contains(&mebibytes), "{reason}");
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn the_job_that_uses_up_the_inodes_is_stopped() {
    let node = node_with_floor();
    let disk = SmallDisk::at(node.home().join("cache"), 160);
    disk.limit_inodes(4000);
    assert_has(
        &fate_beside_a_modest_job(&node, "cd /m; seq 5000 | xargs touch 2>&-; sleep 600"),
        "it has made most files",
    );
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn old_logs_go_before_any_job_is_stopped() {
    let node = node_with_floor();
    let disk = SmallDisk::at(node.home(), 256);
    let daemon = Daemon::start(&node);
    let old = node.submit(&script("yes $(seq -s '' 400) | head -c 50000000"), &[]);
    eventually("its end", || node.berth(&["jobs"]).stdout.contains("succeeded").then_some(()));
    until_running(&daemon, 0);
    disk.leave(45);
    let modest = node.submit(&writing(&format!("dd if=/dev/zero of=/m/file bs=1M count=30; {HOLD}")), &[]);
    node.printed(&modest, "holding");
    // The log is read only afterwards, since a slow reader would keep its space from coming back.
    daemon.logged("removed ");
    node.berth(&["logs", &old]).says("this log was removed");
    let state = node.release(&modest);
    assert_eq!(state["outcome"], "succeeded", "{}", state["errors"]);
    assert_eq!(node.state(&old)["outcome"], "succeeded");
}
