//! Removes trees and what no tree uses, or only works out what that would free. The node chooses the trees.
//!
//! Removing a blob's name harms nobody, since a tree has links of its own; so no download is ever waited for.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_store::{StoreError, Tree};

use crate::digest::is_hex;
use crate::folders::try_lock;
use crate::tree::walk;
use crate::{Cache, FetchError, Keep, Result};

pub struct Sweep<'a> {
    cache: &'a Cache,
    is_dry_run: bool,
    /// The stored blobs, by inode.
    blobs: HashMap<u64, (PathBuf, Metadata)>,
    /// How many links are left to each file seen so far, by inode.
    links: HashMap<u64, u64>,
}

/// What in `folder` is named as Berth names things, with a hexadecimal stem.
fn own_entries(folder: &Path, stem_length: usize) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    entries.filter(move |(path, _)| is_hex(&stem(path), stem_length))
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

fn claim(path: &Path) -> Option<File> {
    File::open(path).and_then(try_lock).ok().flatten()
}

impl<'a> Sweep<'a> {
    pub fn new(cache: &'a Cache, is_dry_run: bool) -> Self {
        let blobs: HashMap<_, _> =
            own_entries(&cache.folders.blobs, 64).map(|(path, found)| (found.ino(), (path, found))).collect();
        let links = blobs.iter().map(|(inode, (_, found))| (*inode, found.nlink())).collect();
        Self { cache, is_dry_run, blobs, links }
    }

    /// The size of the stored files, each counted once.
    pub fn stored_bytes(&self) -> u64 {
        self.blobs.values().map(|(_, found)| found.len()).sum()
    }

    fn remove_file(&self, path: &Path) {
        if !self.is_dry_run {
            fs::remove_file(path).ok();
        }
    }

    /// Removes a tree. Returns the bytes freed, or `None` if a job has pinned the tree meanwhile.
    pub fn remove_tree(&mut self, tree: &Tree) -> Result<Option<u64>> {
        let cache = self.cache;
        let folder = cache.folders.trees.join(&tree.folder);
        let forgotten = if self.is_dry_run { Ok(true) } else { cache.store.forget_tree(&tree.folder) };
        match forgotten {
            Ok(true) => self.remove_folder(&folder, true).map(Some),
            Ok(false) => Ok(None),
            // The files must go before their record can. A record that outlasts them is found out at its next use.
            Err(StoreError::Full { .. }) => {
                let freed = cache.store.unless_tree_is_pinned(&tree.folder, || self.remove_folder(&folder, true))?;
                cache.store.forget_tree(&tree.folder).map(drop).or_else(StoreError::unless_full)?;
                freed.transpose()
            }
            Err(other) => Err(other.into()),
        }
    }

    fn remove_folder(&mut self, folder: &Path, with_blobs: bool) -> Result<u64> {
        let mut freed = 0;
        let counted = walk(folder, |_, found| {
            let links = self.links.entry(found.ino()).or_insert(found.nlink());
            *links = links.saturating_sub(1);
            let links = *links;
            let is_blob = self.blobs.contains_key(&found.ino());
            if !found.is_dir() && (links == 0 || (links == 1 && is_blob && with_blobs)) {
                freed += found.len();
                if let Some((path, _)) = self.blobs.remove(&found.ino()) {
                    self.remove_file(&path);
                }
            }
            io::Result::Ok(())
        });
        match counted.and_then(|()| if self.is_dry_run { Ok(()) } else { fs::remove_dir_all(folder) }) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(FetchError::io(folder)(cause)),
            _ => Ok(freed),
        }
    }

    /// Removes what failed and interrupted downloads left, if it was last touched before `before`, in Unix milliseconds.
    pub fn remove_leftovers(&mut self, before: i64, keep: &Keep) -> Result<u64> {
        let folders = &self.cache.folders;
        if !folders.trees.exists() {
            return Ok(0);
        }
        let is_old = |found: &Metadata| found.ctime().saturating_mul(1000) < before;
        let mut freed = 0;
        for folder in self.unfinished_trees()? {
            freed += self.remove_folder(&folder, false)?;
        }
        for (path, found) in own_entries(&folders.partials, 64)
            .filter(|(path, found)| is_old(found) && !keep.partials.contains(&stem(path)))
        {
            let is_lock = path.extension().is_some_and(|ending| ending == "lock");
            let guard = if is_lock { path.clone() } else { path.with_extension("") };
            let held = claim(&guard);
            if held.is_some() || !guard.exists() {
                self.remove_file(&path);
                freed += found.len().min(found.blocks() * 512);
            }
        }
        let unused = self.blobs.iter().filter(|(inode, (_, found))| self.links.get(inode) == Some(&1) && is_old(found));
        for inode in unused.map(|(inode, _)| *inode).collect::<Vec<_>>() {
            freed += self
                .blobs
                .remove(&inode)
                .inspect(|(path, _)| self.remove_file(path))
                .map_or(0, |(_, found)| found.len());
        }
        Ok(freed)
    }

    /// Folders that no record names and no process holds.
    fn unfinished_trees(&self) -> Result<Vec<PathBuf>> {
        let _none_begin = self.cache.folders.lock_trees()?;
        let idle: Vec<PathBuf> = own_entries(&self.cache.folders.trees, 32)
            .map(|(path, _)| path)
            .filter(|path| claim(path).is_some())
            .collect();
        // Read the records second, since a tree is recorded before its lock is released.
        let recorded: HashSet<String> = self.cache.store.trees()?.into_iter().map(|(tree, _)| tree.folder).collect();
        Ok(idle.into_iter().filter(|path| !recorded.contains(&stem(path))).collect())
    }

    pub fn finish(self) -> Result<()> {
        if self.is_dry_run {
            return Ok(());
        }
        let folders = &self.cache.folders;
        // Each tree's folder names the archives that it was unpacked from.
        let notes = own_entries(&folders.trees, 32).flat_map(|(tree, _)| Vec::from_iter(own_entries(&tree, 64)));
        let unpacked: HashSet<String> = notes.map(|(note, _)| stem(&note)).collect();
        let is_needed = |sha256: &str| unpacked.contains(sha256) || folders.blobs.join(sha256).exists();
        let retained = self.cache.store.retain_claims(is_needed);
        Ok(retained.or_else(StoreError::unless_full)?)
    }
}
