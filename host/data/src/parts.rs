//! Which of the mounts within an output belong to it.
//!
//! A read-only mount holds nothing that the job made. A warm cache may hold a token, and what other jobs left.

use berth_engine::{FileRules, MountPoint};

use crate::volumes::CACHE_PREFIX;

/// The mounts strictly below an output's absolute path, each by its path within the output.
#[derive(Clone)]
pub struct InnerMounts(Vec<(String, bool)>);

fn is_within(folder: &str, path: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_jobs_own(mount: &MountPoint) -> bool {
    mount.is_writable && !mount.volume.as_ref().is_some_and(|name| name.starts_with(CACHE_PREFIX))
}

impl InnerMounts {
    pub fn of(rules: &FileRules, root: &str) -> Self {
        let inner =
            |mount: &MountPoint| Some((mount.path.strip_prefix(root)?.strip_prefix('/')?.into(), is_jobs_own(mount)));
        let mut mounts = Vec::from_iter(rules.mounts().iter().filter_map(inner));
        mounts.sort();
        Self(mounts)
    }

    /// Whether a path within the output is left out with its mount.
    pub fn excludes(&self, path: &str) -> bool {
        self.0.iter().any(|(mount, is_own)| !is_own && is_within(mount, path))
    }

    /// The mounts that belong to the output, the outermost first.
    pub(crate) fn included(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(mount, _)| mount.as_str()).filter(|mount| !self.excludes(mount))
    }

    /// The innermost of the mounts that holds a path. It is empty if the path is in none.
    pub(crate) fn holder_of(&self, path: &str) -> &str {
        self.0.iter().rfind(|(mount, _)| is_within(mount, path)).map_or("", |(mount, _)| mount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_belongs_to_the_innermost_mount_that_holds_it() {
        let mounts = InnerMounts(
            [("a", true), ("a/b", true), ("ro", false), ("ro/in", true)].map(|(path, own)| (path.into(), own)).into(),
        );
        assert_eq!(["ab", "a", "a/c", "a/b/c"].map(|path| mounts.holder_of(path)), ["", "a", "a", "a/b"]);
        assert_eq!(["ro", "ro/in/x", "row"].map(|path| mounts.excludes(path)), [true, true, false]);
        assert_eq!(Vec::from_iter(mounts.included()), ["a", "a/b"]);
    }
}
