//! One owner cannot take the daemon's memory, its connections or its database from the others.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::{Daemon, HOLD, header, node};
use crate::support::{IMAGE, MemoryCap, Node, assert_has, engine, eventually, job, script, shell};

const SERVE: [&str; 3] = ["serve", "--listen", "0"];
const UNTHROTTLED: &str = "serve.requests-per-second = 1000000\n";

/// Sends a request, and reads nothing yet. `url` names the host and a port on loopback.
fn open(url: &str, authorization: &str) -> TcpStream {
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut stream = TcpStream::connect(format!("127.0.0.1:{}", host.rsplit(':').next().unwrap())).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
        .write_all(format!("GET /{path} HTTP/1.0\r\nhost: {host}\r\nauthorization: {authorization}\r\n\r\n").as_bytes())
        .unwrap();
    stream
}

fn status_of(mut stream: &TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).parse().unwrap()
}

/// The status of the reply, if that has come. It does not wait, and leaves the reply to be read.
fn peek_status(stream: &TcpStream) -> Result<u16, ErrorKind> {
    let mut start = [0; 12];
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut start).map_err(|error| error.kind())?;
    String::from_utf8_lossy(&start[9..]).parse().map_err(|_| ErrorKind::UnexpectedEof)
}

fn allow_all_files() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
}

/// Starts a service of the owner with the key `key`, and gives its job and its URL.
fn service(node: &Node, key: u8, image: &str, command: &str) -> (String, String) {
    let owner = bs58::encode(ed25519_dalek::SigningKey::from_bytes(&[key; 32]).verifying_key()).into_string();
    let definition =
        job([shell("web", &format!("{command}; {HOLD}"), json!({"args": {"image": image, "expose": 80}}))]);
    let id = node.try_submit(&definition, &["--owner", &owner]).exits(0).stdout.trim().to_owned();
    node.printed(&id, "holding");
    let url = eventually("its URL", || {
        Some(node.state(&id)["secrets"][&id].as_object()?.values().next()?["url"].as_str()?.to_owned())
    });
    (id, url)
}

