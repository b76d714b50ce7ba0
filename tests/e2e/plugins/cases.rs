//! `berth plugin test`.

use std::fs;

use super::{component, patched};
use crate::support::server::{Reply, Server};
use crate::support::{Node, Ran, repository};

const PROBE: &str = "call = \"probe\"\ninput = { path = \"/up\", method = \"GET\", expected_status = 200 }\n";
const SEND: &str = "[[host]]\nexpect = { call = \"port.send\", url = \"/up\" }\n";

#[test]
fn every_bundled_plugin_passes_its_own_cases() {
    let node = Node::offline();
    let folders = fs::read_dir(repository().join("plugins")).unwrap().flatten().filter(|it| it.file_name() != "dist");
    for folder in folders {
        let name = folder.file_name().into_string().unwrap();
        let mut test = node.command(&["plugin", "test", "--component", &component(&name)]);
        let generic = if name == "webhook" { "ok    no delivery without an answer" } else { "ok    safe paths" };
        Ran::of(test.current_dir(folder.path())).exits(0).prints("ok    cases/").prints(generic);
    }
}

#[test]
fn a_wrong_outcome_or_host_call_fails_with_a_diff() {
    let node = Node::offline();
    let healthy = format!("{PROBE}expect = {{ healthy = true }}\n");
    node.test_case("http", format!("{healthy}{SEND}")).exits(0).prints("1 passed, 0 failed");
    for (case, wanted) in [
        (
            format!("{healthy}{SEND}reply = {{ status = 503 }}"),
            "- healthy = true\n      + error.kind = \"unavailable\"",
        ),
        (healthy.clone(), "host call 1 is not in the case:\n      + call = \"port.send\""),
        (format!("{healthy}{SEND}{SEND}"), "host call 2 was never made:\n      - call = \"port.send\""),
        (format!("{healthy}{}", SEND.replace("/up", "/down")), "- url = \"/down\"\n      + url = \"/up\""),
        (format!("{PROBE}{SEND}"), "it has no `expect`"),
        ("call = \"run\"\nexpect = {}".into(), "a plugin of this kind has no call \"run\""),
    ] {
        node.test_case("http", case).exits(1).prints(wanted).prints("0 passed, 1 failed");
    }
}

#[test]
fn a_malformed_case_is_placed_and_any_way_of_saving_is_read() {
    let node = Node::offline();
    node.test_case("http", "call = \"check\"\nexpcet = {}")
        .exits(2)
        .says("case.toml:2:1")
        .says("did you mean `expect`?");
    node.test_case("http", "call = \"check\"\nclock = \"noon\"").exits(2).says("expected a time in UTC");
    for (rest, said) in [
        ("expect.helthy = false", "did you mean `healthy`?"),
        ("expect.error.hlep = false", "did you mean `help`?"),
        ("[[host]]\nexpect = { call = \"port.send\", headers.Authorization = false }", "write it in lower case"),
        ("[[host]]\nexpect.call = \"port.connect\"\nreply.status = 503", "number 1 cannot have `status`"),
    ] {
        node.test_case("http", format!("{PROBE}{rest}")).exits(2).says(said);
    }
    let saved = format!("\u{FEFF}{PROBE}expect = {{ healthy = true }}\n{SEND}").replace('\n', "\r\n");
    node.test_case("http", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()).exits(0);
}

