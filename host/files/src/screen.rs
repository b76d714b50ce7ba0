//! The check that every entry passes. It leaves out what could do harm, and fails a tree that is too large.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};

use berth_job::quote;
use serde::{Deserialize, Serialize};

use crate::{Entry, EntryKind, Sink, path_fault, stays_inside};

pub const MAX_ENTRIES: usize = 200_000;
/// The most bytes in all of a tree's paths together, which are held in memory.
const MAX_NAME_BYTES: usize = 32 << 20;
/// How many of the entries that were left out are named.
const MAX_NAMED: usize = 3;
/// Setuid, setgid and sticky bits are not among these, and nor is the right of others to write.
const HARMLESS_BITS: u32 = 0o775;

/// What a tree held.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub files: u64,
    /// The size of those.
    pub bytes: u64,
    /// How many symbolic links were passed on.
    pub links: u64,
    /// How many entries were left out.
    pub left_out: u64,
    /// The first of those, each with the reason.
    pub reasons: Vec<String>,
    /// Why the files are not those that were asked for, if their sender found that out as it sent them.
    pub fault: Option<String>,
}

impl Summary {
    /// A sentence about the entries that were left out, if any were.
    pub fn warning(&self) -> Option<String> {
        let unnamed = self.left_out.saturating_sub(self.reasons.len() as u64);
        let rest = if unnamed > 0 { format!("; and {unnamed} more") } else { String::new() };
        (self.left_out > 0).then(|| format!("left out: {}{rest}", self.reasons.join("; ")))
    }
}

#[derive(Clone, Copy)]
enum Seen {
    Folder,
    File { size: u64 },
    Link,
}

/// A file's content, which fails if it ends early.
struct Exact<'a>(io::Take<&'a mut dyn Read>);

impl Read for Exact<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::new(ErrorKind::UnexpectedEof, "it ends before its stated size"))
            }
            count => Ok(count),
        }
    }
}

/// Stands between a reader and its sink.
pub struct Screen<'a> {
    sink: &'a mut dyn Sink,
    seen: HashMap<Box<str>, Seen>,
    entries: usize,
    name_bytes: usize,
    pub summary: Summary,
}

impl<'a> Screen<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, seen: HashMap::new(), entries: 0, name_bytes: 0, summary: Summary::default() }
    }

    fn count(&mut self, path: &str) -> io::Result<()> {
        self.entries += 1;
        self.name_bytes += path.len();
        if self.entries > MAX_ENTRIES || self.name_bytes > MAX_NAME_BYTES {
            return Err(io::Error::other(
                "it has more than 200,000 files and folders, or 32 MiB of names; pack them in an archive",
            ));
        }
        Ok(())
    }

    /// Leaves an entry out. If that is the top, nothing is left, and so it is an error.
    pub fn leave_out(&mut self, path: &str, reason: &str) -> io::Result<()> {
        if self.seen.is_empty() {
            return Err(io::Error::other(format!("it {reason}")));
        }
        self.count(path)?;
        self.summary.left_out += 1;
        if self.summary.reasons.len() < MAX_NAMED {
            self.summary.reasons.push(format!("{} {reason}", quote(path)));
        }
        Ok(())
    }

    /// What an entry counts as, or why it is left out.
    fn judge(&self, Entry { path, kind, .. }: &Entry<'_>) -> Result<Seen, &'static str> {
        if self.seen.contains_key(*path) {
            return Err("is given twice");
        }
        if !path.is_empty() {
            path_fault(path).map_or(Ok(()), Err)?;
            let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
            if !matches!(self.seen.get(parent), Some(Seen::Folder)) {
                return Err("is in no folder");
            }
        }
        match kind {
            EntryKind::Folder => Ok(Seen::Folder),
            EntryKind::File { size, .. } => Ok(Seen::File { size: *size }),
            EntryKind::SymbolicLink { target } if !path.is_empty() && is_sound_link(path, target) => Ok(Seen::Link),
            EntryKind::SymbolicLink { .. } => Err("is a link that leads outside, or is absolute"),
            EntryKind::HardLink { target } => match self.seen.get(*target) {
                Some(file @ Seen::File { .. }) => Ok(*file),
                _ => Err("is a hard link to no file"),
            },
        }
    }

    pub fn add(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let seen = match self.judge(&entry) {
            Ok(seen) => seen,
            Err(reason) => return self.leave_out(entry.path, reason),
        };
        let Entry { path, kind, modified, .. } = entry;
        let mode = entry.mode & HARMLESS_BITS;
        self.count(path)?;
        self.seen.insert(path.into(), seen);
        let added = match kind {
            EntryKind::File { size, content } => {
                let kind = EntryKind::File { size, content: &mut Exact(content.take(size)) };
                self.sink.add(Entry { path, kind, mode, modified })
            }
            kind => self.sink.add(Entry { path, kind, mode, modified }),
        };
        added.map_err(|cause| at(path, cause))?;
        match seen {
            Seen::Folder => {}
            Seen::Link => self.summary.links += 1,
            Seen::File { size } => {
                self.summary.files += 1;
                self.summary.bytes = self.summary.bytes.saturating_add(size);
            }
        }
        Ok(())
    }
}

fn is_sound_link(path: &str, target: &str) -> bool {
    target.len() < 4096 && !target.contains('\0') && stays_inside(path, target)
}

/// Names the entry in an error about it.
pub(crate) fn at(path: &str, cause: io::Error) -> io::Error {
    if path.is_empty() { cause } else { io::Error::new(cause.kind(), format!("{}: {cause}", quote(path))) }
}
