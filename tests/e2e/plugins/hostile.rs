//! Each kind of plugin tries everything, and is stopped while other work goes on.

use serde_json::{Value, json};

use super::component;
use crate::support::server::Server;
use crate::support::{Node, assert_has, engine, job, log_of, script, shell};

/// `op` makes an op in which the plugin does the deed. `may_connect` says whether the kind has a network at all.
fn is_contained(op: impl Fn(Value) -> Value, may_connect: bool) {
    let stranger = Server::saying("private");
    let redirector = Server::redirecting(stranger.origin());
    let by_name = stranger.origin().replace("127.0.0.1", "localhost");
    let refusal = |wanted| if may_connect { wanted } else { "may not use the network" };
    let deeds = [
        (json!({"do": "wasi-survey"}), "variables=0 folders=0 tcp=false udp=false dns=false"),
        (json!({"do": "http", "url": stranger.origin()}), refusal("may not connect to")),
        (
            json!({"do": "http", "url": redirector.origin()}),
            refusal("whose address is not public (redirected there by"),
        ),
        (json!({"do": "http", "url": by_name}), refusal("whose address is not public")),
        (json!({"do": "wasi-http", "authority": stranger.authority}), "HttpRequestDenied"),
        (json!({"do": "wasi-http", "authority": by_name.trim_start_matches("http://")}), "HttpRequestDenied"),
        (json!({"do": "secret", "name": "OTHER"}), "may not read the secret `OTHER`"),
        (json!({"do": "forge-handle"}), "crashed"),
        (json!({"do": "loop"}), "used more than 1s of CPU time"),
        (json!({"do": "memory"}), "used more than 128 MiB of memory"),
        (json!({"do": "reply"}), "handed the host more than 16 MiB"),
        (json!({"do": "handles"}), "held more than 1024 handles"),
        (json!({"do": "wasi-handles"}), "held more than 1024 handles"),
    ];
    let grants = format!("grants = {{ http = [\"public\", {:?}], secrets = [\"MINE\"] }}", redirector.origin());
    let plugin = format!("[plugins.unruly]\nsource = {:?}\nlimits.cpu = \"1s\"\n{grants}", component("unruly"));
    let node = Node::new().with(format!("containers.stop-grace = 0\n{plugin}"));
    node.berth_with_input(&["secret", "set", "OTHER"], "not yours").exits(0);
    let neighbour = node.start(&script("echo up; until [ -e /tmp/go ]; do sleep 0.1; done; echo done"), &[]);
    let neighbours_container = format!("{}-0", node.job_that_printed("up"));

    let ops = deeds.iter().map(|(deed, _)| op(deed.clone())).chain([shell("", "sleep 1; echo fine", json!({}))]);
    let ops = ops.enumerate().map(|(position, mut op)| {
        op["id"] = format!("op{position}").into();
        op["execution"] = json!({"group": "all"});
        op
    });
    let ops = node.run(&job(ops)).exits(1).ops();
    deeds
        .iter()
        .zip(&ops)
        .for_each(|((_, wanted), op)| assert_has(&format!("{}{}{}", log_of(op), op["errors"], op["outputs"]), wanted));
    assert_eq!((log_of(&ops[deeds.len()]), stranger.requests().len()), ("fine\n".into(), 0));
    engine::docker(&["exec", "--detach", &neighbours_container, "touch", "/tmp/go"]);
    assert_eq!(log_of(&neighbour.finish().exits(0).ops()[0]), "up\ndone\n");
}

fn typed(mut deed: Value) -> Value {
    deed["type"] = "unruly".into();
    deed
}

#[test]
#[ignore = "needs an engine"]
fn an_operation_is_contained() {
    is_contained(|deed| json!({"type": "test/unruly", "args": deed}), true);
}

#[test]
#[ignore = "needs an engine"]
fn a_resource_is_contained() {
    let mounting = |mut deed: Value| {
        deed["target"] = "/loot".into();
        shell("", "true", json!({"args": {"resources": [typed(deed)]}}))
    };
    is_contained(mounting, true);
}

#[test]
#[ignore = "needs an engine"]
fn a_publisher_is_contained() {
    let publishing = |deed| json!({"args": {"outputs": [{"path": "/etc/hostname", "to": typed(deed)}]}});
    is_contained(|deed| shell("", "true", publishing(deed)), true);
}

#[test]
fn a_notifier_is_contained() {
    let stranger = Server::saying("private");
    let node = Node::offline();
    node.berth_with_input(&["secret", "set", "OTHER"], "not yours").exits(0);
    for (deed, wanted) in [
        (json!({"do": "http", "url": stranger.origin()}), "may not connect to"),
        (json!({"do": "wasi-http", "authority": stranger.authority}), "HttpRequestDenied"),
        (json!({"do": "secret", "name": "OTHER"}), "may not read the secret `OTHER`"),
        (json!({"do": "loop"}), "used more than 1s of CPU time"),
        (json!({"do": "memory"}), "used more than 128 MiB of memory"),
    ] {
        let plugin = format!("[plugins.unruly]\nsource = {:?}\nlimits.cpu = \"1s\"", component("unruly"));
        node.configure(format!("{plugin}\n[[notify]]\ntype = \"unruly\"\ndeed = '{deed}'"));
        node.berth(&["notify", "test"]).exits(1).prints(wanted);
    }
    assert!(stranger.requests().is_empty());
}

#[test]
fn a_provider_is_contained() {
    let stranger = Server::saying("private");
    let others = ["runpod", "vast", "verda"].map(|name| format!("plugins.{name}.enabled = false\n")).concat();
    let plugin = format!("[plugins.unruly]\nsource = {:?}\nlimits.cpu = \"1s\"", component("unruly"));
    let node =
        Node::offline().with(format!("{others}{plugin}\ngrants = {{ http = [\"public\"], secrets = [\"MINE\"] }}"));
    for name in ["MINE", "OTHER"] {
        node.berth_with_input(&["secret", "set", name], "a value").exits(0);
    }
    for (deed, wanted) in [
        (json!({"do": "http", "url": stranger.origin()}), "may not connect to"),
        (json!({"do": "secret", "name": "OTHER"}), "may not read the secret `OTHER`"),
        (json!({"do": "loop"}), "used more than 1s of CPU time"),
        (json!({"do": "memory"}), "used more than 128 MiB of memory"),
    ] {
        node.berth(&["worker", "offers", "--gpu-model", &deed.to_string()]).exits(1).says(wanted);
    }
    assert!(stranger.requests().is_empty());
    // Its every page names the same next page.
    node.berth(&["worker", "reconcile"]).exits(1).prints("page");
}

#[test]
#[ignore = "needs an engine"]
fn a_health_check_is_contained() {
    let exposed = |deed| json!({"args": {"expose": [{"port": 80, "health_checks": [typed(deed)]}]}});
    is_contained(|deed| shell("", "exec httpd -f", exposed(deed)), false);
}
