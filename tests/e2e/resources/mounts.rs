//! Resources as a container sees them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::{config, described, inline, listed, merged};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Ran, assert_has, engine, error_of, eventually, job, log_of, shell};

pub fn at(target: &str, files: impl IntoIterator<Item = Value>) -> Value {
    merged(listed(files), json!({"target": target}))
}

pub fn using(id: &str, script: &str, resources: impl IntoIterator<Item = Value>) -> Value {
    shell(id, script, json!({"args": {"resources": Vec::from_iter(resources)}}))
}

#[test]
#[ignore = "needs an engine"]
fn a_mount_is_read_only_and_readable_by_anyone_unless_the_job_asks_for_its_own_copy() {
    let node = Node::new().with(config(&[], ""));
    let resource = at("/m/", [inline("d/a", "shared")]);
    let as_stranger =
        |script| format!("mkdir -p /etc; echo u:x:1234:1234::/:/bin/sh > /etc/passwd; su u -c '{script}'");
    let ops = [
        using(
            "writes",
            &as_stranger("echo own > /m/d/a; mkdir /m/new; cat /m/d/a"),
            [merged(resource.clone(), json!({"allowWrite": true}))],
        ),
        using("reads", &(as_stranger("find /m -type f; cat /m/d/a") + "; ! touch /m/d/a 2>/dev/null"), [resource]),
    ];
    let file = node.write("job.json", job(ops).to_string());
    let ops = Ran::of(node.program("sh").args([
        "-c",
        "umask 077; exec \"$0\" run --json \"$1\"",
        env!("CARGO_BIN_EXE_berth"),
        file,
    ]))
    .exits(0)
    .ops();
    assert_eq!([log_of(&ops[0]), log_of(&ops[1])], ["own\n", "/m/d/a\nshared"]);
    assert_eq!(std::fs::read_dir(node.home().join("cache/work")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs an engine"]
fn resources_merge_and_nest_but_never_conflict() {
    let same = || inline("blobs/same", "s");
    let mut merging = using(
        "merges",
        "touch /m/out/x; find /m -type f | sort",
        [
            at("/m", [inline("one", "1"), same()]),
            at("/m/", [inline("two", "2"), same()]),
            at("/m/sub/inner", [inline("three", "3")]),
        ],
    );
    merging["args"]["volumes"] = json!([{"name": "v", "dest": "/m/out"}]);
    let conflicting = using("conflicts", "true", [at("/m", [inline("a", "1")]), at("/m", [inline("a", "2")])]);
    let ops = Node::new().with(config(&[], "")).run(&job([merging, conflicting])).exits(1).ops();
    assert_eq!(log_of(&ops[0]), "/m/blobs/same\n/m/one\n/m/out/x\n/m/sub/inner/three\n/m/two\n");
    assert_has(error_of(&ops[1]), "two resources have different files at `a`");
}

#[test]
#[ignore = "needs an engine"]
fn all_of_a_jobs_resources_are_fetched_at_once_and_a_failure_is_a_resource_error() {
    let arrived = AtomicUsize::new(0);
    let server = Server::start(move |request| {
        if request.target == "/gone" {
            return Reply::new(404, "it was deleted");
        }
        arrived.fetch_add(1, SeqCst);
        eventually("the other requests", || (arrived.load(SeqCst) >= 3).then_some(()));
        Reply::file(request, b"x", "e")
    });
    let file = |name: &str| at(&format!("/{name}"), [described(&server, name, b"x")]);
    let ops = [
        using("first", "cat /a/a /b/b", [file("a"), file("b")]),
        using("later", "cat /c/c", [file("c")]),
        using("fails", "true", [file("gone")]),
    ];
    let ops = Node::new().with(config(&[&server], "")).run(&job(ops)).exits(1).ops();
    assert_eq!([log_of(&ops[0]), log_of(&ops[1])], ["xx", "x"]);
    let message = "cannot get the resource listed: `gone`: the server answered 404: it was deleted";
    assert_eq!(ops[2]["errors"], json!([{"event": "resource-error", "message": message, "code": 404}]));
}

#[test]
#[ignore = "needs an engine"]
fn the_engine_may_see_other_paths() {
    let node = Node::new();
    let outer = tempfile::tempdir().unwrap();
    let inner = tempfile::tempdir().unwrap();
    let file = node.write("job.json", job([using("a", "cat /m/a", [at("/m", [inline("a", "found")])])]).to_string());
    let outer = outer.path().to_str().unwrap();
    let inner = inner.path().to_str().unwrap();
    let contained = format!("mount --bind {outer} {inner}; exec {} run --json {file}", env!("CARGO_BIN_EXE_berth"));
    let run = |more: &str| {
        node.configure(config(&[], &format!("[cache]\nfolder = {inner:?}\n{more}")));
        Ran::of(node.program("unshare").args(["--mount", "sh", "-ec", &contained])).ops().remove(0)
    };
    assert_eq!(log_of(&run(&format!("engine-folder = {outer:?}"))), "found");
    assert_has(error_of(&run("")), "set `cache.engine-folder`");
    assert_eq!(engine::sh(&format!("ls {inner}")), "");
}
