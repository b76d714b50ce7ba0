//! The limits on a document, and the count that enforces them.

use berth_fields::{Problem, quote};

pub const MAX_BYTES: usize = 4 << 20;

pub(super) const MAX_DEPTH: usize = 64;

const MAX_VALUES: usize = 200_000;

const MAX_KEY_BYTES: usize = 1024;

/// Counts what a parser builds, so that both formats have the same limits.
#[derive(Default)]
pub(super) struct Tally {
    values: usize,
    pub warnings: Vec<Problem>,
}

impl Tally {
    pub fn value(&mut self, depth: usize) -> Result<(), String> {
        self.values += 1;
        if depth > MAX_DEPTH {
            return Err(format!("values are nested deeper than the limit of {MAX_DEPTH}"));
        }
        if self.values > MAX_VALUES {
            return Err(format!("there are more values than the limit of {MAX_VALUES}"));
        }
        Ok(())
    }

    pub fn key(key: &str) -> Result<(), String> {
        if key.len() > MAX_KEY_BYTES {
            return Err(format!("a key is longer than the limit of {MAX_KEY_BYTES} bytes"));
        }
        Ok(())
    }

    pub fn repeated(&mut self, key: &str, pointer: impl FnOnce() -> String) {
        if self.warnings.len() < 100 {
            let message = format!("the key {} appears twice, and only the last one counts", quote(key));
            self.warnings.push(Problem::warning(pointer(), message, "remove one of them"));
        }
    }
}
