//! Runs a plugin's reading function over the JSON that the host handed over.

use berth_fields::{Field, Reader, Severity};
use serde_json::Value;

use crate::bindings::berth::plugin::types;
use crate::{Error, Result};

pub(crate) fn parse(json: &str) -> Result<Value> {
    serde_json::from_str(json).map_err(|cause| Error::invalid(format!("the input cannot be read as JSON: {cause}")))
}

/// What `read` made of the input, and every problem that it met.
pub(crate) fn check<T>(
    json: &str,
    unresolved: Vec<String>,
    read: impl FnOnce(Field<'_>) -> Option<T>,
) -> Result<(Option<T>, Vec<types::Problem>)> {
    let reader = Reader::skipping(unresolved);
    let outcome = read(reader.root(&parse(json)?));
    let problems = reader.take_problems().into_iter().map(|problem| types::Problem {
        severity: match problem.severity {
            Severity::Error => types::Severity::Error,
            Severity::Warning => types::Severity::Warning,
        },
        at: problem.at,
        message: problem.message,
        help: problem.help,
    });
    Ok((outcome, problems.collect()))
}

/// What `read` made of the input, or its first error.
pub(crate) fn read<T>(json: &str, read: impl FnOnce(Field<'_>) -> Option<T>) -> Result<T> {
    let (outcome, problems) = check(json, Vec::new(), read)?;
    match problems.into_iter().find(|problem| problem.severity == types::Severity::Error) {
        Some(problem) => {
            Err(Error { help: problem.help, ..Error::invalid(format!("{}: {}", problem.at, problem.message)) })
        }
        None => outcome.ok_or_else(|| Error::invalid("the input lacks something that the plugin needs")),
    }
}

/// Gives the `Spec` of the calling module its readers.
macro_rules! spec_readers {
    () => {
        impl Spec {
            /// Reads the spec with `read`, passing over what is not known yet, and reports its problems to `findings`.
            pub fn check_fields<T>(
                &self,
                findings: &Findings,
                read: impl FnOnce(Field<'_>) -> Option<T>,
            ) -> Result<Option<T>> {
                let (outcome, problems) = input::check(&self.fields(), self.unresolved(), read)?;
                problems.iter().for_each(|problem| findings.problem(problem));
                Ok(outcome)
            }

            /// Reads the spec with `read`, and fails at the first problem.
            pub fn read_fields<T>(&self, read: impl FnOnce(Field<'_>) -> Option<T>) -> Result<T> {
                input::read(&self.fields(), read)
            }
        }
    };
}
pub(crate) use spec_readers;
