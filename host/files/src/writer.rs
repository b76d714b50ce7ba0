//! Writes a tree into a folder, which may hold links of its own.
//!
//! Invariants: nothing is written through a link; a file gets its name only once it is whole, so a transfer that
//! breaks off spoils no older file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::folder::{descend, step};
use crate::{Entry, EntryKind, Sink};

const PIECE_BYTES: usize = 1 << 20;
/// The writer must be able to fill a folder and to read a file, whatever their modes were.
const OWN_FOLDER: u32 = 0o700;
const OWN_FILE: u32 = 0o400;

/// A regular file that has been written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrittenFile {
    /// The path below the tree's top.
    pub path: String,
    pub size: u64,
    /// The digest, in hex.
    pub sha256: String,
    /// The time of the last change, in Unix seconds.
    pub modified: u64,
}

pub struct FolderWriter {
    parent: OwnedFd,
    top: OsString,
    /// The name that each file has until it is whole.
    temporary: String,
    piece: Vec<u8>,
    /// The files so far, by path, if they are listed.
    listed: Option<std::collections::BTreeMap<String, WrittenFile>>,
}

impl FolderWriter {
    /// The tree's top becomes `top` in the folder `parent`. With an empty name, the top folder is `parent` itself.
    pub fn new(parent: &Path, top: &OsStr) -> io::Result<Self> {
        let random = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        Ok(Self {
            parent: rustix::fs::open(parent, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?,
            top: top.into(),
            temporary: format!(".berth-{random:016x}"),
            piece: Vec::with_capacity(PIECE_BYTES),
            listed: None,
        })
    }

    /// Has each file hashed as it is written, for [`Self::into_list`].
    pub fn listing(self) -> Self {
        Self { listed: Some(Default::default()), ..self }
    }

    /// The regular files that were written, in the order of their paths.
    pub fn into_list(self) -> Vec<WrittenFile> {
        self.listed.unwrap_or_default().into_values().collect()
    }

    /// The open folder that holds an entry, and the entry's name in it.
    fn place_of(&self, path: &str) -> io::Result<(OwnedFd, OsString)> {
        let place = Path::new(&self.top).join(path);
        let (folder, name) = place.parent().zip(place.file_name()).ok_or(Errno::NOTDIR)?;
        Ok((descend(self.parent.try_clone()?, folder)?, name.into()))
    }

    fn add_folder(&self, path: &str, mode: u32) -> io::Result<()> {
        let (folder, name) = self.place_of(path)?;
        match mkdirat(&folder, &name, Mode::from_raw_mode(mode | OWN_FOLDER)) {
            Err(Errno::EXIST) => step(&folder, &name, OFlags::DIRECTORY)
                .map(drop)
                .map_err(|_| io::Error::other("a file or a link is in this folder's place")),
            made => Ok(made?),
        }
    }

    /// Makes something under the temporary name, and then puts it in the place of whatever file is at `path`.
    fn replace<T>(&self, path: &str, make: impl FnOnce(&OwnedFd, &str) -> io::Result<T>) -> io::Result<T> {
        let (folder, name) = self.place_of(path)?;
        let made = make(&folder, &self.temporary).and_then(|made| {
            renameat(&folder, &self.temporary, &folder, &name)?;
            Ok(made)
        });
        if made.is_err() {
            unlinkat(&folder, &self.temporary, AtFlags::empty()).ok();
        }
        made
    }

    /// Writes a file, and gives its digest if files are listed.
    fn add_file(&mut self, path: &str, mode: u32, modified: u64, content: &mut dyn Read) -> io::Result<String> {
        let mut piece = std::mem::take(&mut self.piece);
        let mut hash = self.listed.is_some().then(Sha256::new);
        self.replace(path, |folder, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(folder, name, flags, Mode::from_raw_mode(mode | OWN_FILE))?);
            while content.take(PIECE_BYTES as u64).read_to_end(&mut piece)? > 0 {
                hash.iter_mut().for_each(|hash| hash.update(&piece));
                write_sparsely(&mut file, &piece)?;
                piece.clear();
            }
            let time = UNIX_EPOCH.checked_add(Duration::from_secs(modified));
            time.map_or(Ok(()), |time| file.set_modified(time))
        })?;
        self.piece = piece;
        Ok(hash.map(|hash| hex::encode(hash.finalize())).unwrap_or_default())
    }

    fn add_hard_link(&mut self, path: &str, target: &str) -> io::Result<()> {
        let (from, original) = self.place_of(target)?;
        self.replace(path, |folder, name| Ok(linkat(&from, &original, folder, name, AtFlags::empty())?))?;
        if let Some(listed) = &mut self.listed
            && let Some(file) = listed.get(target)
        {
            listed.insert(path.into(), WrittenFile { path: path.into(), ..file.clone() });
        }
        Ok(())
    }
}

/// Leaves a hole for a whole piece of zeros. An engine sends a sparse file's holes as zeros, which must not take space.
fn write_sparsely(file: &mut File, piece: &[u8]) -> io::Result<()> {
    if piece.len() < PIECE_BYTES || piece.iter().any(|byte| *byte != 0) {
        return file.write_all(piece);
    }
    let end = file.stream_position()? + piece.len() as u64;
    file.set_len(end)?;
    file.seek(io::SeekFrom::End(0)).map(drop)
}

impl Sink for FolderWriter {
    fn add(&mut self, Entry { path, kind, mode, modified }: Entry<'_>) -> io::Result<()> {
        match kind {
            EntryKind::Folder if path.is_empty() && self.top.is_empty() => Ok(()),
            EntryKind::Folder => self.add_folder(path, mode),
            EntryKind::File { size, content } => {
                let sha256 = self.add_file(path, mode, modified, content)?;
                if let Some(listed) = &mut self.listed {
                    listed.insert(path.into(), WrittenFile { path: path.into(), size, sha256, modified });
                }
                Ok(())
            }
            EntryKind::SymbolicLink { target } => {
                self.replace(path, |folder, name| Ok(symlinkat(target, folder, name)?))
            }
            EntryKind::HardLink { target } => self.add_hard_link(path, target),
        }
    }
}
