//! Berth's own extensions, with which the host lists and reads a running job's files. [`crate::protocol`] has their
//! packets.
//!
//! Invariant: neither opens what it has not seen to be a folder or a regular file. To open a pipe would wake its writer.

use crate::Server;
use crate::error::{EACCES, ELOOP, ENOENT, ENOTDIR, Error, Result};
use crate::linux::{CWD, File, Links, O_DIRECTORY, O_NOFOLLOW, O_RDONLY, Path, PathBuffer, S_IFDIR, S_IFREG, Stat};
use crate::protocol::{EXTENDED_REPLY, Fields, MAX_DEPTH, MAX_PATH_BYTES};
use crate::reply::Reply;

/// A packet with less room than this is sent, since the next record might not fit.
const MAX_RECORD_BYTES: usize = MAX_PATH_BYTES + 32;

impl Reply {
    fn record(&mut self, path: &[u8], stat: &Stat, is_written: bool) -> Result<&mut Self> {
        let changed = stat.changed.in_nanoseconds().try_into().unwrap_or(0);
        self.string(path)?.u64(stat.size)?.u64(changed)?.u8(is_written.into())
    }
}

impl Server {
    pub fn survey(&mut self, fields: &mut Fields<'_>) -> Result {
        let root = fields.path()?;
        self.writers.scan()?;
        let stat = CWD.stat_at(&root, Links::Follow)?;
        self.reply.begin(EXTENDED_REPLY)?;
        match stat.kind() {
            S_IFREG => self.list_file(b"", &stat)?,
            S_IFDIR => self.list_folder(&CWD.open(&root, O_DIRECTORY)?, &mut PathBuffer::new(), 1)?,
            _ => {}
        }
        self.reply.send()?;
        self.reply.status(Ok(()))
    }

    fn list_file(&mut self, path: &[u8], stat: &Stat) -> Result {
        if self.reply.spare().len() < MAX_RECORD_BYTES {
            self.reply.send()?;
            self.reply.begin(EXTENDED_REPLY)?;
        }
        self.reply.record(path, stat, self.writers.is_written(stat)).map(drop)
    }

    /// `path` leads from the root to the folder, and ends with a slash unless it is empty. The folder's entries have
    /// `depth` components.
    fn list_folder(&mut self, folder: &File, path: &mut PathBuffer, depth: usize) -> Result {
        let length = path.len();
        folder.for_each_name(|name| {
            if depth > MAX_DEPTH {
                return Err(Error::TooDeep);
            }
            path.set_length(length);
            path.push(name)?;
            match self.list_entry(folder, &Path::new(name)?, path, depth) {
                // The job has just removed or replaced it, or the user may not look into it.
                Err(ENOENT | ENOTDIR | ELOOP | EACCES) => Ok(()),
                outcome => outcome,
            }
        })
    }

    fn list_entry(&mut self, folder: &File, name: &Path, path: &mut PathBuffer, depth: usize) -> Result {
        let stat = folder.stat_at(name, Links::NoFollow)?;
        match stat.kind() {
            S_IFREG => self.list_file(path, &stat),
            S_IFDIR => {
                path.push(b"/")?;
                self.list_folder(&folder.open(name, O_DIRECTORY | O_NOFOLLOW)?, path, depth + 1)
            }
            _ => Ok(()),
        }
    }

    pub fn fetch(&mut self, fields: &mut Fields<'_>) -> Result {
        let path = fields.path()?;
        let max_bytes = fields.u64()?;
        if CWD.stat_at(&path, Links::Follow)?.kind() != S_IFREG {
            return Err(Error::NotRegular);
        }
        let file = CWD.open(&path, O_RDONLY)?;
        let (before, was_written) = self.look_at(&file)?;
        let length = if before.size <= max_bytes { before.size } else { 0 };
        let mut sent = 0;
        while sent < length {
            match self.reply.data(&file, sent, length - sent) {
                Err(Error::EndOfFile) => break,
                count => sent += count?,
            }
        }
        let (after, is_written) = self.look_at(&file)?;
        let has_changed = after.changed.in_nanoseconds() != before.changed.in_nanoseconds();
        self.reply.begin(EXTENDED_REPLY)?.record(b"", &after, was_written || is_written || has_changed)?.send()
    }

    /// A regular file's attributes, and whether it is being written.
    fn look_at(&mut self, file: &File) -> Result<(Stat, bool)> {
        self.writers.refresh_for(&file.stat()?)?;
        let stat = file.stat()?;
        if stat.kind() != S_IFREG {
            return Err(Error::NotRegular);
        }
        let is_written = self.writers.is_written(&stat);
        Ok((stat, is_written))
    }
}
