//! Keeps the machine code of each function from one compilation to the next.
//!
//! Nearly all of a Python or JavaScript plugin is an interpreter that is the same in every build. Cranelift names a
//! function by a SHA-256 of its body and of the compiler's settings, so the result is that of a full compilation.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::compiled::Cache;

/// The most bytes in one file. Functions beyond that are compiled each time.
const MAX_BYTES: usize = 256 << 20;

type Key = [u8; 32];

/// One file of the [`Cache`], with the functions of the last compilation that used it.
pub(crate) struct FunctionCache {
    cache: Cache,
    name: String,
    stored: OnceLock<Pack>,
    reused: Mutex<HashSet<Key>>,
    compiled: Mutex<HashMap<Key, Vec<u8>>>,
}

/// Functions one after another, each as its key, its length in four bytes, and its code.
struct Pack {
    bytes: Vec<u8>,
    places: HashMap<Key, Range<usize>>,
}

impl Pack {
    fn parse(bytes: Vec<u8>) -> Self {
        let entry_at = |start: usize| {
            let (key, rest) = bytes.get(start..)?.split_first_chunk::<32>()?;
            let (length, rest) = rest.split_first_chunk()?;
            let code = rest.get(..u32::from_le_bytes(*length) as usize)?;
            let start = bytes.len() - rest.len();
            Some((*key, start..start + code.len()))
        };
        let places = std::iter::successors(entry_at(0), |(_, last)| entry_at(last.end)).collect();
        Self { bytes, places }
    }

    fn code(&self, key: &Key) -> Option<&[u8]> {
        self.bytes.get(self.places.get(key)?.clone())
    }
}

fn pack<'a>(functions: impl Iterator<Item = (&'a Key, &'a [u8])>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, code) in functions {
        if let Ok(length) = u32::try_from(code.len())
            && bytes.len() + code.len() <= MAX_BYTES
        {
            bytes.extend_from_slice(key);
            bytes.extend_from_slice(&length.to_le_bytes());
            bytes.extend_from_slice(code);
        }
    }
    bytes
}

impl FunctionCache {
    pub fn new(cache: Cache, family: &str) -> Self {
        let name = format!("{family}.functions");
        Self { cache, name, stored: OnceLock::new(), reused: Mutex::default(), compiled: Mutex::default() }
    }

    fn stored(&self) -> &Pack {
        self.stored.get_or_init(|| Pack::parse(self.cache.read(&self.name).unwrap_or_default()))
    }

    /// Replaces the file with the functions that were just used, unless it had them all.
    pub fn save(&self) {
        let compiled = std::mem::take(&mut *self.compiled.lock());
        let reused = std::mem::take(&mut *self.reused.lock());
        tracing::debug!("compiled {} functions, and reused {}", compiled.len(), reused.len());
        if !compiled.is_empty() {
            let reused = reused.iter().filter_map(|key| Some((key, self.stored().code(key)?)));
            let compiled = compiled.iter().map(|(key, code)| (key, code.as_slice()));
            self.cache.write(&self.name, &pack(reused.chain(compiled)));
        }
    }
}

impl wasmtime::CacheStore for FunctionCache {
    fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        let key = key.try_into().ok()?;
        let code = self.stored().code(&key)?;
        self.reused.lock().insert(key);
        Some(code.into())
    }

    fn insert(&self, key: &[u8], code: Vec<u8>) -> bool {
        key.try_into().map(|key| self.compiled.lock().insert(key, code)).is_ok()
    }
}

impl std::fmt::Debug for FunctionCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use wasmtime::CacheStore;

    use super::*;

    #[test]
    fn the_file_holds_only_what_the_last_compilation_used() {
        let folder = tempfile::tempdir().unwrap();
        let open = || FunctionCache::new(Cache::open(&folder.path().join("compiled")), "family");
        let first = open();
        first.insert(&[1; 32], b"kept".into());
        first.insert(&[2; 32], b"dropped".into());
        first.save();
        let second = open();
        assert_eq!(second.get(&[1; 32]).as_deref(), Some(&b"kept"[..]));
        second.insert(&[3; 32], b"new".into());
        second.save();
        let third = open();
        assert_eq!([1, 2, 3].map(|key| third.get(&[key; 32]).is_some()), [true, false, true]);
    }

    #[test]
    fn a_pack_that_is_cut_anywhere_gives_only_whole_functions() {
        let functions = [([1; 32], &b"first"[..]), ([2; 32], b""), ([3; 32], b"third")];
        let whole = pack(functions.iter().map(|(key, code)| (key, *code)));
        for length in 0..=whole.len() {
            let cut = Pack::parse(whole[..length].into());
            assert!(functions.iter().all(|(key, code)| cut.code(key).is_none_or(|found| found == *code)));
            assert_eq!(cut.places.len() == functions.len(), length == whole.len());
        }
    }
}
