//! `--upload` through a fleet's queue.

use super::nats_server::Nats;
use crate::daemon::OWNER;
use crate::support::{Node, assert_has, log_of, script};
use crate::uploads::{PROJECT, write_project};

#[test]
#[ignore = "needs an engine and nats-server"]
fn an_upload_waits_on_the_server_for_the_node_that_takes_its_job() {
    let nats = Nats::start("", "max_payload: 64KB");
    write_project(&nats.client);
    let numbers = String::from_iter((1..=200_000).map(|number| format!("{number}\n")));
    nats.client.write("project/numbers", numbers);
    nats.client.write("project/empty", "");
    let job = script("seq 200000 | cmp - /app/numbers && cat /app/empty && /app/run.sh");
    let first = nats.try_submit(&job, &PROJECT).exits(0).says("sent 4 files").stdout;
    nats.client.write("project/lib/data", "second\n");
    let second = nats.try_submit(&job, &PROJECT).exits(0).says("sent 1 file ").stdout;

    let node = Node::new().with("images.allow = [\"local/*\"]");
    let _working = nats.worker(&node, &[]);
    for (id, printed) in [(&first, "first\n"), (&second, "second\n")] {
        assert_eq!(log_of(&nats.ended(id.trim())["opStates"][0]), printed);
    }
    node.berth(&["prune"]).exits(0);
    assert_eq!(nats.berth(&["rerun", first.trim(), "-f"]).exits(0).stdout, "first\n");
    let as_stranger = [&PROJECT[..], &["--owner", OWNER, "-f"]].concat();
    assert_eq!(nats.try_submit(&job, &as_stranger).exits(0).says("sent 4 files").stdout, "second\n");
}

#[test]
#[ignore = "needs an engine and nats-server"]
fn an_upload_that_the_server_has_no_room_for_is_refused_and_one_that_it_has_lost_fails_its_job() {
    let mut nats = Nats::start("nats.max-blobs = \"2MiB\"", "");
    write_project(&nats.client);
    let id = nats.submit(&script("/app/run.sh"), &PROJECT);
    nats.client.write("project/weights", vec![1; 3 << 20]);
    nats.try_submit(&script("true"), &PROJECT).exits(2).says("has room for");

    nats.go_down();
    std::fs::remove_dir_all(nats.client.path("streams/jetstream/$G/streams/BERTH_BLOBS")).unwrap();
    nats.come_up();
    let node = Node::new();
    let _working = nats.worker(&node, &[]);
    let state = nats.ended(&id);
    assert_eq!(state["outcome"], "failed");
    assert_has(&state["errors"].to_string(), "no longer has the job's upload");
}
