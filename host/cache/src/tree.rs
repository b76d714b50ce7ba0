//! Walks folders, never following a link.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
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
            let path = folder.join(entry.file_name());
            let metadata = entry.metadata()?;
            visit(&path, &metadata)?;
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    Ok(())
}

/// The number of a tree's files and links, and their bytes. Fails if a file has been written to.
pub(crate) fn measure(root: &Path) -> io::Result<(u64, u64)> {
    let mut files = 0;
    let mut bytes = 0;
    walk(root, |path, found| {
        if !found.is_dir() {
            files += 1;
            bytes += found.len();
        }
        let is_whole = !found.is_file() || is_sealed(found);
        if is_whole { Ok(()) } else { Err(io::Error::other(format!("{} was changed", path.display()))) }
    })?;
    Ok((files, bytes))
}

/// What a folder takes on disk, as far as it can be read while a job writes to it.
pub fn disk_usage(root: &Path) -> u64 {
    let mut folders = vec![root.to_owned()];
    let mut bytes = 0;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            bytes += metadata.blocks() * 512;
            folders.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    bytes
}

/// Removes what a job wrote, once nothing of the job runs: however deep it goes, and whatever modes it has.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    const MAX_PATH_LENGTH: usize = 2048;
    let mut folders = Vec::from_iter(root.try_exists()?.then(|| root.to_owned()));
    while let Some(folder) = folders.last().cloned() {
        let waiting = folders.len();
        for entry in fs::read_dir(&folder)? {
            let (entry, mut path) = entry.map(|entry| (entry.metadata(), entry.path()))?;
            let found = entry?;
            if !found.is_dir() {
                fs::remove_file(path)?;
                continue;
            }
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).ok();
            if path.as_os_str().len() > MAX_PATH_LENGTH {
                let nearer = root.join(format!("deep-{}", found.ino()));
                fs::rename(std::mem::replace(&mut path, nearer.clone()), nearer)?;
            }
            folders.push(path);
        }
        if folders.len() == waiting {
            fs::remove_dir(folder)?;
            folders.pop();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::fs::{Mode, OFlags, mkdirat, openat, symlinkat};

    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_goes_and_what_it_links_to_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("root");
        let outside = scratch.path().join("outside");
        [&root, &outside].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(outside.join("file"), "kept").unwrap();
        let mut here = rustix::fd::OwnedFd::from(fs::File::open(&root).unwrap());
        for _ in 0..300 {
            let name = "n".repeat(100);
            mkdirat(&here, &name, Mode::RWXU).and(symlinkat(&outside, &here, "link")).unwrap();
            here = openat(&here, &name, OFlags::DIRECTORY, Mode::empty()).unwrap();
        }
        mkdirat(&here, "closed", Mode::empty()).unwrap();
        remove_tree(&root).unwrap();
        assert_eq!((root.exists(), fs::read_to_string(outside.join("file")).unwrap()), (false, "kept".into()));
    }
}
