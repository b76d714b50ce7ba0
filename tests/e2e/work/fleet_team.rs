//! A fleet as a team uses it: secrets on its queue, its nodes' names, and draining them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::nats_server::Nats;
use super::{HOLD, holder, release};
use crate::daemon::Daemon;
use crate::gpus::with_gpus;
use crate::support::{Node, Ran, assert_has, eventually, files_holding, job, script, shell};

const MARKER: &str = "m4rker-2b8d4f6a-never-to-be-seen";

/// Subscribes to every subject, as anyone who may use the server can. The connection then holds all that was sent.
fn eavesdrop(nats: &Nats) -> impl FnOnce() -> String {
    let mut line = BufReader::new(TcpStream::connect(&nats.url["nats://".len()..]).unwrap());
    line.get_mut().write_all(b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB > 1\r\nPING\r\n").unwrap();
    assert!((&mut line).lines().any(|text| text.unwrap() == "PONG"));
    let writer = line.get_ref().try_clone().unwrap();
    let reading = std::thread::spawn(move || {
        let mut heard = Vec::new();
        line.read_to_end(&mut heard).ok();
        String::from_utf8_lossy(&heard).into_owned()
    });
    move || {
        writer.shutdown(std::net::Shutdown::Write).unwrap();
        reading.join().unwrap()
    }
}

#[track_caller]
fn member(nats: &Nats, name: &str, is_so: impl Fn(&Value) -> bool) -> Value {
    eventually(name, || {
        nats.berth(&["nodes", "--json"]).json().as_array()?.iter().find(|it| it["name"] == name && is_so(it)).cloned()
    })
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_secret_crosses_the_queue_sealed_and_a_rerun_seals_it_anew() {
    let nats = Nats::start("", "");
    let node = Node::new();
    let all_heard = eavesdrop(&nats);
    let op = shell(
        "main",
        "echo key=$KEY; echo $KEY | tr a-z A-Z",
        json!({"args": {"env": {"KEY": "%%secrets.KEY%%"}}, "results": {"key": "key=.*"}}),
    );
    let file = nats.client.write("train.json", job([op]).to_string());
    let berth = |args: &[&str]| Ran::of(nats.client.command(args).args(["--nats", &nats.url]).env("KEY", MARKER));
    berth(&["submit", file, "--secret", "KEY"]).exits(2).says("there is none");
    let _working = nats.worker(&node, &["--name", "gpu1"]);
    member(&nats, "gpu1", |_| true);
    node.berth_with_input(&["secret", "set", "KEY"], "of-the-node").exits(0);
    nats.berth(&["submit", file, "--secret", "KEY"]).exits(2).says("nor among your stored secrets");

    let expected = format!("key=***\n{}\n", MARKER.to_uppercase());
    assert_eq!(
        berth(&["submit", file, "--secret", "KEY", "--label", "a=b", "--timeout", "1h", "-f"]).exits(0).stdout,
        expected
    );
    berth(&["rerun", "train"]).exits(2).says("--secret KEY");
    assert_eq!(berth(&["rerun", "train", "--secret", "KEY", "-f"]).exits(0).stdout, expected);
    nats.submit(&job([]), &[]);
    let found = nats.berth(&["jobs", "--label", "a=b", "--json"]).json();
    let facts = Vec::from_iter(
        found.as_array().unwrap().iter().map(|job| json!([job["name"], job["nodeName"], job["timeout"]])),
    );
    assert_eq!(facts, vec![json!(["train", "gpu1", 3600.0]); 2]);
    let heard = all_heard();
    assert!(heard.contains("%%secrets.KEY%%") && heard.contains(&MARKER.to_uppercase()) && !heard.contains(MARKER));
    assert_eq!([files_holding(&nats.client.path(""), MARKER), files_holding(&node.path(""), MARKER)].concat(), [""; 0]);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_job_that_no_node_fits_says_what_it_lacks() {
    let nats = Nats::start("", "");
    let asking = |args: Value| job([shell("main", HOLD, json!({"args": args}))]);
    let early = nats.try_submit(&asking(json!({"gpu": 1})), &[]).exits(0).says("none works this queue").stdout;
    let node = with_gpus(Node::new(), &[], "");
    let _working = nats.worker(&node, &["--name", "gpu1"]);
    let held = holder(&node);
    assert_eq!(held, early.trim());
    member(&nats, "gpu1", |it| it["freeGpus"] == 1);
    nats.berth(&["nodes"]).prints("gpu1").prints("1 of 2");

    let cases: [(Value, &[&str], &str); 3] = [
        (json!({"gpu": 3}), &[], "on gpu1, the job needs 3 GPUs, and may use 2 here"),
        (json!({"memory": "900000GiB"}), &[], "of memory"),
        (json!({}), &["--pool", "big"], "the pool big"),
    ];
    for (args, options, need) in cases {
        let id = nats.try_submit(&asking(args), options).exits(0).says(need).stdout;
        assert_has(nats.state(id.trim())["waitingFor"].as_str().unwrap(), need);
        nats.berth(&["jobs", "--queued"]).prints(need);
    }
    let fitting = nats.try_submit(&asking(json!({"gpu": 2})), &[]).exits(0);
    assert!(
        fitting.stderr.is_empty() && nats.state(fitting.stdout.trim())["waitingFor"].is_null(),
        "{}",
        fitting.stderr
    );
    assert_eq!(nats.berth(&["stop", "--owner", "operator"]).exits(0).stdout.lines().count(), 5);
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn a_node_is_drained_by_its_name_from_anywhere_and_at_the_deadline_its_job_moves() {
    let nats = Nats::start("", "");
    let first = Node::new();
    let working = nats.worker(&first, &["--name", "gpu1", "--slots", "2"]);
    let id = nats.submit(&script(&format!("echo $NOSANA_ID; {HOLD}")), &[]);
    holder(&first);
    nats.berth(&["drain", "gpu2"]).exits(2).says("`gpu1`");
    nats.berth(&["drain", "gpu1", "--no-wait"]).exits(0).prints("waits for 1 job");
    member(&nats, "gpu1", |it| it["isDraining"] == true);
    let later = nats.try_submit(&script("true"), &[]).exits(0).says("this node is draining").stdout;
    nats.berth(&["drain", "gpu1", "--cancel"]).exits(0);
    assert_eq!(nats.ended(later.trim())["outcome"], "succeeded");
    eventually("the first log", || nats.berth(&["logs", &id]).stdout.contains("holding").then_some(()));

    nats.berth(&["drain", "gpu1", "--deadline", "1"]).exits(0);
    working.finish().exits(0);
    let second = Node::new().with(format!("serve.ssh = false\nwork.name = \"gpu2\"\nwork.nats = {:?}", nats.url));
    let daemon = Daemon::start(&second);
    let moved = holder(&second);
    nats.berth(&["drain", "gpu2", "--no-wait"]).exits(0);
    release(&second, &moved);
    daemon.detach().finish().exits(0);
    let state = nats.ended(&id);
    assert_eq!(json!([state["outcome"], state["attempt"], state["nodeName"]]), json!(["succeeded", 2, "gpu2"]));
    assert_eq!(nats.berth(&["logs", &id, "--attempt", "1"]).stdout, format!("{id}\nholding\n"));
    assert_eq!(nats.berth(&["logs", &id, "--attempt", "2"]).stdout, format!("{moved}\nholding\n"));
    assert_eq!(nats.berth(&["logs", &id, "--tail", "1"]).stdout, "holding\n");
    nats.berth(&["logs", &id, "--attempt", "3"]).exits(2).says("its last is 2");
}
