//! Describes the state of a node's jobs when a test fails, since a wait that times out does not say why.

use serde_json::{Value, json};

use super::Node;

/// `cargo xtask test` repeats the lines that begin with this at the end of its output.
const HEADING: &str = "post-mortem:";
const MAX_JOBS: usize = 3;
const MAX_LOG_ENTRIES: usize = 4;
const MAX_WARNINGS: usize = 5;

/// Describes the newest jobs, and the daemon's last warnings. It must not panic, since it is called during a panic.
pub fn of(node: &Node) -> String {
    let jobs = ask(node, &["jobs", "--json"]);
    let ids = items(&jobs).iter().filter_map(|job| job["id"].as_str()).take(MAX_JOBS);
    let states = ids.map(|id| ask(node, &["jobs", id, "--json"]));
    let mut lines = Vec::from_iter(states.map(|state| summary(&state).to_string()));
    let log = std::fs::read_to_string(node.path("daemon.log")).unwrap_or_default();
    let warnings = log.lines().rev().filter(|line| is_warning(line));
    lines.extend(warnings.take(MAX_WARNINGS).map(String::from));
    format!("{HEADING} {}", lines.join(" "))
}

/// Whether a line of the daemon's log is a warning or an error. Tests provoke refusals, so those are left out.
fn is_warning(line: &str) -> bool {
    let entry: Value = serde_json::from_str(line).unwrap_or_default();
    matches!(entry["level"].as_str(), Some("WARN" | "ERROR")) && entry["message"] != "refused"
}

fn ask(node: &Node, args: &[&str]) -> Value {
    let output = node.command(args).output().ok();
    output.and_then(|output| serde_json::from_slice(&output.stdout).ok()).unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn summary(state: &Value) -> Value {
    let of_op = |op: &Value| {
        let entries = items(&op["logs"]);
        let last = &entries[entries.len().saturating_sub(MAX_LOG_ENTRIES)..];
        let log = String::from_iter(last.iter().filter_map(|entry| entry["log"].as_str()));
        json!([op["operationId"], op["status"], op["exitCode"], op["errors"], format!("{log:.200}")])
    };
    json!([
        state["phase"],
        state["outcome"],
        state["errors"],
        Vec::from_iter(items(&state["opStates"]).iter().map(of_op))
    ])
}
