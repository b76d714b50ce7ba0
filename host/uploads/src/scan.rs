//! Reads what `--upload` names on the sender, makes its manifest, and gives out its blobs.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_files::{ArchiveWriter, Entry, EntryKind, Folder, Sink};
use berth_job::{Code, Diagnostic};
use berth_store::Home;
use rustix::fs::{FileType, Stat};

use crate::hash_cache::{HashCache, Stamp};
use crate::ignore_rules::IgnoreRules;
use crate::manifest::{self, MAX_MANIFEST_BYTES, ManifestEntry};
use crate::{Blob, Digest, Result, UploadProgress, UploadSpec};

const TAR_BLOCK_BYTES: u64 = 512;
const LEAVE_OUT_HELP: &str = "put right what is named there, or leave files out with a .berthignore";

/// The files of this machine that one job is to get.
#[derive(Default)]
pub struct LocalUpload {
    manifest: Vec<u8>,
    sources: BTreeMap<Digest, Source>,
    /// How many files it has.
    pub files: u64,
    /// The size of those.
    pub bytes: u64,
    /// How many files and folders the rules have left out, without counting what such a folder holds.
    pub ignored: u64,
    /// A sentence for each `--upload` that held something which cannot be sent.
    pub warnings: Vec<String>,
}

/// Where a blob's content is.
struct Source {
    size: u64,
    origin: Arc<Origin>,
    /// The file's path in the origin's folder.
    path: PathBuf,
}

/// What the files of one `--upload` share.
struct Origin {
    /// The folder that holds what was named.
    folder: Folder,
    hash_cache: PathBuf,
}

impl LocalUpload {
    /// Reads the files and folders of `specs`. `home` keeps their digests, and is itself never sent. Blocks.
    pub fn scan(specs: &[UploadSpec], home: &Home, progress: &UploadProgress) -> Result<Self> {
        let mut upload = Self::default();
        for spec in specs {
            upload.add(spec, home, progress).map_err(|cause| {
                Diagnostic::invalid(format!("cannot upload {}: {cause}", spec.local.display()), LEAVE_OUT_HELP)
            })?;
        }
        manifest::check(&upload.manifest[..]).map_err(|cause| {
            Diagnostic::invalid(format!("cannot upload this: {cause}"), "change the --upload options")
        })?;
        Ok(upload)
    }

    fn add(&mut self, spec: &UploadSpec, home: &Home, progress: &UploadProgress) -> io::Result<()> {
        let local = spec.local.canonicalize()?;
        let folder = Folder(local.parent().unwrap_or(&local).into());
        let top = Path::new(local.file_name().unwrap_or_default());
        let origin = Arc::new(Origin { folder, hash_cache: HashCache::file_of(home, &local) });
        let mut hashes = HashCache::load(origin.hash_cache.clone());
        let mut rules = if local.is_dir() { IgnoreRules::of(&local)? } else { IgnoreRules::default() };
        // The node's folder has its keys and tokens.
        let own_folder = home.path().canonicalize().ok();
        let mut ignored = 0;
        let chosen = Cell::new(None);
        let mut choose = |path: &Path, found: &Stat| {
            let whole = origin.folder.0.join(path);
            let is_folder = FileType::from_raw_mode(found.st_mode) == FileType::Directory;
            let is_chosen = path == top || (Some(&whole) != own_folder.as_ref() && rules.admits(&whole, is_folder)?);
            ignored += u64::from(!is_chosen);
            chosen.set(Some((path.to_owned(), Stamp::of(found))));
            Ok(is_chosen)
        };
        let mut list = |Entry { path, kind, mode, modified }: Entry<'_>| {
            let path = if path.is_empty() { &spec.target } else { path };
            let mut entry = ManifestEntry { path: path.into(), mode, modified, file: None, link: None };
            match (kind, chosen.take()) {
                (EntryKind::File { size, content }, Some((path, stamp))) => {
                    let blob = hashes.blob_of(stamp, size, progress.count(content))?;
                    self.sources.insert(blob.sha256, Source { size, origin: origin.clone(), path });
                    entry.file = Some(blob);
                }
                (EntryKind::SymbolicLink { target }, _) => entry.link = Some(target.into()),
                _ => {}
            }
            self.list(&entry)
        };
        let summary = origin.folder.read_chosen(top, &mut choose, &mut list)?.ok_or(ErrorKind::NotFound)?;
        self.files += summary.files;
        self.bytes = self.bytes.saturating_add(summary.bytes);
        self.ignored += ignored;
        self.warnings.extend(summary.warning().map(|warning| format!("{}: {warning}", spec.local.display())));
        // Without the cache, the next upload is only slower.
        hashes.save().ok();
        Ok(())
    }

    fn list(&mut self, entry: &ManifestEntry) -> io::Result<()> {
        serde_json::to_writer(&mut self.manifest, entry)?;
        self.manifest.push(b'\n');
        if self.manifest.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(io::Error::other("the list of files passes 64 MiB"));
        }
        Ok(())
    }

    pub fn id(&self) -> Digest {
        Digest::of(&self.manifest)
    }

    pub fn manifest(&self) -> &[u8] {
        &self.manifest
    }

    /// Each content that its files have, once.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.sources.iter().map(|(sha256, source)| Blob { sha256: *sha256, size: source.size })
    }

    /// Reads a blob from its file. If that has changed since the scan, the error holds a [`Diagnostic`] that says so.
    pub fn open(&self, blob: Blob, progress: &UploadProgress) -> io::Result<impl Read + Send> {
        let Source { origin, path, .. } = self.sources.get(&blob.sha256).ok_or(ErrorKind::NotFound)?;
        let changed = move || {
            // A write through a memory map may leave a file's stamp as it was.
            std::fs::remove_file(&origin.hash_cache).ok();
            let message = format!("{} has changed while it was being uploaded", origin.folder.0.join(path).display());
            let help = "try again, or leave it out with a .berthignore";
            io::Error::other(Diagnostic::new(Code::Conflict, message).with_help(help))
        };
        let file = origin.folder.open(path).ok().flatten().ok_or_else(changed)?;
        Ok(progress.count(blob.verify(file, changed)))
    }

    /// Writes `blobs` as the archive that a node's [`crate::Receiver`] reads. Blocks.
    pub fn write_archive(&self, blobs: &[Blob], output: impl Write, progress: &UploadProgress) -> io::Result<()> {
        let mut archive = ArchiveWriter::new(output, "blobs");
        archive.add(Entry { path: "", kind: EntryKind::Folder, mode: 0o700, modified: 0 })?;
        for blob in blobs {
            let kind = EntryKind::File { size: blob.size, content: &mut self.open(*blob, progress)? };
            archive.add(Entry { path: &blob.sha256.to_string(), kind, mode: 0o600, modified: 0 })?;
        }
        archive.finish()
    }

    /// The size of that archive. It has a block for its top, one before each file, and two at its end.
    pub fn archive_bytes(blobs: &[Blob]) -> u64 {
        let blocks: u64 = blobs.iter().map(|blob| 1 + blob.size.div_ceil(TAR_BLOCK_BYTES)).sum();
        (blocks + 3) * TAR_BLOCK_BYTES
    }
}
