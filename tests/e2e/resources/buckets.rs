//! What ordinary buckets hold and ordinary servers do. If `aws s3 cp --recursive` copies it, it arrives.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::{MIB, config, described, listed, noise};
use crate::support::Node;
use crate::support::server::{Reply, Request, Server};

/// Of the form that S3 gives.
const ETAG: &str = "0123456789abcdef0123456789abcdef";

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn entry(key: &str, size: usize) -> String {
    format!("<Contents><Key>{key}</Key><Size>{size}</Size><ETag>\"{ETAG}\"</ETag></Contents>")
}

fn listing(inside: &str) -> Reply {
    Reply::new(200, format!("<ListBucketResult>{inside}</ListBucketResult>"))
}

fn node_of(server: &Server) -> Node {
    Node::offline().with(format!("plugins.s3.settings.endpoint = {:?}", server.origin()))
}

/// The bucket `b`, with these keys and contents. It takes a key from a request's path as S3 does, folding nothing.
fn bucket_of(objects: &'static [(&str, &str)]) -> Server {
    Server::start(|request| {
        let Some(key) = request.target.strip_prefix("/b/").map(|path| path.replace("%2F", "/")) else {
            return listing(&String::from_iter(objects.iter().map(|(key, content)| entry(key, content.len()))));
        };
        let object = objects.iter().find(|(known, _)| *known == key);
        object.map_or_else(|| Reply::new(404, ""), |(_, content)| Reply::file(request, content.as_bytes(), ETAG))
    })
}

/// The bucket `b`, which lists `m/file` with this size and serves it with `answer`.
fn store_of(size: usize, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Node, Server) {
    let server = Server::start(move |request| match &*request.target {
        "/b/m/file" => answer(request),
        _ => listing(&entry("m/file", size)),
    });
    (node_of(&server), server)
}

#[derive(Clone, Copy, Debug)]
enum Framing {
    Length,
    Chunks,
    /// The body ends when the connection does.
    Close,
}

/// The whole of `body`, whatever range is asked for.
fn whole(body: &[u8], etag: &str, framing: Framing) -> Reply {
    let reply = match framing {
        Framing::Length | Framing::Close => Reply::new(200, body),
        Framing::Chunks => {
            let chunks = [format!("{:x}\r\n", body.len()).as_bytes(), body, b"\r\n0\r\n\r\n"].concat();
            Reply::new(200, chunks).header("transfer-encoding", "chunked")
        }
    };
    reply.header("etag", etag).with(|it| it.hides_length = !matches!(framing, Framing::Length))
}

/// What R2 and GCS do with an object that was stored with `Content-Encoding: gzip`.
fn transcoded(request: &Request, stored: &[u8], unpacked: &[u8], framing: Framing) -> Reply {
    match request.header("accept-encoding") {
        Some("gzip") => whole(stored, ETAG, framing).header("content-encoding", "gzip"),
        _ => whole(unpacked, &format!("W/\"{ETAG}\""), framing),
    }
}

fn pull_file(node: &Node) -> Vec<u8> {
    node.pull(&json!("s3://b/m")).files().remove("file").unwrap()
}

#[test]
fn folder_markers_are_left_out_and_odd_keys_become_paths() {
    let server = bucket_of(&[
        ("m/", ""),
        ("m/./dot", "1"),
        ("m//lead", "2"),
        ("m/a", ""),
        ("m/a.txt", "3"),
        ("m/a/b", ""),
        ("m/a/b/empty", ""),
        ("m/console/", "placeholder"),
        ("m/two//slashes", "4"),
        ("m/up/../beside", "5"),
    ]);
    let node = node_of(&server);
    let expected = ["a.txt=3", "a/b/empty=", "beside=5", "dot=1", "lead=2", "two/slashes=4"];
    assert_eq!(node.pull(&json!("s3://b/m")).texts(), expected);
    let node = node_of(&bucket_of(&[("./m/a", "1")]));
    assert_eq!(node.pull(&json!("s3://b/./m")).texts(), ["a=1"]);
}

#[test]
fn keys_that_collide_or_lead_out_fail_the_resource() {
    let cases: [(&[(&str, &str)], &str); 3] = [
        (&[("m/a//b", "1"), ("m/a/b", "2")], "`a/b` is given twice"),
        (&[("m/a", "1"), ("m/a/b", "2")], "`a` is both a file and a folder"),
        (&[("m/a/../../b", "")], "`..` part"),
    ];
    for (objects, wanted) in cases {
        node_of(&bucket_of(objects)).pull(&json!("s3://b/m")).exits(1).says(wanted);
    }
}

#[test]
fn a_store_that_pages_by_marker_is_read_to_its_end() {
    let server = Server::start(|request| match &*request.target {
        target if target.starts_with("/b/") => Reply::file(request, b"x", ETAG),
        target if target.contains("marker=m%2Fa&") => listing(&entry("m/b", 1)),
        _ => listing(&(entry("m/a", 1) + "<IsTruncated>True</IsTruncated>")),
    });
    assert_eq!(node_of(&server).pull(&json!("s3://b/m")).texts(), ["a=x", "b=x"]);
}

