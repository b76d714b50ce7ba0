//! Which node gets a job, and what is fetched before that.

use serde_json::{Value, json};

use super::super::{HOLD, holder, release};
use super::{Fleet, Version};
use crate::support::{Node, eventually, job, log_of, script, shell};

fn mounting(mut spec: Value) -> Value {
    spec["target"] = "/model".into();
    job([shell("main", "cat /model/* | wc -c", json!({"args": {"resources": [spec]}}))])
}

fn has(node: &Node, name: &str) -> bool {
    node.berth(&["resource", "list"]).exits(0).stdout.contains(name)
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_job_goes_where_its_weights_are_unless_that_node_is_busy() {
    let fleet = Fleet::start();
    let names = ["a", "b", "c"];
    let members = fleet.members(names, "");
    // The start that a node gets is short, and a busy machine may use it up. By chance 5 of 6 is one run in 50.
    let is_placed = |round: &usize| {
        let name = names[round % 3];
        let spec = fleet.origin.spec(&format!("model-{round}"), Version::Digest);
        fleet.pull(name, &spec).exits(0);
        fleet.nats.ended(&fleet.nats.submit(&mounting(spec), &[]))["nodeName"] == name
    };
    assert!((0..6).filter(is_placed).count() >= 5);

    let spec = fleet.origin.spec("last", Version::Digest);
    fleet.pull("a", &spec).exits(0);
    let holding = fleet.nats.submit(&script(HOLD), &["--pool", "a"]);
    holder(&members[0].node);
    let ended = fleet.nats.ended(&fleet.nats.submit(&mounting(spec), &[]));
    assert_eq!((log_of(&ended["opStates"][0]).trim(), fleet.origin.downloads("last")), ("16777216", 1));
    release(&members[0].node, &holding);
    fleet.nats.ended(&holding);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn busy_nodes_fetch_the_next_jobs_files_within_their_limits() {
    let fleet = Fleet::start();
    let [roomy] = fleet.members(["roomy"], "");
    let [small] = fleet.members(["small"], "cache.max-size = \"8MiB\"");
    let holding = [("roomy", &roomy), ("small", &small)].map(|(pool, member)| {
        fleet.nats.submit(&script(HOLD), &["--pool", pool]);
        holder(&member.node)
    });
    let queued = fleet.nats.submit(&mounting(fleet.origin.spec("next", Version::Digest)), &[]);
    small.working.logged("fetching ahead");
    eventually("the model", || has(&roomy.node, "next").then_some(()));
    assert_eq!(fleet.nats.state(&queued)["attempt"], 0);
    release(&roomy.node, &holding[0]);
    assert_eq!(log_of(&fleet.nats.ended(&queued)["opStates"][0]).trim(), "16777216");
    assert_eq!((fleet.origin.downloads("next"), has(&small.node, "next")), (1, false));
    release(&small.node, &holding[1]);
    fleet.nats.ended(&holding[1]);
}
