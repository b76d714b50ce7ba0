//! Nosana's published job definitions, which are not ours to ship: `BERTH_NOSANA_CORPUS` names their folder.

use std::path::PathBuf;

use serde_json::json;

use crate::support::{Node, assert_has, engine, log_of};

fn corpus() -> PathBuf {
    std::env::var_os("BERTH_NOSANA_CORPUS").expect("BERTH_NOSANA_CORPUS is not set").into()
}

#[test]
#[ignore = "needs Nosana's published jobs"]
fn every_job_is_valid() {
    let paths = std::fs::read_dir(corpus()).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let jobs: Vec<String> = paths.filter(|path| path.ends_with(".json") && !path.ends_with("verdicts.json")).collect();
    assert!(jobs.len() >= 50);
    let args: Vec<&str> = ["validate"].into_iter().chain(jobs.iter().map(String::as_str)).collect();
    assert_eq!(Node::offline().berth(&args).exits(0).stdout.matches(": valid").count(), jobs.len());
}

#[test]
#[ignore = "needs an engine and Nosana's published jobs"]
fn the_examples_run_unchanged() {
    engine::make_image("ubuntu", |_| {});
    let node = Node::new();
    let run = |name| {
        let file = corpus().join(format!("nosana-cli--{name}.json"));
        node.berth(&["run", "--json", file.to_str().unwrap()]).exits(0).ops().remove(0)
    };
    assert_eq!(log_of(&run("hello-world")), "hello world\n");
    assert_eq!(log_of(&run("count")), "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    let results = &run("result-extracting")["results"];
    assert_eq!(
        results["detected-gpu-stderr"],
        json!(["Device 0: NVIDIA GeForce RTX 3070, compute capability 8.6, VMM: yes"])
    );
    assert_eq!(results["detected-gpu-all-std"].as_array().unwrap().len(), 2);
    assert_eq!(results["empty-result"], json!([]));
    assert_has(results["throw-error"].as_str().unwrap(), "SyntaxError: Invalid regular expression");
}
