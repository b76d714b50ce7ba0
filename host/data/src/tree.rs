//! A file or a folder in an ended container, as the engine's archives give it.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use berth_engine::{Engine, EngineError, FileRules, HELD_AT, Kind};
use berth_files::{
    ArchiveWriter, ByteStream, Entry, EntryKind, MAX_DEPTH, MAX_ENTRIES, Sink, Summary, WrittenFile, produce,
    read_archive, reader_of,
};
use berth_job::{Code, Diagnostic};
use berth_store::random_text;
use tokio::runtime::Handle;

use crate::lister::Lister;
use crate::outputs::TOP;
use crate::room::HoleAndLinkLimit;
use crate::{InnerMounts, Result, Room};

const CHANGED: &str = "the output has changed since its op ended: the node had no room for a copy, and a later op or job has written to its volume";

/// An archive of an output, or of a part of one.
pub struct OutputArchive {
    pub bytes: ByteStream,
    /// Once `bytes` has ended, why its files are not those that the op left, if they are not. The archive says so too.
    pub fault: Arc<OnceLock<&'static str>>,
}

#[derive(Clone)]
pub struct ContainerTree {
    engine: Engine,
    job: String,
    pub(crate) container: String,
    /// The tree's absolute path, with a link at its end followed.
    root: String,
    mounts: InnerMounts,
    /// The archives that make up the tree. Podman's stop at each mount, and Docker's go on into it.
    parts: Vec<Part>,
}

#[derive(Clone)]
struct Part {
    /// Its path within the tree.
    path: String,
    /// Its path on the engine's machine, if it is a single mounted file. Podman gives no archive of such a mount.
    mounted_file: Option<String>,
}

fn joined(folder: &str, path: &str) -> String {
    format!("{folder}/{path}").trim_matches('/').into()
}

fn source_of(rules: &FileRules, path: &str) -> Option<String> {
    rules.mounts().iter().find(|mount| mount.path == path).map(|mount| mount.source.clone())
}

/// An engine's error as a reader's, in which `ConnectionAborted` means that the engine is away.
fn read_error(cause: EngineError) -> io::Error {
    let is_gone = cause.status() == Some(404);
    let cause = Diagnostic::from(cause);
    let kind = match cause.code {
        Code::EngineUnreachable => ErrorKind::ConnectionAborted,
        _ if is_gone => ErrorKind::NotFound,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, cause)
}

impl ContainerTree {
    /// Finds what is at an absolute path in a container of `job`. `None` if nothing is there.
    pub(crate) async fn find(
        engine: &Engine,
        job: &str,
        container: &str,
        rules: &FileRules,
        path: &str,
    ) -> Result<Option<Self>> {
        let (root, mounted_file) = match engine.locate(container, path).await? {
            Some(located) => (located.path, None),
            None => {
                // An engine that cannot read the container at all refuses in the same way.
                engine.check_readable(container).await?;
                let Some(source) = source_of(rules, path) else { return Ok(None) };
                (path.into(), Some(source))
            }
        };
        if root == "/" {
            let help = "write the files in a folder, and name that";
            return Err(Diagnostic::invalid("it is the container's root", help));
        }
        let mounts = InnerMounts::of(rules, &root);
        let mut parts = vec![Part { path: String::new(), mounted_file }];
        for mount in mounts.included().filter(|_| engine.kind() == Kind::Podman) {
            let absolute = format!("{root}/{mount}");
            let is_readable = engine.locate(container, &absolute).await?.is_some();
            parts.push(Part { path: mount.into(), mounted_file: source_of(rules, &absolute).filter(|_| !is_readable) });
        }
        Ok(Some(Self { engine: engine.clone(), job: job.into(), container: container.into(), root, mounts, parts }))
    }

    /// Passes the tree's entries to `sink`. With `room`, it fails once that is used up. Blocks.
    pub(crate) fn read(&self, room: Option<&Room>, sink: &mut dyn Sink) -> io::Result<Summary> {
        let sink = &mut HoleAndLinkLimit::new(sink);
        let mut all = Summary::default();
        for part in &self.parts {
            let Summary { files, links, left_out, reasons, .. } = self.with_archive(part, |archive| match room {
                Some(room) => self.read_part(&part.path, room.guard(archive), sink),
                None => self.read_part(&part.path, archive, sink),
            })?;
            all.files += files;
            all.links += links;
            all.left_out += left_out;
            all.reasons.extend(reasons);
            if all.files > MAX_ENTRIES as u64 {
                return Err(io::Error::other("it has more than 200,000 files; pack them in an archive"));
            }
        }
        Ok(all)
    }

