//! What an operation learns of its containers and volumes, what it is refused, and what it is told after a crash.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::plugins::component;
use crate::support::{Node, assert_has, engine, job, log_of, shell};

fn node(more: &str) -> Node {
    Node::new().with(format!("{SETTINGS}{more}\n[plugins.unruly]\nsource = {:?}", component("unruly")))
}

/// Steps for the plugin, each with a part of the line that it must print.
struct Steps(Vec<(Value, &'static str)>);

impl Steps {
    fn op(&self) -> Value {
        let steps = Vec::from_iter(self.0.iter().map(|(step, _)| step));
        json!({"type": "test/unruly", "id": "steps", "args": {"do": "steps", "steps": steps}})
    }

    #[track_caller]
    fn check(&self, op: &Value) {
        let printed = op["logs"].as_array().unwrap().iter().filter(|entry| entry["type"] == "stderr");
        let printed = Vec::from_iter(printed.map(|entry| entry["log"].as_str().unwrap()));
        assert_eq!(printed.len(), self.0.len(), "{op}");
        for ((step, wanted), line) in self.0.iter().zip(printed) {
            assert!(line.contains(wanted), "{step} gave {line:?}, not {wanted:?}");
        }
    }
}

fn start(name: &str, script: &str) -> (Value, &'static str) {
    (json!({"call": "start", "name": name, "script": script}), "started")
}

fn call(name: &str, wanted: &'static str) -> (Value, &'static str) {
    (json!({"call": name}), wanted)
}

fn read(path: &str, wanted: &'static str) -> (Value, &'static str) {
    (json!({"call": "read", "path": path}), wanted)
}

fn write(path: &str, wanted: &'static str) -> (Value, &'static str) {
    (json!({"call": "write", "path": path, "text": "mine"}), wanted)
}

fn result(name: &str, json: &str, wanted: &'static str) -> (Value, &'static str) {
    (json!({"call": "result", "name": name, "json": json}), wanted)
}

#[test]
#[ignore = "needs an engine"]
fn an_operation_reads_output_and_files_and_sets_a_result() {
    let steps = Steps(vec![
        read("a/b/in", "None"),
        write("a/b/in", "written"),
        start("copy", "cat /v/a/b/in > /v/a/out; printf 'one\\r\\n\\nhunter2\\nlast'"),
        call("wait", "exit 0"),
        call("lines", r#"["one", "", "***", "last"]"#),
        call("lines", "[]"),
        read("a/out", "Some(\"mine\")"),
        (json!({"call": "write", "path": "a/out", "text": "x", "times": 1 << 20}), "written"),
        read("a/out", "1048576 bytes"),
        start("chmod", "chmod 750 /v/a/out"),
        call("wait", "exit 0"),
        write("a/out", "written"),
        start("stat", "stat -c %a /v/a/out"),
        call("wait", "exit 0"),
        call("lines", "777"),
        start("slow", "exec sleep 600"),
        (json!({"call": "wait-for", "ms": 50}), "None"),
        call("stop", "stopping"),
        (json!({"call": "wait-for", "ms": u64::MAX}), "Some(0)"),
        result("own", r#"{"first": true}"#, "set"),
        result("own", r#"{"n": [1, {"k": "v"}], "hunter2": "hunter2"}"#, "set"),
    ]);
    let mut op = steps.op();
    op["args"]["env"] = json!({"KEY": "%%secrets.KEY%%"});
    op["results"] = json!({"word": {"regex": "^la\\w+", "logType": ["stdout"]}});
    let reader = shell("reader", "echo %%ops.steps.results.own.n.0%% %%ops.steps.results.own.n.1.k%%", json!({}));
    let node = node("");
    node.berth_with_input(&["secret", "set", "KEY"], "hunter2").exits(0);

    let ran = node.start(&job([op, reader]), &["--secret", "KEY"]).finish().exits(0);
    let ops = ran.ops();
    steps.check(&ops[0]);
    assert_eq!(ops[0]["results"], json!({"own": {"n": [1, {"k": "v"}], "***": "***"}, "word": ["last"]}));
    assert_eq!(log_of(&ops[1]), "1 v\n");
    let flow = ran.json();
    let plugins = Vec::from_iter(flow["plugins"].as_array().unwrap().iter().map(|it| [&it["name"], &it["version"]]));
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(json!(plugins), json!([["container", version], ["unruly", version]]));
    assert_eq!(engine::remains_of(flow["id"].as_str().unwrap()), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn the_calls_reach_no_other_jobs_volume_even_through_a_link() {
    let node = node("");
    let volumes = json!({"args": {"volumes": [{"name": "own", "dest": "/v"}]}});
    let holding = format!("echo private > /v/file; {HOLD}; cat /v/*");
    let neighbour = node.start(&job([shell("main", &holding, volumes)]), &[]);
    let other = node.job_that_printed("holding");
    let theirs = format!("{other}-own");
    let on_machine = engine::docker(&["volume", "inspect", "--format", "{{.Mountpoint}}", &theirs]);
    let links = format!(
        "cd /v; mkdir dir; echo own > dir/file; mkfifo pipe; ln -s dir inner; ln -s dir/file short
         ln -s {0} theirs; ln -s {0}/file direct
         ln -s /etc/hosts hosts; ln -s nowhere dangling; ln -s ../../{theirs}/_data up; head -c 1048577 /dev/zero > big",
        on_machine.trim()
    );
    let mut steps = vec![start("links", &links), call("wait", "exit 0"), read("file", "None")];
    // Podman looks for a link's target within the volume, and finds nothing.
    let [unread, unwritten] = if engine::is_podman() { ["None", ""] } else { ["is a link that"; 2] };
    for path in ["theirs/file", "up/file", "direct", "hosts", "dangling"] {
        steps.extend([read(path, unread), write(path, unwritten)]);
    }
    steps.extend([
        (json!({"call": "read", "volume": theirs, "path": "file"}), "which its `check` did not declare"),
        (json!({"call": "write", "volume": theirs, "path": "file"}), "which its `check` did not declare"),
        read(&format!("../{theirs}/file"), "has an empty, `.` or `..` part"),
        write("/etc/hosts", "is absolute"),
        read("pipe", "is not a regular file"),
        write("dir", "is not a regular file"),
        write("big/file", "is not a folder"),
        read("big", "is larger than"),
        (json!({"call": "write", "path": "new", "text": "x", "times": (1 << 20) + 1}), "may not write over 1 MiB"),
        read("short", "Some(\"own\\n\")"),
        write("inner/file", "written"),
        read("dir/file", "Some(\"mine\")"),
        result("other", "{}", "which its `check` did not declare"),
        result("own", "[]", "not a JSON object"),
        result("own", &json!({"text": "x".repeat(64 << 10)}).to_string(), "more than 64 KiB"),
        result("own", &format!("{}1{}", "{\"a\":".repeat(33), "}".repeat(33)), "32 levels"),
    ]);
    let steps = Steps(steps);

    steps.check(&node.run(&job([steps.op()])).exits(0).ops()[0]);
    engine::docker(&["exec", "--detach", &format!("{other}-0"), "touch", "/tmp/go"]);
    assert_eq!(log_of(&neighbour.finish().exits(0).ops()[0]), "holding\nreleased\nprivate\n");
}

#[test]
#[ignore = "needs an engine"]
fn output_that_the_logs_cap_has_dropped_is_an_error() {
    let steps = Steps(vec![
        start("loud", "echo first; head -c 9000 /dev/zero"),
        call("wait", "exit 0"),
        call("lines", ""),
        (json!({"call": "lines", "as": "own"}), ""),
    ]);
    let ops = node("logs.cap = \"4KiB\"").run(&job([steps.op()])).exits(0).ops();
    assert_has(ops[0]["results"]["own"]["outcome"].as_str().unwrap(), "log-cap");
}

#[test]
#[ignore = "needs an engine"]
fn after_a_crash_the_calls_get_the_answers_that_they_had() {
    let steps = Steps(vec![
        read("file", "None"),
        write("file", "written"),
        start("slow", "until [ -e /v/go ]; do sleep 0.1; done; echo late; echo changed > /v/file"),
        (json!({"call": "wait-for", "ms": 10}), "None"),
        (json!({"call": "wait-for", "ms": 10}), "None"),
        call("lines", "[]"),
        read("file", "Some(\"mine\")"),
        write("go", "written"),
        (json!({"call": "wait-for", "ms": 600_000}), "Some(0)"),
        call("lines", "[\"late\"]"),
        start("hold", HOLD),
        call("wait", "exit 0"),
        read("file", "Some(\"changed\\n\")"),
    ]);
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.submit(&job([steps.op()]), &[]);
    node.printed(&id, "holding");
    daemon.end(Signal::KILL);

    let _daemon = Daemon::start(&node);
    engine::docker(&["exec", "--detach", &format!("{id}-0-1"), "touch", "/tmp/go"]);
    steps.check(&node.ended(&id)["opStates"][0]);
}
