//! The inputs of a build that are not the author's own files: Berth, the tools, their packages and their variables.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use berth_cache::fingerprint;

use super::Sources;
use super::walk::{Stamp, Walk};
use crate::Project;

/// How the names begin of the variables that toolchains read.
const VARIABLES: [&str; 19] = [
    "CARGO",
    "CC",
    "CFLAGS",
    "CGO",
    "CLANG",
    "CPATH",
    "CPPFLAGS",
    "CXX",
    "C_INCLUDE",
    "GO",
    "LD",
    "NODE",
    "PATH",
    "PIP",
    "PYTHON",
    "RUST",
    "VIRTUAL_ENV",
    "WASI",
    "ZIG",
];

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    entries.sort();
    entries
}

/// The folders of Python packages that go with the programs in `bin`. Pip changes such a folder at every install.
fn python_packages(bin: &Path) -> Vec<PathBuf> {
    let is_python = |path: &PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"python"));
    let versions = entries(&bin.join("../lib")).into_iter().filter(is_python);
    versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name))).collect()
}

/// A digest that changes when any of them does, or `None` if they cannot all be seen. Any program on `PATH` counts,
/// since an author's own command may run it.
pub(super) fn digest(project: &Project, sources: &Sources) -> Option<String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let bins = Vec::from_iter(std::env::split_paths(&path).map(|bin| project.folder.join(bin)));
    let programs = bins.iter().flat_map(|bin| [entries(bin), python_packages(bin)].concat());
    let programs = programs.chain([std::env::current_exe().ok()?]);
    let mut files = Vec::from_iter(programs.filter_map(|path| Stamp::at(&path).map(|stamp| (path, stamp))));

    let mut packages = vec![project.folder.join(".venv")];
    packages.extend(std::env::var_os("VIRTUAL_ENV").map(PathBuf::from));
    if project.folder.join("package.json").exists() {
        packages.extend(project.folder.ancestors().map(|folder| folder.join("node_modules")));
    }
    let mut walk = Walk::default();
    for folder in packages {
        files.extend(walk.files(&folder, |path| path.ends_with("__pycache__") || path.ends_with(".cache")));
    }

    let is_read = |(name, _): &(OsString, OsString)| {
        let name = name.to_string_lossy();
        VARIABLES.iter().any(|start| name.starts_with(start)) || sources.mention_variable(&name)
    };
    let mut variables = Vec::from_iter(std::env::vars_os().filter(is_read));
    variables.sort();
    (!walk.has_gaps).then(|| fingerprint([format!("{files:?}"), format!("{variables:?}")]))
}
