//! Bytes that grow up to a fixed size, which stand in for a `Vec`.

use core::fmt;
use core::ops::Deref;

use crate::error::{ENAMETOOLONG, Result};

pub struct Buffer<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Buffer<N> {
    pub fn new() -> Self {
        Self { bytes: [0; N], length: 0 }
    }

    /// Only a name can be too long, since all else that is pushed has a known size.
    pub fn push(&mut self, bytes: &[u8]) -> Result {
        self.spare().get_mut(..bytes.len()).ok_or(ENAMETOOLONG)?.copy_from_slice(bytes);
        self.length += bytes.len();
        Ok(())
    }

    /// The room after the content. [`Self::set_length`] makes what was written there a part of the content.
    pub fn spare(&mut self) -> &mut [u8] {
        self.bytes.get_mut(self.length..).unwrap_or_default()
    }

    pub fn set_length(&mut self, length: usize) {
        self.length = length.min(N);
    }

    /// Overwrites four bytes with a number that was not known when their turn came.
    pub fn set_u32(&mut self, position: usize, value: u32) {
        if let Some(field) = self.bytes.get_mut(position..).and_then(<[u8]>::first_chunk_mut) {
            *field = value.to_be_bytes();
        }
    }
}

impl<const N: usize> Deref for Buffer<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

impl<const N: usize> fmt::Write for Buffer<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes()).map_err(|_| fmt::Error)
    }
}
