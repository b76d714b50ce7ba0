//! Lists files with what the file system says of them, through links.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The most files and folders that one walk looks at.
const MAX_ENTRIES: usize = 200_000;

/// What changes whenever a file is written or replaced. Times are seconds and nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    pub bytes: u64,
    pub modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    fn of(file: &Metadata) -> Self {
        Self {
            inode: file.ino(),
            bytes: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

/// Visits each folder once, however many links lead to it.
#[derive(Default)]
pub(super) struct Walk {
    folders: HashSet<(u64, u64)>,
    entries: usize,
    /// Whether a folder could not be read, or there was too much to look at.
    pub has_gaps: bool,
}

impl Walk {
    /// The files in `root` and below it, less what `is_skipped` names.
    pub fn files(&mut self, root: &Path, is_skipped: impl Fn(&Path) -> bool) -> Vec<(PathBuf, Stamp)> {
        let mut files = Vec::new();
        let mut waiting = vec![root.to_owned()];
        while let Some(path) = waiting.pop() {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                self.has_gaps = true;
                break;
            }
            let Ok(found) = path.metadata() else { continue };
            if found.is_file() {
                files.push((path, Stamp::of(&found)));
            } else if found.is_dir() && self.folders.insert((found.dev(), found.ino())) {
                let entries = path.read_dir();
                self.has_gaps |= entries.is_err();
                let mut inner = Vec::from_iter(entries.into_iter().flatten().flatten().map(|entry| entry.path()));
                inner.retain(|path| !is_skipped(path));
                inner.sort();
                waiting.extend(inner);
            }
        }
        files
    }
}
