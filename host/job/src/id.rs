//! A job's id. Berth makes ids of 32 digits and lower-case letters, and a market's are base58 addresses.
//!
//! Invariant: an id is safe in a path, a container's name, a DNS label and a NATS subject. Its shape says nothing of
//! who may see the job.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::Diagnostic;

/// The lengths of a 32-byte address in base58.
const LENGTHS: RangeInclusive<usize> = 32..=44;

/// An id that has been checked. Every door makes one before a job is stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobId(String);

impl JobId {
    pub fn is_valid(text: &str) -> bool {
        LENGTHS.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for JobId {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        if !Self::is_valid(text) {
            let help = "give a random text or a base58 address, or leave it out";
            return Err(Diagnostic::invalid("`id` is not 32 to 44 letters and digits", help));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_address_is_an_id(address: [u8; 32]) {
            prop_assert!(JobId::is_valid(&bs58::encode(address).into_string()));
        }

        #[test]
        fn no_id_has_a_separator(start in "[a-z]{16}", separator in r"[-./*> \x00é]", end in "[a-z]{16}") {
            prop_assert!(!JobId::is_valid(&[start, separator, end].concat()));
        }
    }
}
