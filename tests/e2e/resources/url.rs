//! The `url` resource.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use tar::EntryType::{Directory, Link, Regular, Symlink};

use super::archives::{gzip, tar, zip};
use super::{MIB, merged, noise, sha256};
use crate::plugins::patched;
use crate::support::server::{Reply, Server};
use crate::support::{Node, Ran, fed};

const SECRET: &str = "made-up-secret";

/// The line of `berth.toml` that lets the plugin reach these servers.
pub fn granted(servers: &[&Server]) -> String {
    format!("plugins.url.grants.http = {:?}", Vec::from_iter(servers.iter().map(|server| server.origin())))
}

pub fn url(server: &Server, path: &str) -> Value {
    json!({"type": "url", "url": format!("{}/{path}", server.origin())})
}

#[test]
fn a_file_keeps_its_name_and_is_fetched_again_only_when_its_version_changes() {
    let content = noise(1, 9 * MIB);
    let served = content.clone();
    let version = std::sync::Arc::new(AtomicUsize::new(0));
    let current = version.clone();
    let server = Server::start(move |request| Reply::file(request, &served, &current.load(SeqCst).to_string()));
    let node = Node::offline().with(granted(&[&server]));
    let short = json!(format!("url+{}/d/a%20b.bin#part", server.origin()));
    let pinned = merged(url(&server, "pinned"), json!({"sha256": sha256(&content).to_uppercase()}));
    assert!(node.pull(&short).files() == [("a b.bin".into(), content.clone())].into());
    assert_eq!(node.pull(&short).downloaded(), 0);
    assert_eq!(node.pull(&pinned).downloaded(), content.len());
    version.store(1, SeqCst);
    assert_eq!(node.pull(&short).downloaded(), content.len());
    assert_eq!(node.pull(&pinned).downloaded(), 0);
    node.pull(&merged(pinned, json!({"sha256": sha256(b"other")}))).exits(1).says("its digest is");
    server.go_down();
    node.pull(&short).exits(0).says("using the cached");
}

#[test]
fn a_server_needs_no_head_range_length_or_etag() {
    let server = Server::start(|request| match &*request.target {
        _ if request.method == "HEAD" => Reply::new(405, ""),
        "/empty" => Reply::file(request, b"", "e"),
        "/growing" => Reply::new(200, "x".repeat(request.number + 1)),
        "/strict" if request.range().is_some() => Reply::new(400, ""),
        _ => Reply::new(200, "whole").with(|reply| reply.hides_length = true),
    });
    let node = Node::offline().with(granted(&[&server]));
    assert_eq!(node.pull(&url(&server, "growing")).texts(), ["growing=xx"]);
    assert_eq!(node.pull(&url(&server, "empty")).texts(), ["empty="]);
    for name in ["bare", "strict"] {
        assert_eq!(node.pull(&url(&server, name)).texts(), [format!("{name}=whole")]);
        let pinned = merged(url(&server, name), json!({"sha256": sha256(b"whole")}));
        assert_eq!([node.pull(&pinned).downloaded(), node.pull(&pinned).downloaded()], [5, 0]);
    }
}

#[test]
fn an_archive_is_unpacked_and_stripped_as_tar_does() {
    let node = Node::offline();
    let unpack = |name: &str, archive: &[u8], fields: Value| {
        let server = Server::saying(archive);
        node.configure(granted(&[&server]));
        node.pull(&merged(url(&server, name), fields))
    };
    let strip = |parts: u32| json!({"archive": true, "strip": parts});
    let release = tar(&[
        ("NOTICE", Regular, "left out"),
        ("v1/", Directory, ""),
        ("v1/d/a", Regular, "x"),
        ("v1/soft", Symlink, "d/a"),
        ("v1/hard", Link, "v1/d/a"),
    ]);
    assert_eq!(unpack("r.tgz", &gzip(&release), strip(1)).texts(), ["d/a=x", "hard=x", "soft=x"]);
    assert_eq!(unpack("r.tgz", &gzip(&release), strip(2)).texts(), ["a=x"]);
    assert_eq!(unpack("r.tar", &tar(&[("./v1/a", Regular, "x")]), strip(1)).texts(), ["v1/a=x"]);
    assert_eq!(unpack("?id=1", &zip("v1/a", "z"), json!({"archive": "zip", "strip": 1})).texts(), ["a=z"]);
    assert_eq!(unpack("rows.csv.gz", &gzip(b"1,2"), strip(0)).texts(), ["rows.csv=1,2"]);
    assert_eq!(unpack("kept.zip", b"packed", json!({})).texts(), ["kept.zip=packed"]);
    unpack("r.tar", &release, strip(3)).exits(1).says("lower `strip`");
    unpack("r.tar", &tar(&[("v1/up", Symlink, "../x")]), strip(1)).exits(1).says("may lead out");
    unpack("r.tar", &tar(&[("../x", Regular, "")]), strip(1)).exits(1).says("`..` part");
    unpack("download", &release, strip(0)).exits(2).says("does not tell the archive's format");
}

