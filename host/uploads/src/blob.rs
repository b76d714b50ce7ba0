//! A file's content as its digest and size, and a reader that holds content to those.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::str::FromStr;

use berth_job::{Diagnostic, quote};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

pub(crate) const PIECE_BYTES: usize = 256 << 10;
/// What a small file counts as against a limit, since a disk has only so many inodes.
const MIN_COUNTED_BYTES: u64 = 4096;

/// A SHA-256, which is written in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blob {
    pub sha256: Digest,
    pub size: u64,
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let mut bytes = [0; 32];
        let refusal = |_| Diagnostic::invalid(format!("{} is no SHA-256", quote(text)), "give 64 hexadecimal digits");
        hex::decode_to_slice(text, &mut bytes).map(|()| Self(bytes)).map_err(refusal)
    }
}

impl TryFrom<String> for Digest {
    type Error = Diagnostic;

    fn try_from(text: String) -> Result<Self, Diagnostic> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl Blob {
    /// Reads all of `content`.
    pub(crate) fn of(content: impl Read) -> io::Result<Self> {
        let mut hash = Sha256::new();
        let size = io::copy(&mut BufReader::with_capacity(PIECE_BYTES, content), &mut hash)?;
        Ok(Self { sha256: Digest(hash.finalize().into()), size })
    }

    /// What the blob counts as against a limit.
    pub(crate) fn counted_bytes(&self) -> u64 {
        self.size.max(MIN_COUNTED_BYTES)
    }

    /// Reads this blob from `content`. If that holds anything else, the last piece is replaced by `mismatch`.
    pub(crate) fn verify<R: Read, F: Fn() -> io::Error>(self, content: R, mismatch: F) -> Verified<R, F> {
        Verified { content: content.take(self.size), hash: Sha256::new(), expected: self.sha256, mismatch }
    }
}

pub(crate) struct Verified<R, F> {
    content: io::Take<R>,
    hash: Sha256,
    expected: Digest,
    mismatch: F,
}

impl<R: Read, F: Fn() -> io::Error> Read for Verified<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.hash.update(buffer.get(..count).unwrap_or_default());
        let is_sound = match self.content.limit() {
            0 => Digest(self.hash.clone().finalize().into()) == self.expected,
            _ => count > 0 || buffer.is_empty(),
        };
        if is_sound { Ok(count) } else { Err((self.mismatch)()) }
    }
}
