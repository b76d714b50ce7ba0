//! Pruning, eviction and the free-space floor.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::mounts::{at, using};
use super::{MIB, config, described, inline, listed, merged, noise};
use crate::support::engine::{self, sh};
use crate::support::registry::Registry;
use crate::support::server::{Reply, Server};
use crate::support::{IMAGE, Node, assert_has, job, shell};

/// Serves `/N` as 6 MiB of its own.
fn numbered() -> Server {
    Server::start(|request| {
        Reply::file(request, &noise(request.target.trim_start_matches('/').parse().unwrap(), 6 * MIB), "e")
    })
}

fn resource(server: &Server, name: &str, numbers: &[u64]) -> Value {
    let files = numbers.iter().map(|number| described(server, &number.to_string(), &noise(*number, 6 * MIB)));
    merged(listed(files), json!({"name": name}))
}

#[test]
fn the_least_recently_used_goes_first_and_then_the_old() {
    let server = numbered();
    let node = Node::offline().with(config(&[&server], "cache.max-size = \"13MiB\""));
    for (name, number) in [("a", 1), ("b", 2), ("a", 1), ("c", 3)] {
        node.pull(&resource(&server, name, &[number])).exits(0);
    }
    assert_eq!(node.cached_names(), ["a", "c"]);
    node.configure(config(&[&server], "cache.max-age = 0"));
    node.pull(&resource(&server, "c", &[3])).exits(0);
    assert_eq!(node.cached_names(), ["c"]);
}

#[test]
fn prune_reports_what_it_frees_and_spares_the_required_and_the_foreign() {
    let server = numbered();
    let required = format!("required.resources = [{:?}]", resource(&server, "kept", &[1]).to_string());
    let node = Node::offline().with(config(&[&server], &required));
    node.berth(&["resource", "pull"]).exits(0);
    for (name, numbers) in [("a", [1, 2]), ("b", [2, 3])] {
        node.pull(&resource(&server, name, &numbers)).exits(0);
    }
    node.write("home/cache/blobs/notes.txt", "mine");
    let plan = node.berth(&["prune", "--dry-run", "--json"]).exits(0).json();
    assert_eq!((&plan["freedBytes"], node.cached_names().len()), (&json!(12 * MIB), 3));
    assert_eq!(node.berth(&["prune", "--json"]).exits(0).json(), plan);
    assert_has(&node.berth(&["resource", "list"]).stdout, "kept (required)");
    assert_eq!(
        (node.cached_names().len(), std::fs::read_dir(node.home().join("cache/blobs")).unwrap().count()),
        (1, 2)
    );
}

#[test]
#[ignore = "needs an engine and a registry"]
fn prune_spares_what_is_in_use_required_or_not_berths() {
    let registry = Registry::start(false);
    let [idle, busy, required, own] =
        ["idle", "busy", "required", "own"].map(|name| registry.publish(&format!("prune/{name}"), name).0);
    let toml = format!(
        "containers.stop-grace = 0\n[required]\nimages = [{required:?}]\nresources = [{{ type = \"listed\", name = \"kept\", files = [{{ path = \"k\" }}] }}]"
    );
    let node = Node::new().with(config(&[], &toml));
    engine::docker(&["pull", &own]);
    let on = |image: &str, script| merged(using(image, script, []), json!({"args": {"image": image, "cmd": script}}));
    node.run(&job([
        on(&idle, "true"),
        on(&own, "true"),
        using("a", "true", [merged(at("/m", [inline("a", "1")]), json!({"name": "idle"}))]),
    ]))
    .exits(0);
    let mut long = on(&busy, "echo up; exec sleep 120");
    long["args"]["resources"] = json!([merged(at("/m", [inline("b", "2")]), json!({"name": "busy"}))]);
    let mut running = node.start(&job([long]), &[]);
    node.job_that_printed("up");
    assert_has(&node.berth(&["prune"]).exits(0).stdout, "removed 1 resource, 1 image,");
    assert_eq!(node.cached_names(), ["busy", "kept"]);
    let exists = |image: &str| engine::try_docker(&["image", "inspect", image]).code == 0;
    assert_eq!([&idle, &busy, &required, &own, IMAGE].map(exists), [false, true, true, true, true]);
    running.signal(Signal::TERM);
    running.finish();
    node.configure(config(&[], &format!("cache.max-age = 0\n{toml}")));
    node.run(&job([shell("a", "true", json!({}))])).exits(0);
    assert_eq!((exists(&busy), node.cached_names()), (false, vec!["kept".into()]));
}

#[test]
#[ignore = "needs an engine, and a mount namespace of its own"]
fn below_the_floor_it_evicts_and_then_stops_the_job_that_writes_most() {
    let server = numbered();
    let node = Node::new();
    let disk = "/run/small-disk";
    sh(&format!("mkdir {disk}; mount -t tmpfs -o size=64m tmpfs {disk}"));
    node.configure(config(
        &[&server],
        &format!("containers.stop-grace = 0\n[cache]\nfolder = {disk:?}\nmin-free = \"16MiB\""),
    ));
    for (name, numbers) in [("a", [1, 2, 3]), ("b", [4, 5, 6]), ("c", [7, 8, 9])] {
        node.pull(&resource(&server, name, &numbers)).exits(0);
    }
    assert_eq!(node.cached_names(), ["b", "c"]);
    let writing = |mebibytes: u32| {
        let script = format!(
            "dd if=/dev/zero of=/m/big bs=1M count=1 2>/dev/null; echo wrote-{mebibytes}; for i in $(seq {mebibytes}); do until cat /m/big > /m/$i; do sleep 0.1; done; sleep 0.1; done; exec sleep 120"
        );
        job([using("w", &script, [merged(at("/m", [inline("seed", "")]), json!({"allowWrite": true}))])])
    };
    let mut modest = node.start(&writing(2), &[]);
    let modest_id = node.job_that_printed("wrote-2");
    let flow = node.run(&writing(52)).exits(1).json();
    assert_has(flow["errors"][0].as_str().unwrap(), "less than 16 MiB is free");
    assert_eq!(node.cached_names(), ["listed"]);
    assert_eq!(node.berth(&["jobs", &modest_id, "--json"]).json()["status"], "running");
    modest.signal(Signal::TERM);
    modest.finish().exits(130);
}
