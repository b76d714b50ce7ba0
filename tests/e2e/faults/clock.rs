//! The time of day jumps under a daemon.

use std::fs;

use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::support::engine::sh;
use crate::support::{Node, log_of, script};

#[test]
#[ignore = "needs an engine and libfaketime"]
fn a_jump_ends_no_job_early_and_lets_none_run_on() {
    let node = Node::new().with(format!("{SETTINGS}serve.slots = 3"));
    let jump = |offset: &str| fs::rename(node.path(node.write("next", offset)), node.path("clock")).unwrap();
    // The engine's clock cannot jump with it, and a daemon that lags its engine is another matter.
    jump("+10d");
    let mut serve = node.command(&["serve", "--listen", "0"]);
    serve.env("LD_PRELOAD", sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim());
    serve.env("FAKETIME_TIMESTAMP_FILE", node.path("clock"));
    let _daemon = Daemon::of(&node, serve.envs([("FAKETIME_NO_CACHE", "1"), ("DONT_FAKE_MONOTONIC", "1")]));
    let started = |timeout| {
        let id = node.submit(&script(HOLD), &["--timeout", timeout]);
        node.printed(&id, "holding");
        id
    };
    let patient = started("1h");
    jump("+12d");
    let (hasty, backward) = (started("5"), started("1h"));
    let [early, late] = [&patient, &hasty].map(|id| node.state(id)["startTime"].as_i64().unwrap());
    assert!(late - early > 47 * 3_600_000, "the clock did not jump");
    let queued = node.submit(&script("echo my turn"), &[]);
    jump("+8d");
    assert_eq!(node.ended(&hasty)["outcome"], "expired");
    assert_eq!(log_of(&node.ended(&queued)["opStates"][0]), "my turn\n");
    for id in [patient, backward] {
        let state = node.release(&id);
        assert_eq!(log_of(&state["opStates"][0]), "holding\nreleased\n");
        assert_eq!(state["outcome"], "succeeded");
        node.berth(&["jobs", &id]).exits(0).prints("succeeded");
    }
}
