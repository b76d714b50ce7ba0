//! What `berth run` shows on a real terminal, made by `script`.

use serde_json::{Value, json};

use crate::support::registry::Registry;
use crate::support::{Node, Process, Ran, assert_has, engine, eventually, job, script, shell};

fn on_terminal(node: &Node, job: &Value, environment: &[(&str, &str)]) -> String {
    let line = format!(
        "stty cols 100 rows 30; {} run {}",
        env!("CARGO_BIN_EXE_berth"),
        node.write("job.json", job.to_string())
    );
    let mut script = node.program("script");
    Ran::of(script.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").envs(environment.iter().copied()))
        .exits(0)
        .stdout
}

#[test]
#[ignore = "needs an engine and a registry"]
fn a_terminal_gets_live_status_prefixes_and_a_summary_but_no_jobs_escapes() {
    let (node, registry) = (Node::new(), Registry::start(false));
    let (image, _) = registry.publish("shown/app", "terminal");
    let args = json!({"args": {"image": image}, "results": {"all": ".+"}});
    let job = job([shell("evil\u{1B}]0;id\u{7}", "printf 'a\\033]0;title\\007b\\n'; sleep 1", args)]);
    let shown = on_terminal(&node, &job, &[]);
    for wanted in ["pulling 127.0.0.1", "running", "\x1B[2K", "evil | \x1B[0mab\r\n", "succeeded"] {
        assert_has(&shown, wanted);
    }
    assert!(!shown.contains("\x1B]"), "{shown:?}");
    // Podman reports a layer's progress only once it has taken a while.
    assert!(engine::is_podman() || shown.contains("MiB/") || shown.contains("KiB/"), "{shown:?}");
    let plain = on_terminal(&node, &job, &[("NO_COLOR", "1")]);
    assert!(plain.contains("evil | ab\r\n") && !plain.contains('\x1B'), "{plain:?}");
}

#[test]
#[ignore = "needs an engine"]
fn closing_the_terminal_stops_the_job_in_good_order() {
    let node = Node::new();
    let file =
        node.write("job.json", script("trap 'sleep 1; echo bye; exit 3' TERM; echo up; sleep 120 & wait").to_string());
    // Under `nohup` the tests ignore a hang-up, and so would Berth.
    let line = format!("exec env --default-signal=HUP {} run {file}", env!("CARGO_BIN_EXE_berth"));
    let mut terminal = Process::spawn(node.program("script").args(["-qc", &line, "/dev/null"]).env("TERM", "xterm"));
    let id = node.job_that_printed("up");
    terminal.signal(rustix::process::Signal::KILL);
    let flow = eventually("the end", || {
        Some(node.berth(&["jobs", &id, "--json"]).json()).filter(|flow| !flow["outcome"].is_null())
    });
    assert_eq!((&flow["outcome"], &flow["opStates"][0]["exitCode"]), (&json!("stopped"), &json!(3)));
    eventually("the cleanup", || engine::remains_of(&id).is_empty().then_some(()));
}
