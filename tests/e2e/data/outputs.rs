//! Outputs that stay on the node.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use super::{first_output, id_of, node, one_op};
use crate::daemon::Daemon;
use crate::support::engine::{remains_of, sh, until_exited};
use crate::support::{Node, assert_has, eventually, job, script, shell};

/// It saves its work when it is asked to stop.
const SAVES: &str = "mkdir /out; trap 'echo saved > /out/last; exit 0' TERM; echo ready; while :; do sleep 0.1; done";

#[test]
#[ignore = "needs an engine"]
fn an_output_is_listed_with_its_size_and_digest_and_can_be_fetched() {
    let node = node("");
    let text = "mkdir -p /out/deep; printf one > /out/a; printf three > /out/deep/b; printf x > note; exit 3";
    let args = json!({"work_dir": "/work", "outputs": [{"path": "/out"}, {"path": "/absent"}], "output": "note"});
    let state = node.run(&one_op(text, args)).exits(1).says("output /out: 2 files, 8 B, kept on the node").json();
    let id = id_of(&state);
    node.berth(&["cp", &format!("{id}:/out"), "."]).exits(0).prints("copied 2 files");
    assert_eq!([node.read("out/a"), node.read("out/deep/b")], ["one", "three"]);
    let digest = sh(&format!("cd {}; sha256sum a deep/b | sha256sum", node.path("out").display()));
    let outputs = &state["opStates"][0]["outputs"];
    let wanted = json!({
        "path": "/out", "status": "kept", "place": "node", "files": 2, "size": 8, "digest": format!("sha256:{}", &digest[..64]),
    });
    assert_eq!(outputs[0], wanted);
    assert_eq!([&outputs[1]["status"], &outputs[2]["status"]], ["missing", "kept"]);
    assert_has(&state["opStates"][0]["warnings"].to_string(), "nothing was at /absent");
    assert_eq!([format!("{id}:note"), format!("{id}:/work/note")].map(|source| node.fetch(&source)), ["x", "x"]);
    assert_eq!(node.fetch(&format!("{id}:/out/deep/b")), "three");
    node.berth(&["cp", &format!("{id}:"), "."]).exits(2).says("several outputs");
    node.berth(&["cp", &format!("{id}:/out/../etc"), "."]).exits(2).says("its outputs are /out (kept)");
    assert_eq!(remains_of(id), [""; 0]);

    node.berth(&["prune"]).exits(0);
    node.berth(&["output", "list"]).exits(0).lists(id, "/out");
    node.berth(&["output", "remove", id]).exits(0).prints("freed 9 B");
    assert_eq!(first_output(&node.state(id))["status"], "removed");
    node.berth(&["cp", &format!("{id}:/out"), "again"]).exits(2).says("/out (removed)");
}

#[test]
#[ignore = "needs an engine"]
fn outputs_are_collected_after_a_stop_a_timeout_and_a_kill() {
    let node = node("");
    let saves = one_op(SAVES, json!({"outputs": [{"path": "/out"}]}));
    let mut stopped = node.start(&saves, &[]);
    let id = node.job_that_printed("ready");
    stopped.signal(Signal::INT);
    assert_eq!(stopped.finish().json()["outcome"], "stopped");
    assert_eq!(node.fetch(&format!("{id}:/out/last")), "saved\n");

    let _daemon = Daemon::start(&node);
    let early = one_op("echo early > /tmp/first; echo ready; sleep 99", json!({"outputs": [{"path": "/tmp/first"}]}));
    let killed = node.submit(&early, &[]);
    node.printed(&killed, "ready");
    node.berth(&["stop", "--kill", &killed]).exits(0);
    let expired = node.submit(&early, &["--timeout", "8"]);
    assert_eq!(node.ended(&expired)["outcome"], "expired");
    assert_eq!([killed, expired].map(|id| node.fetch(&format!("{id}:"))), ["early\n"; 2]);
}

