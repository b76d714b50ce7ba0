//! A job definition's problems, each at its place in the file.

use berth_job::document::Document;
use berth_job::{Problem, json_path};
use berth_sandbox::Plugins;
use serde::{Deserialize, Serialize};

use crate::{Job, Purpose};

const MOST_SHOWN: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub file: String,
    pub valid: bool,
    pub problems: Vec<Placed>,
    /// How many more there are.
    pub omitted: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Placed {
    /// `error` or `warning`.
    pub severity: String,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub path: Option<String>,
    pub message: String,
    pub help: Option<String>,
}

impl Placed {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    fn new(document: &Document, problem: Problem) -> Self {
        let severity = if problem.is_error() { "error" } else { "warning" }.into();
        let ((line, column), path) = (document.locate(&problem.at), json_path(&document.value, &problem.at));
        let Problem { message, help, .. } = problem;
        Self { severity, line: Some(line), column: Some(column), path: Some(path), message, help }
    }
}

impl Verdict {
    /// For a file that cannot be read as a document.
    pub fn unreadable(file: &str, position: Option<(usize, usize)>, message: String, help: String) -> Self {
        let (line, column) = position.unzip();
        let problems = vec![Placed { severity: "error".into(), line, column, path: None, message, help: Some(help) }];
        Self { file: file.into(), valid: false, problems, omitted: 0 }
    }

    /// The job is there if it is valid.
    pub async fn on(file: &str, bytes: &[u8], plugins: &Plugins, purpose: Purpose) -> (Option<Job>, Self) {
        let document = match Document::parse(file, bytes) {
            Ok(document) => document,
            Err(error) => return (None, Self::unreadable(file, error.position, error.message, error.help)),
        };
        let (job, mut problems) = crate::validate(plugins, &document, purpose).await;
        problems.sort_by_key(|problem| problem.severity);
        let omitted = problems.len().saturating_sub(MOST_SHOWN);
        let mut problems: Vec<Placed> =
            problems.into_iter().take(MOST_SHOWN).map(|it| Placed::new(&document, it)).collect();
        problems.sort_by_key(|placed| (placed.line, placed.column));
        let verdict = Self { file: file.into(), valid: job.is_some(), problems, omitted };
        (job, verdict)
    }

    /// A line for each error.
    pub fn errors(&self) -> Vec<String> {
        let line = |it: &Placed| {
            format!("{}{}", it.path.as_ref().map(|path| format!("{path}: ")).unwrap_or_default(), it.message)
        };
        self.problems.iter().filter(|problem| problem.is_error()).map(line).collect()
    }
}
