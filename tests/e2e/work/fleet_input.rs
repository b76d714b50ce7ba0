//! Odd records, long histories and command lines for a fleet's queue.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::nats_server::Nats;
use crate::support::{Node, Ran, eventually, free_address, job, script, shell};

/// Stores a message as another client of the server would, and waits for JetStream's receipt.
fn publish(nats: &Nats, subject: &str, message: &str) {
    let mut stream = TcpStream::connect(&nats.url["nats://".len()..]).unwrap();
    let length = message.len();
    write!(stream, "CONNECT {{}}\r\nSUB receipt 1\r\nPUB {subject} receipt {length}\r\n{message}\r\n").unwrap();
    assert!(BufReader::new(stream).lines().any(|line| line.unwrap().contains("\"seq\"")));
}

#[test]
#[ignore = "needs nats-server"]
fn a_record_may_hold_any_time() {
    let nats = Nats::start("", "");
    let id = nats.submit(&script("true"), &[]);
    let mut flow = nats.state(&id);
    let mut ops = flow["opStates"].take();
    ops[0].as_object_mut().unwrap().remove("logs");
    for (start, end) in [(253_402_300_800_000, 0), (i64::MAX, i64::MIN), (i64::MIN, i64::MAX), (-1, -1)] {
        for state in [&mut flow, &mut ops[0]] {
            state["startTime"] = start.into();
            state["endTime"] = end.into();
        }
        // The list shows no times for a job that has not started.
        for (phase, shown) in [("running", format!("invalid ({start})")), ("queued", "queued".into())] {
            flow["phase"] = phase.into();
            let record = json!({
                "flow": flow, "ops": ops, "isAbridged": false, "source": "", "attempt": 0, "losses": 0, "place": 0
            });
            publish(&nats, &format!("berth.job.{id}"), &record.to_string());
            nats.berth(&["jobs"]).exits(0).prints(&shown);
            nats.berth(&["jobs", &id]).exits(0).prints(&id);
            nats.berth(&["logs", &id]).exits(0);
        }
        assert_eq!(nats.state(&id)["startTime"], start);
    }
    nats.berth(&["stop", &id]).exits(0).prints("stopped");
}

#[test]
#[ignore = "needs nats-server"]
fn the_flag_alone_may_stand_before_a_file_or_an_id() {
    let nats = Nats::start("", "");
    let client = &nats.client;
    client.write("job.yaml", script("true").to_string());
    client.berth(&["submit", "--nats", "job.yaml"]).exits(2).says("set `work.nats`");
    client.configure(format!("work.nats = {:?}", nats.url));
    let id = client.berth(&["submit", "--nats", "job.yaml"]).exits(0).stdout.trim().to_owned();
    assert_eq!(client.berth(&["jobs", "--nats", &id[..8], "--json"]).exits(0).json()["id"], id);
    client.berth(&["logs", "--nats", &id]).exits(0);
    client.berth(&["stop", "--nats", &id]).exits(0).prints("stopped");
    client.berth(&["jobs", "--nats", &nats.url["nats://".len()..]]).exits(0).lists(&id, "stopped");
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn neither_the_consumers_nor_the_cost_of_a_list_grow_with_history() {
    let monitor = free_address();
    let nats = Nats::start("", &format!("http: {monitor}"));
    let figure = |page: &str, name: &str| {
        let mut curl = std::process::Command::new("curl");
        Ran::of(curl.args(["-sS", "--noproxy", "*", &format!("http://{monitor}/{page}")])).json()[name]
            .as_u64()
            .unwrap()
    };
    let with_image =
        |index: u32| job([shell("main", "true", json!({"args": {"image": format!("local/app{index}:1")}}))]);
    let ids = Vec::from_iter((0..12).map(|index| nats.submit(&with_image(index), &[])));
    for id in &ids {
        nats.berth(&["stop", id]).exits(0);
    }
    let node = Node::new();
    let working = nats.worker(&node, &[]);
    eventually("the consumers' removal", || (figure("jsz", "consumers") == 0).then_some(()));
    drop(working);

    let flow: Value = nats.berth(&["jobs", "--json"]).json()[0].take();
    let record =
        json!({"flow": flow, "ops": [], "isAbridged": false, "source": "", "attempt": 0, "losses": 0, "place": 0})
            .to_string();
    for _ in 0..2000 {
        publish(&nats, &format!("berth.job.{}", flow["id"].as_str().unwrap()), &record);
    }
    let before = figure("varz", "in_msgs");
    assert_eq!(nats.berth(&["jobs", "--json"]).json().as_array().unwrap().len(), 12);
    let requests = figure("varz", "in_msgs") - before;
    assert!(requests < 100, "{requests}");
}
