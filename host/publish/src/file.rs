//! A file that the caller wants published.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use berth_sandbox::publisher::{Upload, UploadPlan};

use crate::error::{PublishError, PublishErrorKind, Result};

/// A file that can be read only from its start.
pub trait FileStream: Send + Sync {
    /// A reader that may block. Its error has the kind `ConnectionAborted` if a later try may succeed.
    fn open(&self) -> Box<dyn Read + Send>;
    /// An empty file with no name, for a part of this size. Blocks.
    fn temporary_file(&self, bytes: u64) -> io::Result<File>;
}

/// Where a file's bytes are.
#[derive(Clone)]
pub enum FileSource {
    /// A regular file, in a folder that no job can write to. Its bytes are trusted to match the digest.
    Path(PathBuf),
    /// Its bytes are checked against the digest. Such files are sent one at a time.
    Stream(Arc<dyn FileStream>),
}

#[derive(Clone)]
pub struct LocalFile {
    pub source: FileSource,
    /// Its place below the destination, with `/` between parts that are not empty, `.` or `..`.
    pub path: String,
    pub size: u64,
    /// In hex.
    pub sha256: String,
}

impl LocalFile {
    /// The file as a plugin is told of it, before it has a plan.
    pub(crate) fn upload(&self) -> Result<Upload> {
        check_path(&self.path)?;
        let mut sha256 = [0; 32];
        hex::decode_to_slice(&self.sha256, &mut sha256).map_err(|_| {
            PublishError::new(PublishErrorKind::BadFile, "its digest is not a SHA-256", "report this as a bug in Berth")
        })?;
        Ok(Upload { path: self.path.clone(), size: self.size, sha256, plan: UploadPlan::default() })
    }
}

/// Refuses a path that could lead out of the destination's folder.
pub(crate) fn check_path(path: &str) -> Result<()> {
    if path.contains('\0') || path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        let cause = "its path holds a NUL, or a part that is empty, `.` or `..`";
        return Err(PublishError::new(PublishErrorKind::BadFile, cause, "rename the file"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_below_the_destination() {
        for path in ["a", "a/b c/é\n", "...", "a\\..\\b"] {
            assert!(check_path(path).is_ok(), "{path:?}");
        }
        for path in ["", "/a", "a/", "a//b", "./a", "a/../b", "a\0"] {
            assert!(check_path(path).is_err(), "{path:?}");
        }
    }
}
