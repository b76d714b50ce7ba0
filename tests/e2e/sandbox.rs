//! A plugin that misbehaves fails its own op, and is named.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{IMAGE, Node, Ran, assert_has, engine, error_of, job, log_of, repository, script, shell};

const EXCESSES: [(&str, &str); 8] = [
    ("loop", "used more than 2s of CPU time"),
    ("memory", "used more than 128 MiB of memory"),
    ("log", "logged more than 64 KiB"),
    ("wasi-stdout", "logged more than 64 KiB"),
    ("handles", "held more than 1024 handles"),
    ("hoard", "handed the host more than 16 MiB"),
    ("reply", "handed the host more than 16 MiB"),
    ("trap", "crashed: panicked at"),
];
const TIGHT: &str = "limits = { cpu = \"2s\", log = \"64KiB\" }";

fn config(more: &str) -> String {
    format!("[plugins.unruly]\nsource = {:?}\n{more}\n", repository().join("tests/plugins/dist/unruly.wasm"))
}

fn unruly(id: &str, args: Value) -> Value {
    json!({"type": "test/unruly", "id": id, "args": args, "execution": {"group": "all"}})
}

#[test]
fn every_limit_holds_during_validation() {
    let node = Node::offline().with(config(TIGHT));
    for (deed, wanted) in EXCESSES {
        let ran = node.validate(&job([unruly("a", json!({"do": deed, "in_check": true}))])).exits(2);
        ran.says(&format!("plugin `unruly` 0.1.0 {wanted}"));
    }
    node.configure(config("limits.call-timeout = \"200ms\""));
    let ran =
        node.validate(&job([unruly("a", json!({"do": "loop", "in_check": true}))])).says("took longer than 200ms");
    ran.says("raise `plugins.unruly.limits.call-timeout`");
}

#[test]
fn a_check_has_its_settings_and_nothing_else() {
    let server = Server::saying("hello");
    let node = Node::offline().with(config(&format!("settings.greeting = 7\ngrants.http = [{:?}]", server.origin())));
    let check = |deed| {
        let args = json!({"do": deed, "in_check": true, "url": server.origin(), "authority": server.authority});
        node.validate(&job([unruly("a", args)]))
    };
    check("setting").says("greeting=7");
    check("http").says("may not use the network");
    check("wasi-http").says("HttpRequestDenied");
    check("wasi-survey").says("variables=0 folders=0 tcp=false udp=false dns=false");
    assert_eq!(server.requests().len(), 0);
}

#[test]
#[ignore = "needs an engine"]
fn the_host_and_other_ops_go_on() {
    let misdeeds = EXCESSES.map(|(deed, _)| unruly(deed, json!({"do": deed})));
    let early = unruly("early", json!({"do": "trap", "in_check": true}));
    let others = [
        early,
        shell("beside", "echo fine", json!({"execution": {"group": "all"}})),
        shell("after", "echo too", json!({})),
    ];
    let ops = Node::new().with(config(TIGHT)).run(&job(misdeeds.into_iter().chain(others))).exits(1).ops();
    for (op, (_, wanted)) in ops.iter().zip(EXCESSES.into_iter().chain([("", "crashed")])) {
        assert_has(error_of(op), &format!("plugin `unruly` 0.1.0 {wanted}"));
        assert_eq!((&op["status"], &op["exitCode"]), (&json!("failed"), &json!(2)));
    }
    assert_eq!([log_of(&ops[9]), log_of(&ops[10])], ["fine\n", "too\n"]);
}

#[test]
#[ignore = "needs an engine"]
fn another_jobs_container_is_out_of_reach() {
    let node = Node::new().with(config(""));
    let _victim = node.start(&script("echo up; exec sleep 120"), &[]);
    let container = format!("{}-0", node.job_that_printed("up"));
    let deeds = ["forge-handle", "undeclared-image", "undeclared-volume", "take-name"];
    let ops = node.run(&job(deeds.map(|deed| unruly(deed, json!({"do": deed, "name": container}))))).exits(1).ops();
    assert_has(error_of(&ops[0]), "plugin `unruly` 0.1.0 crashed");
    assert_has(error_of(&ops[1]), "plugin `unruly` 0.1.0 may not use the image");
    assert_has(error_of(&ops[2]), "plugin `unruly` 0.1.0 may not use the volume");
    assert_eq!(ops[3]["status"], "success", "the name meant a container of its own");
    assert_eq!(engine::docker(&["inspect", "--format", "{{.State.Status}}", &container]), "running");
}

#[test]
#[ignore = "needs an engine"]
fn a_repeated_run_starts_no_second_container_and_an_abandoned_one_is_removed() {
    let node = Node::new().with(config("[containers]\nstop-grace = 0"));
    let ran =
        node.run(&job(["retry", "abandon"].map(|deed| unruly(deed, json!({"do": deed, "image": IMAGE}))))).exits(1);
    assert_eq!(log_of(&ran.ops()[0]), "ran\n".to_owned() + &"saw 5\n".repeat(6));
    assert_eq!(ran.ops()[1]["status"], "success");
    assert_eq!(engine::remains_of(ran.json()["id"].as_str().unwrap()), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn only_what_is_granted_is_reached() {
    let stranger = Server::saying("private");
    let friend = Server::saying("hello");
    let to_stranger = Server::redirecting(stranger.origin());
    let to_friend = Server::redirecting(friend.origin());
    let granted = [&friend, &to_stranger, &to_friend].map(Server::origin);
    let node = Node::new().with(config(&format!("grants = {{ http = {granted:?}, secrets = [\"MINE\"] }}")));
    let deeds = [
        json!({"do": "http", "url": to_friend.origin()}),
        json!({"do": "wasi-http", "authority": friend.authority}),
        json!({"do": "secret", "name": "MINE"}),
        json!({"do": "http", "url": to_stranger.origin()}),
        json!({"do": "wasi-http", "authority": stranger.authority}),
        json!({"do": "secret", "name": "OTHER"}),
    ];
    let file = node
        .write("job.json", job(deeds.into_iter().zip(0..).map(|(args, id)| unruly(&id.to_string(), args))).to_string());
    let ops = Ran::of(node.command(&["run", "--json", file]).envs([("MINE", "12345"), ("OTHER", "x")])).exits(1).ops();
    assert_eq!([0, 1, 2].map(|op| log_of(&ops[op])), ["200 hello\n", "200 hello\n", "length=Some(5)\n"]);
    assert_has(error_of(&ops[3]), &format!("may not connect to {} (redirected there by", stranger.origin()));
    assert_has(error_of(&ops[3]), &format!("{:?}]` under [plugins.unruly]", stranger.origin()));
    assert_has(error_of(&ops[4]), "HttpRequestDenied");
    assert_has(error_of(&ops[5]), "grants.secrets = [\"MINE\", \"OTHER\"]");
    assert_eq!(stranger.requests().len(), 0);
    assert_eq!(to_friend.requests()[0].header("x-token"), Some("for-this-origin"));
    assert!(friend.requests().iter().all(|request| request.header("x-token").is_none()));
}
