//! Servers that misbehave, each as one did to some other downloader.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{MIB, config, described, listed, merged, noise, pull_args};
use crate::support::server::{Reply, Request, Server};
use crate::support::{Node, Process, Ran, eventually};

static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, 20 * MIB));

fn sound(request: &Request) -> Reply {
    Reply::file(request, &LARGE, "v1")
}

fn setup(more: &str, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Node, Server, Value) {
    let server = Server::start(answer);
    let spec = listed([described(&server, "weights", &LARGE)]);
    (Node::offline().with(config(&[&server], more)), server, spec)
}

#[track_caller]
fn assert_whole(ran: &Ran) {
    assert!(ran.files()["weights"] == *LARGE);
}

#[test]
fn a_large_file_comes_in_closed_ranges_after_one_request_with_none() {
    let (node, server, spec) = setup("", sound);
    assert_whole(&node.pull(&spec));
    let requests = server.requests();
    assert_eq!((requests[0].range(), requests.iter().filter_map(Request::range).count()), (None, 4));
    assert!(
        requests.iter().all(|it| it.header("accept-encoding") == Some("identity") && it.header("if-match").is_none())
    );
    assert_eq!((node.pull(&spec).downloaded(), server.requests().len()), (0, 5));
}

#[test]
fn silence_is_met_with_a_new_connection_and_in_the_end_with_the_files_name() {
    let stall = "cache.stall-timeout = \"300ms\"";
    let (node, server, spec) =
        setup(stall, |request| sound(request).with(|it| it.silent_after = (request.number == 0).then_some(MIB)));
    assert_whole(&node.pull(&spec));
    assert!(server.requests().iter().any(|request| request.range() == Some((MIB, 4 * MIB - 1))));
    let (node, _server, spec) = setup(stall, |request| sound(request).with(|it| it.silent_after = Some(0)));
    node.pull(&spec).exits(1).says("`weights`: the server sent nothing for 300ms");
}

#[test]
fn a_crawling_range_goes_to_a_fresh_connection() {
    let has_crawled = AtomicBool::new(false);
    let (node, server, spec) = setup("", move |request| {
        let crawls = request.range().is_some_and(|(first, _)| first == 16 * MIB) && !has_crawled.swap(true, SeqCst);
        sound(request).with(|it| it.pause = Duration::from_millis(if crawls { 500 } else { 0 }))
    });
    assert_whole(&node.pull(&spec));
    assert!(server.requests().iter().filter_map(Request::range).any(|(first, _)| first > 16 * MIB));
}

#[test]
fn progress_refills_the_retries() {
    let (node, server, spec) = setup("", |request| sound(request).with(|it| it.cut_after = Some(200_000)));
    assert_whole(&node.pull(&spec));
    assert!(server.requests().len() > 100);
}

#[test]
fn a_reply_that_is_not_the_range_is_never_written_as_one() {
    let (node, _server, spec) =
        setup("", |request| Reply::new(200, &**LARGE).with(|it| it.cut_after = (request.number == 0).then_some(MIB)));
    assert_whole(&node.pull(&spec));
    let from_zero =
        || Reply::new(206, &LARGE[..MIB]).header("content-range", &format!("bytes 0-{}/{}", MIB - 1, LARGE.len()));
    let (node, _server, spec) =
        setup("", move |request| request.range().map_or_else(|| sound(request), |_| from_zero()));
    assert_whole(&node.pull(&spec));
}

