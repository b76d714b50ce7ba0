//! Builds the server's packets, one at a time, and sends them.

use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::linux::{self, File};
use crate::protocol::{DATA, MAX_PACKET_BYTES, OK, STATUS};

/// The most of a file that one packet holds. The rest is room for the other fields.
pub const MAX_DATA_BYTES: usize = MAX_PACKET_BYTES - 1024;

pub struct Reply {
    /// The id of the request that is being answered.
    pub id: u32,
    packet: Buffer<MAX_PACKET_BYTES>,
}

/// The place of a count or a length that is filled in later.
pub struct Blank(usize);

impl Reply {
    pub fn new() -> Self {
        Self { id: 0, packet: Buffer::new() }
    }

    /// Starts a packet, and drops any that was not sent.
    pub fn begin(&mut self, kind: u8) -> Result<&mut Self> {
        let id = self.id;
        self.packet.set_length(0);
        self.u32(0)?.u8(kind)?.u32(id)
    }

    pub fn u8(&mut self, value: u8) -> Result<&mut Self> {
        self.packet.push(&[value]).map(|()| self)
    }

    pub fn u32(&mut self, value: u32) -> Result<&mut Self> {
        self.packet.push(&value.to_be_bytes()).map(|()| self)
    }

    pub fn u64(&mut self, value: u64) -> Result<&mut Self> {
        self.packet.push(&value.to_be_bytes()).map(|()| self)
    }

    pub fn string(&mut self, bytes: &[u8]) -> Result<&mut Self> {
        self.u32(bytes.len() as u32)?.packet.push(bytes).map(|()| self)
    }

    pub fn blank(&mut self) -> Result<Blank> {
        let position = self.packet.len();
        self.u32(0).map(|_| Blank(position))
    }

    pub fn fill(&mut self, Blank(position): Blank, value: u32) {
        self.packet.set_u32(position, value);
    }

    /// The packet's unused part, which a request may also borrow as scratch space.
    pub fn spare(&mut self) -> &mut [u8] {
        self.packet.spare()
    }

    pub fn send(&mut self) -> Result {
        let length = self.packet.len().saturating_sub(size_of::<u32>());
        self.packet.set_u32(0, length as u32);
        linux::write_output(&self.packet)
    }

    pub fn status(&mut self, outcome: Result) -> Result {
        let (code, message) = outcome.map_or_else(Error::status, |()| (OK, "Success"));
        self.begin(STATUS)?.u32(code)?.string(message.as_bytes())?.string(b"en")?.send()
    }

    /// Sends up to `wanted` bytes of a file, and gives their number. They are read straight into the packet.
    pub fn data(&mut self, file: &File, offset: u64, wanted: u64) -> Result<u64> {
        let length = self.begin(DATA)?.blank()?;
        let room = self.spare().get_mut(..MAX_DATA_BYTES.min(wanted as usize)).unwrap_or_default();
        let count = file.read_at(room, offset)?;
        if count == 0 && wanted != 0 {
            return Err(Error::EndOfFile);
        }
        self.packet.set_length(self.packet.len() + count);
        self.fill(length, count as u32);
        self.send().map(|()| count as u64)
    }
}
