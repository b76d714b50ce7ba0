//! A plugin's memory between calls. It lives in this process only, since it holds tokens.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::bindings::berth::plugin::memo::Host;
use crate::call::{Access, Call};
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

impl Host for Call {
    fn get(&mut self, key: String) -> wasmtime::Result<Option<String>> {
        let entries = self.plugin.memo.0.lock();
        let entry = entries.get(&(self.memo_scope.clone(), key)).filter(|_| self.access == Access::Grants);
        Ok(entry.filter(|entry| entry.written.elapsed() < entry.lifetime).map(|entry| entry.value.clone()))
    }

    fn set(&mut self, key: String, value: String, lifetime_ms: u64) -> wasmtime::Result<()> {
        if self.access < Access::Grants || key.len() + value.len() > MAX_ENTRY_BYTES {
            return Ok(());
        }
        let mut entries = self.plugin.memo.0.lock();
        if entries.len() >= MAX_ENTRIES {
            let oldest = entries.iter().min_by_key(|(_, entry)| entry.written).map(|(key, _)| key.clone());
            oldest.and_then(|oldest| entries.remove(&oldest));
        }
        let entry = Entry { value, written: Instant::now(), lifetime: Duration::from_millis(lifetime_ms) };
        entries.insert((self.memo_scope.clone(), key), entry);
        Ok(())
    }
}
