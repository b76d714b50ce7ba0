//! Many jobs from one file: variables, sweeps, and waiting for, repeating and stopping them.

use serde_json::json;

use super::listed;
use crate::daemon::{Daemon, HOLD, OWNER, node};
use crate::support::{Node, job, log_of, script, shell};

const TRAIN: &str = "global: {variables: {lr: 1}, env: {A: global}}
ops:
  - type: container/run
    id: fit
    args: {image: 'local/busybox:1', env: {A: own}, cmd: 'echo %%global.variables.lr%% $A $SEED; [ $SEED != bad ]'}
";

#[test]
#[ignore = "needs an engine"]
fn options_set_variables_and_the_environment_as_text() {
    let node = Node::new();
    let file = node.write("train.yaml", TRAIN);
    let ran = node.berth(&["run", "--json", file, "--var", "lr=0.10", "-e", "A=a=$b", "-e", "SEED=1", "--var", "rl=2"]);
    assert_eq!(log_of(&ran.exits(0).says("`rl` is given, and no op uses it").ops()[0]), "0.10 a=$b 1\n");
    node.berth(&["run", file, "-e", "A"]).exits(2).says("NAME=VALUE");
}

#[test]
#[ignore = "needs an engine"]
fn a_sweep_is_a_named_job_for_each_value_and_wait_exits_as_they_did() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &[]);
    let file = alice.laptop.write("train.yaml", TRAIN);
    let sweep =
        alice.berth(&["submit", file, "--each", "lr=0.1,1e-3", "--each", "SEED=1,bad", "--label", "sweep=a"]).exits(0);
    let ids = Vec::from_iter(sweep.stdout.lines());
    alice.berth(&["wait", ids[0], "train-1e-3-1"]).exits(0);
    alice.berth(&[&["wait"], &ids[..]].concat()).exits(1).prints("train-0.1-bad  failed (fit: exit code 1)");
    assert_eq!(listed(&node, "name", &[]), ["train-1e-3-bad", "train-1e-3-1", "train-0.1-bad", "train-0.1-1"]);
    assert_eq!(alice.berth(&["logs", "train-1e-3-1"]).stdout, "1e-3 own 1\n");
    let outcomes = alice.berth(&["wait", "--label", "sweep=a", "--json"]).exits(1).json();
    assert_eq!(outcomes[0], json!({"id": ids[0], "name": "train-0.1-1", "outcome": "succeeded", "failure": null}));
    alice.berth(&["submit", file, "--each", "SEED=1,2", "--name", "again", "-f"]).exits(0).prints("again-2  succeeded");
    alice.berth(&["submit", file, "--each", "lr=1,,2"]).exits(2).says("is empty");
    alice.berth(&["submit", file, "--each", "lr=1,2,1"]).exits(2).says("the value `1` twice");
    alice.berth(&["submit", file, "--each", "lr=1", "--var", "lr=2"]).exits(2).says("given twice");
    alice.berth(&["wait", "--label", "sweep=b"]).exits(2).says("no such jobs");
}

#[test]
#[ignore = "needs an engine"]
fn several_jobs_are_stopped_by_their_ids_or_a_label_and_none_starts_meanwhile() {
    let node = node("serve.slots = 1");
    let _daemon = Daemon::start(&node);
    let ids = node.try_submit(&script(HOLD), &["--each", "N=1,2,3,4", "--label", "sweep=a"]).exits(0).stdout;
    let ids = Vec::from_iter(ids.lines());
    node.printed(ids[0], "holding");
    node.berth(&["stop", ids[3], "absent"]).exits(2).says("no job `absent`");
    assert!(node.state(ids[3])["outcome"].is_null());
    let stopped = node.berth(&["stop", ids[3], "main-3", "--json"]).exits(0).json();
    assert_eq!(stopped, json!([{"id": ids[3], "outcome": "stopped"}, {"id": ids[2], "outcome": "stopped"}]));
    let other = node.submit(&script(HOLD), &[]);
    assert_eq!(node.berth(&["stop", "--label", "sweep=a"]).exits(0).stdout.lines().count(), 2);
    assert_eq!(node.state(ids[1])["opStates"][0]["outcome"], "skipped");
    node.berth(&["wait", ids[0]]).exits(130);
    node.berth(&["stop", "--label", "sweep=a"]).exits(0).says("have ended");
    node.berth(&["stop", "--label", "sweep=b"]).exits(2);
    node.printed(&other, "holding");
    assert_eq!(node.release(&other)["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine"]
fn a_rerun_has_all_of_its_jobs_terms() {
    let node = node("");
    let _daemon = Daemon::start(&node);
    let together = |id, script| shell(id, script, json!({"execution": {"group": "g"}}));
    let definition = job([together("a", "echo %%global.variables.v%% $E; exit 1"), together("b", "sleep 600")]);
    let terms = "--name n --label k=v --var v=1 -e E=2 --timeout 1h --priority 4 --fail-fast";
    let first = node.submit(&definition, &Vec::from_iter(terms.split(' ')));
    let before = node.ended(&first);
    let after = node.berth(&["rerun", "n", "--follow", "--json"]).exits(1).json();
    assert_ne!(after["id"], before["id"]);
    let kept = ["name", "labels", "owner", "timeout", "priority", "source"].map(|key| &after[key]);
    assert_eq!(json!(kept), json!(["n", {"k": "v"}, OWNER, 3600.0, 4, "standard input"]));
    assert_eq!(
        (log_of(&after["opStates"][0]).as_str(), &after["opStates"][1]["outcome"]),
        ("1 2\n", &json!("stopped"))
    );
    let in_foreground = node.run(&job([])).json();
    node.berth(&["rerun", in_foreground["id"].as_str().unwrap()]).exits(2).says("only a daemon keeps");
}
