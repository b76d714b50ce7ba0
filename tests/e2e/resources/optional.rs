//! `optional`: only "nothing there" gives an empty folder. S3's tests are with MinIO's, and the Hub's with its double.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::mounts::{at, using};
use super::url::{granted, url};
use super::{config, described, inline, listed, merged, optional};
use crate::daemon::{Daemon, HOLD, SETTINGS};
use crate::support::server::{Reply, Server};
use crate::support::{Node, job, log_of};

/// A server that answers with the returned status. With 200, every path holds `7`.
fn switchable(status: u16) -> (Server, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    let server = Server::start(move |request| match current.load(SeqCst) {
        200 => Reply::file(request, b"7", "e"),
        // A wait beyond Berth's limit makes an outage final at once.
        other => Reply::new(other, "").header("retry-after", "9999"),
    });
    (server, status)
}

#[test]
fn a_cached_copy_never_stands_in_and_only_a_missing_file_is_nothing() {
    let (server, status) = switchable(200);
    let node = Node::offline().with(config(&[&server], &granted(&[&server])));
    for spec in [url(&server, "step"), listed([described(&server, "step", b"7")])] {
        let pull = |answer| {
            status.store(answer, SeqCst);
            node.pull(&optional(spec.clone()))
        };
        assert_eq!(pull(404).says("so its folder is empty").texts(), [""; 0]);
        assert_eq!(pull(200).texts(), ["step=7"]);
        assert_eq!(pull(200).downloaded(), 0);
        for failure in [401, 403, 503] {
            pull(failure).exits(1).says(&failure.to_string());
        }
        assert_eq!(pull(404).texts(), [""; 0]);
    }
    node.pull(&url(&server, "step")).exits(1).says("set `optional`");
}

#[test]
fn a_third_partys_missing_file_hides_no_other() {
    let server = Server::start(|request| match &*request.target {
        "/there" => Reply::file(request, b"1", "e"),
        _ => Reply::new(404, ""),
    });
    let node = Node::offline().with(config(&[&server], ""));
    let spec = listed([described(&server, "gone", b"0"), described(&server, "there", b"1"), inline("own", "2")]);
    assert_eq!(node.pull(&optional(spec.clone())).texts(), ["own=2", "there=1"]);
    node.pull(&spec).exits(1).says("`gone`: the server answered 404");
    assert_eq!(node.pull(&optional(listed([]))).texts(), [""; 0]);
    node.pull(&merged(listed([]), json!({"optional": "yes"}))).exits(2).says("expected true or false");
}

#[test]
fn a_missing_bucket_or_a_prefix_that_cannot_be_listed_is_not_nothing() {
    let server = Server::start(|request| match request.target.starts_with("/absent") {
        true => Reply::new(404, "<Error><Code>NoSuchBucket</Code></Error>"),
        false => Reply::new(404, ""),
    });
    let config = format!("{}\nplugins.s3.grants.http = [{:?}]", granted(&[&server]), server.origin());
    let node = Node::offline().with(config);
    node.pull(&optional(url(&server, "absent/step"))).exits(1).says("no such bucket");
    let unlistable = optional(merged(url(&server, "cdn/run"), json!({"type": "S3"})));
    node.pull(&unlistable).exits(1).says("name its `files`");
    assert_eq!(node.pull(&merged(unlistable, json!({"files": ["step"]}))).texts(), [""; 0]);
}

fn checkpoint(server: &Server, target: &str) -> Value {
    optional(merged(url(server, "step"), json!({"target": target})))
}

#[test]
#[ignore = "needs an engine"]
fn an_empty_folder_is_mounted_merged_and_written_to() {
    let (server, _) = switchable(404);
    let node = Node::new().with(config(&[&server], &granted(&[&server])));
    let writable = merged(checkpoint(&server, "/w"), json!({"allowWrite": true}));
    let resources = [checkpoint(&server, "/empty"), writable, checkpoint(&server, "/m"), at("/m", [inline("a", "")])];
    let ops = [
        using("first", "touch /w/new; ! touch /empty/x 2>/dev/null && find /empty /w /m", resources),
        using("second", "find /empty", [checkpoint(&server, "/empty")]),
    ];
    let ops = node.run(&job(ops)).exits(0).ops();
    assert_eq!([log_of(&ops[0]), log_of(&ops[1])], ["/empty\n/w\n/w/new\n/m\n/m/a\n", "/empty\n"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_resumed_op_keeps_its_folder_and_the_next_op_looks_afresh() {
    let (server, status) = switchable(404);
    let node = Node::new().with(format!("{SETTINGS}{}", granted(&[&server])));
    let daemon = Daemon::start(&node);
    let writable = merged(checkpoint(&server, "/c"), json!({"allowWrite": true}));
    let ops = [
        using("first", &format!("touch /c/own; {HOLD}; ls /c"), [writable]),
        using("second", "cat /c/step", [checkpoint(&server, "/c")]),
    ];
    let id = node.submit(&job(ops), &[]);
    node.printed(&id, "holding");
    status.store(200, SeqCst);
    daemon.end(Signal::KILL);
    let _daemon = Daemon::start(&node);
    let state = node.release(&id);
    assert_eq!([log_of(&state["opStates"][0]), log_of(&state["opStates"][1])], ["holding\nreleased\nown\n", "7"]);
}
