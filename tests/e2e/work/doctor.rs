//! `berth doctor`, and the gate before work that shares its checks.

use std::collections::BTreeMap;

use rustix::process::Signal;

use super::Working;
use crate::gpus::with_gpus;
use crate::support::registry::Registry;
use crate::support::{Node, Process, Ran, assert_has, engine, eventually, free_address};

/// The checks that are not `ok`, each with its status.
fn others(ran: &Ran) -> String {
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    let status = |check: &serde_json::Value| {
        assert!(check["status"] != "fail" || check["fix"].as_str().unwrap().len() > 10, "{check}");
        (check["name"].as_str().unwrap().to_owned(), check["status"].as_str().unwrap().to_owned())
    };
    let others = BTreeMap::from_iter(checks.iter().filter(|check| check["status"] != "ok").map(status));
    Vec::from_iter(others.iter().map(|(name, status)| format!("{name}={status}"))).join(" ")
}

fn doctor(node: &Node) -> Ran {
    node.berth(&["doctor", "--json", "--offline"])
}

const NO_GPUS: &str = "gpus.library = \"/absent.so\"\n";

#[test]
fn without_an_engine_only_what_needs_one_is_skipped() {
    let node = Node::offline()
        .with(format!("{NO_GPUS}plugins.gone.source = \"gone.wasm\"\nflashml.local-data.scans = \"absent\""));
    assert_eq!(
        others(&doctor(&node).exits(1)),
        "bind-mounts=skip engine=fail gpus=info gpus-in-container=info hardened-container=skip image-pull=info \
         job-networks=skip local-datasets=fail plugin=fail"
    );
    node.berth(&["doctor", "--offline"])
        .exits(1)
        .prints("[fail] engine")
        .prints("fix: start Docker")
        .prints("[ok]   database");
    let unused = format!("http://{}", free_address());
    node.berth(&["work", "--coordinator", &unused]).exits(2).says("this node cannot work; fix: start Docker");
    node.berth(&["work"]).exits(2).says("--coordinator URL or --nats URL");
    std::fs::write(node.home().join("berth.db"), "not a database, though long enough to be taken for one".repeat(9))
        .unwrap();
    assert_has(&others(&doctor(&node).exits(1)), "database=fail");
}

#[test]
#[ignore = "needs an engine and a registry"]
fn a_sound_node_passes_with_no_image_of_anyones_and_leaves_nothing() {
    let node = Node::new().with(NO_GPUS);
    let registry = Registry::start(false);
    assert_eq!(others(&doctor(&node).exits(0)), "gpus=info gpus-in-container=info image-pull=info local-datasets=info");
    let image = registry.publish("doctor/app", "doctor").0;
    node.berth(&["doctor", "--image", &image]).exits(0).prints("[ok]   image pull").prints("this node can work");
    let failed = node.berth(&["doctor", "--json", "--image", &image.replace("/app", "/absent")]).exits(1);
    assert_eq!(others(&failed), "gpus=info gpus-in-container=info image-pull=fail local-datasets=info");
    assert_eq!(node.berth(&["jobs", "--json"]).json(), serde_json::json!([]));
    assert_eq!(node.home().join("cache/work").read_dir().unwrap().count(), 0);
    node.berth(&["prune"]).exits(0).prints("berth-probe");
}

#[test]
#[ignore = "needs an engine"]
fn an_interrupted_doctor_cleans_up_and_a_killed_one_is_cleaned_up_by_the_next() {
    let node = Node::new().with(NO_GPUS);
    // A registry that never answers keeps the doctor from ending by itself.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/never:1", silent.local_addr().unwrap());
    let entries = |folder: &str| {
        let entries = node.home().join(folder).read_dir().into_iter().flatten();
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
    };
    for signal in [Signal::INT, Signal::KILL] {
        let mut examining = Process::spawn(&mut node.command(&["doctor", "--image", &image]));
        let job = eventually("the doctor's files", || entries("cache/work").pop());
        examining.signal(signal);
        let ran = examining.finish();
        if signal == Signal::KILL {
            doctor(&node).exits(0);
        } else {
            ran.exits(130);
        }
        assert_eq!([entries("cache/work"), entries("jobs"), engine::remains_of(&job)].concat(), [""; 0]);
        assert_eq!(node.berth(&["jobs", "--json"]).json(), serde_json::json!([]));
    }
}

#[test]
#[ignore = "needs an engine"]
fn each_fault_fails_its_own_check_and_closes_the_gate() {
    let node = Node::new();
    engine::docker(&["network", "create", "--subnet", "10.251.7.0/24", "in-the-way"]);
    for (config, wanted) in [
        (
            "cache.engine-folder = \"/elsewhere\"",
            "bind-mounts=fail gpus=info gpus-in-container=info hardened-container=skip image-pull=info local",
        ),
        ("cache.min-free = \"900TiB\"", "disk-space=fail gpus=info gpus-in-container=info image-pull=info local"),
        ("network.range = \"10.251.7.0/24\"", "image-pull=info job-networks=fail local"),
    ] {
        node.configure(format!("{NO_GPUS}{config}"));
        assert_has(&others(&doctor(&node).exits(1)), wanted);
        Working::start(&node, &["work", "--nats", &free_address()])
            .finish()
            .exits(2)
            .says("this node cannot work; fix: ");
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_gpu_counts_only_if_a_container_can_open_it() {
    let node = with_gpus(Node::new(), &[], "");
    assert_eq!(others(&doctor(&node).exits(0)), "image-pull=info local-datasets=info");
    let node = with_gpus(node, &["-DTROUBLED"], "allow = \"MIG-y\"");
    let unseen = doctor(&node).exits(1);
    assert_eq!(
        (&*others(&unseen), &unseen.json()["fitness"]),
        ("gpus-in-container=fail image-pull=info local-datasets=info", &"reduced".into())
    );
    assert_has(&unseen.stdout, if engine::is_podman() { "nvidia-ctk" } else { "unknown device" });
    assert_has(&others(&doctor(&with_gpus(node, &["-DMISMATCH"], "")).exits(1)), "gpus=fail gpus-in-container=skip");
}
