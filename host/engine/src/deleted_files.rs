//! Finds the files that a container has deleted and still has open or mapped. They take space, and no folder shows them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The `f_type` of file systems that are kept in memory, which the container's memory limit covers.
const IN_MEMORY: [i64; 2] = [0x0102_1994, 0x9584_58f6];

/// The folders in `/proc` that hold links to the open and the mapped files of these containers' processes.
pub(crate) fn link_folders(containers: &[String]) -> Vec<PathBuf> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    let is_inside = |process: &PathBuf| {
        fs::read_to_string(process.join("cgroup")).is_ok_and(|groups| containers.iter().any(|id| groups.contains(id)))
    };
    processes.filter(is_inside).flat_map(|process| [process.join("fd"), process.join("map_files")]).collect()
}

/// The size on disk of each deleted file that these folders link to, by its device and inode. A file in memory counts
/// only if it is on one of `devices`, since shared memory is no disk.
pub(crate) fn sizes(folders: &[PathBuf], devices: &[u64]) -> BTreeMap<(u64, u64), u64> {
    let links = folders.iter().flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
    let size = |link: fs::DirEntry| {
        let file = fs::metadata(link.path()).ok().filter(|file| file.is_file() && file.nlink() == 0)?;
        let file_system = rustix::fs::statfs(link.path()).ok()?;
        (devices.contains(&file.dev()) || !IN_MEMORY.contains(&file_system.f_type))
            .then(|| ((file.dev(), file.ino()), file.blocks() * 512))
    };
    links.filter_map(size).collect()
}
