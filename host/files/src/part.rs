//! Takes one file or folder out of an archive, as an archive of its own.

use std::io::{self, ErrorKind};

use berth_job::quote;

use crate::{ArchiveWriter, ByteStream, Entry, EntryKind, Sink, produce, read_archive, reader_of};

fn below<'a>(start: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(start)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// An archive of what `archive` has at `start`. It ends with the error `NotFound` if nothing is there.
pub fn part_of(archive: ByteStream, start: String) -> ByteStream {
    if start.is_empty() {
        return archive;
    }
    let input = reader_of(archive);
    produce(move |output| {
        let mut writer = ArchiveWriter::new(output, "part");
        let mut is_found = false;
        let summary = read_archive(input, &mut |entry: Entry<'_>| {
            let Some(path) = below(&start, entry.path) else { return Ok(()) };
            is_found = true;
            let kind = match entry.kind {
                EntryKind::HardLink { target } => EntryKind::HardLink { target: below(&start, target).unwrap_or("..") },
                other => other,
            };
            writer.add(Entry { path, kind, ..entry })
        })?;
        if !is_found {
            return Err(io::Error::new(ErrorKind::NotFound, format!("nothing is at {}", quote(&start))));
        }
        summary.fault.iter().try_for_each(|fault| writer.add_fault(fault))?;
        writer.finish()
    })
}