#[test]
#[ignore = "needs an engine"]
fn outputs_outlast_the_death_of_the_process_that_ran_the_job() {
    let node = node("");
    let mut run = node.start(&one_op(SAVES, json!({"outputs": [{"path": "/out"}]})), &[]);
    let id = node.job_that_printed("ready");
    run.signal(Signal::KILL);
    run.finish();
    node.run(&script("true")).exits(0).says("whose process died");
    assert_eq!(node.fetch(&format!("{id}:/out/last")), "saved\n");
    assert_eq!(remains_of(&id), [""; 0]);

    let daemon = Daemon::start(&node);
    let waits = "echo ready; until [ -e /tmp/go ]; do sleep 0.1; done; echo late > /tmp/made";
    let id = node.submit(&one_op(waits, json!({"outputs": [{"path": "/tmp/made"}]})), &[]);
    node.printed(&id, "ready");
    daemon.end(Signal::KILL);
    node.berth(&["exec", &id, "touch", "/tmp/go"]);
    until_exited(&format!("{id}-0"));
    let _daemon = Daemon::start(&node);
    assert_eq!(node.ended(&id)["outcome"], "succeeded");
    assert_eq!(node.fetch(&format!("{id}:")), "late\n");
}

#[test]
#[ignore = "needs an engine"]
fn nothing_in_an_output_leads_the_host_elsewhere() {
    let node = node("");
    let secret = node.path(node.write("secret", "the host's"));
    let text = format!(
        "mkdir /out; cd /out; ln -s {} absolute; ln -s ../../../../../secret climbing; mkfifo pipe; echo a > plain
         ln -s plain inner; ln plain hard; echo b > $(printf 'odd\\377'); echo c > '-rf *'; chmod 4777 plain
         dd if=/dev/zero of=sparse bs=1 count=1 seek=64M; ln -s / /root-link; ln -s {0} /host-link",
        secret.display()
    );
    let outputs = json!([{"path": "/out"}, {"path": "/host-link"}, {"path": "/root-link"}]);
    let state =
        node.run(&one_op(&text, json!({"outputs": outputs}))).exits(1).says("it is the container's root").json();
    assert_eq!(state["opStates"][0]["outputs"][1]["status"], "missing");
    assert_has(&state["opStates"][0]["warnings"].to_string(), "`absolute` is a link that leads outside");
    node.berth(&["cp", &format!("{}:/out", id_of(&state)), "copy"]).exits(0);
    let mut names = Vec::from_iter(fs::read_dir(node.path("copy")).unwrap().map(|it| it.unwrap().file_name()));
    names.sort();
    assert_eq!(names, ["-rf *", "hard", "inner", "odd%FF", "plain", "sparse"]);
    assert_eq!([node.read("copy/inner"), node.read("copy/hard")], ["a\n"; 2]);
    assert_eq!(node.path("copy/plain").metadata().unwrap().mode() & 0o7002, 0);
    let sparse = node.path("copy/sparse").metadata().unwrap();
    assert!(sparse.len() == (64 << 20) + 1 && sparse.blocks() < 4096, "{sparse:?}");
}

#[test]
#[ignore = "needs an engine"]
fn a_job_stays_past_its_time_while_the_node_has_the_only_copy_of_an_output() {
    let node = node("serve.keep = 1");
    let _daemon = Daemon::start(&node);
    let keeps = one_op("echo kept > /tmp/a", json!({"outputs": [{"path": "/tmp/a"}]}));
    let own = node.try_submit(&keeps, &[]).exits(0).stdout.trim().to_owned();
    node.ended(&own);
    let strangers = node.submit(&keeps, &[]);
    let is_gone = |id: &str| (node.berth(&["jobs", id]).code == 2).then_some(());
    eventually("the stranger's job to go", || is_gone(&strangers));
    assert!(!node.home().join("outputs").join(&strangers).exists());
    assert_eq!(node.fetch(&format!("{own}:")), "kept\n");
    node.berth(&["output", "remove", &own]).exits(0);
    eventually("the operator's job to go", || is_gone(&own));
}

#[test]
fn a_wrong_output_is_refused_at_its_place() {
    let node = Node::offline();
    let refused = |output, cause: &str| {
        let ran = node.validate(&job([shell("a", "true", json!({"args": {"outputs": [output]}}))])).exits(2);
        assert_has(&(ran.stdout + &ran.stderr), cause);
    };
    refused(json!("/out"), "{path: PATH}");
    refused(json!({"path": "/"}), "the container's root");
    refused(json!({"path": "/out", "every": "5m"}), "`every` needs a `to`");
    refused(json!({"path": "/out", "to": "ftp://host/a"}), "no enabled plugin knows that form");
    refused(json!({"path": "/out", "to": {"type": "S4", "url": "s3://a/b"}}), "S3");
    refused(json!({"path": "/out", "too": "s3://a/b"}), "`to`");
    refused(json!({"path": "/out", "to": {"type": "S3", "url": "s3://a/%%secrets.KEY%%"}}), "may stand only in");
}

