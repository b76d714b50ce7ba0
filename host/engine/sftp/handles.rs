//! The files and folders that a client has open. A handle is a position in this table, and never a descriptor, so a
//! client cannot name the server's input or output.

use crate::error::{EBADF, EMFILE, Result};
use crate::linux::File;

pub const MAX_HANDLES: usize = 512;

pub struct Handles([Option<File>; MAX_HANDLES]);

fn position(handle: &[u8]) -> Result<usize> {
    handle.try_into().map(|bytes| u32::from_be_bytes(bytes) as usize).map_err(|_| EBADF)
}

impl Handles {
    pub fn new() -> Self {
        Self([const { None }; _])
    }

    /// Calls `open` only if there is room, since it may create or empty a file.
    pub fn add(&mut self, open: impl FnOnce() -> Result<File>) -> Result<[u8; 4]> {
        let (slot, position) = self.0.iter_mut().zip(0_u32..).find(|(slot, _)| slot.is_none()).ok_or(EMFILE)?;
        *slot = Some(open()?);
        Ok(position.to_be_bytes())
    }

    pub fn get(&self, handle: &[u8]) -> Result<&File> {
        self.0.get(position(handle)?).and_then(Option::as_ref).ok_or(EBADF)
    }

    pub fn take(&mut self, handle: &[u8]) -> Result<File> {
        self.0.get_mut(position(handle)?).and_then(Option::take).ok_or(EBADF)
    }
}
