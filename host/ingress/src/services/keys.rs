//! The form of a service's key. It can be told from any other text, so no job sees one, whichever service it opens.

use sha2::{Digest, Sha256};

pub const PREFIX: &str = "bsk_";
/// How many lower-case letters and digits follow the prefix.
pub const RANDOM_LENGTH: usize = 40;

pub type KeyHash = [u8; 32];

/// A key is random, so a plain hash is enough, and a lookup by it tells nothing of the key by its time.
pub fn hash(key: &[u8]) -> KeyHash {
    Sha256::digest(key).into()
}

/// The first part of `text` that has a key's form.
pub(crate) fn find_in(text: &[u8]) -> Option<&[u8]> {
    let is_key = |part: &&[u8]| {
        part.strip_prefix(PREFIX.as_bytes()).is_some_and(|random| random.iter().all(u8::is_ascii_alphanumeric))
    };
    text.windows(PREFIX.len() + RANDOM_LENGTH).find(is_key)
}