#[test]
#[ignore = "needs xz and busybox"]
fn xz_and_bzip2_archives_unpack() {
    let node = Node::offline();
    for (program, ending) in [("xz", "xz"), ("busybox bzip2", "bz2")] {
        let script = format!("{program} > packed");
        fed(node.program("sh").args(["-c", &script]), tar(&[("a", Regular, "x")])).exits(0);
        let server = Server::saying(fs::read(node.path("packed")).unwrap());
        node.configure(granted(&[&server]));
        let spec = merged(url(&server, &format!("r.tar.{ending}")), json!({"archive": true}));
        assert_eq!(node.pull(&spec).texts(), ["a=x"]);
    }
}

#[test]
fn an_archive_is_not_fetched_again_while_its_content_is_cached() {
    let server = Server::saying(zip("a", "z"));
    // With a size limit, the cache is swept after every pull.
    let node = Node::offline().with(format!("cache.max-size = \"1GiB\"\n{}", granted(&[&server])));
    let spec = merged(url(&server, "r.zip"), json!({"archive": true}));
    node.pull(&spec).exits(0);
    fs::remove_file(node.home().join("cache/blobs").join(sha256(&zip("a", "z")))).unwrap();
    for _ in 0..2 {
        let ran = node.pull(&spec);
        assert_eq!((ran.texts(), ran.downloaded()), (vec!["a=z".into()], 0));
    }
}

#[test]
fn headers_stay_with_their_origin_and_neither_they_nor_a_query_are_shown_or_stored() {
    let cdn = Server::saying("weights");
    let to = format!("{}/blob", cdn.origin());
    let server = Server::start(move |request| match request.header("x-key") {
        Some(SECRET) => Reply::redirect(&to),
        key => Reply::new(403, format!("{key:?} is wrong for {}", request.target.replace('?', " "))),
    });
    let node = Node::offline().with(granted(&[&server, &cdn]));
    let pull = |key: &str| {
        let spec = merged(url(&server, &format!("m.bin?sig={SECRET}")), json!({"headers": {"X-Key": key}}));
        let ran = node.berth_with_input(&["--verbose", "resource", "pull", "--json", "-"], spec.to_string());
        assert!(!ran.stdout.contains(SECRET) && !ran.stderr.contains(SECRET), "{}", ran.stderr);
        ran
    };
    assert_eq!(pull(SECRET).texts(), ["m.bin=weights"]);
    pull(&format!("{SECRET}-old")).exits(1).says("403");
    assert!(cdn.requests().iter().all(|request| request.header("x-key").is_none()));
    let cached = &node.berth(&["resource", "list", "--json"]).json()[0];
    assert_eq!(cached["name"], format!("url+{}/m.bin", server.origin()));
    assert_eq!(cached["public"], false);
    Ran::of(node.program("grep").args(["-r", SECRET]).arg(node.home())).exits(1);
}

#[test]
fn a_new_signature_is_the_same_file_and_another_query_or_a_login_page_is_not() {
    let server = Server::start(|request| match request.target.split_once("?id=") {
        Some((_, query)) => Reply::file(request, &query.as_bytes()[..1], "v1"),
        None if request.header("x-key").is_some() => Reply::file(request, b"private", "v1"),
        None => Reply::new(200, "please log in"),
    });
    let node = Node::offline().with(granted(&[&server]));
    assert_eq!(node.pull(&url(&server, "get?id=1&X-Amz-Date=1&X-Amz-Signature=a")).texts(), ["get=1"]);
    assert_eq!(node.pull(&url(&server, "get?id=1&X-Amz-Date=2&X-Amz-Signature=b")).downloaded(), 0);
    assert_eq!(node.pull(&url(&server, "get?id=2&X-Amz-Date=2&X-Amz-Signature=c")).texts(), ["get=2"]);
    let with =
        |headers| node.pull(&merged(url(&server, "m"), json!({"sha256": sha256(b"private"), "headers": headers})));
    assert_eq!(with(json!({"x-key": "1"})).texts(), ["m=private"]);
    assert_eq!(with(json!({"x-key": "2"})).downloaded(), 0);
    with(json!({})).exits(1).says("its digest is");
    with(json!({"x-other": "1"})).exits(1).says("its digest is");
}

#[test]
fn it_comes_with_no_right_to_a_private_address() {
    let server = Server::saying("x");
    Node::offline().pull(&url(&server, "a")).exits(1).says("under [plugins.url]");
    assert!(server.requests().is_empty());
}

#[test]
fn an_added_plugin_keeps_the_type_url_and_its_short_form_wins() {
    let server = Server::saying("x");
    let short = json!(format!("url+{}/a", server.origin()));
    // Only the added copy may reach the server, and its name sorts after the bundled one's.
    let node = Node::offline();
    let component = crate::plugins::component("url");
    node.berth(&["plugin", "add", &component, "--name", "web", "--yes"]).exits(0);
    node.configure(format!("[plugins.web]\nsource = {component:?}\ngrants.http = [{:?}]", server.origin()));
    assert_eq!(node.pull(&short).texts(), ["a=x"]);
    node.berth(&["plugin", "list"]).exits(0).prints("`web` provides its type");

    let source = node.path(node.write("own.wasm", patched("ollama", "Ollama", "Theirs")));
    node.configure(format!("[plugins.theirs]\nsource = {source:?}"));
    node.pull(&json!(format!("ollama://{}/library/tiny", server.origin()))).exits(1).says("plugin `theirs`");
}
