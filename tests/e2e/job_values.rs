//! What a job file says is what its container gets, in either format and by every way in.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::support::{IMAGE, Node, log_of};

/// Both JSON and YAML. It is text, since a `Value` would change the numbers.
const DEFINITION: &str = r#"{
  "global": {"env": {"G": 2.50, "GONE": null, "BENEATH": "global"}, "variables": {"lr": 1e-4}},
  "ops": [
    {"type": "container/run", "id": "first", "execution": {"timeout": 6e2},
     "args": {"image": "IMAGE", "cmd": "FIRST; echo '[3.10, 1e6, 12345678901234567890123]'"},
     "results": {"list": "\\[.*\\]", "none": {"regex": ".+", "logType": []}}},
    {"type": "container/run", "id": "second", "args": {
      "image": "IMAGE",
      "env": {"A": 3.10, "B": 1e6, "C": 12345678901234567890123, "NULL": null, "BENEATH": null,
              "LIST": "%%ops.first.results.list%%"},
      "cmd": ["sh", "-c", "echo $A $B $C $G ${NULL-absent} ${GONE-absent} $BENEATH; echo \"$LIST\"; echo $@", "sh",
              0.10, "%%global.variables.lr%%", "%%ops.first.results.list%%"]}}
  ]
}"#;
const PRINTED: &str = "3.10 1e6 12345678901234567890123 2.50 absent absent global
[3.10,1e6,12345678901234567890123]
0.10 1e-4 3.10 1e6 12345678901234567890123
";

fn definition(first_script: &str) -> String {
    DEFINITION.replace("IMAGE", IMAGE).replace("FIRST", first_script)
}

#[track_caller]
fn assert_as_written(state: &Value) {
    let results = json!({"list": ["[3.10, 1e6, 12345678901234567890123]"], "none": []});
    assert_eq!(state["opStates"][0]["results"], results);
    assert_eq!(log_of(&state["opStates"][1]), PRINTED);
}

#[test]
#[ignore = "needs an engine"]
fn numbers_arrive_as_written_and_null_is_absent() {
    let node = Node::new();
    for name in ["job.json", "job.yaml"] {
        let ran = node.berth(&["run", "--json", node.write(name, definition("true"))]).exits(0);
        assert_as_written(&ran.says("`logType` names no output").json());
    }
}

#[test]
#[ignore = "needs an engine"]
fn the_api_the_database_and_a_restart_change_no_number() {
    let node = Node::new().with(SETTINGS);
    let daemon = Daemon::start(&node);
    let submit = |name| node.berth(&["submit", node.write(name, definition(HOLD))]).exits(0).stdout.trim().to_owned();
    let ids = ["job.json", "job.yaml"].map(submit);
    ids.iter().for_each(|id| node.printed(id, "holding"));
    daemon.end(Signal::KILL);
    let _daemon = Daemon::start(&node);
    ids.iter().for_each(|id| assert_as_written(&node.release(id)));
}
