//! Hashes a file as it arrives: its SHA-256, and whatever other digest its source gave.

use sha1::Sha1;
use sha2::{Digest as _, Sha256};

use crate::{FetchError, FetchErrorKind, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DigestKind {
    Sha256,
    GitSha1,
    GitSha256,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digest {
    pub kind: DigestKind,
    pub hex: String,
}

impl Digest {
    pub fn new(kind: DigestKind, hex: &str) -> Option<Self> {
        let length = if kind == DigestKind::GitSha1 { 40 } else { 64 };
        is_hex(hex, length).then(|| Self { kind, hex: hex.to_ascii_lowercase() })
    }
}

pub(crate) fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Hashes a list of byte strings into a name that no other list has.
pub fn fingerprint<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let add = |hash: Sha256, part: T| hash.chain_update((part.as_ref().len() as u64).to_le_bytes()).chain_update(part);
    hex::encode(parts.into_iter().fold(Sha256::new(), add).finalize())
}

pub(crate) struct Hasher {
    expected: Option<Digest>,
    content: Sha256,
    git: Option<Box<dyn sha2::digest::DynDigest + Send>>,
    pub bytes: u64,
}

impl Hasher {
    /// Makes a hasher that checks `expected`. It needs `size` because a git id covers the size too.
    pub fn new(expected: Option<&Digest>, size: Option<u64>) -> Self {
        let header = || format!("blob {}\0", size.unwrap_or(0));
        let git: Option<Box<dyn sha2::digest::DynDigest + Send>> = match expected.map(|digest| digest.kind) {
            Some(DigestKind::GitSha1) => Some(Box::new(Sha1::new_with_prefix(header()))),
            Some(DigestKind::GitSha256) => Some(Box::new(Sha256::new_with_prefix(header()))),
            _ => None,
        };
        Self { expected: expected.cloned(), content: Sha256::new(), git, bytes: 0 }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.content.update(bytes);
        self.git.iter_mut().for_each(|git| git.update(bytes));
        self.bytes += bytes.len() as u64;
    }

    pub fn finish(self) -> Result<berth_store::Blob> {
        let sha256 = hex::encode(self.content.finalize());
        let found = self.git.map_or_else(|| sha256.clone(), |git| hex::encode(git.finalize()));
        match self.expected.filter(|expected| expected.hex != found) {
            None => Ok(berth_store::Blob { sha256, size: self.bytes }),
            Some(Digest { hex, .. }) => {
                Err(FetchError::new(FetchErrorKind::Corrupt, format!("its digest is {found}, and should be {hex}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_id_is_what_git_hash_object_prints() {
        let id = Digest::new(DigestKind::GitSha1, "ce013625030ba8dba906f756967f9e9ca394464a");
        let check = |content: &[u8]| {
            let mut hasher = Hasher::new(id.as_ref(), Some(6));
            hasher.update(content);
            hasher.finish().map(|blob| blob.sha256).map_err(|error| error.kind)
        };
        assert_eq!(check(b"hello\n").unwrap(), "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03");
        assert_eq!(check(b"hallo\n"), Err(FetchErrorKind::Corrupt));
    }
}
