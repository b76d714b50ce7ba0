//! Someone else is at work on the machine.

use serde_json::json;

use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::resources::{config, listed};
use crate::support::engine::{remains_of, sh, socket, try_docker};
use crate::support::{Node, Ran, assert_has, job, log_of, script, shell};

#[test]
#[ignore = "needs an engine"]
fn a_running_container_that_is_removed_fails_its_op_alone() {
    let node = Node::new();
    let running = node.start(&job([shell("a", HOLD, json!({})), shell("b", "echo next", json!({}))]), &[]);
    let id = node.job_that_printed("holding");
    try_docker(&["rm", "--force", &format!("{id}-0")]);
    let ops = running.finish().exits(1).ops();
    // Its exit may be read in the instant before it goes.
    if ops[0]["exitCode"] != 137 {
        assert_has(&ops[0]["errors"].to_string(), "the container was removed by something other than Berth");
    }
    assert_eq!([log_of(&ops[0]), log_of(&ops[1])], ["holding\n", "next\n"]);
    assert_eq!(remains_of(&id), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn a_second_daemon_on_a_folder_is_refused_and_disturbs_nothing() {
    let node = Node::new().with(SETTINGS);
    let _first = Daemon::start(&node);
    let id = node.hold();
    node.berth(&["serve", "--listen", "0"]).exits(2).says("already").says("help:");
    assert_eq!(log_of(&node.release(&id)["opStates"][0]), "holding\nreleased\n");
    assert_eq!(node.ended(&node.submit(&script("true"), &[]))["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine, and root to become another user"]
fn a_user_other_than_root_needs_only_the_socket() {
    let node = Node::new().with(config(&[], "").replace("source = ", "source = \"listed.wasm\" #"));
    let mut resource = listed([json!({"path": "weights", "content": "heavy"})]);
    resource["target"] = "/data".into();
    node.write(
        "job.json",
        job([shell("main", "cat /data/weights", json!({"args": {"resources": [resource]}}))]).to_string(),
    );
    let folder = node.path("");
    let plugin = crate::support::repository().join("tests/plugins/dist/listed.wasm");
    let folder = folder.display();
    let plugin = plugin.display();
    let berth = env!("CARGO_BIN_EXE_berth");
    sh(&format!("cd {folder}; cp {plugin} home; cp {berth} .; chown -R 4321 ."));
    let as_user = |extra: &[&str], args: &[&str]| {
        let mut command = node.program("setpriv");
        Ran::of(command.args(["--reuid=4321", "--regid=4321"]).args(extra).arg("./berth").args(args))
    };
    as_user(&["--clear-groups"], &["run", "job.json"]).exits(2).says("Permission denied").says("group");
    let group = sh(&format!("chmod g+rw {0}; stat -c %g {0}", socket()));
    let member = ["--groups", group.trim()];
    as_user(&member, &["run", "job.json"]).exits(0).prints("heavy");
    as_user(&member, &["prune"]).exits(0);
    assert_eq!(sh(&format!("find {folder}/home ! -uid 4321")), "");
}
