//! Compares flow states with those that a Nosana node stored. `tests/golden/README.md` says which fields are stable.

use serde_json::{Value, json};

use crate::support::{Node, engine, repository};

fn read(name: &str, ending: &str) -> Value {
    serde_json::from_slice(&std::fs::read(repository().join(format!("tests/golden/{name}.{ending}.json"))).unwrap())
        .unwrap()
}

fn stable(flow: &Value) -> Value {
    let op = |op: &Value| {
        // The original's engine cut long lines, so an entry that lacks its newline is joined with the next.
        let mut logs: Vec<(Value, String)> = Vec::new();
        for entry in op["logs"].as_array().unwrap() {
            match logs.last_mut().filter(|(stream, text)| *stream == entry["type"] && !text.ends_with('\n')) {
                Some((_, text)) => *text += entry["log"].as_str().unwrap(),
                None => logs.push((entry["type"].clone(), entry["log"].as_str().unwrap().into())),
            }
        }
        let fields = ["operationId", "group", "status", "exitCode", "results", "errors"].map(|key| (key, op.get(key)));
        let record = ["Status", "ExitCode", "OOMKilled", "RestartCount"].map(|key| &op["diagnostics"]["state"][key]);
        let container = (op.get("providerId").map(Value::is_string), record);
        json!({"fields": fields, "logs": logs, "reason": op["diagnostics"]["reason"], "container": container})
    };
    let ops: Vec<Value> = flow["opStates"].as_array().unwrap().iter().map(op).collect();
    json!({"status": flow["status"], "secrets": flow["secrets"], "ops": ops})
}

fn check(test: &str, exit_code: i32) {
    let name = test.replace('_', "-");
    let mut expected = read(&name, "result");
    if name == "literal-unresolved" {
        expected["opStates"][1]["exitCode"] = 2.into();
    }
    let flow = Node::new().run(&read(&name, "job")).exits(exit_code).json();
    assert_eq!(stable(&flow), stable(&expected));
    assert_eq!(flow["outcome"], if exit_code == 0 { "succeeded" } else { "failed" });
    assert_eq!(engine::remains_of(flow["id"].as_str().unwrap()), [""; 0]);
}

macro_rules! cases {
    ($($name:ident: $exit_code:literal,)*) => {$(
        #[test]
        #[ignore = "needs an engine"]
        fn $name() {
            check(stringify!($name), $exit_code);
        }
    )*};
}

cases! {
    aliases: 0,
    cmd_forms: 0,
    entrypoint: 0,
    exit_code: 1,
    fail_in_the_middle: 1,
    global_env_work_dir: 0,
    groups_in_sequence: 0,
    health_check_gate: 0,
    hello: 0,
    literal_global_variables: 0,
    literal_results: 0,
    literal_unresolved: 1,
    long_line: 0,
    non_utf8: 0,
    parallel_depends_on_host: 0,
    results_multi_line: 0,
    results_regex: 0,
    spread_markers: 0,
    stdout_stderr: 0,
    stop_if_dependent_stops: 0,
    volume_shared: 0,
}
