//! Reads a JSON value field by field, and keeps every problem with its place.
//!
//! Serde stops at the first mistake; a job's author wants them all. Each accessor here returns `None` for a wrong
//! value and records why, so reading simply goes on. `null` counts as absent.

#![warn(missing_docs)]

mod field;
mod suggest;

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;

pub use field::{Field, Object};
pub use suggest::{quote, suggest};

/// Keys that merge values, not known until the op starts, into the object that holds them.
pub const MERGE_MARKERS: [&str; 2] = ["__spread__", "__pairs__"];

/// Whether a problem refuses the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The job is refused.
    Error,
    /// The job runs, and its author is told.
    Warning,
}

/// One thing wrong with a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Whether it refuses the job.
    pub severity: Severity,
    /// A JSON Pointer to the place.
    pub at: String,
    /// What is wrong.
    pub message: String,
    /// How to put it right.
    pub help: Option<String>,
}

impl Problem {
    /// A problem that refuses the job.
    pub fn error(at: impl Into<String>, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Error, at: at.into(), message: message.into(), help: Some(help.into()) }
    }

    /// A problem that does not.
    pub fn warning(at: impl Into<String>, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(at, message, help) }
    }

    /// Whether it refuses the job.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The same problem, seen from a document that holds the checked value at `parent`.
    pub fn under(self, parent: &str) -> Self {
        Self { at: format!("{parent}{}", self.at), ..self }
    }
}

/// Collects the problems of one value.
#[derive(Debug, Default)]
pub struct Reader {
    problems: RefCell<Vec<Problem>>,
    unresolved: BTreeSet<String>,
}

impl Reader {
    /// A reader that passes over the places in `unresolved`, whose values are not known yet.
    pub fn skipping(unresolved: impl IntoIterator<Item = String>) -> Self {
        Self { problems: RefCell::default(), unresolved: unresolved.into_iter().collect() }
    }

    /// Starts reading `value`.
    pub fn root<'a>(&'a self, value: &'a Value) -> Field<'a> {
        Field::new(self, String::new(), value)
    }

    /// Records a problem.
    pub fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    /// Takes the problems recorded so far.
    pub fn take_problems(&self) -> Vec<Problem> {
        self.problems.take()
    }
}

/// The JSON Pointer to `key` inside the value at `parent`.
pub fn child_pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn summary(reader: &Reader) -> Vec<String> {
        let line = |p: Problem| format!("{}: {} ({})", p.at, p.message, p.help.unwrap_or_default());
        reader.take_problems().into_iter().map(line).collect()
    }

    #[test]
    fn reports_every_problem_and_never_a_value() {
        let reader = Reader::default();
        let value = json!({"imgae": "x", "gpu": "hunter2", "a/b": [1], "absent": null});
        let object = reader.root(&value).object(&["image", "gpu", "a/b", "absent"]).unwrap();
        assert!(object.get("absent").is_none());
        assert_eq!(object.get("gpu").unwrap().boolean(), None);
        assert_eq!(object.get("a/b").unwrap().items()[0].text(), None);
        assert_eq!(
            summary(&reader),
            [
                "/imgae: unknown key `imgae` (did you mean `image`?)",
                "/gpu: expected true or false, found text (write true or false here, without quotes)",
                "/a~1b/0: expected text, found a number (put the value in quotes)",
            ]
        );
    }

    #[test]
    fn unresolved_places_are_not_judged_but_their_keys_are() {
        let reader = Reader::skipping(["/gpu".into(), "/gup".into(), "/__spread__".into()]);
        let value = json!({"gpu": "%%x%%", "gup": "%%x%%", "__spread__": "%%x%%"});
        let object = reader.root(&value).object(&["gpu", "image"]).unwrap();
        assert!(object.require("gpu").is_none());
        assert!(object.require("image").is_none());
        assert_eq!(summary(&reader), ["/gup: unknown key `gup` (did you mean `gpu`?)"]);
    }
}
