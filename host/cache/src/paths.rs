//! The one gate for paths that come from servers, plugins and archives.

use std::collections::HashSet;

use crate::error::quote_path;
use crate::{FetchError, Result};

pub(crate) const MAX_ENTRIES: usize = 500_000;
/// The most bytes in all of a tree's paths together.
const MAX_BYTES: usize = 128 << 20;

fn refuse<T>(path: &str, cause: &str) -> Result<T> {
    Err(FetchError::refused(format!("the path {} {cause}", quote_path(path))))
}

pub(crate) fn too_many() -> FetchError {
    FetchError::refused(format!("it has more than {MAX_ENTRIES} files and folders, or 128 MiB of names"))
}

pub fn check(path: &str) -> Result<()> {
    berth_files::path_fault(path).map_or(Ok(()), |fault| refuse(path, fault))
}

/// Checks that a symbolic link stays inside the tree.
pub fn check_link(path: &str, target: &str) -> Result<()> {
    if berth_files::stays_inside(path, target) {
        return Ok(());
    }
    refuse(path, "is a link that may lead out of the resource")
}

/// The paths of one tree. No file or link is ever another's folder, so nothing is written through a link.
#[derive(Default)]
pub(crate) struct PathSet {
    files: HashSet<Box<str>>,
    folders: HashSet<Box<str>>,
    bytes: usize,
}

impl PathSet {
    /// Adds a file's path, and returns the folders that are new, outermost first.
    pub fn add_file<'a>(&mut self, path: &'a str) -> Result<Vec<&'a str>> {
        check(path)?;
        if self.folders.contains(path) {
            return refuse(path, "is both a file and a folder");
        }
        let new = path.rsplit_once('/').map_or(Ok(Vec::new()), |(parent, _)| self.add_folder(parent))?;
        self.count(path)?;
        if self.files.insert(path.into()) { Ok(new) } else { refuse(path, "is given twice") }
    }

    pub fn add_folder<'a>(&mut self, path: &'a str) -> Result<Vec<&'a str>> {
        check(path)?;
        let lineage = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let mut new: Vec<&str> = lineage.take_while(|folder| !self.folders.contains(*folder)).collect();
        new.reverse();
        for folder in &new {
            if self.files.contains(*folder) {
                return refuse(folder, "is both a file and a folder");
            }
            self.count(folder)?;
            self.folders.insert((*folder).into());
        }
        Ok(new)
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.files.contains(path)
    }

    pub fn has_folder(&self, path: &str) -> bool {
        self.folders.contains(path)
    }

    fn count(&mut self, path: &str) -> Result<()> {
        self.bytes += path.len();
        if self.files.len() + self.folders.len() >= MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(too_many());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn accepted_paths_stay_inside_and_never_nest(paths in prop::collection::vec("(a|b|/|/|\\.){0,6}", 0..12)) {
            let mut set = PathSet::default();
            let accepted: Vec<&Path> = paths.iter().filter(|path| set.add_file(path).is_ok()).map(Path::new).collect();
            for (position, path) in accepted.iter().enumerate() {
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))) && path.file_name().is_some());
                prop_assert!(accepted[..position].iter().all(|other| !other.starts_with(path) && !path.starts_with(other)));
            }
        }
    }

    #[test]
    fn links_stay_inside() {
        for (target, stays) in
            [("c", true), ("../x/y", true), ("./c", true), ("../..", false), ("/etc", false), ("up/..", false)]
        {
            assert_eq!(check_link("a/b", target).is_ok(), stays, "{target}");
        }
    }
}
