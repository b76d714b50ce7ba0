//! A task's work folder, and the outputs in it.

use berth_files::{Folder, is_file};
use berth_job::units::Size;
use berth_runner::Node;

use super::lease::{Lease, refuse};
use crate::error::Result;

const MAX_OUTPUTS: usize = 20_000;

pub(super) fn work_folder(node: &Node, lease: &Lease) -> Folder {
    Folder(node.artifacts.cache.task_of(&lease.job).join("work"))
}

/// The regular files in `out/`, sorted. Blocks.
pub(super) fn outputs(folder: &Folder, most: Size) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    let mut bytes = 0_u64;
    folder.walk("out", |path, found| {
        if !is_file(found) {
            return Ok(());
        }
        bytes = bytes.saturating_add(found.st_size.unsigned_abs());
        match path.to_str() {
            _ if bytes > most.0 => refuse(format!("out/ holds more than this node's `flashml.max-output` of {most}")),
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_regular_files_are_outputs_and_they_have_a_limit() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder(scratch.path().join("work"));
        let host = scratch.path().join("host");
        let out = folder.0.join("out");
        [&out.join("sub"), &host].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
        [host.join("secret"), out.join("sub/own")].into_iter().for_each(|path| fs::write(path, "text").unwrap());
        symlink(host.join("secret"), out.join("file")).and(symlink(&host, out.join("folder"))).unwrap();
        assert_eq!(outputs(&folder, Size(4)).unwrap(), ["sub/own"]);
        assert!(outputs(&folder, Size(3)).is_err());
        fs::rename(&out, folder.0.join("moved")).and(symlink(&host, &out)).unwrap();
        assert!(outputs(&folder, Size(4)).unwrap().is_empty());
    }
}
