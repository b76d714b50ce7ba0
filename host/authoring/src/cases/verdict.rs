//! The result of one case, or of one check of conformance.

use serde::Serialize;

#[derive(Serialize)]
pub struct Verdict {
    pub name: String,
    pub passed: bool,
    pub failures: Vec<String>,
    /// What the plugin logged, if it failed.
    pub log: Vec<String>,
}

impl Verdict {
    pub(super) fn new(name: &str, failures: Vec<String>, log: Vec<String>) -> Self {
        let passed = failures.is_empty();
        Self { name: name.into(), passed, failures, log: if passed { Vec::new() } else { log } }
    }
}
