//! Reads a zip file. Its directory is walked an entry at a time, since `ZipArchive` would hold all of it in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use berth_files::{Ration, Rationed};
use sha2::{Digest, Sha256};
use zip::ZipReadOptions;
use zip::read::Config;
use zip::result::ZipError;
use zip::unstable::read::ZipIterable;

use super::unpacker::{Entry, Unpacker, damaged, too_many};
use crate::{FetchError, Result};

/// The directory and the records that describe it lie within this many bytes of the file's end.
const MAX_DIRECTORY_BYTES: u64 = 256 << 20;
/// The most bytes that the crate may read to find the directory. It keeps the end record in memory, at any length.
const MAX_SEARCH_BYTES: u64 = 16 << 20;
const MAX_LINK_BYTES: u64 = 4096;

/// The end of the file, where the directory is.
struct Tail<'a> {
    reader: Rationed<'a, BufReader<File>>,
    start: u64,
}

impl Read for Tail<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl Seek for Tail<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = self.reader.input.seek(to)?;
        if position < self.start { Err(self.reader.ration.exceed()) } else { Ok(position) }
    }
}

/// Unpacks a zip file. `directory` and `contents` are two readers of that one file.
pub(super) fn read(
    directory: BufReader<File>,
    mut contents: BufReader<File>,
    unpacker: &mut Unpacker<'_>,
) -> Result<()> {
    let length = directory.get_ref().metadata()?.len();
    let ration = Ration::default();
    let unreadable = |cause: ZipError| {
        let too_large = "the archive's directory passes 256 MiB, or its end record 16 MiB";
        if ration.is_exceeded.get() { FetchError::refused(too_large) } else { damaged(cause) }
    };
    let start = length.saturating_sub(MAX_DIRECTORY_BYTES);
    let tail = Tail { reader: Rationed { input: directory, ration: &ration }, start };
    ration.left.set(MAX_SEARCH_BYTES);
    let mut archive = ZipIterable::try_new(tail, Config::default()).map_err(unreadable)?;
    ration.left.set(u64::MAX);
    if archive.len() > unpacker.limits.max_entries {
        return Err(too_many(unpacker.limits));
    }

    // A name that was added again means its last content, as it does to `unzip`.
    let mut last_positions = HashMap::new();
    let mut packed_bytes = 0_u64;
    for (position, entry) in archive.files().map_err(unreadable)?.enumerate() {
        let entry = entry.map_err(unreadable)?;
        last_positions.insert(Sha256::digest(entry.name_raw()), position);
        packed_bytes = packed_bytes.saturating_add(entry.compressed_size());
    }
    // Entries that share their bytes would have them read again and again.
    if packed_bytes > length {
        return Err(damaged("its entries overlap"));
    }

    for (position, entry) in archive.files().map_err(unreadable)?.enumerate() {
        let entry = entry.map_err(unreadable)?;
        if last_positions.get(&Sha256::digest(entry.name_raw())) != Some(&position) {
            continue;
        }
        let name = entry.name().map_err(damaged)?.into_owned();
        let mut file = entry.with_reader(&mut contents, ZipReadOptions::default()).map_err(damaged)?;
        if file.is_dir() {
            unpacker.add(name.as_bytes(), Entry::Folder)?;
        } else if file.is_symlink() {
            let mut target = Vec::new();
            (&mut file).take(MAX_LINK_BYTES).read_to_end(&mut target).map_err(damaged)?;
            unpacker.add(name.as_bytes(), Entry::Symlink { target: &target })?;
        } else {
            let is_program = file.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
            unpacker.add(name.as_bytes(), Entry::File { content: &mut file, is_program })?;
        }
    }
    Ok(())
}
