//! Who reaches a service, and who may change it.

use serde_json::json;

use super::{Address, node, web};
use crate::daemon::Daemon;
use crate::support::{Node, Ran, assert_has, engine, files_holding, script};

const TOKEN: &str = "the-operators-own-token";

/// The reply with its head.
fn curl(node: &Node, url: &str, args: &[&str]) -> String {
    Ran::of(node.program("curl").args(["-sSi", "--noproxy", "*", "--max-time", "60", url]).args(args)).exits(0).stdout
}

#[test]
#[ignore = "needs an engine"]
fn a_key_opens_its_service_and_nothing_else_and_no_job_sees_it() {
    let node = node(&format!("ingress.token = {TOKEN:?}"));
    let daemon = Daemon::start(&node);
    let [a, b] = ["a", "b"].map(|name| node.deploy(&web(name), name, &[]));
    let open = node.deploy(&web("open"), "open", &["--no-key"]);
    assert_eq!(open.key, None);
    let key = a.key.as_deref().unwrap();
    let url_of = |job: &str| {
        let state = node.state(job);
        Address {
            url: state["secrets"][job].as_object().unwrap().values().next().unwrap()["url"].as_str().unwrap().into(),
            key: None,
        }
    };
    let replica = url_of(&node.replica("a", "ready"));
    let plain_job = node.submit(&web("job"), &[]);
    node.printed(&plain_job, "starting");
    let statuses = |key| [&a, &replica, &b, &open].map(|it| it.with_key(key).status());
    assert_eq!(statuses(Some(key)), [200, 200, 401, 401]);
    assert_eq!(statuses(Some(TOKEN)), [401, 401, 401, 200]);
    assert_eq!(statuses(None), [401; 4]);
    assert_eq!(url_of(&plain_job).with_key(Some(key)).status(), 401);
    daemon.call("GET", "/services", &format!("Bearer {key}"), None).exits(401);
    node.berth(&["rerun", &node.replica("a", "ready")]).exits(2).says("no key would guard it");

    let env = |service: &Address, args: &[&str]| curl(&node, &format!("{}/cgi-bin/env", service.url), args);
    assert_has(&env(&a, &[]), "www-authenticate: Basic");
    let own_header = format!("X-Berth-Token: {key}");
    let seen = [
        env(&a, &["-u", &format!("anyone:{key}")]),
        env(
            &a,
            &[
                "-H",
                &own_header,
                "-H",
                &format!("Api-Key: {key}"),
                "--http2-prior-knowledge",
                "-H",
                "Cookie: a=1",
                "-H",
                "Cookie: b=2",
            ],
        ),
        env(&open, &["-H", &own_header, "--oauth2-bearer", TOKEN]),
    ];
    assert!(seen.iter().all(|it| it.contains("VERSION=") && !it.contains(key) && !it.contains(TOKEN)), "{seen:?}");
    assert!(seen[1].starts_with("HTTP/2 200") && seen[1].contains("a=1") && seen[1].contains("b=2"), "{}", seen[1]);

    // A page may send a key that it has, and may not use one that the browser has stored.
    let origin = ["-H", "Origin: https://app.example"];
    let asking = [
        "-XOPTIONS",
        "-H",
        "Access-Control-Request-Method: POST",
        "-H",
        "Access-Control-Request-Headers: authorization",
    ];
    let is_readable = |args: &[&str]| env(&a, &[&origin, args].concat()).contains("access-control-allow-origin: *");
    assert_eq!(
        [&asking[..], &["--oauth2-bearer", key], &["-u", &format!(":{key}")]].map(is_readable),
        [true, true, false]
    );

    let shared = node.service(&["key", "add", "a", "open", "--label", "laptop"]).exits(0).stdout.trim().to_owned();
    assert_eq!(statuses(Some(&shared)), [200, 200, 401, 200]);
    assert_eq!(open.with_key(Some(TOKEN)).status(), 401);
    let listed = node.service(&["key", "list", "a"]).exits(0).prints("laptop").prints(&shared[..12]).stdout;
    assert!(!listed.contains(&shared));
    node.service(&["key", "remove", "a", key]).exits(0);
    node.service(&["key", "remove", "a", &shared[..12]]).exits(0).says("no key opens a now");
    assert_eq!([None, Some(key), Some(&*shared)].map(|key| a.with_key(key).status()), [401; 3]);
    for key in [key, &shared, b.key.as_deref().unwrap()] {
        assert_eq!(files_holding(&node.path(""), key), [""; 0]);
    }
    node.berth(&["stop", &plain_job]).exits(0);
    node.remove(&["a", "b", "open"]);
}

