//! A reader that gives only so many bytes, for libraries that keep what they read in memory.

use std::cell::Cell;
use std::io::{self, Read};

/// How much a [`Rationed`] may still read. Its owner sets it anew while a library holds the reader.
#[derive(Default)]
pub struct Ration {
    pub left: Cell<u64>,
    /// Set once a read was refused, whatever the library then made of the error.
    pub is_exceeded: Cell<bool>,
}

pub struct Rationed<'a, R> {
    pub input: R,
    pub ration: &'a Ration,
}

impl Ration {
    pub fn exceed(&self) -> io::Error {
        self.is_exceeded.set(true);
        io::Error::other("it passes a limit")
    }
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.ration.left.get();
        // One byte more tells a stream that ends here from one that goes on.
        let count = self.input.by_ref().take(left.saturating_add(1)).read(buffer)?;
        self.ration.left.set(left.checked_sub(count as u64).ok_or_else(|| self.ration.exceed())?);
        Ok(count)
    }
}
