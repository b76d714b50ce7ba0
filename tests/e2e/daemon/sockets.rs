//! `/flog`, `/log` and `/status`.

use serde_json::{Value, json};

use super::{Daemon, HOLD, header, node};
use crate::support::{job, script, shell};

#[test]
#[ignore = "needs an engine"]
fn a_socket_replays_and_then_follows() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.submit(&job([shell("a", "seq 3", json!({})), shell("b", HOLD, json!({}))]), &[]);
    let own = header(7, &id);
    node.printed(&id, "holding");
    let mut sockets = ["/flog", "/log", "/status"].map(|path| daemon.feed(path, &id, &own));
    sockets.iter_mut().for_each(|socket| socket.wait_for("data"));
    node.release(&id);
    let [(flog, closed), (log, _), (status, _)] = sockets.map(super::Socket::rest);
    let texts = |frames: &[Value], kind: &str, key: &str| {
        frames.iter().filter(|it| it["type"] == kind).map(|it| it[key].as_str().unwrap().to_owned()).collect::<String>()
    };
    assert_eq!([texts(&flog, "container", "message"), texts(&log, "log", "log")], ["1\n2\n3\nholding\nreleased\n"; 2]);
    assert!(
        closed == 1000 && flog.windows(2).all(|pair| pair[0]["timestamp"].as_i64() < pair[1]["timestamp"].as_i64())
    );
    assert!(texts(&flog, "info", "message").contains("Operation Completed: a"));
    assert!(status.iter().any(|it| it["status"] == "running-container" && it["state"]["job"] == id));

    let body = json!({"jobAddress": id, "opId": "a", "type": "container"});
    let (filtered, closed) = daemon.socket(&json!({"path": "/flog", "header": own, "body": body})).rest();
    assert_eq!((filtered.len(), &filtered[0]["group"], closed), (3, &json!("a"), 1008));
    let mistakes = [json!({"path": "/flog", "body": {}}), json!("nonsense"), json!({"path": "/other"})];
    assert_eq!(mistakes.map(|greeting| daemon.socket(&greeting).rest().1), [1007, 1011, 3003]);
}

#[test]
#[ignore = "needs an engine"]
fn a_reader_that_does_not_read_holds_up_no_job() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let id = node.submit(&script("yes $(seq 100) | head -n 100000"), &[]);
    let stalled = daemon.feed("/flog", &id, &header(7, &id));
    assert_eq!(node.berth(&["logs", "-f", &id]).stdout.lines().count(), 100_000);
    assert_eq!(stalled.rest().0.iter().filter(|frame| frame["type"] == "container").count(), 100_000);
}
