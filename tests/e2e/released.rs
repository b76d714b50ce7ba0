//! What users of each release have stored must open whole.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::support::engine::{docker, remains_of, sh};
use crate::support::{IMAGE, Node, Ran, eventually, log_of, repository};

fn entries(folder: PathBuf) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let folders = Vec::from_iter(all.filter(|path| path.is_dir()));
    assert!(!folders.is_empty());
    folders
}

fn releases() -> Vec<PathBuf> {
    entries(repository().join("tests/released"))
}

impl Node {
    fn restored(self, release: &std::path::Path) -> Self {
        sh(&format!("tar -xzf {}/home.tar.gz -C {}", release.display(), self.path("").display()));
        self
    }

    fn list(&self, args: &[&str], field: &str) -> Value {
        let rows = self.berth(&[args, &["--json"]].concat()).exits(0).json();
        rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
    }
}

#[test]
fn built_plugins_pass_their_cases() {
    for plugin in releases().into_iter().flat_map(|release| entries(release.join("plugins"))) {
        let node = Node::offline();
        let mut test = node.command(&["plugin", "test", "--component", "plugin.wasm"]);
        let cases = fs::read_dir(plugin.join("cases")).unwrap().map(|case| case.unwrap().path());
        Ran::of(test.args(cases).current_dir(&plugin)).exits(0).prints("passed");
    }
}

#[test]
fn every_key_of_the_configuration_is_known() {
    for release in releases() {
        let node = Node::offline().with(fs::read(release.join("berth.toml")).unwrap());
        node.berth(&["plugin", "inspect", "s3"]).exits(0).prints("endpoint  set");
    }
}

#[test]
fn a_nodes_folder_opens_whole() {
    for release in releases() {
        let node = Node::offline().restored(&release);
        assert_eq!(node.list(&["jobs"], "outcome"), json!([null, null, "succeeded"]));
        let database = rusqlite::Connection::open(node.home().join("berth.db")).unwrap();
        assert_eq!(database.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(2));
        assert_eq!(node.list(&["jobs"], "phase"), json!(["queued", "running", "ended"]));
        let in_flight = node.state(node.list(&["jobs"], "id")[1].as_str().unwrap());
        assert_eq!(in_flight["opStates"][0]["results"].as_object().unwrap().values().next(), Some(&json!(["42"])));
        node.berth(&["logs", node.list(&["jobs"], "id")[2].as_str().unwrap()]).exits(0).prints("heavy");
        assert_eq!(node.list(&["resource", "list"], "name"), json!(["weights"]));
        node.berth(&["secret", "list"]).exits(0).prints("KEPT");
        assert_eq!(node.list(&["worker", "profile", "list"], "name"), json!(["small"]));
        assert_eq!(node.list(&["worker", "list"], "state"), json!(["running"]));
        node.berth(&["worker", "token", "rented"]).prints(&fs::read_to_string(release.join("worker-token")).unwrap());
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_job_in_flight_is_finished_from_the_cache_and_the_queue_moves_on() {
    for release in releases() {
        let node = Node::new().restored(&release);
        let ids = node.list(&["jobs"], "id");
        let [queued, in_flight] = [0, 1].map(|position| ids[position].as_str().unwrap());
        // The engine that had the job's container is long gone, so this stands in for that.
        let name = format!("--name={in_flight}-1");
        docker(&["run", "--detach", "--network=none", &name, IMAGE, "sh", "-c", "echo released"]);
        let _daemon = Daemon::start(&node);
        let state = node.ended(in_flight);
        let [before, during, after] = [0, 1, 2].map(|op| log_of(&state["opStates"][op]));
        assert_eq!([before, after], ["42\n", "42\nheavy"]);
        assert!(during.starts_with("holding\n") && during.ends_with("\nreleased\n"), "{during}");
        assert_eq!(state["outcome"], "succeeded");
        assert_eq!(log_of(&node.ended(queued)["opStates"][0]), "my turn\n");
        let database = rusqlite::Connection::open(node.home().join("berth.db")).unwrap();
        let sql = "SELECT needs ->> 'parallel_ops', reservation ->> 'processes' >= 256 FROM jobs WHERE id = ?";
        assert_eq!(database.query_one(sql, [queued], |row| row.try_into()), Ok((1, true)));
        eventually("the cleanup", || remains_of(in_flight).is_empty().then_some(()));
    }
}