#[test]
fn an_object_that_the_store_unpacks_arrives_whole_and_is_cached() {
    // The second is shorter than its gzip.
    let long = b"[1, 2, 3]\n".repeat(50_000);
    let short = b"{}".to_vec();
    for (content, framing) in
        [(&long, Framing::Length), (&long, Framing::Chunks), (&long, Framing::Close), (&short, Framing::Chunks)]
    {
        let stored = gzip(content);
        let unpacked = content.clone();
        let (node, _server) = store_of(stored.len(), move |request| transcoded(request, &stored, &unpacked, framing));
        assert!(pull_file(&node) == *content, "{framing:?}");
        assert_eq!(node.pull(&json!("s3://b/m")).downloaded(), 0);
    }
}

#[test]
fn gzip_that_is_served_as_it_was_stored_stays_gzip() {
    let stored = gzip(b"content");
    let served = stored.clone();
    let (node, _server) =
        store_of(stored.len(), move |request| Reply::file(request, &served, ETAG).header("content-encoding", "gzip"));
    assert_eq!(pull_file(&node), stored);
}

#[test]
fn gzip_that_nobody_asked_for_is_undone_and_the_digest_still_decides() {
    let content = b"text ".repeat(1000);
    let packed = gzip(&content);
    let server = Server::start(move |_| Reply::new(200, &*packed).header("content-encoding", "gzip"));
    let node = Node::offline().with(config(&[&server], ""));
    assert_eq!(node.pull(&listed([described(&server, "a", &content)])).files()["a"], content);
    node.pull(&listed([described(&server, "b", &b"else ".repeat(1000))])).exits(1).says("and should be");
}

#[test]
fn damaged_or_boundless_gzip_is_refused() {
    let mut damaged = gzip(&[7; 5000]);
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    let bomb = gzip(&vec![0; MIB]).repeat(65);
    for (stored, wanted) in [(damaged, "gzip encoding is damaged"), (bomb, "unpacks to more than 64 MiB")] {
        let (node, _server) =
            store_of(stored.len(), move |request| transcoded(request, &stored, &[7; 5000], Framing::Length));
        node.pull(&json!("s3://b/m")).exits(1).says(wanted);
    }
}

#[test]
fn another_size_is_taken_only_if_it_cannot_be_a_part_or_another_version() {
    let other = "f".repeat(32);
    for (size, etag, framing, refusal) in [
        (0, ETAG, Framing::Length, None),
        (3, ETAG, Framing::Chunks, None),
        (3, ETAG, Framing::Close, Some("larger than its listed 3 bytes")),
        (3, "own", Framing::Length, Some("listed with 3 bytes and served with 7")),
        (9, ETAG, Framing::Length, Some("listed with 9 bytes and served with 7")),
        (9, ETAG, Framing::Chunks, Some("ended after 7 of 9 bytes")),
        (7, &other, Framing::Length, Some("it changed")),
    ] {
        let etag = etag.to_owned();
        let (node, _server) = store_of(size, move |_| whole(b"content", &etag, framing));
        match refusal {
            None => assert_eq!(pull_file(&node), b"content"),
            Some(wanted) => drop(node.pull(&json!("s3://b/m")).exits(1).says(wanted)),
        }
    }
}

#[test]
fn a_server_whose_ranges_cannot_be_pinned_gives_one_stream() {
    let content = noise(5, 9 * MIB);
    let answers: [fn(&Request, &[u8]) -> Reply; 3] = [
        |request, content| Reply::file(request, content, "a-cdns-own"),
        |request, content| request.range().map_or_else(|| Reply::file(request, content, ETAG), |_| Reply::new(412, "")),
        |request, content| request.range().map_or_else(|| Reply::file(request, content, ETAG), |_| Reply::new(501, "")),
    ];
    let private = json!({"type": "S3", "url": "s3://b/m", "IAM": {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}});
    for answer in answers {
        let served = content.clone();
        let (node, _server) = store_of(content.len(), move |request| answer(request, &served));
        assert!(node.pull(&private).files()["file"] == content);
        assert_eq!(node.pull(&private).downloaded(), 0);
    }
}

#[test]
fn a_redirect_may_spell_its_path_unencoded() {
    let server = Server::start(|request| match &*request.target {
        "/a" => Reply::redirect("/模型 1"),
        "/%E6%A8%A1%E5%9E%8B%201" => Reply::new(200, "x"),
        _ => Reply::new(404, ""),
    });
    let node = Node::offline().with(config(&[&server], ""));
    assert_eq!(node.pull(&listed([described(&server, "a", b"x")])).texts(), ["a=x"]);
}
