//! Reads a folder that a task can write, even while it does.
//!
//! Invariant: no link is ever followed, each step is taken from an open folder, and only regular files are read. So
//! nothing that a task puts there leads outside.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use berth_job::units::Size;
use berth_runner::Node;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, openat, statat};
use rustix::io::Errno;

use super::lease::{Lease, refuse};
use crate::error::Result;

const MAX_DEPTH: usize = 64;
const MAX_OUTPUTS: usize = 20_000;

#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

fn step(from: impl AsFd, name: impl rustix::path::Arg, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    openat(from, name, flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

/// Turns the error for a path that a running task has removed or replaced into `None`.
fn unless_gone<T>(outcome: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub(super) fn is_file(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode) == FileType::RegularFile
}

fn walk_from(folder: &OwnedFd, path: &Path, visit: &mut dyn FnMut(&Path, &Stat) -> Result<()>) -> Result<()> {
    if path.components().count() > MAX_DEPTH {
        return refuse(format!("the task has nested its folders over {MAX_DEPTH} deep"));
    }
    for entry in Dir::read_from(folder).map_err(io::Error::from)? {
        let Some(entry) = unless_gone(entry)? else { break };
        let name = entry.file_name();
        if let Some(found) =
            unless_gone(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?.filter(|_| name != c"." && name != c"..")
        {
            let path = path.join(OsStr::from_bytes(name.to_bytes()));
            visit(&path, &found)?;
            if FileType::from_raw_mode(found.st_mode) == FileType::Directory
                && let Some(inner) = unless_gone(step(folder, name, OFlags::DIRECTORY))?
            {
                walk_from(&inner, &path, visit)?;
            }
        }
    }
    Ok(())
}

impl Folder {
    pub fn of(node: &Node, lease: &Lease) -> Self {
        Self(node.artifacts.cache.task_of(&lease.job).join("work"))
    }

    fn descend(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        parts.try_fold(step(CWD, &self.0, OFlags::DIRECTORY)?, |folder, part| match part {
            ".." => Err(Errno::NOENT),
            _ => step(folder, part, OFlags::DIRECTORY),
        })
    }

    /// Opens the file at `path`. `None` unless a regular file is there.
    pub fn open(&self, path: &str) -> io::Result<Option<File>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let file =
            unless_gone(self.descend(folder).and_then(|folder| step(folder, name, OFlags::RDONLY)))?.map(File::from);
        Ok(file.filter(|file| file.metadata().is_ok_and(|found| found.is_file())))
    }

    /// Visits all below `start`, with paths relative to that. Blocks.
    pub fn walk(&self, start: &str, mut visit: impl FnMut(&Path, &Stat) -> Result<()>) -> Result<()> {
        unless_gone(self.descend(start))?.map_or(Ok(()), |folder| walk_from(&folder, Path::new(""), &mut visit))
    }

    /// The regular files in `out/`, sorted. Blocks.
    pub fn outputs(&self, most: Size) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        let mut bytes = 0_u64;
        self.walk("out", |path, found| {
            if !is_file(found) {
                return Ok(());
            }
            bytes = bytes.saturating_add(found.st_size.unsigned_abs());
            match path.to_str() {
                _ if bytes > most.0 => {
                    refuse(format!("out/ holds more than this node's `flashml.max-output` of {most}"))
                }
                _ if paths.len() == MAX_OUTPUTS => refuse("out/ holds more than 20,000 files; pack them in an archive"),
                None => refuse(format!("the name out/{:.200} is not UTF-8", path.display())),
                Some(path) => {
                    paths.push(path.to_owned());
                    Ok(())
                }
            }
        })?;
        paths.sort_unstable();
        Ok(paths)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_or_pipe_is_listed_or_opened() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder(scratch.path().join("work"));
        let host = scratch.path().join("host");
        let out = folder.0.join("out");
        [&out.join("sub"), &host].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
        [host.join("secret"), out.join("sub/own")].into_iter().for_each(|path| fs::write(path, "text").unwrap());
        symlink(host.join("secret"), out.join("file")).and(symlink(&host, out.join("folder"))).unwrap();
        rustix::fs::mkfifoat(CWD, out.join("pipe"), Mode::RWXU).unwrap();
        assert_eq!(folder.outputs(Size(4)).unwrap(), ["sub/own"]);
        assert!(folder.outputs(Size(3)).is_err());
        let paths = ["out/sub/own", "out/file", "out/folder/secret", "out/pipe", "out/sub", "../host/secret"];
        assert_eq!(paths.map(|path| folder.open(path).unwrap().is_some()), [true, false, false, false, false, false]);
        fs::rename(&out, folder.0.join("moved")).and(symlink(&host, &out)).unwrap();
        assert_eq!((folder.outputs(Size(4)).unwrap(), folder.open("out/secret").unwrap().is_some()), (vec![], false));
    }
}
