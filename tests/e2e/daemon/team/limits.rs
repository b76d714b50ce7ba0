//! What one user's jobs may hold together.

use serde_json::{Value, json};

use super::waits_for;
use crate::daemon::{Daemon, HOLD, SETTINGS, node};
use crate::gpus::with_gpus;
use crate::support::{Node, assert_has, error_of, job, script, shell};

fn asking(args: Value) -> Value {
    job([shell("main", HOLD, json!({"args": args}))])
}

#[test]
#[ignore = "needs an engine"]
fn a_user_at_their_limit_of_jobs_waits_and_holds_up_nobody() {
    let node = node("serve.queue = 4");
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &["--max-jobs", "1"]);
    let first = alice.submit(&script(HOLD), &[]);
    node.printed(&first, "holding");
    let [second, third] = [(); 2].map(|()| alice.submit(&script(HOLD), &[]));
    waits_for(&node, &third, "limit of 1 running job");
    alice.berth(&["jobs"]).prints("waits for room in its user's limit");
    alice.try_submit(&script(HOLD), &[]).exits(2).says("share of the queue");
    daemon.add_user("bob", &[]).try_submit(&script("true"), &["-f"]).exits(0);
    node.release(&first);
    node.printed(&second, "holding");
    assert_eq!(node.state(&third)["phase"], "waiting");
    node.berth(&["user", "set", "alice", "--max-jobs", "none"]).exits(0);
    node.printed(&third, "holding");
    node.berth(&["stop", "--owner", "alice"]).exits(0).prints(&second).prints(&third);
}

#[test]
#[ignore = "needs an engine"]
fn a_user_gets_no_more_gpus_than_their_limit_even_through_a_literal() {
    let node = with_gpus(Node::new(), &[], "");
    node.configure(format!("{SETTINGS}gpus.library = {:?}", node.home().join("nvml.so")));
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &["--max-gpus", "1"]);
    alice.try_submit(&asking(json!({"gpu": 2})), &[]).exits(2).says("needs 2 GPUs, and its user's limit is 1");
    let hidden = job([
        shell("count", r#"echo '{"gpu": 2}'"#, json!({"results": {"wanted": "[{].*[}]"}})),
        shell("main", "true", json!({"args": {"__spread__": "%%ops.count.results.wanted%%"}})),
    ]);
    assert_has(error_of(&alice.try_submit(&hidden, &["-f", "--json"]).exits(1).ops()[1]), "its user's limit is 1");
    let [first, second] = [(); 2].map(|()| alice.submit(&asking(json!({"gpu": 1})), &[]));
    waits_for(&node, &second, "limit of 1 GPU");
    let of_another = node.submit(&asking(json!({"gpu": 1})), &[]);
    [&first, &of_another].iter().for_each(|job| node.printed(job, "holding"));
    node.release(&first);
    node.printed(&second, "holding");
    node.berth(&["stop", &second, &of_another]).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn a_users_jobs_together_write_no_more_than_their_limit() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &["--max-disk", "30MiB"]);
    alice.try_submit(&asking(json!({"disk": "31MiB"})), &[]).exits(2).says("its user's limit is 30 MiB");
    let writing = |mebibytes: u32| script(&format!("head -c {mebibytes}m /dev/urandom > /file; {HOLD}"));
    let small = alice.submit(&writing(12), &[]);
    node.printed(&small, "holding");
    let large = alice.submit(&writing(25), &[]);
    assert_has(&node.ended(&large)["errors"].to_string(), "that user's limit is 30 MiB");
    assert_eq!(node.release(&small)["outcome"], "succeeded");
}