    /// The file or folder at `path` within the tree, with its path once links are followed. `None` if nothing is there,
    /// or if the way leads out of the tree or into a mount that is no part of it.
    pub(crate) async fn descend(&self, path: &Path) -> Result<Option<(Self, String)>> {
        if path.iter().count() > MAX_DEPTH || path.iter().any(|name| name == "..") {
            return Ok(None);
        }
        let rules = self.engine.file_rules(&self.container).await?;
        let mut found = (self.clone(), String::new());
        for name in path {
            let next = rules.absolute(&format!("{}/{}", found.0.root, name.display()));
            let Some(tree) = Self::find(&self.engine, &self.job, &self.container, &rules, &next).await? else {
                return Ok(None);
            };
            let within = Path::new(&tree.root).strip_prefix(&self.root).ok().and_then(Path::to_str).map(String::from);
            let Some(within) = within.filter(|within| !self.mounts.excludes(within)) else { return Ok(None) };
            found = (tree, within);
        }
        Ok(Some(found))
    }

    /// The whole tree as one archive. It ends with a fault unless its files are those that are `expected`, if any are.
    pub(crate) fn archive(self, expected: Option<Vec<WrittenFile>>) -> OutputArchive {
        let fault = Arc::new(OnceLock::new());
        let found_fault = fault.clone();
        let bytes = produce(move |output| {
            let mut archive = ArchiveWriter::new(output, TOP);
            let mut lister = Lister::new(&mut archive);
            self.read(None, &mut lister)?;
            let found = lister.into_list();
            let content = |file: &WrittenFile| (file.path.clone(), file.sha256.clone());
            if expected.is_some_and(|expected| !expected.iter().map(content).eq(found.iter().map(content))) {
                archive.add_fault(found_fault.get_or_init(|| CHANGED))?;
            }
            archive.finish()
        });
        OutputArchive { bytes, fault }
    }

    /// The bytes of the regular file at `path`, which is empty for the tree's top.
    pub fn content_of(&self, path: &str) -> ByteStream {
        let tree = self.clone();
        let part = self.parts.iter().find(|part| part.path == path).cloned();
        let part = part.unwrap_or_else(|| Part { path: path.into(), mounted_file: None });
        produce(move |output| {
            let copy = &mut |entry: Entry<'_>| match entry.kind {
                EntryKind::File { content, .. } => io::copy(content, output).map(drop),
                _ => Err(io::Error::other("it is no longer a regular file")),
            };
            tree.with_archive(&part, |archive| read_archive(archive, copy)).map(drop)
        })
    }

    /// Has `read` read the engine's archive of one part. Blocks.
    fn with_archive<T>(&self, part: &Part, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        let runtime = Handle::current();
        let read_from = |container: &str, path: &str| {
            let archive = runtime.block_on(self.engine.download(container, path)).map_err(read_error)?;
            read(&mut reader_of(archive))
        };
        let source = part.mounted_file.as_deref().map(Path::new);
        let Some((folder, file)) = source.and_then(|source| source.parent().zip(source.file_name())) else {
            return read_from(&self.container, &format!("/{}", joined(&self.root, &part.path)));
        };
        let tag = random_text(12, 36).map_err(io::Error::other)?;
        let holding = self.engine.hold_folder(&self.job, &tag, folder.to_string_lossy().into());
        let holder = runtime.block_on(holding).map_err(read_error)?;
        let outcome = read_from(&holder, &format!("{HELD_AT}/{}", file.display()));
        // A sweep removes what this leaves.
        runtime.block_on(self.engine.remove_container(&holder)).ok();
        outcome
    }

    fn read_part(&self, part: &str, archive: impl Read, sink: &mut dyn Sink) -> io::Result<Summary> {
        let is_split = self.parts.len() > 1;
        let is_wanted = |path: &str| !self.mounts.excludes(path) && (!is_split || self.mounts.holder_of(path) == part);
        read_archive(archive, &mut |entry: Entry<'_>| {
            let path = joined(part, entry.path);
            if !is_wanted(&path) {
                return Ok(());
            }
            let kind = match entry.kind {
                EntryKind::Folder => EntryKind::Folder,
                EntryKind::File { size, content } => EntryKind::File { size, content },
                EntryKind::SymbolicLink { target } => EntryKind::SymbolicLink { target },
                EntryKind::HardLink { target } => EntryKind::HardLink { target: &joined(part, target) },
            };
            sink.add(Entry { path: &path, kind, ..entry })
        })
    }
}
