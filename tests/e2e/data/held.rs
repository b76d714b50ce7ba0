//! Outputs that the node has no room to copy, which stay in their containers.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{first_output, id_of, node, one_op};
use crate::daemon::{Daemon, HOLD};
use crate::faults::disk::SmallDisk;
use crate::support::engine::{docker, remains_of, sh};
use crate::support::minio::{Minio, SECRET, signed};
use crate::support::{Node, assert_has, eventually, job, script, shell};

/// Gives the node a disk with room for two parts of an upload, and not for the file that [`LARGE`] makes.
fn with_small_disk(more: &str) -> (Node, SmallDisk) {
    let node = node(&format!("cache.min-free = \"2MiB\"\n{more}"));
    let disk = SmallDisk::at(node.home(), 160);
    node.run(&script("true")).exits(0);
    disk.leave(48);
    (node, disk)
}

const LARGE: &str =
    "mkdir -p /out/deep; cd /out; yes weights | head -c 70000000 > model; echo a > deep/a; ln deep/a b; : > empty";

/// The digest of the folder that [`LARGE`] makes, or of a copy of it.
fn digest_of(node: &Node, folder: &str) -> String {
    let lines = sh(&format!("cd {}; sha256sum b deep/a empty model | sha256sum", node.path(folder).display()));
    format!("sha256:{}", &lines[..64])
}

