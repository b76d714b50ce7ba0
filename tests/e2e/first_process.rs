//! A container's first process: the init before it, and what is said when it cannot run.

use std::sync::Once;

use serde_json::{Value, json};

use crate::daemon::{Daemon, SETTINGS};
use crate::gpus::with_gpus;
use crate::support::engine::{docker, is_podman, make_image, make_image_with, remains_of, sh};
use crate::support::{IMAGE, Node, assert_has, error_of, eventually, job, log_of, script, shell};

fn running(id: &str, args: Value) -> Value {
    shell(id, "", json!({"args": args}))
}

/// A job whose script is its container's first process, as a command that is an init is.
pub fn as_own_init(script: &str) -> Value {
    static IMAGE_MADE: Once = Once::new();
    IMAGE_MADE.call_once(|| {
        make_image("local/script-as-init:1", |root| {
            sh(&format!("cd {}; printf '#!/bin/sh\\neval \"$1\"' > init; chmod 755 init", root.display()));
        });
    });
    job([running("main", json!({"image": "local/script-as-init:1", "cmd": ["/init", script]}))])
}

#[test]
#[ignore = "needs an engine"]
fn orphans_are_reaped_and_a_stop_reaches_a_process_with_no_handler() {
    let node = Node::new().with(SETTINGS.replace("stop-grace = 0", "stop-grace = \"1h\""));
    // An orphan that nothing reaps keeps its folder in /proc for ever.
    let orphan =
        "pid=$(sh -c 'sleep 0.2 > /dev/null & echo $!'); while [ -e /proc/$pid ]; do sleep 0.1; done; echo reaped";
    let definition = script(&format!("({orphan}) & exec sleep 600"));
    let mut process = node.start(&definition, &[]);
    node.job_that_printed("reaped");
    process.signal(rustix::process::Signal::TERM);
    assert_eq!(process.finish().exits(130).ops()[0]["exitCode"], 143);

    let _daemon = Daemon::start(&node);
    let id = node.submit(&definition, &[]);
    node.printed(&id, "reaped");
    node.berth(&["stop", &id]).exits(0);
    assert_eq!(node.ended(&id)["opStates"][0]["exitCode"], 143);
}

#[test]
#[ignore = "needs an engine"]
fn an_image_that_brings_an_init_keeps_it_as_the_first_process() {
    make_image_with("local/own-init:1", &["ENTRYPOINT [\"/init\"]"], |root| {
        sh(&format!("cd {}; printf '#!/bin/sh\\necho $$\\n' > init; chmod 755 init", root.display()));
    });
    let definition =
        job([running("own", json!({"image": "local/own-init:1", "cmd": []})), shell("plain", "echo $$", json!({}))]);
    let are_first = |state: Value| [0, 1].map(|op| log_of(&state["opStates"][op]) == "1\n");
    let node = Node::new().with(SETTINGS);
    assert_eq!(are_first(node.run(&definition).exits(0).json()), [true, false]);
    let _daemon = Daemon::start(&node);
    assert_eq!(are_first(node.ended(&node.submit(&definition, &[]))), [true, false]);
    node.configure("containers.init = false");
    assert_eq!(are_first(node.run(&definition).exits(0).json()), [true, true]);
}

