//! Reads a tar stream.
//!
//! The `tar` crate holds an entry's long names, PAX records and sparse map in memory, however large they claim to be.
//! So all that it reads between one file's content and the next is rationed.

use std::io::{self, Read};

use berth_files::{Ration, Rationed};
use tar::EntryType;

use super::unpacker::{Entry, Unpacker, damaged};
use crate::error::quote_path;
use crate::{FetchError, Result};

const MAX_ENTRY_HEADER_BYTES: u64 = 1 << 20;
/// The limit on all headers together, to which each entry adds a share. Headers compress to nearly nothing, so their
/// sum needs a limit too.
const MAX_SHARED_HEADER_BYTES: u64 = 16 << 20;
const HEADER_SHARE_BYTES: u64 = 8 << 10;
/// The limit on all sparse maps together, about 10,000 holes. The crate's time grows with the square of their number.
const MAX_SPARSE_MAP_BYTES: u64 = 256 << 10;
/// The bytes before a sparse map: the last file's padding, and this one's header.
const PLAIN_HEADER_BYTES: u64 = 1024;
/// The most bytes that may follow the last entry.
const MAX_TRAILING_BYTES: u64 = 64 << 20;

fn too_much_header() -> FetchError {
    FetchError::refused("the archive's headers pass 1 MiB for one entry, or 16 MiB and 8 KiB for each entry in all")
}

fn refuse_sparse(name: &[u8], fault: &str) -> FetchError {
    FetchError::refused(format!("{} is a sparse file {fault}", quote_path(&String::from_utf8_lossy(name))))
        .with_help("pack it as a plain file, as GNU tar does without --sparse")
}

pub(super) fn read(input: impl Read, unpacker: &mut Unpacker<'_>) -> Result<()> {
    let ration = Ration::default();
    let unreadable = |cause: io::Error| if ration.is_exceeded.get() { too_much_header() } else { damaged(cause) };
    let mut archive = tar::Archive::new(Rationed { input, ration: &ration });
    let mut entries = archive.entries().map_err(unreadable)?;
    let mut header_budget = MAX_SHARED_HEADER_BYTES;
    let mut sparse_map_bytes = 0;
    loop {
        header_budget += HEADER_SHARE_BYTES;
        let allowed = header_budget.min(MAX_ENTRY_HEADER_BYTES);
        ration.left.set(allowed);
        let Some(mut entry) = entries.next().transpose().map_err(unreadable)? else { break };
        let header_bytes = allowed - ration.left.get();
        header_budget -= header_bytes;
        if entry.header().entry_type().is_gnu_sparse() {
            sparse_map_bytes += header_bytes.saturating_sub(PLAIN_HEADER_BYTES);
            if sparse_map_bytes > MAX_SPARSE_MAP_BYTES {
                return Err(refuse_sparse(&entry.path_bytes(), "beyond the archive's limit of about 10,000 holes"));
            }
        }
        // A file's content is limited as it is written. Content that is left unread counts as the next header.
        ration.left.set(u64::MAX);
        add(&mut entry, unpacker)?;
    }
    // Reading to the end is what checks a compressed stream's checksum.
    ration.left.set(MAX_TRAILING_BYTES);
    match io::copy(&mut archive.into_inner(), &mut io::sink()) {
        Err(_) if ration.is_exceeded.get() => Err(damaged("more than 64 MiB follow its last entry")),
        drained => drained.map(drop).map_err(damaged),
    }
}

fn add(entry: &mut tar::Entry<'_, impl Read>, unpacker: &mut Unpacker<'_>) -> Result<()> {
    let name = entry.path_bytes().into_owned();
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    match entry.header().entry_type() {
        EntryType::XGlobalHeader => unpacker.count_entry(),
        EntryType::Directory => unpacker.add(&name, Entry::Folder),
        EntryType::Symlink => unpacker.add(&name, Entry::Symlink { target: &target }),
        EntryType::Link => unpacker.add(&name, Entry::HardLink { target: &target }),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            // The crate does not know this form, and would give the file's map and pieces as its content.
            let mut records = entry.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
            if records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")) {
                return Err(refuse_sparse(&name, "in the PAX form, which Berth does not read"));
            }
            let is_program = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
            unpacker.add(&name, Entry::File { content: entry, is_program })
        }
        _ => unpacker.add(&name, Entry::Special),
    }
}
