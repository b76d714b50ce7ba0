//! Reads a folder that a job can write, even while it does.
//!
//! Invariant: no link is ever followed, each step is taken from an open folder, and only regular files are read. So
//! nothing that a job puts there leads outside.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, openat, readlinkat, statat};
use rustix::io::Errno;

use crate::paths::{MAX_DEPTH, name_as_text};
use crate::screen::{Screen, at};
use crate::{Entry, EntryKind, Sink, Summary};

#[derive(Clone)]
pub struct Folder(pub PathBuf);

pub(crate) fn step(from: impl AsFd, name: impl rustix::path::Arg, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    openat(from, name, flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

/// Opens the folder at `path` below `root`.
pub(crate) fn descend(root: OwnedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    path.components().try_fold(root, |folder, part| match part {
        Component::Normal(name) => step(folder, name, OFlags::DIRECTORY),
        _ => Err(Errno::NOENT),
    })
}

/// Turns the error for a path that a running job has removed or replaced into `None`.
fn unless_gone<T>(outcome: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn is_file(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode) == FileType::RegularFile
}

/// Looks at an entry, and gives whether the walk is to go into it.
type Visit<'a, E> = &'a mut dyn FnMut(&Path, &Stat) -> Result<bool, E>;

fn walk_from<E: From<io::Error>>(folder: &OwnedFd, path: &Path, visit: Visit<'_, E>) -> Result<(), E> {
    if path.components().count() > MAX_DEPTH {
        return Err(io::Error::other(format!("its folders are nested over {MAX_DEPTH} deep")).into());
    }
    for entry in Dir::read_from(folder).map_err(io::Error::from)? {
        let Some(entry) = unless_gone(entry)? else { break };
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let Some(found) = unless_gone(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))? else { continue };
        let path = path.join(OsStr::from_bytes(name.to_bytes()));
        if !visit(&path, &found)? || FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            continue;
        }
        let inner = unless_gone(step(folder, name, OFlags::DIRECTORY));
        if let Some(inner) = inner.map_err(|cause| at(&path.to_string_lossy(), cause))? {
            walk_from(&inner, &path, visit)?;
        }
    }
    Ok(())
}

impl Folder {
    fn descend(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        descend(step(CWD, &self.0, OFlags::DIRECTORY)?, path)
    }

    /// Does something with the open folder that holds `path`, and with the name in it.
    fn beside<T>(
        &self,
        path: &Path,
        act: impl FnOnce(OwnedFd, &OsStr) -> rustix::io::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(None) };
        unless_gone(self.descend(parent).and_then(|folder| act(folder, name)))
    }

    /// Opens the file at `path`. `None` unless a regular file is there.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<Option<File>> {
        let file = self.beside(path.as_ref(), |folder, name| step(folder, name, OFlags::RDONLY))?.map(File::from);
        Ok(file.filter(|file| file.metadata().is_ok_and(|found| found.is_file())))
    }

    /// Visits all below `start`, with paths relative to that. Blocks.
    pub fn walk<E: From<io::Error>>(
        &self,
        start: impl AsRef<Path>,
        mut visit: impl FnMut(&Path, &Stat) -> Result<(), E>,
    ) -> Result<(), E> {
        self.walk_chosen(start.as_ref(), &mut |path, found| visit(path, found).map(|()| true))
    }

    fn walk_chosen<E: From<io::Error>>(&self, start: &Path, visit: Visit<'_, E>) -> Result<(), E> {
        let folder = unless_gone(self.descend(start))?;
        folder.map_or(Ok(()), |folder| walk_from(&folder, Path::new(""), visit))
    }

    /// Passes the file or folder at `start` to `sink`. `None` if nothing is there. Blocks.
    pub fn read(&self, start: &Path, sink: &mut dyn Sink) -> io::Result<Option<Summary>> {
        self.read_chosen(start, &mut |_, _| Ok(true), sink)
    }

    /// The same, for only what `choose` agrees to. It is asked right before each entry, with its path in this folder.
    pub fn read_chosen(
        &self,
        start: &Path,
        choose: Visit<'_, io::Error>,
        sink: &mut dyn Sink,
    ) -> io::Result<Option<Summary>> {
        let top = match start.as_os_str().is_empty() {
            true => unless_gone(self.descend(start).and_then(rustix::fs::fstat))?,
            false => self.beside(start, |folder, name| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?,
        };
        let Some(top) = top else { return Ok(None) };
        if !choose(start, &top)? {
            return Ok(None);
        }
        let mut screen = Screen::new(sink);
        self.add(&mut screen, start, "", &top)?;
        self.walk_chosen(start, &mut |path, found| {
            let place = start.join(path);
            if !choose(&place, found)? {
                return Ok(false);
            }
            self.add(&mut screen, &place, &name_as_text(path.as_os_str().as_bytes()), found).map(|()| true)
        })?;
        Ok(Some(screen.summary))
    }

    /// Passes on what lies at `place` in this folder, as the entry `path`.
    fn add(&self, screen: &mut Screen<'_>, place: &Path, path: &str, found: &Stat) -> io::Result<()> {
        let mode = found.st_mode;
        let modified = found.st_mtime.try_into().unwrap_or(0);
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => screen.add(Entry { path, kind: EntryKind::Folder, mode, modified }),
            FileType::Symlink => {
                let Some(target) = self.beside(place, |folder, name| readlinkat(folder, name, Vec::new()))? else {
                    return Ok(());
                };
                let kind = EntryKind::SymbolicLink { target: &name_as_text(target.as_bytes()) };
                screen.add(Entry { path, kind, mode, modified })
            }
            FileType::RegularFile => {
                let Some(mut file) = self.open(place).map_err(|cause| at(path, cause))? else { return Ok(()) };
                let kind = EntryKind::File { size: file.metadata()?.size(), content: &mut file };
                screen.add(Entry { path, kind, mode, modified })
            }
            _ => screen.leave_out(path, "is a device, a pipe or a socket"),
        }
    }
}

/// Passes a file or folder that the user has named to `sink`. Links on the way to it are followed, and none within it.
/// Blocks.
pub fn read_path(path: &Path, sink: &mut dyn Sink) -> io::Result<Summary> {
    let path = path.canonicalize()?;
    let folder = Folder(path.parent().unwrap_or(&path).into());
    let summary = folder.read(Path::new(path.file_name().unwrap_or_default()), sink)?;
    summary.ok_or_else(|| io::ErrorKind::NotFound.into())
}
