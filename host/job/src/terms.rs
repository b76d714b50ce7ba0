//! What the one who submits a job decides about it, beside its definition.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::labels::{self, Labels};
use crate::{Diagnostic, quote};

const MAX_SOURCE_BYTES: usize = 500;
const MAX_NAME_CHARACTERS: usize = 128;
const MAX_ADDRESS_LENGTH: usize = 44;
/// A user's name is shorter than any address, so an owner is never both.
const MAX_USER_NAME_LENGTH: usize = 31;

/// What the node's operator is called where a user's name could stand. No user may have this name.
pub const OPERATOR: &str = "operator";

/// A job's terms. They are the same at every door, and travel with a fleet's job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobTerms {
    /// The file or URL that the job came from, without credentials.
    pub source: String,
    /// A user's name, or a public key in base58. `None` is the operator.
    pub owner: Option<String>,
    /// How long the job may run. Time in the queue does not count.
    pub timeout: Option<Duration>,
    /// Whether one op's failure stops the others.
    pub fail_fast: bool,
    /// Jobs with a higher number start first.
    #[serde(default)]
    pub priority: i32,
    /// What the job is called. `None` is its [`default_name`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The id of the files that its containers get, in its owner's store of uploads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload: Option<String>,
}

/// Whether `text` is an Ed25519 public key in base58. The length comes first, since decoding takes quadratic time.
pub fn is_address(text: &str) -> bool {
    text.len() <= MAX_ADDRESS_LENGTH && bs58::decode(text).into_vec().is_ok_and(|key| key.len() == 32)
}

pub fn is_user_name(text: &str) -> bool {
    crate::container::is_plain_name(text, MAX_USER_NAME_LENGTH)
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && !text.eq_ignore_ascii_case(OPERATOR)
}

/// The name of a job that was given none: that of its file without the ending, or else its first op's id.
pub fn default_name(source: &str, first_op: Option<&str>) -> String {
    let file = source.rsplit('/').next().and_then(|file| file.rsplit_once('.'));
    let is_definition = |ending: &str| ["json", "yaml", "yml"].iter().any(|it| it.eq_ignore_ascii_case(ending));
    let stem = file.filter(|(_, ending)| is_definition(ending)).map(|(stem, _)| stem);
    let tidy = |text: &str| String::from_iter(text.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARACTERS));
    [stem, first_op].into_iter().flatten().map(tidy).find(|name| !name.is_empty()).unwrap_or("job".into())
}

pub fn check_name(name: &str) -> Result<(), Diagnostic> {
    if !(1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()) || name.contains(char::is_control) {
        let help = format!("use 1 to {MAX_NAME_CHARACTERS} characters on one line");
        return Err(Diagnostic::invalid(format!("{} cannot name a job", quote(name)), help));
    }
    Ok(())
}

impl JobTerms {
    /// Checks terms that were submitted to a queue.
    pub fn check(&self) -> Result<(), Diagnostic> {
        if !self.owner.as_deref().is_none_or(|owner| is_address(owner) || is_user_name(owner)) {
            let help = "give a user's name, or an Ed25519 public key in base58, as a Solana wallet shows it";
            return Err(Diagnostic::invalid("the owner is not an address or a user", help));
        }
        if self.source.len() > MAX_SOURCE_BYTES {
            return Err(Diagnostic::invalid(format!("`source` is longer than {MAX_SOURCE_BYTES} bytes"), "shorten it"));
        }
        self.name.as_deref().map_or(Ok(()), check_name)?;
        labels::check(&self.labels)
    }

    /// The job's name, whether it was given one or not.
    pub fn name_or_default(&self, first_op: Option<&str>) -> String {
        self.name.clone().unwrap_or_else(|| default_name(&self.source, first_op))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_job_is_called_after_its_file_or_else_its_first_op() {
        let cases = [
            ("runs/train.v2.yaml", Some("a"), "train.v2"),
            ("https://example.org/x/Serve.JSON", Some("a"), "Serve"),
            ("standard input", Some("fit"), "fit"),
            ("/dev/fd/63", Some("fit"), "fit"),
            (".json", Some("\n"), "job"),
            ("the API", None, "job"),
        ];
        for (source, first_op, name) in cases {
            assert_eq!(default_name(source, first_op), name);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_default_name_is_one_that_could_be_given(source in "(?s).{0,200}(\\.yml)?", op in "(?s).{0,300}") {
            prop_assert!(check_name(&default_name(&source, Some(&op))).is_ok());
        }

        #[test]
        fn no_address_is_a_users_name(zeros in 0..=32usize, mut key: [u8; 32]) {
            key.iter_mut().take(zeros).for_each(|byte| *byte = 0);
            prop_assert!(!is_user_name(&bs58::encode(key).into_string()));
        }
    }
}
