//! The author's own files: those in the plugin's folder, and those elsewhere that they name by a path with `../`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use berth_sandbox::digest_of;
use ignore::gitignore::Gitignore;

use super::walk::{Stamp, Walk};
use crate::cases::CASES;
use crate::plugin_file::PLUGIN_FILE;
use crate::{COMPONENT, Language, Project, UNCHECKED_COMPONENT};

/// The largest file that is compared by its content. A larger one is compared by its size and times.
const MAX_READ_BYTES: u64 = 8 << 20;
/// What is never a source: the state of other tools, and installed packages, which are part of the toolchain.
const NOT_SOURCES: [&str; 12] = [
    ".DS_Store",
    ".git",
    ".hg",
    ".idea",
    ".jj",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".venv",
    ".vscode",
    "__pycache__",
    "node_modules",
];
/// What the toolchains that Berth knows write in a plugin's folder. The rest of `build` may be an author's own step's.
const TOOLCHAIN_OUTPUTS: [&str; 6] =
    ["build/mypy", "build/packages", "build/signatures", "build/signatures.json", "build/types", "target"];
/// What a build may write, and a later one may read.
const GENERATED: [&str; 5] = ["Cargo.lock", "build", "target", "wit/combined-plugin.wit", "package-lock.json"];
/// The folders that a build supplies if they are missing.
const SUPPLIED: [&str; 2] = ["sdk", "wit"];
/// The files that name a toolchain which Berth knows. With any other, `build` and `target` may hold sources.
const KNOWN_PROJECTS: [&str; 3] = ["Cargo.toml", "pyproject.toml", "package.json"];

struct Source {
    stamp: Stamp,
    digest: String,
    is_text: bool,
    /// The paths with `../` that it mentions.
    references: Vec<PathBuf>,
    /// The names that follow a `$` in it.
    variables: BTreeSet<String>,
}

/// A plugin's sources at one moment.
#[derive(Clone)]
pub struct Sources {
    folder: PathBuf,
    files: BTreeMap<PathBuf, Arc<Source>>,
    /// Whether all that a build may read was found.
    pub(super) is_complete: bool,
}

/// Whether an editor keeps this file beside one that it edits or saves.
fn is_editors(name: &str) -> bool {
    let endings = ["~", ".swp", ".swx", ".swo", ".kate-swp", "___jb_tmp___", "___jb_old___"];
    // Vim writes `4913` to see whether it can.
    name == "4913" || name.starts_with(['#']) || name.starts_with(".#") || endings.iter().any(|it| name.ends_with(it))
}

fn has_known_toolchain(folder: &Path) -> bool {
    let has = |file: &str| folder.join(file).exists();
    KNOWN_PROJECTS.into_iter().any(has) && !has(PLUGIN_FILE)
}

/// Removes each `..` with the part before it.
fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// The paths in `text` that go up a folder. One with no name in it counts only in a file that drives a build, since in
/// code it is nearly always part of a check for unsafe paths.
fn references(text: &str, drives_build: bool) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"./_-@+".contains(c));
    let paths = words.filter_map(|word| word.get(word.find("..")?..));
    let quoted = text.split(['"', '\'']).filter(|part| part.contains(' ') && !part.contains('\n'));
    let paths = paths.chain(quoted).filter(|path| *path == ".." || path.starts_with("../"));
    paths.filter(move |path| drives_build || path.contains(char::is_alphanumeric))
}

/// Whether `path` is there, with or without an ending.
fn may_be_imported(path: &Path) -> bool {
    let mut beside = path.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    path.exists() || beside.any(|entry| entry.path().file_stem() == path.file_stem())
}

fn variables(text: &str) -> impl Iterator<Item = &str> {
    let rests = text.split('$').skip(1).map(|rest| rest.trim_start_matches(['{', '(']));
    rests.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
}

/// A key that only one of the maps has, or that has another value in each.
pub(super) fn first_difference<'a, K: Ord, V: PartialEq>(
    one: &'a BTreeMap<K, V>,
    other: &'a BTreeMap<K, V>,
) -> Option<&'a K> {
    one.keys().chain(other.keys()).find(|key| one.get(key) != other.get(key))
}

