//! Reads the records in which the SFTP server describes files.
//!
//! Invariant: a path that leaves here is relative, and none of its components is empty, `.` or `..`.

use super::error::SftpError;
use super::protocol::{Fields, MAX_DEPTH, MAX_PATH_BYTES};

/// The most that all the paths of one survey may take.
const MAX_LISTING_BYTES: usize = 64 << 20;

/// A regular file in a container, as the container tells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileFacts {
    /// The path, relative to the one that was asked about. It is empty if that is the file itself.
    pub path: String,
    pub size: u64,
    /// The file's ctime, in nanoseconds since the Unix epoch. A job cannot set it, as it can the mtime.
    pub changed: u64,
    /// Whether a process of the container has the file open or mapped for writing, or changed it during the call.
    pub open_for_write: bool,
}

/// Reads one record. `None` if its path is not UTF-8.
pub(super) fn read_record(fields: &mut Fields<'_>) -> Result<Option<FileFacts>, SftpError> {
    let path = fields.string()?;
    let size = fields.u64()?;
    let changed = fields.u64()?;
    let open_for_write = fields.u8()? != 0;
    if !path.is_empty() && !is_clean(path) {
        return Err(SftpError::Malformed("a path that no file below the folder can have"));
    }
    Ok(str::from_utf8(path).ok().map(|path| FileFacts { path: path.into(), size, changed, open_for_write }))
}

fn is_clean(path: &[u8]) -> bool {
    let components = || path.split(|byte| *byte == b'/');
    path.len() <= MAX_PATH_BYTES
        && !path.contains(&0)
        && components().count() <= MAX_DEPTH
        && components().all(|component| !matches!(component, b"" | b"." | b".."))
}

/// The files of a survey so far.
pub(super) struct Listing {
    files: Vec<FileFacts>,
    max_entries: usize,
    /// This counts the records that are left out too.
    entries: usize,
    path_bytes: usize,
}

impl Listing {
    pub fn new(max_entries: usize) -> Self {
        Self { files: Vec::new(), max_entries, entries: 0, path_bytes: 0 }
    }

    pub fn add(&mut self, records: &[u8]) -> Result<(), SftpError> {
        let mut fields = Fields(records);
        while !fields.0.is_empty() {
            if self.entries == self.max_entries {
                return Err(SftpError::TooManyFiles(self.max_entries));
            }
            self.entries += 1;
            let Some(file) = read_record(&mut fields)? else { continue };
            self.path_bytes += file.path.len();
            if self.path_bytes > MAX_LISTING_BYTES {
                return Err(SftpError::TooManyPathBytes(MAX_LISTING_BYTES));
            }
            self.files.push(file);
        }
        Ok(())
    }

    /// The files in the order of their paths. A folder that changes while it is read may show a name twice.
    pub fn finish(mut self) -> Result<Vec<FileFacts>, SftpError> {
        self.files.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        self.files.dedup_by(|left, right| left.path == right.path);
        match self.files.as_slice() {
            [first, _, ..] if first.path.is_empty() => Err(SftpError::Malformed("files below a file")),
            _ => Ok(self.files),
        }
    }
}