#[test]
#[ignore = "needs an engine"]
fn ninety_ops_with_huge_results_run_in_flat_memory() {
    let node = node("");
    let cap = MemoryCap::new("results", 256);
    let daemon = Daemon::of(&node, &mut cap.command(&node, &SERVE));
    let pattern = format!("{}x+{}", "(".repeat(14), ")".repeat(14));
    let op = |index: u32| {
        shell(
            &format!("op{index}"),
            "head -c 1000000 /dev/zero | tr '\\0' x; echo",
            json!({"results": {"all": pattern}}),
        )
    };
    let id = node.submit(&job((0..90).map(op)), &[]);
    // The stream ends with the job, and tells if the daemon does.
    let mut logs = open(&format!("{}/jobs/{id}/logs?follow=true", daemon.field("api")), &daemon.operator());
    assert_eq!(std::io::copy(&mut logs, &mut std::io::sink()).unwrap() / 1_000_000, 90);
    let progress = daemon.call("GET", &format!("/jobs/{id}/progress"), &daemon.operator(), None).exits(200).json();
    assert_eq!(progress["outcome"], "succeeded");
    let results = node.home().join("jobs").join(&id).read_dir().unwrap().map(Result::unwrap);
    let results = results.filter(|file| file.path().to_str().unwrap().ends_with(".results.json"));
    let bytes: u64 = results.map(|file| file.metadata().unwrap().len()).sum();
    assert!((15_000_000..=64 << 20).contains(&bytes), "{bytes}");
    daemon.end(Signal::TERM).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn a_job_that_keeps_crashing_the_daemon_is_failed_and_the_others_go_on() {
    let node = node("");
    let mut daemon = Daemon::start(&node);
    let [guilty, innocent] = [(); 2].map(|()| node.hold());
    let resumptions = |job: &str| {
        let history = node.home().join("jobs").join(job).join("history.jsonl");
        std::fs::read_to_string(history).unwrap().matches("resumed").count()
    };
    // The test plays the kernel, which kills the daemon each time that it resumes one of the jobs.
    for crashes in 0..=6 {
        eventually("the job's resumption", || (resumptions(&guilty) == crashes).then_some(()));
        daemon.end(Signal::KILL);
        daemon = Daemon::start(&node);
    }
    assert_has(node.ended(&guilty)["errors"][0].as_str().unwrap(), "the daemon died 6 times in a row");
    assert_eq!(node.release(&innocent)["outcome"], "succeeded");
}

#[test]
#[ignore = "needs an engine"]
fn a_stream_of_a_job_with_huge_results_costs_little() {
    let node = node(UNTHROTTLED);
    let cap = MemoryCap::new("streams", 256);
    let daemon = Daemon::of(&node, &mut cap.command(&node, &SERVE));
    let patterns = Value::from_iter((0..40).map(|index| (format!("all{index}"), ".+")));
    let id = node.submit(
        &job([shell("a", "seq 1000001 1010000", json!({"results": patterns})), shell("b", HOLD, json!({}))]),
        &[],
    );
    node.printed(&id, "holding");
    let info = || open(&format!("{}/job/{id}/info", daemon.field("api")), &header(7, &id));
    let stalled = Vec::from_iter((0..200).map(|_| info()));
    assert!(stalled.iter().all(|stream| status_of(stream) == 200));
    let frame = BufReader::new(info()).lines().find_map(|line| Some(line.unwrap().strip_prefix("data: ")?.to_owned()));
    let frame: Value = serde_json::from_str(&frame.unwrap()).unwrap();
    let results = frame["opStates"][0]["results"].as_object().unwrap();
    assert_eq!(results.values().map(|matches| matches.as_array().unwrap().len()).sum::<usize>(), 400_000);
    node.release(&id);
    daemon.end(Signal::TERM).exits(0);
}

#[test]
#[ignore = "needs an engine"]
fn an_owner_who_takes_every_connection_locks_no_one_out() {
    allow_all_files();
    let node = node(UNTHROTTLED);
    let daemon = Daemon::start(&node);
    // The server is stopped, so thousands of connections wait in its kernel queue for an answer.
    engine::make_image("local/silent:1", |root| engine::add_program(root, "websocketd"));
    let mute = "websocketd --port=80 cat & until netstat -ltn | grep -q :80; do sleep 0.1; done; kill -STOP $!";
    let (greedy, silent) = service(&node, 7, "local/silent:1", mute);
    let (modest, url) = service(&node, 8, IMAGE, "httpd -p 80 -h /etc");

    let requests = Vec::from_iter((0..10_020).map(|_| open(&format!("{silent}/"), "")));
    assert_eq!(status_of(&open(&format!("{url}/hosts"), "")), 200);
    // Which requests get the service's share is a matter of chance. All the others are answered.
    let waiting = || requests.iter().filter(|stream| peek_status(stream) == Err(ErrorKind::WouldBlock)).count();
    eventually("the refusal of all but a third", || (waiting() <= 3334).then_some(()));
    assert!(requests.iter().any(|stream| peek_status(stream) == Ok(429)));
    drop(requests);

    let api = daemon.field("api");
    let signed = header(7, &greedy);
    let info = |_| Some(open(&format!("{api}/job/{greedy}/info"), &signed)).filter(|stream| status_of(stream) == 200);
    let streams = Vec::from_iter((0..2060).filter_map(info));
    assert_eq!(streams.len(), 1024);
    assert_eq!(daemon.feed("/log", &greedy, &signed).rest(), (vec![], 1013));
    daemon.call("GET", &format!("/job/{modest}/ops"), &header(8, &modest), None).exits(200);
    daemon.call("GET", "/node/status", &daemon.operator(), None).exits(200);
    drop(streams);

    let ssh = || TcpStream::connect(daemon.field("ssh")).unwrap();
    let _silent = Vec::from_iter((0..520).map(|_| ssh()));
    let mut newcomer = ssh();
    // The silent ones would keep their places for 30 seconds.
    newcomer.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let mut banner = [0; 4];
    newcomer.read_exact(&mut banner).unwrap();
    assert_eq!(&banner, b"SSH-");
    for id in [greedy, modest] {
        node.release(&id);
    }
}

#[test]
#[ignore = "needs an engine"]
fn while_another_process_locks_the_database_reads_go_on_and_writes_wait() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let (web, url) = service(&node, 8, IMAGE, "httpd -p 80 -h /etc");
    let ending = node.hold();
    let database = rusqlite::Connection::open(node.home().join("berth.db")).unwrap();
    database.execute_batch("PRAGMA busy_timeout = 30000; BEGIN IMMEDIATE").unwrap();
    node.berth(&["exec", &ending, "touch", "/tmp/go"]);
    let submitting = crate::support::Process::spawn(&mut node.command(&[
        "submit",
        "-f",
        node.write("job.json", script("true").to_string()),
    ]));
    daemon.logged("waiting for another process");
    assert_eq!(status_of(&open(&format!("{url}/hosts"), "")), 200);
    for path in
        ["/jobs", "/node/status", "/metrics", &format!("/jobs/{ending}/progress"), &format!("/job/{ending}/ops")]
    {
        daemon.call("GET", path, &daemon.operator(), None).exits(200);
    }
    node.berth(&["jobs"]).lists(&ending, "running");
    database.execute_batch("COMMIT").unwrap();
    assert_eq!(node.ended(&ending)["outcome"], "succeeded");
    submitting.finish().exits(0);
    node.release(&web);
}
