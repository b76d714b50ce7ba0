//! What the SFTP server and the host agree on. Both are compiled with this file.
//!
//! A packet is a length of 32 bits, a type, the request's id and then its fields. In [`INIT`] and [`VERSION`] the
//! protocol's version takes the place of the id. Berth's own two extensions answer one request with several packets.

pub const PROTOCOL_VERSION: u32 = 3;
/// The most that a packet's length may say. It is OpenSSH's limit.
pub const MAX_PACKET_BYTES: usize = 256 << 10;
/// The kernel's limit, less the closing zero.
pub const MAX_PATH_BYTES: usize = 4095;
/// The most components that a path in a survey may have.
pub const MAX_DEPTH: usize = 64;

pub const INIT: u8 = 1;
pub const VERSION: u8 = 2;
pub const STATUS: u8 = 101;
pub const DATA: u8 = 103;
pub const EXTENDED: u8 = 200;
pub const EXTENDED_REPLY: u8 = 201;

/// The codes of a [`STATUS`].
pub const OK: u32 = 0;
pub const NO_SUCH_FILE: u32 = 2;
pub const PERMISSION_DENIED: u32 = 3;

/// Takes a path. Any number of [`EXTENDED_REPLY`] packets follow, and then a [`STATUS`]. Each of those packets holds
/// records of regular files: the relative path, the size, the ctime in nanoseconds, and a byte that is 1 if the file is
/// open for writing.
pub const SURVEY: &[u8] = b"survey-v1@berth";
/// Takes a path, and the most bytes to send. The file's content follows in [`DATA`] packets, unless it is larger than
/// that. The last packet is an [`EXTENDED_REPLY`] with the file's record, whose path is empty, or else a [`STATUS`].
pub const FETCH: &[u8] = b"fetch-v1@berth";

/// A packet ends in the middle of a field.
#[derive(Debug)]
pub struct Truncated;

/// The fields of a packet that have not been read yet.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Truncated> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Truncated)?;
        self.0 = rest;
        Ok(*field)
    }

    pub fn u8(&mut self) -> Result<u8, Truncated> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Truncated> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Truncated> {
        self.array().map(u64::from_be_bytes)
    }

    /// A length of 32 bits, and that many bytes.
    pub fn string(&mut self) -> Result<&'a [u8], Truncated> {
        let length = self.u32()?;
        let (field, rest) = self.0.split_at_checked(length as usize).ok_or(Truncated)?;
        self.0 = rest;
        Ok(field)
    }
}
