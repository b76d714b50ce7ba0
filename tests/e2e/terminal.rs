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
    let node = Node::new();
    let registry = Registry::start(false);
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

#[test]
#[ignore = "needs an engine"]
fn a_progress_bar_shows_while_it_runs_in_berth_run_and_in_a_follower() {
    let node = Node::new();
    let bar = "printf '\\r10%%\\r50%%' >&2; until [ -e /tmp/go ]; do sleep 0.1; done; printf '\\r100%%\\n' >&2";
    let show = |args: &str, screen: &'static str| {
        let line = format!("stty cols 100 rows 30; {} {args}", env!("CARGO_BIN_EXE_berth"));
        let mut script = node.program("script");
        let process = Process::spawn(script.args(["-qfec", &line, screen]).env("TERM", "xterm"));
        let shown = || std::fs::read_to_string(node.path(screen)).unwrap_or_default();
        eventually("the bar", || shown().contains("main | \x1B[0m50%").then_some(()));
        process
    };
    let running = show(&format!("run {}", node.write("job.json", script(bar).to_string())), "run.txt");
    let id = node.berth(&["jobs", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    let following = show(&format!("logs -f {id}"), "logs.txt");
    engine::try_docker(&["exec", "--detach", &format!("{id}-0"), "touch", "/tmp/go"]);
    for process in [running, following] {
        let shown = process.finish().exits(0).prints("main | \x1B[0m100%\r\n").stdout;
        assert!(!shown.contains("50%\r\n"), "{shown:?}");
    }
}
