//! Walks folders, never following a link.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::folders::is_sealed;

/// Visits each folder before what is in it, with paths relative to `root`.
pub(crate) fn walk<E: From<io::Error>>(
    root: &Path,
    mut visit: impl FnMut(&Path, &Metadata) -> Result<(), E>,
) -> Result<(), E> {
    let mut folders = vec![std::path::PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
            visit(&path, &metadata)?;
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    Ok(())
}

/// The number of a tree's files and links, and their bytes. Fails if a file has been written to.
pub(crate) fn measure(root: &Path) -> io::Result<(u64, u64)> {
    let (mut files, mut bytes) = (0, 0);
    walk(root, |path, found| {
        if !found.is_dir() {
            (files, bytes) = (files + 1, bytes + found.len());
        }
        let is_whole = !found.is_file() || is_sealed(found);
        if is_whole { Ok(()) } else { Err(io::Error::other(format!("{} was changed", path.display()))) }
    })?;
    Ok((files, bytes))
}

/// What a folder takes on disk, as far as it can be read while a job writes to it.
pub fn disk_usage(root: &Path) -> u64 {
    let (mut folders, mut bytes) = (vec![root.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            bytes += metadata.blocks() * 512;
            folders.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    bytes
}
