//! `--upload` from users' own machines.

use serde_json::json;

use super::Person;
use crate::daemon::{Daemon, node};
use crate::support::{Ran, fed, script};
use crate::uploads::{PROJECT, write_project};

impl Person {
    fn run_project(&self, args: &[&str]) -> Ran {
        fed(&mut self.command(&[&["run", "-"], &PROJECT[..], args].concat()), script("/app/run.sh").to_string())
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_user_sends_what_the_node_lacks_of_their_own_and_learns_nothing_of_others() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let [alice, bob] = ["alice", "bob"].map(|name| daemon.add_user(name, &[]));
    write_project(&alice.laptop);
    write_project(&bob.laptop);
    assert_eq!(alice.run_project(&[]).exits(0).says("sent 2 files").stdout, "first\n");
    let sweep = [&PROJECT[..], &["--each", "n=1,2", "-f"]].concat();
    alice.try_submit(&script("/app/run.sh"), &sweep).exits(0).says("sent 0 files");

    let stores = std::fs::read_dir(node.home().join("cache/uploads")).unwrap();
    let hers = Vec::from_iter(stores.flat_map(|store| store.unwrap().path().join("blobs").read_dir().unwrap()));
    assert_eq!(hers.len(), 3);
    let mut accepted = 0;
    for id in hers.into_iter().map(|blob| blob.unwrap().file_name().into_string().unwrap()).chain(["0".repeat(64)]) {
        let submit = |person: &Person| {
            daemon.call("POST", &format!("/jobs?upload={id}"), &person.bearer(), Some(&script("true")))
        };
        submit(&bob).exits(400).prints("the node lacks files");
        daemon.call("POST", &format!("/uploads/{id}"), &bob.bearer(), None).exits(400).prints("the node lacks files");
        accepted += usize::from(submit(&alice).code == 201);
    }
    assert_eq!(accepted, 1);
    bob.run_project(&["--owner", "alice"]).exits(2).says("only for the node's operator and admins");
    bob.run_project(&[]).exits(0).says("sent 2 files");
    daemon.call("POST", "/uploads", &bob.bearer(), Some(&json!({"path": "/a"}))).exits(400).prints("manifest");
}

#[test]
#[ignore = "needs an engine"]
fn uploads_count_against_a_users_disk() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let alice = daemon.add_user("alice", &["--max-disk", "8MiB"]);
    write_project(&alice.laptop);
    let submit = |byte: u8, mebibytes: usize| {
        alice.laptop.write("project/weights", vec![byte; mebibytes << 20]);
        alice.try_submit(&script("true"), &PROJECT)
    };
    submit(1, 9).exits(2).says("this owner may store");
    // The queue stands still, so the first job goes on needing its files.
    daemon.call("POST", "/node/drain", &daemon.operator(), None).exits(200);
    let first = submit(2, 5).exits(0).stdout;
    submit(3, 5).exits(2).says("jobs that have not ended");
    alice.berth(&["stop", first.trim()]).exits(0);
    crate::support::eventually("room", || (submit(3, 5).code == 0).then_some(()));
}
