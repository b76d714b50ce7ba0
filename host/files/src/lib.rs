//! Reads and writes files that someone untrusted controls: a job's folder, and archives from an engine or a node.
//!
//! A tree of files travels as a series of [`Entry`] values, from a reader to a [`Sink`].
//!
//! Invariants: every entry passes the screen before a sink sees it; no link is followed, in reading or in writing.

mod archive;
mod entry;
mod folder;
mod part;
mod paths;
mod rationed;
mod screen;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

pub use self::archive::{ArchiveWriter, read_archive};
pub use self::entry::{Entry, EntryKind, Sink};
pub use self::folder::{Folder, is_file, read_path};
pub use self::part::part_of;
pub use self::paths::{MAX_DEPTH, path_fault, stays_inside};
pub use self::rationed::{Ration, Rationed};
pub use self::screen::{MAX_ENTRIES, Screen, Summary};
pub use self::stream::{ByteStream, consume, produce, reader_of};
pub use self::writer::{FolderWriter, WrittenFile};
