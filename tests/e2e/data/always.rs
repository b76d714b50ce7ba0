//! Ops with `execution.always`.

use serde_json::{Value, json};

use super::node;
use crate::daemon::Daemon;
use crate::support::{job, log_of, shell};

/// An op that does `work`, one that is not needed after a failure, and one that always does `last`.
fn with_last_op(work: &str, last: &str) -> Value {
    let args = json!({"volumes": [{"name": "v", "dest": "/v"}]});
    job([
        shell("work", work, json!({"args": args})),
        shell("next", "true", json!({})),
        shell("last", last, json!({"args": args, "execution": {"always": true}})),
    ])
}

fn outcomes(state: &Value) -> Value {
    let of_ops = state["opStates"].as_array().unwrap().iter().map(|op| op["outcome"].clone());
    [state["outcome"].clone()].into_iter().chain(of_ops).collect()
}

#[test]
#[ignore = "needs an engine"]
fn it_runs_after_a_failure_a_stop_and_a_timeout_and_finds_the_others_files() {
    let node = node("");
    let failed = node.start(&with_last_op("echo left > /v/a; exit 1", "cat /v/a"), &["--fail-fast"]).finish().json();
    assert_eq!(outcomes(&failed), json!(["failed", "failed", "skipped", "succeeded"]));

    let _daemon = Daemon::start(&node);
    let saves = with_last_op("trap 'echo left > /v/a; exit' TERM; echo ready; while :; do sleep 0.1; done", "cat /v/a");
    let stopped = node.submit(&saves, &[]);
    node.printed(&stopped, "ready");
    node.berth(&["stop", &stopped]).exits(0);
    let stopped = node.state(&stopped);
    assert_eq!(outcomes(&stopped), json!(["stopped", "stopped", "skipped", "succeeded"]));
    let expired = node.ended(&node.submit(&saves, &["--timeout", "8"]));
    assert_eq!(outcomes(&expired), json!(["expired", "expired", "skipped", "succeeded"]));
    assert_eq!([failed, stopped, expired].map(|state| log_of(&state["opStates"][2])), ["left\n"; 3]);
}

#[test]
#[ignore = "needs an engine"]
fn its_grace_ends_and_a_kill_gives_it_none() {
    let node = node("data.always-grace = 1");
    let _daemon = Daemon::start(&node);
    for (order, last) in [(&["stop"][..], "stopped"), (&["stop", "--kill"], "skipped")] {
        let id = node.submit(&with_last_op("echo ready; sleep 999", "sleep 999"), &[]);
        node.printed(&id, "ready");
        node.berth(&[order, &[&id]].concat()).exits(0);
        assert_eq!(outcomes(&node.state(&id)), json!(["stopped", "stopped", "skipped", last]));
    }
}
