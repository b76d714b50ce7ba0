//! The delivery of outputs to a real MinIO: its retries, its phase, and what ends it.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{first_output, id_of, node, one_op};
use crate::daemon::Daemon;
use crate::support::minio::{KEY, Minio, SECRET, signed};
use crate::support::{Node, Process, assert_has, eventually, files_holding, job, log_of, script, shell};

fn publishing_node(minio: &Minio, more: &str) -> Node {
    node(&format!("plugins.s3.settings.endpoint = {:?}\n{more}", minio.origin))
}

fn publishes(text: &str, url: &str) -> Value {
    one_op(text, json!({"outputs": [{"path": "/out", "to": signed(url, SECRET)}]}))
}

/// Submits a job as the operator, and waits until a try to deliver its output has failed.
fn submit_undeliverable(node: &Node, url: &str) -> String {
    let id = node.try_submit(&publishes("mkdir /out; echo made > /out/a", url), &[]).exits(0).stdout.trim().to_owned();
    let is_stuck = |state: &Value| state["phase"] == "delivering" && first_output(state)["error"].is_string();
    eventually("a failed try", || is_stuck(&node.state(&id)).then_some(()));
    id
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn a_later_op_reads_what_an_earlier_one_has_published_with_a_secret() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    let node = publishing_node(&minio, "");
    node.berth_with_input(&["secret", "set", "KEY"], SECRET).exits(0);
    let mut place = signed("s3://results/run", "%%secrets.KEY%%");
    let outputs = json!([{"path": "/out", "to": place}, {"path": "/tmp/lone", "to": place}]);
    place["target"] = "/in".into();
    place["optional"] = true.into();
    let first = "mkdir -p /out/deep; echo one > /out/deep/a; echo two > /tmp/lone";
    let ops = [
        shell("make", first, json!({"args": {"outputs": outputs}})),
        shell("read", "cat /in/deep/a /in/lone", json!({"args": {"resources": [place]}})),
    ];
    let ran = node.start(&job(ops), &["--secret", "KEY"]).finish().exits(0).says("published to s3://results/run");
    assert_eq!(log_of(&ran.ops()[1]), "one\ntwo\n");
    assert_eq!(first_output(&ran.json())["status"], "published");
    assert!(!ran.stdout.contains(SECRET) && files_holding(&node.home(), SECRET).is_empty());

    // The node's copy is a spare one.
    let source = format!("{}:/tmp/lone", id_of(&ran.json()));
    assert_eq!(node.fetch(&source), "two\n");
    node.berth(&["output", "list"]).prints("no output is kept");
    node.berth(&["prune"]).exits(0).prints("an output of job");
    node.berth(&["cp", &source, "."]).exits(2).says("(published)");
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn a_job_succeeds_only_once_delivered_and_holds_no_slot_meanwhile() {
    let minio = Minio::start();
    let node = publishing_node(&minio, "serve.slots = 1");
    let daemon = Daemon::start(&node);
    let id = submit_undeliverable(&node, "s3://late/run");
    node.berth(&["jobs"]).lists(&id, "delivering");
    node.berth(&["jobs", &id]).prints("the last try failed");
    Process::spawn(&mut node.command(&["wait", &id])).wait_to_hear("the output /out is kept, and is tried again");
    assert_eq!(node.ended(&node.submit(&script("true"), &[]))["outcome"], "succeeded");
    assert_eq!(node.fetch(&format!("{id}:/out/a")), "made\n");
    daemon.end(Signal::KILL);
    assert_eq!(node.state(&id)["outcome"], Value::Null);

    minio.s5cmd(&["mb", "s3://late"]).exits(0);
    let _daemon = Daemon::start(&node);
    let state = node.ended(&id);
    assert_eq!([&state["outcome"], &first_output(&state)["status"]], ["succeeded", "published"]);
    assert_eq!(first_output(&state).get("error"), None);
    assert_eq!(minio.s5cmd(&["cat", "s3://late/run/a"]).exits(0).stdout, "made\n");
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn a_delivery_that_is_given_up_fails_the_job_and_keeps_the_files() {
    let minio = Minio::start();
    let node = publishing_node(&minio, "");
    let is_given_up = |id: &str, cause: &str| {
        let state = node.ended(id);
        assert_eq!([&state["outcome"], &first_output(&state)["status"]], ["failed", "failed"]);
        assert_has(state["errors"][0].as_str().unwrap(), cause);
        assert_eq!(node.fetch(&format!("{id}:/out/a")), "made\n");
    };
    let at_terminal =
        node.run(&publishes("mkdir /out; echo made > /out/a", "s3://absent/run")).exits(1).says("berth cp");
    is_given_up(id_of(&at_terminal.json()), "bucket");
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    let clashing = ["/a", "/b"].map(|path| json!({"path": path, "to": signed("s3://results/run", SECRET)}));
    let clashing = one_op("mkdir /a /b; echo a > /a/f; echo b > /b/f", json!({"outputs": clashing}));
    node.run(&clashing).exits(1).says("it has `f`, and so has the output /a");
    assert_eq!(minio.s5cmd(&["cat", "s3://results/run/f"]).stdout, "a\n");

    let daemon = Daemon::start(&node);
    let [stopped, killed, drained] = [(); 3].map(|()| submit_undeliverable(&node, "s3://absent/run"));
    node.berth(&["stop", &stopped]).exits(0);
    is_given_up(&stopped, "bucket");
    node.berth(&["stop", "--kill", &killed]).exits(0);
    is_given_up(&killed, "killed before it was delivered");
    node.berth(&["drain", "--deadline", "1"]).exits(0);
    is_given_up(&drained, "bucket");
    drop(daemon);
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn every_sends_only_whole_files_and_a_kill_replaces_none_with_a_part() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    let node = publishing_node(&minio, "");
    let _daemon = Daemon::start(&node);
    let text = "mkdir /out; echo whole > /out/model; until [ -e /tmp/go ]; do sleep 0.1; done
        exec 3> /out/model; printf 'a longer half' >&3; echo later > /out/note; sleep 99";
    let output = json!({"path": "/out", "to": signed("s3://results/run", SECRET), "every": "1s"});
    let id = node.submit(&one_op(text, json!({"outputs": [output]})), &[]);
    let object =
        |name: &str| Some(minio.s5cmd(&["cat", &format!("s3://results/run/{name}")])).filter(|it| it.code == 0);
    assert_eq!(eventually("the first round", || object("model")).stdout, "whole\n");
    node.berth(&["exec", &id, "touch", "/tmp/go"]).exits(0);
    eventually("a later round", || object("note"));
    assert_eq!(object("model").unwrap().stdout, "whole\n");

    node.berth(&["stop", "--kill", &id]).exits(0);
    assert_eq!(["model", "model.partial"].map(|name| object(name).unwrap().stdout), ["whole\n", "a longer half"]);
    assert_has(&node.state(&id)["opStates"][0]["warnings"].to_string(), "it ended as it wrote `model`");
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn a_part_replaces_nothing_when_its_writer_fails_or_its_shell_exits_in_good_order() {
    let minio = Minio::start();
    minio.bucket("results", &[], [("run/model".into(), b"the whole of it".to_vec())]);
    let node = publishing_node(&minio, "");
    let objects =
        || ["model", "model.partial"].map(|name| minio.s5cmd(&["cat", &format!("s3://results/run/{name}")]).stdout);
    node.run(&publishes("mkdir /out; printf half > /out/model; exit 1", "s3://results/run")).exits(1);
    assert_eq!(objects(), ["the whole of it", "half"]);

    let text = "mkdir /out; trap 'exit 0' TERM; (printf 'the start of a longer one'; echo ready >&2; sleep 99) > /out/model & wait";
    let _daemon = Daemon::start(&node);
    let id = node.submit(&publishes(text, "s3://results/run"), &[]);
    eventually("the writer", || node.berth(&["logs", &id]).stderr.contains("ready").then_some(()));
    node.berth(&["stop", &id]).exits(0);
    assert_eq!(objects(), ["the whole of it", "the start of a longer one"]);
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn a_short_form_is_signed_only_with_keys_that_the_operator_has_granted() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://results"]).exits(0);
    let job =
        one_op("mkdir /out; echo made > /out/a", json!({"outputs": [{"path": "/out", "to": "s3://results/run"}]}));
    let run_on = |more: &str| {
        let node = publishing_node(&minio, more);
        node.berth_with_input(&["secret", "set", "AWS_ACCESS_KEY_ID"], KEY).exits(0);
        node.berth_with_input(&["secret", "set", "AWS_SECRET_ACCESS_KEY"], SECRET).exits(0);
        node.run(&job)
    };
    run_on("").exits(1).says("AWS_ACCESS_KEY_ID");
    let granted = run_on(r#"plugins.s3.grants.secrets = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]"#);
    granted.exits(0).says("published to s3://results/run");
    assert_eq!(minio.s5cmd(&["cat", "s3://results/run/a"]).exits(0).stdout, "made\n");
}

#[test]
#[ignore = "needs an engine"]
fn a_stop_during_the_delivery_outlasts_the_daemon() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let node = node(&format!("plugins.s3.settings.endpoint = \"http://{}\"", silent.local_addr().unwrap()));
    let daemon = Daemon::start(&node);
    let job = publishes("mkdir /out; echo made > /out/a", "s3://silent/run");
    let id = node.try_submit(&job, &[]).exits(0).stdout.trim().to_owned();
    eventually("its delivery", || (node.state(&id)["phase"] == "delivering").then_some(()));
    daemon.call("POST", &format!("/jobs/{id}/stop"), &daemon.operator(), None).exits(200);
    daemon.end(Signal::KILL);
    drop(silent);
    let _daemon = Daemon::start(&node);
    assert_eq!(node.ended(&id)["outcome"], "failed");
    assert_eq!(node.fetch(&format!("{id}:/out/a")), "made\n");
}