#[test]
fn versions_are_never_mixed() {
    let second = Arc::new(noise(2, 20 * MIB));
    for honours_if_match in [true, false] {
        let is_replaced = AtomicBool::new(false);
        let second_copy = second.clone();
        let server = Server::start(move |request| {
            if request.range().is_some() {
                is_replaced.store(true, SeqCst);
            }
            let (content, etag) = if is_replaced.load(SeqCst) { (&**second_copy, "v2") } else { (&**LARGE, "v1") };
            match request.range() {
                _ if request.target.contains("list-type") => Reply::new(403, ""),
                Some((first, last)) if !honours_if_match => Reply::new(206, &content[first..=last])
                    .header("content-range", &format!("bytes {first}-{last}/{}", content.len()))
                    .header("etag", etag),
                _ => Reply::file(request, content, etag),
            }
        });
        let node = Node::offline().with(format!("plugins.s3.grants.http = [{:?}]", server.origin()));
        assert!(node.pull(&json!(format!("{}/bucket/weights", server.origin()))).files()["weights"] == *second);
        assert!(server.requests().iter().filter(|it| it.range().is_some()).all(|it| it.header("if-match").is_some()));
    }
}

#[test]
fn an_expired_url_is_renewed_once_for_all_and_not_for_ever() {
    for (is_ever_valid, most_resolves) in [(true, 2), (false, 7)] {
        let cdn = Server::start(move |request| match (request.target.as_str(), request.range()) {
            _ if request.header("x-token").is_some() => Reply::new(400, "two ways to authorize"),
            (_, None) => Reply::new(400, "too large for one request"),
            ("/blob?signature=1%2B", _) if is_ever_valid => sound(request),
            _ => Reply::new(403, ""),
        });
        let signed = cdn.origin();
        let stable =
            Server::start(move |request| Reply::redirect(&format!("{signed}/blob?signature={}%2B", request.number)));
        let node = Node::offline().with(config(&[&stable, &cdn], ""));
        let ran = node.pull(&listed([merged(described(&stable, "weights", &LARGE), json!({"token": "secret"}))]));
        assert!(
            stable.requests().len() <= most_resolves
                && stable.requests().iter().all(|request| request.range().is_none())
        );
        if is_ever_valid {
            assert_whole(&ran);
        } else {
            assert!(!ran.exits(1).says("`weights`").says("answers 403").stderr.contains("signature"));
        }
    }
}

#[test]
fn a_corrupt_byte_is_caught_and_leaves_nothing_to_trust() {
    let faults = Arc::new(AtomicUsize::new(2));
    let left = faults.clone();
    let (node, _server, spec) = setup("", move |request| {
        let is_hit = request.range().is_some_and(|(first, _)| first == 8 * MIB);
        let flips = is_hit && left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        sound(request).with(|it| it.body[77] ^= u8::from(flips))
    });
    node.pull(&spec).exits(1).says("`weights`: its digest is").says("and should be");
    assert_eq!(node.cached_names(), [""; 0]);
    faults.store(1, SeqCst);
    assert_whole(&node.pull(&spec));
}

