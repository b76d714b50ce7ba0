//! `submit`, `jobs`, `logs` and `stop` do the same through every client.

use serde_json::json;

use super::Account;
use crate::daemon::OWNER;
use crate::support::{Node, Ran, engine, eventually, job, script, shell};
use crate::work::nats_server::Nats;

#[test]
#[ignore = "needs an engine, nats-server, and Python for the cloud doubles"]
fn four_commands_do_the_same_on_this_machine_a_worker_and_a_fleet() {
    let nats = Nats::start("", "");
    let machine =
        Node::new().with(format!("serve.ssh = false\nimages.allow = [\"local/*\"]\nwork.nats = {:?}", nats.url));
    let account = Account::on(Node::new());
    let serve = json!([
        env!("CARGO_BIN_EXE_berth"),
        "serve",
        "--listen",
        "127.0.0.10:5001",
        "--config",
        machine.home(),
        "--docker",
        engine::socket()
    ]);
    account.control("POST", "/run", json!({"command": serve}));
    account.set(json!({"ip": "127.0.0.10"}));
    account.rent("w", "--node --idle 1h");

    let clients: [(&Node, &[&str]); 3] =
        [(&machine, &[]), (&account.node, &["--worker", "w"]), (&nats.client, &["--nats", &nats.url])];
    for (folder, options) in clients {
        eprintln!("with {options:?}");
        let berth = |args: &[&str]| -> Ran { folder.berth(&[args, options].concat()) };
        folder.write("wrong.json", json!({"ops": [{"type": "container/rnu", "id": "a", "args": {}}]}).to_string());
        folder.write(
            "short.json",
            job([shell("main", "echo out; echo err >&2; exit 3", json!({"results": {"word": "out"}}))]).to_string(),
        );
        folder.write(
            "long.json",
            script("trap 'echo goodbye; exit' TERM; echo hello; while sleep 0.1; do :; done").to_string(),
        );

        berth(&["submit", "wrong.json"]).exits(2).says("container/run");
        berth(&["submit", "short.json", "--owner", "nobody"]).exits(2).says("address");
        assert_eq!(
            berth(&["submit", "short.json", "-f"]).exits(1).says("err\n").says("word = [\"out\"]").stdout,
            "out\n"
        );
        let id = berth(&["submit", "long.json", "--owner", OWNER, "--priority", "3"]).exits(0).stdout.trim().to_owned();
        eventually("its output", || (berth(&["logs", &id[..8]]).stdout == "hello\n").then_some(()));
        berth(&["jobs"]).exits(0).lists(&id, "running").prints("(priority 3)");
        let newest = berth(&["jobs", "--json", "-n", "1"]).json()[0].take();
        assert_eq!([&newest["id"], &newest["owner"]], [&id, OWNER]);
        berth(&["logs", &id, "--op", "mian"]).exits(2).says("`main`");
        assert_eq!(
            berth(&["stop", "ZZZ", "--json"]).exits(2).says("has no job `ZZZ`").json()["error"]["code"],
            "not-found"
        );

        berth(&["stop", &id[..8]]).exits(0).prints("has ended: stopped");
        berth(&["stop", &id]).exits(0).prints("had ended: stopped");
        let entries = berth(&["logs", &id, "--json", "-f"]).exits(0).json();
        assert_eq!(
            json!([entries[0]["log"], entries[1]["log"], entries[1]["operationId"]]),
            json!(["hello\n", "goodbye\n", "main"])
        );
        berth(&["jobs", &id]).exits(0).prints("TIMELINE");
        assert_eq!(berth(&["jobs", &id, "--json"]).json()["opStates"][0]["logs"][1]["log"], "goodbye\n");
    }
    account.ends_clean();
}
