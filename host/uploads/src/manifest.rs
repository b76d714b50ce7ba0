//! The list of all that one job gets, with a JSON object on each line.
//!
//! An entry with an absolute path is a mount. The entries after it lie within it, and their paths start there.
//!
//! Invariant: a manifest is read a line at a time, and its entries pass the screen of `berth_files` at each reading.

use std::collections::BTreeSet;
use std::io::{self, BufRead, ErrorKind, Read};
use std::iter::Peekable;
use std::path::Path;

use berth_files::{Entry, EntryKind, MAX_ENTRIES, Screen, Sink};
use berth_job::quote;
use serde::{Deserialize, Serialize};

use crate::Blob;
use crate::spec::target_fault;

pub(crate) const MAX_MANIFEST_BYTES: u64 = 64 << 20;
/// Room for the longest path and the longest link, with every byte escaped.
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_MOUNTS: usize = 16;
/// The rights that the owner of a copy always has.
const OWN_FILE: u32 = 0o600;
const OWN_FOLDER: u32 = 0o700;

/// A file, a symbolic link, or else a folder.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ManifestEntry {
    pub path: String,
    pub mode: u32,
    /// The time of the last change, in Unix seconds.
    pub modified: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

/// One `--upload`, as a container gets it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UploadMount {
    pub target: String,
    pub is_folder: bool,
}

/// What a manifest that has been checked lists.
#[derive(Default)]
pub(crate) struct Contents {
    pub blobs: BTreeSet<Blob>,
    /// What one copy of all counts as against a limit.
    pub counted_bytes: u64,
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message.into())
}

impl ManifestEntry {
    pub fn mount(&self) -> Option<UploadMount> {
        self.path.starts_with('/').then(|| UploadMount { target: self.path.clone(), is_folder: self.file.is_none() })
    }
}

/// The entries of a manifest.
pub(crate) fn entries(mut manifest: impl BufRead) -> impl Iterator<Item = io::Result<ManifestEntry>> {
    let mut line = Vec::new();
    (1..).map_while(move |number: u64| {
        line.clear();
        let entry = match (&mut manifest).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(_) if number > MAX_ENTRIES as u64 => Err(invalid("it has more than 200,000 files and folders")),
            Ok(_) if !line.ends_with(b"\n") => Err(invalid(format!("line {number} is too long, or has no end"))),
            Ok(_) => serde_json::from_slice(&line).map_err(|cause| invalid(format!("line {number}: {cause:.200}"))),
            Err(cause) => Err(cause),
        };
        Some(entry)
    })
}

/// Passes the next mount's tree to `sink`, with the content that `open` gives for each file.
pub(crate) fn read_tree<R: Read>(
    entries: &mut Peekable<impl Iterator<Item = io::Result<ManifestEntry>>>,
    mut open: impl FnMut(Blob) -> io::Result<R>,
    sink: &mut dyn Sink,
) -> io::Result<UploadMount> {
    let top = entries.next().transpose()?.ok_or_else(|| invalid("it lists nothing"))?;
    let mount = top.mount().ok_or_else(|| invalid("its first path is not absolute"))?;
    let within = std::iter::from_fn(|| entries.next_if(|next| !next.as_ref().is_ok_and(|it| it.mount().is_some())));
    let mut screen = Screen::new(sink);
    for entry in std::iter::once(Ok(ManifestEntry { path: String::new(), ..top })).chain(within) {
        let ManifestEntry { path, mode, modified, file, link } = entry?;
        let (kind, own) = match (file, &link) {
            (None, None) => (EntryKind::Folder, OWN_FOLDER),
            (Some(blob), None) => (EntryKind::File { size: blob.size, content: &mut open(blob)? }, OWN_FILE),
            (None, Some(target)) => (EntryKind::SymbolicLink { target }, 0),
            (Some(_), Some(_)) => return Err(invalid(format!("{} is both a file and a link", quote(&path)))),
        };
        screen.add(Entry { path: &path, kind, mode: mode | own, modified })?;
        if let Some(reason) = screen.summary.reasons.first() {
            return Err(invalid(reason));
        }
    }
    Ok(mount)
}

/// Fails unless `mount` can be made beside `others`.
fn check_mount(mount: &UploadMount, others: &[UploadMount]) -> io::Result<()> {
    let lies_in_file = |inner: &UploadMount, outer: &UploadMount| {
        !outer.is_folder && Path::new(&inner.target).starts_with(&outer.target)
    };
    let fault = if others.len() >= MAX_MOUNTS {
        Some("is one too many, since a job may have 16")
    } else if others.iter().any(|other| other.target == mount.target) {
        Some("is given twice")
    } else if others.iter().any(|other| lies_in_file(mount, other) || lies_in_file(other, mount)) {
        Some("and another lie within each other, and the outer one is a file")
    } else {
        target_fault(&mount.target)
    };
    fault.map_or(Ok(()), |fault| Err(invalid(format!("the target {} {fault}", quote(&mount.target)))))
}

/// Checks all of a manifest.
pub(crate) fn check(manifest: impl BufRead) -> io::Result<Contents> {
    let mut entries = entries(manifest).peekable();
    let mut contents = Contents::default();
    let mut mounts = Vec::new();
    while mounts.is_empty() || entries.peek().is_some() {
        let note = |blob: Blob| {
            contents.counted_bytes = contents.counted_bytes.saturating_add(blob.counted_bytes());
            contents.blobs.insert(blob);
            Ok(io::empty())
        };
        let mount = read_tree(&mut entries, note, &mut |_: Entry<'_>| Ok(()))?;
        check_mount(&mount, &mounts)?;
        mounts.push(mount);
    }
    let mut neighbours = contents.blobs.iter().zip(contents.blobs.iter().skip(1));
    match neighbours.find(|(one, next)| one.sha256 == next.sha256) {
        Some((blob, _)) => Err(invalid(format!("it gives two sizes for {}", blob.sha256))),
        None => Ok(contents),
    }
}
