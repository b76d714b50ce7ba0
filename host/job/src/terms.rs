//! What the one who submits a job decides about it, beside its definition.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Diagnostic;

const MAX_SOURCE_BYTES: usize = 500;
const MAX_ADDRESS_LENGTH: usize = 44;

/// A job's terms. They are the same at every door, and travel with a fleet's job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobTerms {
    /// What the job is listed as: the file or URL that it came from, without credentials.
    pub source: String,
    /// The owner's public key in base58. `None` is the node that runs the job.
    pub owner: Option<String>,
    /// How long the job may run. Time in the queue does not count.
    pub timeout: Option<Duration>,
    /// Whether one op's failure stops the others.
    pub fail_fast: bool,
    /// Jobs with a higher number start first.
    #[serde(default)]
    pub priority: i32,
}

/// Whether `text` is an Ed25519 public key in base58. The length comes first, since decoding takes quadratic time.
fn is_address(text: &str) -> bool {
    text.len() <= MAX_ADDRESS_LENGTH && bs58::decode(text).into_vec().is_ok_and(|key| key.len() == 32)
}

impl JobTerms {
    /// Checks terms that were submitted to a queue, whose owner must be able to sign requests.
    pub fn check(&self) -> Result<(), Diagnostic> {
        if !self.owner.as_deref().is_none_or(is_address) {
            let help = "give an Ed25519 public key in base58, as a Solana wallet shows it";
            return Err(Diagnostic::invalid("the owner is not an address", help));
        }
        if self.source.len() > MAX_SOURCE_BYTES {
            return Err(Diagnostic::invalid(format!("`source` is longer than {MAX_SOURCE_BYTES} bytes"), "shorten it"));
        }
        Ok(())
    }
}
