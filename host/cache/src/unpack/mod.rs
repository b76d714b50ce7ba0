//! The one unpacker, for resources and for the inputs of tasks. A [`Destination`] decides what becomes of each entry.
//!
//! Invariants: every name passes [`crate::paths`] before a destination sees it; no owner, time or device is taken over; and no
//! size that an archive states is believed, so memory stays within fixed bounds.

mod folder;
mod tar;
#[cfg(test)]
mod tests;
mod tree;
mod unpacker;
mod zip;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

pub use self::folder::unpack_to_folder;
pub(crate) use self::tree::unpack_to_tree;
pub use self::unpacker::UnpackLimits;
pub(crate) use self::unpacker::damaged;
use self::unpacker::{Destination, Entry, Spend, Unpacker};
use crate::{FetchError, Result};

/// How much earlier output a decompressor may keep in memory.
const MAX_WINDOW_BYTES: u32 = 128 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    None,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

#[derive(Clone, Copy)]
enum Format<'a> {
    Zip,
    Tar(Compression),
    /// One compressed file, which gets this name.
    Single(Compression, &'a str),
}

impl Compression {
    pub(crate) fn reader(self, input: impl BufRead + 'static) -> std::io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, MAX_WINDOW_BYTES >> 10)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(MAX_WINDOW_BYTES.ilog2())?;
                Box::new(decoder)
            }
        })
    }
}

/// Unpacks `archive` into `destination`, within `limits`, and drops `strip` leading parts from each path. Blocks.
fn unpack(
    archive: &Path,
    format: Format<'_>,
    strip: u32,
    limits: &UnpackLimits,
    destination: &mut dyn Destination,
    take_space: Spend<'_>,
) -> Result<()> {
    let open = || File::open(archive).map(BufReader::new).map_err(FetchError::io(archive));
    let mut unpacker = Unpacker { destination, limits, take_space, strip, bytes: 0, entries: 0, has_files: false };
    match format {
        Format::Zip => zip::read(open()?, open()?, &mut unpacker),
        Format::Tar(compression) => {
            tar::read(compression.reader(open()?).map_err(FetchError::io(archive))?, &mut unpacker)
        }
        Format::Single(compression, name) => unpacker.add(
            name.as_bytes(),
            Entry::File {
                content: &mut compression.reader(open()?).map_err(FetchError::io(archive))?,
                is_program: false,
            },
        ),
    }?;
    if strip > 0 && !unpacker.has_files {
        let message = format!("dropping {strip} leading folders leaves no file of the archive");
        return Err(FetchError::refused(message).with_help("lower `strip`"));
    }
    Ok(())
}