#[test]
fn a_case_has_a_nodes_grants_and_limits() {
    let node = Node::offline();
    let run = |rest: &str, kind: &str, message: &str| {
        let expect = format!("expect.error = {{ kind = {kind:?}, message = \"{{{{any}}}}{message}{{{{any}}}}\" }}");
        node.test_case("unruly", format!("call = \"run\"\n{expect}\n{rest}")).exits(0);
    };
    run("input.do = \"loop\"\nlimits.cpu = \"50ms\"", "crash", "more than 50ms of CPU time");
    run("input.do = \"memory\"", "crash", "more than 128 MiB of memory");
    run("input = { do = \"secret\", name = \"A\" }\nsecrets.A = \"b\"", "denied", "may not read the secret `A`");
    run("input = { do = \"http\", url = \"https://a.example\" }", "denied", "may not connect to https://a.example");
    let private = "grants.http = [\"public\"]\ninput = { do = \"http\", url = \"http://localhost:1\" }";
    run(private, "denied", "whose address is not public");
    let fetch = "call = \"run\"\ngrants.http = [\"http://a.example\"]\ninput = { do = \"wasi-http\", authority = \"a.example\" }
        expect.stdout = [\"201 made\"]\n[[host]]\nexpect.call = \"http.send\"\nreply = { status = 201, body = \"made\" }";
    node.test_case("unruly", fetch).exits(0);
}

#[test]
fn the_generic_checks_find_what_the_cases_do_not_try() {
    let node = Node::offline();
    fs::create_dir(node.path("cases")).unwrap();
    let test = |plugin: &str| node.berth(&["plugin", "test", "--component", plugin]).exits(1);
    node.write(
        "cases/a.toml",
        "call = \"resolve\"\ninput.files = [{ path = \"a\" }]\nexpect.files = [{ path = \"a\" }]",
    );
    test(&component("listed")).prints("ok    cases/a.toml").prints("FAIL  safe paths").prints("the path `../up`");

    node.write("cases/a.toml", "call = \"check\"\ninput.deed = \"fetch\"\nexpect = {}");
    let ran = test(&component("nosy")).prints("ok    cases/a.toml").prints("FAIL  errors, not crashes, on bad input");
    ran.prints("crashed: wasm trap").prints("it asks for grants, which a health check can never use");

    fs::remove_file(node.path("cases/a.toml")).unwrap();
    let summary = "Fetches from and publishes to S3 and compatible stores";
    test(node.write("mute.wasm", patched("s3", summary, &" ".repeat(summary.len())))).prints("it has no summary");
}

#[test]
fn a_case_fails_on_what_a_node_would_refuse() {
    let node = Node::offline();
    let listing = |input: &str| format!("call = \"resolve\"\ngrants.http = [\"https://a.example\"]\ninput = {input}\n");
    for (input, cause) in [
        (r#"{ files = [{ path = "a" }, { path = "a" }] }"#, "the path `a` is given twice"),
        (r#"{ files = [{ path = "a" }, { path = "a/b" }] }"#, "is both a file and a folder"),
        (r#"{ files = [{ path = "a", url = "https://b.example/a" }] }"#, "may not connect to https://b.example"),
        (r#"{ files = [{ path = "a", url = "https://a.example", token = "a\nb" }] }"#, "header"),
        ("{ files = [] }", "it has no files"),
        (r#"{ die = "paging" }"#, "its listing repeats a page"),
    ] {
        let ran = node.test_case("listed", listing(input) + "expect = {}").exits(1);
        ran.prints("case.toml\n      a node would refuse this: ").prints(cause);
        node.test_case("listed", listing(input) + &format!("expect.refused = \"{{{{any}}}}{cause}{{{{any}}}}\""))
            .exits(0);
    }
    let granted = listing(r#"{ files = [{ path = "a", url = "https://a.example/a" }] }"#);
    node.test_case("listed", granted + "expect = {}").exits(0);

    let op = |input: &str, expect: &str| node.test_case("container", format!("call = \"check\"\n{input}\n{expect}"));
    op("input.image = \"Not An Image\"", "expect = {}").exits(1).prints("a node would refuse this: at /image");
    let output = "input = { image = \"a\", outputs = [{ path = \"/out\" }] }";
    op(output, "expect = { outputs = [{ path = \"/out\" }], kept-volumes = [], folders = [] }").exits(0);
}

#[test]
fn the_cause_of_a_failure_comes_first() {
    let case = format!("{PROBE}expect = {{ healthy = true }}\n{SEND}reply.status = 503\n{SEND}");
    Node::offline()
        .test_case("http", case)
        .exits(1)
        .prints("case.toml\n      the call failed: GET /up: expected 200, got 503");
}

#[test]
fn fetch_downloads_what_a_case_lists_and_keeps_nothing() {
    let server = Server::start(|request| Reply::file(request, b"weights", "\"v1\""));
    let node = Node::offline();
    let fetch = |facts: &str| {
        let file = format!("{{ path = \"a\", url = \"{}/a\", {facts} }}", server.origin());
        let case =
            format!("call = \"resolve\"\ngrants.http = [{:?}]\ninput.files = [{file}]\nexpect = {{}}", server.origin());
        node.test_case("listed", case).exits(0);
        node.berth(&["plugin", "test", "--component", &component("listed"), "--fetch", "case.toml"])
    };
    let digest = |content: &[u8]| format!("size = 7, sha256 = {:?}", berth_sandbox::digest_of(content));
    fetch(&digest(b"weights")).exits(0).prints("ok    the download of case.toml: 1 file, 7 B");
    assert_eq!(server.requests().len(), 1);
    fetch(&digest(b"another")).exits(1).prints("its digest is");
    fetch("size = 8").exits(1).prints("listed with 8 bytes");
    fetch("archive = \"zip\"").exits(1).prints("FAIL  the download");
    let kept = Vec::from_iter(fs::read_dir(node.home()).unwrap().map(|entry| entry.unwrap().file_name()));
    assert_eq!(kept, ["compiled"]);
}
