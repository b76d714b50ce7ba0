//! What the cache shares, and with whom.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::{config, described, inline, listed, merged};
use crate::support::server::{Reply, Server};
use crate::support::{Node, job, shell};

#[test]
fn a_file_is_stored_once_but_a_digest_alone_earns_nothing() {
    let server = Server::start(|request| {
        if request.target == "/stolen" { Reply::new(404, "") } else { Reply::file(request, b"weights", "e") }
    });
    let node = Node::offline().with(config(&[&server], ""));
    let of = |source: &str, path| listed([merged(described(&server, path, b"weights"), json!({"source": source}))]);
    let pulls =
        [("repo", "old"), ("repo", "new"), ("fork", "copy")].map(|(source, path)| (node.pull(&of(source, path)), path));
    assert_eq!(pulls.each_ref().map(|(ran, _)| ran.downloaded()), [7, 0, 7]);
    let inodes = pulls.map(|(ran, path)| ran.folder().join(path).metadata().unwrap().ino());
    assert_eq!(inodes, [inodes[0]; 3]);
    node.pull(&of("thief", "stolen")).exits(1).says("404");
}

#[test]
fn a_private_file_is_served_only_on_proof_of_access() {
    let is_revoked = Arc::new(AtomicBool::new(false));
    let revoked = is_revoked.clone();
    let server = Server::start(move |request| match request.header("x-token") {
        Some("alice" | "bob") if !revoked.load(SeqCst) => Reply::file(request, b"confidential", "e"),
        _ => Reply::new(403, ""),
    });
    let node = Node::offline().with(config(&[&server], ""));
    let as_user = |token: &str| {
        merged(
            listed([merged(described(&server, "a", b"confidential"), json!({"token": token}))]),
            json!({"private": true}),
        )
    };
    assert_eq!(["alice", "alice", "bob"].map(|user| node.pull(&as_user(user)).downloaded()), [12, 0, 0]);
    node.pull(&as_user("mallory")).exits(1).says("403");
    node.pull(&listed([described(&server, "a", b"confidential")])).exits(1).says("403");
    is_revoked.store(true, SeqCst);
    node.pull(&as_user("alice")).exits(1).says("403");
}

#[test]
fn a_changed_or_deleted_file_is_fetched_again() {
    let server = Server::saying("right");
    let node = Node::offline().with(config(&[&server], ""));
    let spec = listed([described(&server, "a", b"right")]);
    let file = node.pull(&spec).folder().join("a");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o555);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(&file, "wrong").unwrap();
    let ran = node.pull(&spec);
    assert_eq!((ran.texts(), ran.downloaded()), (vec!["a=right".into()], 5));
    fs::remove_file(ran.folder().join("a")).unwrap();
    assert_eq!(node.pull(&spec).texts(), ["a=right"]);
    fs::remove_dir_all(node.home().join("cache")).unwrap();
    assert_eq!(node.pull(&spec).texts(), ["a=right"]);
}

#[test]
fn no_path_leaves_the_folder() {
    let node = Node::offline().with(config(&[], ""));
    let long = "x".repeat(256);
    for (paths, wanted) in [
        (&["../../../escaped"][..], "`..` part"),
        (&["/tmp/escaped"], "is absolute"),
        (&["a//b"], "empty"),
        (&["a\0b"], "NUL"),
        (&[&long], "255 bytes"),
        (&["a", "a"], "given twice"),
        (&["a/b", "a"], "both a file and a folder"),
        (&[], "it has no files"),
    ] {
        node.pull(&listed(paths.iter().map(|path| inline(path, "x")))).exits(1).says(wanted);
    }
    assert!(!node.home().join("cache").exists());
}

#[test]
fn a_plugin_that_dies_says_how() {
    let node = Node::offline().with(config(&[], "") + "limits.call-timeout = \"2s\"");
    for (death, wanted) in [
        ("trap", "plugin `listed` 0.1.0 crashed"),
        ("memory", "used more than 128 MiB of memory"),
        ("deadline", "took longer than 2s"),
        ("paging", "its listing repeats a page"),
    ] {
        node.pull(&json!({"type": "listed", "die": death})).exits(1).says(wanted);
    }
}

#[test]
fn resources_are_validated_by_their_plugins() {
    let resources = json!([
        {"type": "hf", "repo": "a/b", "target": "/m"},
        {"type": "HF", "rpo": "a/b", "target": "models"},
        {"type": "S3", "url": "ftp://user:hunter2@host/a"},
        {"type": "Ollama", "model": "a.b/c"},
        {"type": "HF", "repo": "%%global.job%%", "target": "/%%global.job%%"},
    ]);
    let node = Node::offline();
    let file = node.write("job.json", job([shell("a", "true", json!({"args": {"resources": resources}}))]).to_string());
    let ran = node.berth(&["validate", "--json", file]).exits(2);
    let problems = ran.json()["files"][0]["problems"].as_array().unwrap().clone();
    let mut paths: Vec<&str> =
        problems.iter().map(|it| it["path"].as_str().unwrap().trim_start_matches("$.ops[0].args.resources")).collect();
    paths.sort_unstable();
    assert_eq!(paths, ["[0].type", "[1].repo", "[1].rpo", "[1].target", "[2].target", "[2].url", "[3].model"]);
    assert!(ran.stdout.contains("did you mean `HF`?") && !ran.stdout.contains("hunter2"));
    node.pull(&json!("gopher://x")).exits(2).says("hf://OWNER/REPO");
}