#[test]
#[ignore = "needs an engine"]
fn an_output_that_does_not_fit_stays_in_its_container_until_it_is_removed() {
    let (node, _disk) = with_small_disk("");
    let volumes = json!([{"name": "v", "dest": "/out/deep/v"}, {"name": "notes", "dest": "/notes", "keep": true}]);
    let args = json!({"volumes": volumes, "outputs": [{"path": "/out"}]});
    let ran = node.run(&one_op(&format!("{LARGE}; mkdir deep/v/in; ln -s ../bin up; ln -s deep inner"), args)).exits(0);
    let state = ran.says("kept on the node; held in its container").json();
    let id = id_of(&state);
    let output = first_output(&state);
    assert_eq!(json!([output["status"], output["files"], output["size"]]), json!(["kept", 4, 70_000_004]));

    assert_has(&docker(&["ps", "-a", "--format", "{{.Names}}"]), &format!("{id}-outputs-"));
    node.berth(&["prune"]).exits(0);
    node.run(&script("true")).exits(0);
    node.berth(&["cp", &format!("{id}:"), "copy"]).exits(0);
    assert_eq!(output["digest"], digest_of(&node, "copy"));
    assert!(node.path("copy/deep/v/in").is_dir());
    assert_eq!(node.fetch(&format!("{id}:/out/deep/a")), "a\n");
    assert_eq!(node.fetch(&format!("{id}:/out/inner/a")), "a\n");
    for outside in ["../bin", "up", "up/busybox"] {
        node.berth(&["cp", &format!("{id}:/out/{outside}"), "."]).exits(2).says("its outputs are /out (kept)");
    }
    let listed = node.berth(&["output", "list", "--json"]).exits(0).json();
    assert!(listed[0]["bytes"].as_u64().unwrap() > 70_000_000, "{listed}");
    node.berth(&["volume", "remove", "notes"]).exits(2).says("`berth output remove`");

    node.berth(&["output", "remove", id]).exits(0);
    assert_eq!(remains_of(id), [""; 0]);
    node.berth(&["volume", "remove", "notes"]).exits(0);
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn an_output_that_does_not_fit_is_published_from_its_container_across_a_crash() {
    let minio = Minio::start();
    let (node, _disk) = with_small_disk(&format!("plugins.s3.settings.endpoint = {:?}", minio.origin));
    let daemon = Daemon::start(&node);
    let outputs = json!({"outputs": [{"path": "/out", "to": signed("s3://late/run", SECRET)}]});
    let id = node.try_submit(&one_op(LARGE, outputs), &[]).exits(0).stdout.trim().to_owned();
    let is_stuck = |state: &Value| state["phase"] == "delivering" && first_output(state)["error"].is_string();
    eventually("a failed try", || is_stuck(&node.state(&id)).then_some(()));
    daemon.end(Signal::KILL);

    minio.s5cmd(&["mb", "s3://late"]).exits(0);
    let _daemon = Daemon::start(&node);
    let state = node.ended(&id);
    assert_eq!([&state["outcome"], &first_output(&state)["status"]], ["succeeded", "published"], "{state}");
    minio.s5cmd(&["cp", "s3://late/run/*", &format!("{}/", node.path("copy").display())]).exits(0);
    assert_eq!(first_output(&state)["digest"], digest_of(&node, "copy"));
    eventually("its container to go", || remains_of(&id).is_empty().then_some(()));
    node.berth(&["output", "list"]).prints("no output is kept");
}

#[test]
#[ignore = "needs an engine"]
fn a_held_output_outlasts_a_restart_of_its_op_and_a_strangers_goes_with_its_job() {
    let (node, _disk) = with_small_disk("serve.keep = 600");
    let daemon = Daemon::start(&node);
    let text = format!("test -e /v/ran && exit; touch /v/ran; {LARGE}; echo ready; exec sleep 99");
    let args = json!({"volumes": [{"name": "v", "dest": "/v"}], "outputs": [{"path": "/out"}]});
    let id = node.submit(&one_op(&text, args), &[]);
    node.printed(&id, "ready");
    daemon.as_owner("POST", &id, "group/main/operation/main/restart", None).exits(202);
    assert_has(&node.ended(&id)["opStates"][0]["warnings"].to_string(), "what an earlier run of it left");
    assert_eq!(node.fetch(&format!("{id}:/out/b")), "a\n");

    daemon.end(Signal::TERM).exits(0);
    let config = node.home().join("berth.toml");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("keep = 600", "keep = 1")).unwrap();
    let _daemon = Daemon::start(&node);
    eventually("the job to go", || (node.berth(&["jobs", &id]).code == 2).then_some(()));
    assert_eq!(remains_of(&id), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn an_output_is_held_even_if_its_listing_does_not_fit() {
    let node = node("cache.min-free = 0");
    let disk = SmallDisk::at(node.home().join("outputs"), 1);
    let text =
        "mkdir /out; cd /out; echo made > model; name=$(printf %0200d 0); for n in $(seq 5000); do : > $name$n; done";
    let ran = node.run(&one_op(text, json!({"outputs": [{"path": "/out"}]}))).exits(1).says("its container stays");
    let state = ran.json();
    assert_eq!(node.fetch(&format!("{}:/out/model", id_of(&state))), "made\n");
    node.berth(&["output", "remove", id_of(&state)]).exits(0);
    assert_eq!(remains_of(id_of(&state)), [""; 0]);

    disk.limit_inodes(3);
    let ran = node.run(&one_op("echo made > /tmp/a", json!({"outputs": [{"path": "/tmp/a"}]}))).exits(1);
    let state = ran.says("`docker cp").json();
    assert_eq!(remains_of(id_of(&state)).len(), 1);
    node.berth(&["output", "remove", id_of(&state)]).exits(0);
    assert_eq!(remains_of(id_of(&state)), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn an_output_beyond_a_limit_fails_and_its_parts_can_still_be_fetched() {
    let node = node("");
    let text =
        "mkdir /out; cd /out; echo made > model; truncate -s 64M hole; for n in $(seq 1030); do ln hole $n; done";
    let ran = node.run(&job([shell("main", text, json!({"args": {"outputs": [{"path": "/out"}]}}))])).exits(1);
    let state = ran.says("in holes and hard links").says("its container stays").json();
    let id = id_of(&state);
    assert_eq!(first_output(&state)["status"], "failed");
    let source = format!("{id}:/out/model");
    assert_eq!(node.fetch(&source), "made\n");

    docker(&["rm", &remains_of(id)[0]]);
    node.berth(&["cp", &source, "."]).exits(2).says("something other than Berth has removed the container");
    node.berth(&["output", "remove", id]).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn a_copy_of_a_held_output_that_a_later_op_has_changed_fails() {
    let (node, _disk) = with_small_disk("");
    let volumes = json!([{"name": "v", "dest": "/out"}]);
    let first = shell("first", LARGE, json!({"args": {"volumes": volumes, "outputs": [{"path": "/out"}]}}));
    let second = shell("second", "echo changed > /out/empty", json!({"args": {"volumes": volumes}}));
    let state = node.run(&job([first, second])).exits(0).json();
    let id = id_of(&state);
    node.berth(&["cp", &format!("{id}:/out"), "copy"]).exits(1).says("has changed since its op ended");
    assert_eq!(node.read("copy/empty"), "changed\n");
    node.berth(&["cp", &format!("{id}:/out/deep"), "unchanged"]).exits(0);
    node.berth(&["output", "remove", id]).exits(0);
}

#[test]
#[ignore = "needs an engine, MinIO and s5cmd"]
fn a_round_publishes_a_file_that_the_node_has_no_room_to_copy() {
    let minio = Minio::start();
    minio.s5cmd(&["mb", "s3://runs"]).exits(0);
    let (node, _disk) = with_small_disk(&format!("plugins.s3.settings.endpoint = {:?}", minio.origin));
    let outputs = json!({"outputs": [{"path": "/out", "every": "1s", "to": signed("s3://runs/a", SECRET)}]});
    let many =
        "mkdir /tmp/many; for n in $(seq 8); do yes $n | head -c 10000000 > /tmp/many/$n; done; mv /tmp/many /out";
    let running = node.start(&one_op(&format!("{LARGE}; {many}; {HOLD}"), outputs), &[]);
    let id = node.job_that_printed("holding");
    let is_there = |name: &&str| minio.s5cmd(&["ls", &format!("s3://runs/a/{name}")]).code == 0;
    eventually("a round", || ["model", "deep/a", "b", "empty", "many/1", "many/8"].iter().all(is_there).then_some(()));
    minio.s5cmd(&["cp", "s3://runs/a/*", &format!("{}/", node.path("copy").display())]).exits(0);
    node.release(&id);
    running.finish().exits(0);
    assert!(
        node.read("copy/model") == "weights\n".repeat(8_750_000) && node.read("copy/many/8") == "8\n".repeat(5_000_000)
    );
}
