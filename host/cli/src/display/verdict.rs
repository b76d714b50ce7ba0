//! A job definition's problems.

use berth_job::Diagnostic;
use berth_job::report::{LocatedProblem, ValidationReport};

use super::streams::{Level, notice, print_error_stream};
use super::text::counted;

pub fn print_problems(verdict: &ValidationReport) {
    for problem @ LocatedProblem { line, column, path, message, help, .. } in &verdict.problems {
        let position = line.zip(*column).map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
        let path = path.as_ref().map(|path| format!(", {path}")).unwrap_or_default();
        let message = format!("{message}\nat: {}{position}{path}", verdict.file);
        let diagnostic = Diagnostic::invalid(message, help.as_deref().unwrap_or_default());
        let level = if problem.is_error() { Level::Error } else { Level::Warning };
        print_error_stream(&notice(level, &diagnostic.to_string()));
    }
    if verdict.omitted > 0 {
        print_error_stream(&format!("and {} more problems", verdict.omitted));
    }
}

pub fn verdict_line(ValidationReport { file, valid, problems, .. }: &ValidationReport) -> String {
    let count = |is_error, noun| match problems.iter().filter(|problem| problem.is_error() == is_error).count() {
        0 => String::new(),
        count => format!(", {}", counted(count, noun)),
    };
    format!("{file}: {}{}{}", if *valid { "valid" } else { "not valid" }, count(true, "error"), count(false, "warning"))
}