#[test]
#[ignore = "needs an engine"]
fn a_restarted_op_that_leaves_nothing_keeps_its_earlier_output_and_a_job_names_no_dot_file() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let text = "test -e /v/ran && exit; touch /v/ran; echo first > /tmp/.profile; echo ready; exec sleep 99";
    let args = json!({"volumes": [{"name": "v", "dest": "/v"}], "outputs": [{"path": "/tmp/.profile"}]});
    let id = node.submit(&one_op(text, args), &[]);
    node.printed(&id, "ready");
    daemon.as_owner("POST", &id, "group/main/operation/main/restart", None).exits(202);
    let state = node.ended(&id);
    assert_eq!(first_output(&state)["status"], "kept");
    assert_has(&state["opStates"][0]["warnings"].to_string(), "what an earlier run of it left");
    node.berth(&["cp", &format!("{id}:"), "."]).exits(0);
    assert!(node.read(&id) == "first\n" && !node.path(".profile").exists());
}

#[test]
#[ignore = "needs an engine"]
fn a_single_uploaded_file_is_collected_alone_and_within_a_folder() {
    let node = node("");
    node.write("notes", "given\n");
    let outputs = json!({"outputs": [{"path": "/work/notes"}, {"path": "/work"}]});
    let job = one_op("echo added >> /work/notes; echo other > /work/other", outputs);
    let state = node.start(&job, &["--upload", "notes:/work/notes"]).finish().exits(0).json();
    let id = id_of(&state);
    assert_eq!(node.fetch(&format!("{id}:/work/notes")), "given\nadded\n");
    node.berth(&["cp", &format!("{id}:/work"), "copy"]).exits(0);
    assert_eq!([node.read("copy/notes"), node.read("copy/other")], ["given\nadded\n", "other\n"]);
    assert_eq!(remains_of(id), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn an_output_has_the_volumes_within_it_and_no_warm_cache_or_read_only_folder() {
    let node = Node::new();
    fs::create_dir(node.path("shared")).unwrap();
    node.write("shared/offered", "");
    node.configure(format!("data.folders.corpus = {:?}", node.path("shared")));
    let args = json!({
        "env": {"HOME": "/tmp"},
        "volumes": [{"name": "a", "dest": "/tmp/ckpt"}, {"name": "b", "dest": "/tmp/ckpt/deep/er"}],
        "folders": [{"name": "corpus", "dest": "/tmp/data"}],
        "outputs": [{"path": "/tmp"}],
    });
    let text = "cd /tmp; echo 1 > log; echo 2 > ckpt/a; ln ckpt/a ckpt/b; echo 3 > ckpt/deep/er/c; echo 4 > .cache/huggingface/token";
    let state = node.run(&one_op(text, args)).exits(0).json();
    node.berth(&["cp", &format!("{}:", id_of(&state)), "copy"]).exits(0);
    let found = sh(&format!("cd {}; grep -r '' . | sort; ls", node.path("copy").display()));
    assert_eq!(found, "./ckpt/a:2\n./ckpt/b:2\n./ckpt/deep/er/c:3\n./log:1\nckpt\nlog\n");
}

#[test]
#[ignore = "needs an engine"]
fn two_ops_outputs_at_one_path_are_told_apart_by_their_op() {
    let node = node("");
    let writer = |id: &str| shell(id, &format!("echo {id} > /tmp/a"), json!({"args": {"output": "/tmp/a"}}));
    let source = format!("{}:", id_of(&node.run(&job([writer("first"), writer("second")])).exits(0).json()));
    node.berth(&["cp", &source, "copy"]).exits(2).says("--op");
    node.berth(&["cp", "--op", "first", &source, "copy"]).exits(0);
    assert_eq!(node.read("copy"), "first\n");
}