#[test]
#[ignore = "needs an engine"]
fn a_user_has_their_own_services_within_their_limits_and_those_go_with_them() {
    let node = node("");
    let daemon = Daemon::start(&node);
    let laptop = Node::cold();
    let user = |name| node.berth(&["user", "add", name, "--max-jobs", "1", "--json"]).exits(0).json()["token"].clone();
    let [first, second] = [user("first"), user("second")];
    let run = |token: &serde_json::Value, args: &[&str]| {
        let mut command = laptop.command(args);
        command.env("BERTH_URL", daemon.field("api")).env("BERTH_TOKEN", token.as_str().unwrap());
        Ran::of(command.env("WORD", "hush-hush-hush"))
    };
    let mut job = web("one");
    job["ops"][0]["args"]["env"]["WORD"] = "%%secrets.WORD%%".into();
    laptop.write("web.json", job.to_string());
    laptop.write("batch.json", script("true").to_string());
    let deploy = |token, args: &[&str]| {
        run(token, &[&["service", "deploy", "web.json", "--name", "web", "--secret", "WORD", "--json"], args].concat())
    };
    deploy(&first, &["--listen", "0"]).exits(2).says("only the node's operator and admins");
    deploy(&first, &["--replicas", "2"]).exits(2).says("limit of 1 running job");
    let service = Address::of(&deploy(&first, &["--idle", "1h"]).exits(0).json());
    deploy(&first, &["--env", "VERSION=two"]).exits(0);
    assert_eq!(service.version(), "two");
    // The sleeper makes way for its owner's job, which has no other room within the limit.
    run(&first, &["run", "batch.json"]).exits(0);
    assert_eq!(node.show("web")["state"], "asleep");
    assert_has(&service.send("/cgi-bin/env").text(), "WORD=hush-hush-hush");
    assert_eq!(files_holding(&node.home(), "hush-hush-hush"), [""; 0]);

    node.try_deploy(&web("two"), "web", &[]).exits(2).says("first has a service called web");
    deploy(&second, &[]).exits(2).says("someone else has a service called web");
    assert_eq!(run(&second, &["service", "list", "--json"]).json(), json!([]));
    let commands = [
        "show web",
        "logs web",
        "scale web 0",
        "rollback web",
        "remove web",
        "key add web",
        "key list web",
        "key remove web x",
    ];
    for words in commands.map(|command| Vec::from_iter(["service"].into_iter().chain(command.split(' ')))) {
        run(&second, &words).exits(2).says("no service is called `web`");
    }
    let logs = |token: &serde_json::Value| {
        daemon.call("GET", "/services/web/logs", &format!("Bearer {}", token.as_str().unwrap()), None)
    };
    logs(&first).exits(200).prints("starting one");
    logs(&second).exits(404);

    let replica = node.replica("web", "ready");
    node.berth(&["user", "remove", "first"]).exits(0).says("removed their 1 service: web");
    node.ended(&replica);
    assert_eq!(service.status(), 404);
    crate::support::eventually("the removal", || (node.service(&["list", "--json"]).json() == json!([])).then_some(()));
}

#[test]
#[ignore = "needs an engine"]
fn no_tunnel_leads_past_a_services_key() {
    let node = node("tunnel = {server = \"frp.invalid\", image = \"local/busybox:1\", command = [\"sleep\", \"600\"]}");
    let _daemon = Daemon::start(&node);
    node.try_deploy(&web("one"), "web", &[]).exits(2).says("give --listen");
    let service = node.deploy(&web("one"), "web", &["--listen", "0"]);
    assert_eq!([service.status(), service.with_key(None).status()], [200, 401]);
    let of_replica = format!("--filter=label=berth.job={}", node.replica("web", "ready"));
    assert_eq!(engine::docker(&["ps", "-aq", &of_replica]).lines().count(), 1);
    node.remove(&["web"]);
}