impl Source {
    fn read(path: &Path, stamp: Stamp, plugins_folder: &Path) -> Self {
        let bytes = (stamp.bytes <= MAX_READ_BYTES).then(|| std::fs::read(path).ok()).flatten();
        let text = bytes.as_deref().filter(|bytes| !bytes.starts_with(b"\0asm"));
        let text = text.and_then(|bytes| berth_job::text::decode(bytes).ok()).filter(|text| !text.contains('\0'));
        let code = text.as_deref().filter(|_| path.extension().is_none_or(|ending| ending != "md")).unwrap_or_default();
        let drives_build = path.extension().is_none_or(|it| ["json", "mk", "sh", "toml"].iter().any(|end| it == *end));
        // A script's paths start where it is run, which is mostly the plugin's folder.
        let is_script = path.extension().is_none_or(|ending| ending == "mk" || ending == "sh");
        let starts = [path.parent(), is_script.then_some(plugins_folder)];
        let resolve = |reference| starts.into_iter().flatten().map(move |start| normalized(&start.join(reference)));
        Self {
            stamp,
            digest: bytes.as_deref().map_or_else(|| format!("{stamp:?}"), digest_of),
            is_text: text.is_some(),
            references: references(code, drives_build).flat_map(resolve).collect(),
            variables: variables(code).map(String::from).collect(),
        }
    }
}

impl Sources {
    pub fn read(project: &Project) -> Self {
        Self::of_folder(&project.folder)
    }

    pub fn of_folder(folder: &Path) -> Self {
        Self { folder: folder.into(), files: BTreeMap::new(), is_complete: false }.again()
    }

    /// The sources as they are now. Only the files that were touched are read.
    pub fn again(&self) -> Self {
        let mut now = Self { folder: self.folder.clone(), files: BTreeMap::new(), is_complete: true };
        let mut walk = Walk::default();
        let mut roots = vec![self.folder.clone()];
        while let Some(root) = roots.pop() {
            for (path, stamp) in walk.files(&root, |path| self.is_skipped(path)) {
                let known = self.files.get(&path).filter(|known| known.stamp == stamp).cloned();
                let source = known.unwrap_or_else(|| Arc::new(Source::read(&path, stamp, &self.folder)));
                for reference in source.references.iter().filter(|it| !it.starts_with(&self.folder)) {
                    // A file may import those beside it, and an import may leave out the ending.
                    let named = if reference.is_dir() { Some(&**reference) } else { reference.parent() };
                    match named.filter(|named| named.is_dir()) {
                        Some(above) if self.folder.starts_with(above) => {
                            now.is_complete &= !may_be_imported(reference);
                            roots.extend(
                                Some(reference.clone()).filter(|it| it.is_file() && !now.files.contains_key(it)),
                            );
                        }
                        named => roots.extend(named.map(PathBuf::from)),
                    }
                }
                now.files.insert(path, source);
            }
        }
        now.is_complete &= !walk.has_gaps;
        now
    }

