//! Odd records and command lines for a fleet's queue. None of it needs an engine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use super::nats_server::Nats;
use crate::support::script;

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
            (state["startTime"], state["endTime"]) = (start.into(), end.into());
        }
        let record =
            json!({"flow": flow, "ops": ops, "isAbridged": false, "source": "", "attempt": 0, "losses": 0, "place": 0});
        publish(&nats, &format!("berth.job.{id}"), &record.to_string());
        nats.berth(&["jobs"]).exits(0).prints(&format!("invalid ({start})"));
        nats.berth(&["jobs", &id]).exits(0).prints(&id);
        nats.berth(&["logs", &id]).exits(0);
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
    client.berth(&["jobs", "--nats", &nats.url["nats://".len()..]]).exits(0).prints(&format!("{id}  stopped"));
}