#[test]
#[ignore = "needs an engine"]
fn a_program_that_cannot_run_has_the_engines_exit_code_and_its_cure() {
    make_image("local/not-executable:1", |root| {
        sh(&format!("cd {}; echo words > text; echo '#!/bin/bash' > script; chmod 755 script", root.display()));
    });
    let definition = job([
        running("missing", json!({"cmd": ["no-such-program"]})),
        running("text", json!({"image": "local/not-executable:1", "cmd": ["/text"]})),
        running("script", json!({"image": "local/not-executable:1", "cmd": ["/script"]})),
        running("folder", json!({"cmd": ["/tmp"]})),
    ]);
    let node = Node::new().with(SETTINGS);
    let _daemon = Daemon::start(&node);
    for state in [node.run(&definition).exits(1).json(), node.ended(&node.submit(&definition, &[]))] {
        let ops = state["opStates"].as_array().unwrap();
        assert_eq!(
            Value::from_iter(ops.iter().map(|op| op["exitCode"].clone())),
            json!([127, 126, 127, 126]),
            "{state:#}"
        );
        assert_has(error_of(&ops[0]), "no-such-program");
        assert_has(error_of(&ops[0]), "help: the image has no such program");
        assert_has(error_of(&ops[1]), "make it executable");
        assert_has(error_of(&ops[2]), "`#!` line");
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_daemons_op_gets_its_words_its_variables_and_no_input_with_a_shell_in_the_image_or_without() {
    make_image("local/no-shell:1", |root| std::fs::remove_file(root.join("bin/sh")).unwrap());
    let node = Node::new().with(SETTINGS);
    let _daemon = Daemon::start(&node);
    let definition = job([
        running("words", json!({"cmd": ["printf", "[%s]", "$HOME", "two words", ""]})),
        running(
            "dotted",
            json!({"cmd": ["awk", "BEGIN { print ENVIRON[\"node.name\"] }"], "env": {"node.name": "kept"}}),
        ),
        running("all", json!({"cmd": "sleep 600 & kill -9 -1; wait 2> /dev/null; echo left"})),
        running("input", json!({"cmd": ["wc", "-c"]})),
        running("no-shell", json!({"image": "local/no-shell:1", "cmd": ["echo", "ran"]})),
    ]);
    let state = node.ended(&node.submit(&definition, &[]));
    let logs = [0, 1, 2, 3, 4].map(|op| log_of(&state["opStates"][op]));
    assert_eq!(logs, ["[$HOME][two words][]", "kept\n", "left\n", "0\n", "ran\n"], "{state:#}");
}

#[test]
#[ignore = "needs an engine"]
fn a_daemons_op_runs_as_any_user_on_a_read_only_root_and_leaves_nothing() {
    make_image_with("local/plain-user:1", &["USER 1234"], |_| ());
    let node = Node::new().with(format!("{SETTINGS}containers.read-only-root = true"));
    let _daemon = Daemon::start(&node);
    let id = node.submit(&job([shell("main", "id -u", json!({"args": {"image": "local/plain-user:1"}}))]), &[]);
    assert_eq!(log_of(&node.ended(&id)["opStates"][0]), "1234\n");
    eventually("the job's volumes to go", || remains_of(&id).is_empty().then_some(()));
}

#[test]
#[ignore = "needs Docker"]
fn on_docker_a_program_that_comes_with_the_gpus_starts_behind_the_gate() {
    let node = with_gpus(Node::new(), &[], "");
    node.configure(format!("serve.ssh = 0\n{}", node.config_text()));
    let _daemon = Daemon::start(&node);
    let ended = |program: &str| {
        let definition = job([running("main", json!({"cmd": [program], "gpu": true}))]);
        let id = node.try_submit(&definition, &[]).exits(0).stdout;
        node.ended(id.trim())["opStates"][0].clone()
    };
    assert_eq!(log_of(&ended("nvidia-smi")), "GPU-a\nGPU-b\n");
    let missing = ended("nvidia-smile");
    assert_eq!(missing["exitCode"], 127);
    assert_has(error_of(&missing), "berth-gate: nvidia-smile: no such program\nhelp: the image has no such program");
}

#[test]
#[ignore = "needs an engine"]
fn a_daemons_op_that_is_stopped_from_outside_has_not_succeeded_though_it_exits_with_0() {
    if is_podman() {
        make_image_with("local/stop-signal:1", &["STOPSIGNAL SIGUSR1"], |_| ());
    } else {
        // Docker 20.10 cannot import an image with a stop signal.
        let template = docker(&["create", "--stop-signal=SIGUSR1", IMAGE, "true"]);
        docker(&["commit", &template, "local/stop-signal:1"]);
        docker(&["rm", &template]);
    }
    let node = Node::new().with(format!("{SETTINGS}serve.slots = 4\ncontainers.read-only-root = true"));
    let daemon = Daemon::start(&node);
    let graceful = "trap 'exit 0' TERM USR1; trap 'echo reloaded' HUP; echo holding; while :; do sleep 0.1; done";
    let ids = [IMAGE, "local/stop-signal:1", IMAGE, IMAGE]
        .map(|image| node.submit(&job([shell("main", graceful, json!({"args": {"image": image}}))]), &[]));
    ids.iter().for_each(|id| node.printed(id, "holding"));
    let [watched, own_signal, unwatched, finished] = ids;
    let stop = |job: &str| docker(&["stop", "--time=60", &format!("{job}-0")]);
    for job in [&watched, &own_signal] {
        stop(job);
        node.ended(job);
    }
    // Neither a request to reload nor a signal from within the container is a stop from outside.
    docker(&["kill", "--signal=HUP", &format!("{finished}-0")]);
    node.printed(&finished, "reloaded");
    node.berth(&["exec", &finished, "kill", "1"]);
    assert_eq!(node.ended(&finished)["outcome"], "succeeded");
    daemon.end(rustix::process::Signal::TERM);
    stop(&unwatched);

    let _daemon = Daemon::start(&node);
    for job in [watched, own_signal, unwatched] {
        let state = node.ended(&job);
        assert_eq!(state["outcome"], "failed");
        assert_has(error_of(&state["opStates"][0]), "something other than Berth stopped the container");
    }
}