#[test]
fn a_half_filled_resource_is_no_hit_and_a_rate_limit_is_waited_out() {
    let status = Arc::new(AtomicUsize::new(404));
    let next = status.clone();
    let limited_at = std::sync::Mutex::new(None::<std::time::Instant>);
    let server = Server::start(move |request| {
        let mut limited_at = limited_at.lock().unwrap();
        match (request.target.as_str(), next.load(SeqCst)) {
            ("/a", _) => Reply::file(request, b"first", "a"),
            (_, 404) => {
                std::thread::sleep(Duration::from_millis(300));
                Reply::new(404, r#"{"error": "not yet uploaded"}"#)
            }
            _ if limited_at.get_or_insert_with(std::time::Instant::now).elapsed() < Duration::from_secs(1) => {
                Reply::new(if next.swap(403, SeqCst) == 429 { 429 } else { 403 }, "").header("retry-after", "1")
            }
            _ => Reply::file(request, b"second", "b"),
        }
    });
    let node = Node::offline().with(config(&[&server], "cache.connections = 1"));
    let spec = listed([described(&server, "a", b"first"), described(&server, "b", b"second")]);
    for _ in 0..2 {
        node.pull(&spec).exits(1).says("`b`: the server answered 404: not yet uploaded");
    }
    status.store(429, SeqCst);
    assert_eq!(node.pull(&spec).texts(), ["a=first", "b=second"]);
}

fn slowly(request: &Request) -> Reply {
    sound(request).with(|it| it.pause = Duration::from_millis(8))
}

fn start_pull(node: &Node, spec: &Value) -> Process {
    Process::spawn(&mut node.command(&["resource", "pull", "--json", &pull_args(spec)]))
}

#[test]
fn a_killed_download_resumes_unless_its_record_is_damaged() {
    for is_damaged in [false, true] {
        let (node, _server, spec) = setup("cache.connections = 2", slowly);
        let mut pulling = start_pull(&node, &spec);
        let record = eventually("a checkpoint", || {
            let mut paths =
                std::fs::read_dir(node.home().join("cache/partial")).ok()?.flatten().map(|entry| entry.path());
            let record = paths.find(|path| path.extension().is_some_and(|ending| ending == "state"))?;
            let state: Value = serde_json::from_slice(&std::fs::read(&record).ok()?).ok()?;
            (state["gaps"][0]["start"].as_u64()? > 1 << 20).then_some(record)
        });
        pulling.signal(Signal::KILL);
        pulling.finish();
        if is_damaged {
            std::fs::write(record, "{\"inode\": 1, \"ga").unwrap();
        }
        let ran = node.pull(&spec);
        assert_whole(&ran);
        assert_eq!(ran.downloaded() == LARGE.len(), is_damaged, "{}", ran.stdout);
    }
}

#[test]
fn processes_share_one_download_though_their_resources_differ() {
    let (node, server, spec) = setup("", slowly);
    let wider = listed([described(&server, "weights", &LARGE), super::inline("extra", "")]);
    let pulls = [&spec, &spec, &wider].map(|spec| start_pull(&node, spec)).map(Process::finish);
    pulls.iter().for_each(assert_whole);
    assert_eq!(pulls.iter().map(Ran::downloaded).sum::<usize>(), LARGE.len());
}

#[test]
fn space_is_checked_before_the_first_byte() {
    let (node, server, _) = setup("", sound);
    let vast = merged(described(&server, "weights", b""), json!({"size": 1_u64 << 60}));
    node.pull(&listed([vast])).exits(1).says("not enough space: it needs 1 EiB more");
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn a_file_may_need_a_post_and_have_no_size() {
    let (node, server, _) =
        setup("", |request| match (&*request.method, request.header("x-token"), &*request.body, request.range()) {
            ("POST", Some("key"), b"query", None) => Reply::new(200, "answer").with(|it| it.hides_length = true),
            _ => Reply::new(400, ""),
        });
    let file = json!({"path": "export", "url": server.origin(), "method": "POST", "token": "key", "body": "query"});
    assert_eq!(node.pull(&listed([file])).texts(), ["export=answer"]);
}

#[test]
fn a_redirect_beyond_the_grants_prints_the_line_that_allows_it() {
    let stranger = Server::saying("x");
    let friend = Server::redirecting(stranger.origin());
    let ran = Node::offline().with(config(&[&friend], "")).pull(&listed([described(&friend, "a", b"x")])).exits(1);
    ran.says(&format!("`grants.http = [{:?}, {:?}]` under [plugins.listed]", friend.origin(), stranger.origin()));
    Node::offline()
        .pull(&json!(format!("{}/bucket/a", stranger.origin())))
        .exits(1)
        .says("whose address is not public");
    assert_eq!(stranger.requests().len(), 0);
}

#[test]
fn requests_go_through_the_proxy() {
    // 0.0.0.0 means this machine, and is not exempt from the proxy as loopback is.
    let direct = Server::saying("direct");
    let origin = direct.origin().replace("127.0.0.1", "0.0.0.0");
    let proxy = Server::start(|request| Reply::new(200, request.target.as_bytes()));
    let toml = config(&[&direct], &format!("http.proxy = {:?}", proxy.origin())).replace(&direct.origin(), &origin);
    let node = Node::offline().with(toml);
    let ran = node.pull(&listed([json!({"path": "a", "url": format!("{origin}/a")})]));
    assert_eq!(ran.texts(), [format!("a={origin}/a")]);
}
