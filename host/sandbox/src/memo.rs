//! A plugin's memory between calls. It lives in this process only, since it holds tokens.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MAX_ENTRIES: usize = 1024;
const MAX_ENTRY_BYTES: usize = 16 << 10;

/// A plugin's remembered entries, by scope and key.
#[derive(Default)]
pub(crate) struct Memo(Mutex<HashMap<(String, String), Entry>>);

struct Entry {
    value: String,
    written: Instant,
    lifetime: Duration,
}

impl Memo {
    pub fn get(&self, scope: &str, key: String) -> Option<String> {
        let entries = self.0.lock();
        let entry = entries.get(&(scope.into(), key))?;
        (entry.written.elapsed() < entry.lifetime).then(|| entry.value.clone())
    }

    pub fn set(&self, scope: &str, key: String, value: String, lifetime: Duration) {
        if key.len() + value.len() > MAX_ENTRY_BYTES {
            return;
        }
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            let oldest = entries.iter().min_by_key(|(_, entry)| entry.written).map(|(key, _)| key.clone());
            oldest.and_then(|oldest| entries.remove(&oldest));
        }
        entries.insert((scope.into(), key), Entry { value, written: Instant::now(), lifetime });
    }
}
