//! What is kept beside the binary must say what the binary does.

use std::process::Command;

use crate::support::{Node, Ran, repository, tools};

#[test]
fn the_command_reference_is_current() {
    let kept = std::fs::read_to_string(repository().join("docs/reference.md")).unwrap();
    assert!(Node::cold().berth(&["manual"]).exits(0).stdout == kept, "run `berth manual > docs/reference.md`");
}

#[test]
fn the_schema_of_the_configuration_is_current() {
    let kept = std::fs::read_to_string(repository().join("schemas/berth.schema.json")).unwrap();
    let derived = Node::cold().berth(&["schema", "config"]).exits(0).stdout;
    assert!(derived == kept, "run `berth schema config > schemas/berth.schema.json`");
}

#[test]
fn the_schema_of_a_job_is_current() {
    let kept = std::fs::read_to_string(repository().join("schemas/job.schema.json")).unwrap();
    let derived = Node::offline().berth(&["schema", "job"]).exits(0).stdout;
    assert!(derived == kept, "run `berth schema job > schemas/job.schema.json` on a node with no added plugin");
}

#[test]
#[ignore = "needs Python's jsonschema"]
fn the_schemas_and_the_sample_are_current() {
    let mut check = Command::new(tools().join("clouds/bin/python"));
    check.arg(repository().join("tests/schemas/check.py")).arg(env!("CARGO_BIN_EXE_berth"));
    Ran::of(check.args(std::env::var_os("BERTH_NOSANA_CORPUS"))).exits(0);
}
