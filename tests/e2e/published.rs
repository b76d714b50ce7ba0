//! Nosana's published job definitions, which are not ours to ship: `BERTH_NOSANA_CORPUS` names their folder.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Node, assert_has, engine, log_of};

fn corpus() -> PathBuf {
    std::env::var_os("BERTH_NOSANA_CORPUS").expect("BERTH_NOSANA_CORPUS is not set").into()
}

fn jobs() -> Vec<String> {
    let paths = std::fs::read_dir(corpus()).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let jobs: Vec<String> = paths.filter(|path| path.ends_with(".json") && !path.ends_with("verdicts.json")).collect();
    assert!(jobs.len() >= 50);
    jobs
}

/// The pointer and the JSON path of every value that must be text or a number, in the parts that have a fixed shape.
fn typed_places(value: &Value, pointer: &str, path: &str, found: &mut Vec<(String, String)>) {
    let is_free =
        |key: &str| ["meta", "body", "env", "variables", "results", "headers"].contains(&key) || key.starts_with("__");
    match value {
        Value::Object(map) => map.iter().filter(|(key, _)| !is_free(key)).for_each(|(key, value)| {
            typed_places(value, &format!("{pointer}/{key}"), &format!("{path}.{key}"), found);
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, value)| {
            typed_places(value, &format!("{pointer}/{index}"), &format!("{path}[{index}]"), found);
        }),
        _ => found.push((pointer.into(), path.into())),
    }
}

#[test]
#[ignore = "needs Nosana's published jobs"]
fn every_job_with_one_field_broken_is_rejected_at_that_path() {
    let node = Node::offline();
    for file in jobs() {
        let job: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let mut places = Vec::new();
        typed_places(&job, "", "$", &mut places);
        let break_one = |(number, (pointer, _)): (usize, &(String, String))| {
            let mut broken = job.clone();
            *broken.pointer_mut(pointer).unwrap() = json!({"broken": true});
            node.write(&format!("{number}.json"), broken.to_string()).to_owned()
        };
        let copies: Vec<String> = places.iter().enumerate().map(break_one).collect();
        let verdicts = crate::support::Ran::of(node.command(&["validate", "--json"]).args(copies)).exits(2).json();
        for (verdict, (_, path)) in verdicts["files"].as_array().unwrap().iter().zip(&places) {
            let is_there =
                |problem: &Value| problem["severity"] == "error" && problem["path"].as_str().unwrap().starts_with(path);
            assert!(verdict["problems"].as_array().unwrap().iter().any(is_there), "{file}: {path}: {verdict:#}");
        }
    }
}

#[test]
#[ignore = "needs Nosana's published jobs"]
fn every_job_is_valid() {
    let jobs = jobs();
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