    fn is_skipped(&self, path: &Path) -> bool {
        let name = &*path.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().unwrap_or(path);
        let is_output = |output: &str| {
            path.ends_with(output) && path.ancestors().nth(output.split('/').count()).is_some_and(has_known_toolchain)
        };
        NOT_SOURCES.contains(&name)
            || is_editors(name)
            || folder == self.folder && [CASES, COMPONENT, UNCHECKED_COMPONENT].contains(&name)
            || TOOLCHAIN_OUTPUTS.into_iter().any(is_output)
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.folder).unwrap_or(path).display().to_string()
    }

    pub(super) fn digests(&self) -> BTreeMap<String, String> {
        self.files.iter().map(|(path, source)| (self.shown(path), source.digest.clone())).collect()
    }

    pub(super) fn mention_variable(&self, name: &str) -> bool {
        self.files.values().any(|source| source.variables.contains(name))
    }

    /// These sources, from before a build, with what the build itself has written by the time of `after`. What an
    /// author's own command writes is told from a save by being binary, or ignored by git.
    pub fn with_outputs_of(&self, after: &Self) -> Self {
        let (ignored, _) = Gitignore::new(self.folder.join(".gitignore"));
        let was_missing = |name: &&str| !self.files.keys().any(|path| path.starts_with(self.folder.join(name)));
        let places = Vec::from_iter(GENERATED.into_iter().chain(SUPPLIED.into_iter().filter(was_missing)));
        let is_c = Project::open(&self.folder).is_ok_and(|project| project.language == Language::C);
        let may_write_anywhere = !is_c && !has_known_toolchain(&self.folder);
        let is_output = |path: &Path, source: &Source| {
            path.strip_prefix(&self.folder).is_ok_and(|path| {
                let looks_built = !source.is_text || ignored.matched_path_or_any_parents(path, false).is_ignore();
                places.iter().any(|place| path.starts_with(place)) || may_write_anywhere && looks_built
            })
        };
        let sources = self.files.iter().filter(|(path, source)| !is_output(path, source));
        let outputs = after.files.iter().filter(|(path, source)| is_output(path, source));
        let files = sources.chain(outputs).map(|(path, source)| (path.clone(), source.clone())).collect();
        Self { folder: self.folder.clone(), files, is_complete: self.is_complete && after.is_complete }
    }

    /// A file that was added or removed by the time of `later`, or that has other content.
    pub fn first_changed(&self, later: &Self) -> Option<String> {
        first_difference(&self.digests(), &later.digests()).cloned()
    }

    /// A file that was written by the time of `later`, even if its content is as it was.
    pub fn first_touched(&self, later: &Self) -> Option<String> {
        let stamps = |of: &Self| BTreeMap::from_iter(of.files.iter().map(|(path, it)| (of.shown(path), it.stamp)));
        first_difference(&stamps(self), &stamps(later)).cloned()
    }

    pub(super) fn first_newer_than(&self, built: Stamp) -> Option<String> {
        let is_code = |path: &Path| {
            path.extension().is_some_and(|it| ["c", "h", "js", "py", "rs", "ts"].iter().any(|ending| it == *ending))
        };
        let mut newer = self.files.iter().filter(|(path, it)| is_code(path) && it.stamp.modified > built.modified);
        newer.next().map(|(path, _)| self.shown(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::write_file;

    struct Folder(tempfile::TempDir);

    impl Folder {
        fn with(files: &[(&str, &str)]) -> Self {
            let folder = Self(tempfile::tempdir().unwrap());
            files.iter().for_each(|(path, text)| folder.write(path, text));
            folder
        }

        fn write(&self, path: &str, text: &str) {
            write_file(&normalized(&self.0.path().join("plugin").join(path)), text).unwrap();
        }

        fn sources(&self) -> Sources {
            Sources::of_folder(&self.0.path().join("plugin"))
        }

        /// Whether writing this file is a change to the sources.
        fn notices(&self, path: &str, text: &str) -> bool {
            let before = self.sources();
            self.write(path, text);
            before.first_changed(&self.sources()).is_some()
        }
    }

    #[test]
    fn only_other_content_in_a_source_is_a_change() {
        let folder =
            Folder::with(&[("package.json", "{}"), ("plugin.js", "import '../common/a'"), ("../common/a.js", "")]);
        for path in ["plugin.js", "lib/build/deep.js", "data.txt", "../common/b.js"] {
            assert!(folder.notices(path, "import '../common/a';"), "{path}");
            assert!(!folder.notices(path, "import '../common/a';"), "{path}");
        }
        for path in ["cases/a.toml", "build/types/a.ts", "plugin.wasm", ".plugin.js.swp", "plugin.js~", "../other/a.js"]
        {
            assert!(!folder.notices(path, "text"), "{path}");
        }
        assert!(folder.sources().is_complete);
    }

    #[test]
    fn a_path_to_a_folder_above_the_plugin_leaves_doubt() {
        let folder = Folder::with(&[("plugin.c", "#include \"../common.h\""), ("../common.h", "// ../x/../common.h")]);
        assert!(!folder.sources().is_complete);
        assert!(folder.notices("../common.h", "int a;"));
        assert!(!Folder::with(&[("plugin.toml", "cflags = ['-I..']")]).sources().is_complete);
        assert!(Folder::with(&[("plugin.py", "unsafe = ['..', '../', '../up']")]).sources().is_complete);
    }

    #[test]
    fn what_a_build_writes_is_told_from_a_save_during_it() {
        let folder =
            Folder::with(&[("plugin.toml", ""), (".gitignore", "/gen"), ("a.c", "old"), ("build/make.sh", "")]);
        assert!(folder.notices("build/make.sh", "cc a.c"));
        let before = folder.sources();
        for (path, text) in [("gen/a.h", "text"), ("a.o", "\0\0\0"), ("build/log", "text"), ("wit/a.wit", "text")] {
            folder.write(path, text);
        }
        assert_eq!(before.with_outputs_of(&folder.sources()).first_touched(&folder.sources()), None);
        folder.write("a.c", "saved");
        assert_eq!(before.with_outputs_of(&folder.sources()).first_changed(&folder.sources()).unwrap(), "a.c");
    }
}
