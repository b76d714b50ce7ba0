//! The dashboard's tests, which are in `tests/browser`.

use std::process::Command;

use crate::support::{Ran, repository};

#[test]
#[ignore = "needs an engine, Node.js and Chromium"]
fn every_page_works_in_chromium() {
    let files = std::fs::read_dir(repository().join("tests/browser")).unwrap().flatten().map(|file| file.path());
    let files = Vec::from_iter(files.filter(|path| path.to_string_lossy().ends_with(".test.js")));
    assert!(!files.is_empty());
    let mut node = Command::new("node");
    let ran = Ran::of(
        node.args(["--test", "--test-reporter=spec"]).args(files).env("BERTH_BINARY", env!("CARGO_BIN_EXE_berth")),
    );
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}
