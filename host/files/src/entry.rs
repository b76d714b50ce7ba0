//! One item of a tree of files, and what takes such items.

use std::io::{self, Read};

pub struct Entry<'a> {
    /// The path below the tree's top. It is empty for the top itself, which comes first and may be a lone file.
    pub path: &'a str,
    pub kind: EntryKind<'a>,
    /// The permission bits.
    pub mode: u32,
    /// The time of the last change, in Unix seconds.
    pub modified: u64,
}

pub enum EntryKind<'a> {
    Folder,
    /// A regular file. `content` has exactly `size` bytes, or fails.
    File {
        size: u64,
        content: &'a mut dyn Read,
    },
    SymbolicLink {
        target: &'a str,
    },
    /// Another name for the earlier file whose path is `target`.
    HardLink {
        target: &'a str,
    },
}

/// Takes a tree's entries. Each comes after its folder, and no path comes twice.
pub trait Sink {
    fn add(&mut self, entry: Entry<'_>) -> io::Result<()>;
}

impl<F: FnMut(Entry<'_>) -> io::Result<()>> Sink for F {
    fn add(&mut self, entry: Entry<'_>) -> io::Result<()> {
        self(entry)
    }
}
