//! A worker whose machine is a real `berth serve`.

use std::process::Command;

use serde_json::json;

use super::Account;
use crate::support::{Node, Process, Ran, eventually, free_address, script};

impl Account {
    fn berth(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    fn serve(&self, address: &str) -> Process {
        let mut daemon = Process::spawn(&mut self.command(&format!("serve --listen {address}")));
        daemon.wait_to_hear("ready");
        daemon
    }
}

/// It has the port of every rented node, on the private engine's network.
#[test]
#[ignore = "needs an engine, and Python for the cloud doubles"]
fn a_rented_node_runs_jobs_over_tls_and_is_idle_only_without_one() {
    let account = Account::on(Node::new());
    let machine = Node::new().with("serve.ssh = false");
    let home = machine.home();
    let socket = crate::support::engine::socket();
    let serve = json!([
        env!("CARGO_BIN_EXE_berth"),
        "serve",
        "--listen",
        "127.0.0.9:5001",
        "--config",
        home,
        "--docker",
        socket
    ]);
    account.control("POST", "/run", json!({"command": serve}));
    account.set(json!({"ip": "127.0.0.9"}));
    assert_eq!(account.rent("w", "--node --idle 1h")["url"], "https://127.0.0.9:5001");
    let argv = account.all("/launches")[0]["argv"].to_string();
    assert!(argv.ends_with(r#""example.org/app:1","serve","--listen","0.0.0.0:5001"]"#), "{argv}");

    account.node.write("job.json", script("echo far away; echo oh >&2; exit 3").to_string());
    account.berth("submit job.json --worker w --follow").exits(1).prints("far away\n").says("oh\n");
    account.worker("attach w").exits(0);
    account.node.write("job.json", script("echo long; sleep 600").to_string());
    let id = account.berth("submit job.json").exits(0).says("on the attached worker w").stdout.trim().to_owned();
    assert_eq!(machine.job_that_printed("long"), id);
    account.berth("jobs").prints(&id);
    account.berth("jobs --local").prints("no jobs yet");
    account.berth(&format!("jobs {}", &id[..8])).exits(0).prints("TIMELINE");
    assert_eq!(account.berth(&format!("logs {id} --json")).exits(0).json()[0]["log"], "long\n");

    account.sql("UPDATE workers SET facts = json_set(facts, '$.profile.idleSeconds', 1), last_activity_at = 0");
    account.worker("reap").exits(0).prints("no worker is past a limit");
    account.berth(&format!("stop {id} --kill")).exits(0).prints("has ended: stopped");
    account.configure(json!({"reap-interval": "200ms"}));
    let daemon = account.serve(&free_address());
    eventually("the daemon to stop it", || (account.row("w")["state"] == "stopped").then_some(()));
    drop(daemon);
    account.berth("submit job.json --worker w").exits(2).says("berth worker resume w");
    account.worker("resume w").exits(0);
    account.berth("jobs --worker w").exits(0).prints(&id);

    // Whoever has the address next gets no token.
    account.sql("UPDATE workers SET facts = json_set(facts, '$.certificate', '')");
    account.berth("jobs --worker w").exits(1).says("cannot trust");
    account.ends_clean();
}

#[test]
#[ignore = "needs an engine, and Python for the cloud doubles"]
fn the_api_lists_workers_and_resets_the_idle_clock() {
    let account = Account::on(Node::new());
    let address = free_address();
    account.rent("w", "--cloud runpod --idle 1h");
    account.berth("submit absent.json --worker w").exits(2).says("does not run a Berth node");
    let _daemon = account.serve(&address);
    let token = std::fs::read_to_string(account.node.home().join("api-token")).unwrap();
    let call = |method: &str, path: &str, token: &str| {
        let header = format!("authorization: Bearer {}", token.trim());
        let url = format!("http://{address}{path}");
        Ran::of(Command::new("curl").args(["-s", "-w", "%{stderr}%{http_code}", "-X", method, "-H", &header, &url]))
    };
    let listed = call("GET", "/workers", &token).json();
    assert_eq!((&listed[0]["name"], &listed[0]["hourlyRate"]), (&json!("w"), &json!(0.4)));
    call("POST", "/workers/w/touch", &token).says("200");
    assert!(account.row("w")["lastActivityAt"].as_i64() > listed[0]["lastActivityAt"].as_i64());
    call("POST", "/workers/x/touch", &token).says("404");
    call("POST", "/workers/w/touch", "a-wrong-token-of-some-length").says("401");
    account.ends_clean();
}
