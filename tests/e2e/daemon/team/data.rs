//! Users' files, volumes and outputs, from their own machines.

use std::fs;

use serde_json::json;

use crate::daemon::{Daemon, HOLD, node};
use crate::support::{eventually, job, shell};

#[test]
#[ignore = "needs an engine"]
fn a_user_reaches_their_own_data_from_afar_and_no_one_elses() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &[]);
    let bob = daemon.add_user("bob", &[]);
    let args =
        json!({"volumes": [{"name": "notes", "dest": "/notes", "keep": true}], "outputs": [{"path": "/tmp/in"}]});
    let id = alice.submit(&job([shell("main", HOLD, json!({"args": args}))]), &[]);
    node.printed(&id, "holding");
    let content = crate::resources::noise(1, 5 << 20);
    alice.laptop.write("large", &content);
    alice.berth(&["cp", "large", &format!("{id}:/tmp/in")]).exits(0);
    alice.berth(&["cp", "large", "notes:"]).exits(0);
    alice.berth(&["cp", "large", &format!("{id}:/absent/in")]).exits(2).says("there is no folder");
    let fetches = |source: &str| {
        alice.berth(&["cp", source, "back"]).exits(0);
        assert!(fs::read(alice.laptop.path("back")).unwrap() == content, "{source}");
        fs::remove_file(alice.laptop.path("back")).unwrap();
    };
    fetches(&format!("{id}:/notes/large"));
    node.release(&id);
    fetches(&format!("{id}:"));
    fetches("notes:large");
    alice.berth(&["volume", "list"]).exits(0).lists("notes", "alice");
    alice.berth(&["output", "list"]).exits(0).lists(&id, "/tmp/in");

    bob.berth(&["cp", &format!("{id}:/tmp/in"), "."]).exits(2).says("has no job");
    bob.berth(&["cp", "--volume", "notes:large", "."]).exits(2).says("bob has no kept volume");
    bob.berth(&["cp", "--owner", "alice", "notes:large", "."]).exits(2).says("admin");
    bob.berth(&["volume", "remove", "notes", "--owner", "alice"]).exits(2).says("admin");
    bob.berth(&["output", "remove", &id]).exits(2).says("has no job");
    assert_eq!(["volume", "output"].map(|kind| bob.berth(&[kind, "list", "--json"]).json()), [json!([]), json!([])]);

    // Each of the two is within the limit, and together they are not.
    eventually("the clean-up", || {
        (alice.berth(&["volume", "list", "--json"]).json()[0]["jobs"] == json!([])).then_some(())
    });
    node.berth(&["user", "set", "alice", "--max-disk", "8MiB"]).exits(0);
    let nothing = job([shell("main", "true", json!({}))]);
    eventually("her job to finish", || {
        (alice.try_submit(&nothing, &[]).stderr.contains("alice keeps 10")).then_some(())
    });
    alice.berth(&["output", "remove", &id]).exits(0);
    alice.try_submit(&nothing, &["-f"]).exits(0);
    alice.berth(&["volume", "remove", "notes"]).exits(0);
}
