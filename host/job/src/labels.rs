//! The labels that a job is given in order to be found again.

use std::collections::BTreeMap;

use crate::{Diagnostic, quote};

const MAX_LABELS: usize = 32;
const MAX_KEY_BYTES: usize = 63;
const MAX_VALUE_CHARACTERS: usize = 255;

/// Each label's value, by its key.
pub type Labels = BTreeMap<String, String>;

fn check_one(key: &str, value: &str) -> Result<(), Diagnostic> {
    let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-/".contains(&byte);
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) || !key.bytes().all(is_fit) {
        let help = format!("use 1 to {MAX_KEY_BYTES} letters, digits and `_.-/`");
        return Err(Diagnostic::invalid(format!("{} cannot be a label's key", quote(key)), help));
    }
    if value.chars().count() > MAX_VALUE_CHARACTERS || value.contains(char::is_control) {
        let help = format!("use up to {MAX_VALUE_CHARACTERS} characters on one line");
        return Err(Diagnostic::invalid(format!("the label {key} cannot have that value"), help));
    }
    Ok(())
}

pub(crate) fn check(labels: &Labels) -> Result<(), Diagnostic> {
    if labels.len() > MAX_LABELS {
        return Err(Diagnostic::invalid(format!("there are more than {MAX_LABELS} labels"), "give fewer"));
    }
    labels.iter().try_for_each(|(key, value)| check_one(key, value))
}

/// Reads labels that are each written as `KEY=VALUE`.
pub fn parse(texts: &[String]) -> Result<Labels, Diagnostic> {
    let mut labels = Labels::new();
    for text in texts {
        let malformed = || Diagnostic::invalid(format!("{} is not a label", quote(text)), "write KEY=VALUE");
        let (key, value) = text.split_once('=').ok_or_else(malformed)?;
        if labels.insert(key.into(), value.into()).is_some_and(|earlier| earlier != value) {
            return Err(Diagnostic::invalid(format!("the label {} has two values", quote(key)), "give each key once"));
        }
    }
    check(&labels).map(|()| labels)
}

/// The labels of a service's replicas.
pub fn of_replica(service: &str) -> Labels {
    [("service".into(), service.into())].into()
}

/// Writes each label as `KEY=VALUE`.
pub fn written(labels: &Labels) -> impl Iterator<Item = String> {
    labels.iter().map(|(key, value)| format!("{key}={value}"))
}
