//! Kept volumes, and the operator's folders.

use std::fs;

use serde_json::{Value, json};

use super::{id_of, node, one_op};
use crate::daemon::{Daemon, HOLD, OWNER};
use crate::support::{Node, assert_has, error_of, log_of};

pub fn keeping(script: &str) -> Value {
    one_op(script, json!({"volumes": [{"name": "notes", "dest": "/notes", "keep": true}]}))
}

const APPENDS: &str = "echo line >> /notes/a; wc -l < /notes/a";

#[test]
#[ignore = "needs an engine"]
fn a_kept_volume_outlives_jobs_and_prunes_until_it_is_removed() {
    let node = node("cache.max-age = 0");
    let lines = || log_of(&node.run(&keeping(APPENDS)).exits(0).ops()[0]);
    assert_eq!(lines(), "1\n");
    node.berth(&["prune"]).exits(0);
    assert_eq!(lines(), "2\n");
    let not_kept = one_op("ls /notes", json!({"volumes": [{"name": "notes", "dest": "/notes"}]}));
    assert_eq!(log_of(&node.run(&not_kept).exits(0).ops()[0]), "");

    node.write("large", vec![1; 3 << 20]);
    node.berth(&["cp", "large", "notes:"]).exits(0);
    let listed = node.berth(&["volume", "list", "--json"]).exits(0).json();
    assert_eq!([&listed[0]["name"], &listed[0]["owner"]], ["notes", "operator"]);
    assert!((3 << 20..4 << 20).contains(&listed[0]["bytes"].as_u64().unwrap()), "{listed}");
    assert_eq!(node.fetch("notes:a"), "line\nline\n");

    let holding = node.start(&keeping(&format!("ln -s /etc /notes/out; wc -c < /notes/large; {HOLD}")), &[]);
    let id = node.job_that_printed("3145728\nholding");
    node.berth(&["volume", "remove", "notes"]).exits(2).says(&format!("job {id} has the volume"));
    node.berth(&["cp", "notes:out", "."]).exits(2).says("nothing is at");
    node.release(&id);
    holding.finish().exits(0);
    node.berth(&["volume", "remove", "notes"]).exits(0);
    node.berth(&["volume", "remove", "notes"]).exits(2).says("no kept volume");
    assert_eq!(lines(), "1\n");
    node.berth(&["volume", "remove", "notes"]).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn a_stranger_keeps_a_volume_of_their_own_only_if_allowed_and_within_the_limit() {
    let node = node("");
    let daemon = Daemon::start(&node);
    node.try_submit(&keeping("true"), &["--owner", OWNER]).exits(2).says("data.strangers-keep");
    drop(daemon);

    let node = super::node("data.strangers-keep = \"8MiB\"");
    let _daemon = Daemon::start(&node);
    node.try_submit(&keeping(APPENDS), &["-f"]).exits(0);
    assert_eq!(log_of(&node.ended(&node.submit(&keeping(APPENDS), &[]))["opStates"][0]), "1\n");
    let filled = node.ended(&node.submit(&keeping("head -c 20000000 /dev/urandom > /notes/large; sleep 99"), &[]));
    assert_has(filled["errors"][0].as_str().unwrap(), "limit is 8");
    node.berth(&["wait", id_of(&filled)]);
    crate::support::eventually("the volume to be measured", || {
        (node.berth(&["volume", "list", "--json", "--owner", OWNER]).json()[0]["jobs"] == json!([])).then_some(())
    });
    node.try_submit(&keeping("true"), &["--owner", OWNER]).exits(2).says("berth volume remove");
    node.berth(&["volume", "remove", "notes", "--owner", OWNER]).exits(0);
    assert_eq!(node.fetch("notes:a"), "line\n");
    node.berth(&["volume", "remove", "notes"]).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn an_offered_folder_is_read_only_and_no_other_can_be_named() {
    let node = Node::new();
    fs::create_dir(node.path("shared")).unwrap();
    node.write("shared/a", "offered\n");
    node.configure(format!("[data.folders]\ncorpus = {:?}\ngone = {:?}", node.path("shared"), node.path("gone")));
    let mounting = |name: &str, text: &str| one_op(text, json!({"folders": [{"name": name, "dest": "/data"}]}));
    let log = log_of(&node.run(&mounting("corpus", "cat /data/a; echo b > /data/a")).exits(1).ops()[0]);
    assert!(log.contains("offered\n") && log.contains("Read-only"), "{log}");
    node.run(&mounting("/etc", "true")).exits(2).says("it offers corpus, gone");
    assert_has(error_of(&node.run(&mounting("gone", "true")).exits(1).ops()[0]), "data.folders");
    assert!(!node.path("gone").exists());
}
