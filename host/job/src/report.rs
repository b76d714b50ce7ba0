//! A job definition's problems, each at its place in the file.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::document::Document;
use crate::{Problem, json_path};

const MAX_PROBLEMS: usize = 100;

/// What checking one job definition found.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ValidationReport {
    /// The name of the file that was checked.
    pub file: String,
    /// Whether the job may run, which it may if no problem is an error.
    pub valid: bool,
    /// Up to 100 problems, in the order of the file.
    pub problems: Vec<LocatedProblem>,
    /// How many more problems there are.
    pub omitted: usize,
}

/// A problem with its place in the file.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LocatedProblem {
    /// `error` or `warning`.
    pub severity: String,
    /// The line, from 1.
    pub line: Option<usize>,
    /// The column, from 1.
    pub column: Option<usize>,
    /// The value's path, such as `$.ops[0].args.image`.
    pub path: Option<String>,
    /// What is wrong.
    pub message: String,
    /// How to fix it.
    pub help: Option<String>,
}

impl LocatedProblem {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    fn new(document: &Document, problem: Problem) -> Self {
        let severity = if problem.is_error() { "error" } else { "warning" }.into();
        let (line, column) = document.locate(&problem.at);
        let path = json_path(&document.value, &problem.at);
        let Problem { message, help, .. } = problem;
        Self { severity, line: Some(line), column: Some(column), path: Some(path), message, help }
    }
}

impl ValidationReport {
    /// Makes a report of a document's problems, in the file's order.
    /// If there are too many problems, the errors are the ones that stay.
    pub fn of(file: &str, document: &Document, mut problems: Vec<Problem>, valid: bool) -> Self {
        problems.sort_by_key(|problem| problem.severity);
        let omitted = problems.len().saturating_sub(MAX_PROBLEMS);
        problems.truncate(MAX_PROBLEMS);
        let mut problems = Vec::from_iter(problems.into_iter().map(|problem| LocatedProblem::new(document, problem)));
        problems.sort_by_key(|problem| (problem.line, problem.column));
        Self { file: file.into(), valid, problems, omitted }
    }

    /// The report for a file that cannot be read as a document.
    pub fn unreadable(file: &str, position: Option<(usize, usize)>, message: String, help: Option<String>) -> Self {
        let (line, column) = position.unzip();
        let problems = vec![LocatedProblem { severity: "error".into(), line, column, path: None, message, help }];
        Self { file: file.into(), valid: false, problems, omitted: 0 }
    }

    /// A line for each error.
    pub fn errors(&self) -> Vec<String> {
        let line = |problem: &LocatedProblem| match &problem.path {
            Some(path) => format!("{path}: {}", problem.message),
            None => problem.message.clone(),
        };
        self.problems.iter().filter(|problem| problem.is_error()).map(line).collect()
    }
}
