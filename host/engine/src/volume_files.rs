//! Reads and writes one small file in a job's volume, through a container that has nothing else and never starts.
//!
//! Invariant: the engine resolves every path, inside that container. So a link that a job makes after the path has been
//! looked at still leads to nothing of the machine or of another job.

use std::path::Path;

use bytes::Bytes;
use futures_util::StreamExt;
use tar::EntryType;

use crate::error::found;
use crate::files::{FOLDER_BIT, ROOT, SYMLINK_BIT, header};
use crate::{Engine, EngineError, HELD_AT, Mount, Result};

/// The bits of a mode that mark a device, a pipe, a socket or anything else that is irregular.
const SPECIAL_BITS: u64 = 1 << 26 | 1 << 25 | 1 << 24 | 1 << 21 | 1 << 19;
/// The modes of what is made. Any of the job's containers may change it, whoever its user is.
const FILE_MODE: u32 = 0o666;
const FOLDER_MODE: u32 = 0o777;
const EXECUTE_BITS: u32 = 0o111;

/// Why a path in a volume cannot be used. Each variant has the part of the path that is at fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VolumeFileFault {
    /// A link that leads out of the volume, or to nothing.
    Link(String),
    NoFolder(String),
    NoFile(String),
    TooLarge(String),
}

type Checked<T> = Result<Result<T, VolumeFileFault>>;

/// What a walk along a path has found. Places are the holder's own, with links followed.
struct Walked {
    /// The last of the path's folders that is there.
    folder: String,
    /// How many of the path's parts lead to it.
    folders: usize,
    /// The place and size of the file, if it is there.
    file: Option<(String, i64)>,
}

/// An archive of a file, after the folders that lead to it.
fn archive_of(parts: &[&str], mode: u32, content: &[u8]) -> std::io::Result<Bytes> {
    let mut archive = tar::Builder::new(Vec::new());
    for length in 1..parts.len() {
        let folder = parts.split_at(length).0.join("/");
        archive.append_data(&mut header(EntryType::Directory, ROOT, FOLDER_MODE, 0), folder, std::io::empty())?;
    }
    archive.append_data(&mut header(EntryType::Regular, ROOT, mode, content.len()), parts.join("/"), content)?;
    archive.into_inner().map(Bytes::from)
}

impl Engine {
    /// Reads a file of up to `max_bytes`; `None` if nothing is there. `path` has no part that is empty, `.` or `..`.
    pub async fn read_volume_file(
        &self,
        job: &str,
        volume: &str,
        path: &str,
        max_bytes: usize,
    ) -> Checked<Option<Vec<u8>>> {
        let holder = self.hold_for_job(job, volume).await?;
        let read = self.read_held(&holder, path, max_bytes).await;
        self.remove_container(&holder).await.ok();
        read
    }

    /// Makes or replaces a file, and makes the folders above it.
    pub async fn write_volume_file(&self, job: &str, volume: &str, path: &str, content: &[u8]) -> Checked<()> {
        let holder = self.hold_for_job(job, volume).await?;
        let written = self.write_held(&holder, path, content).await;
        self.remove_container(&holder).await.ok();
        written
    }

    /// The holder has the job's label. A failure to remove it is no failure of the call, and is left to the job's clean-up.
    async fn hold_for_job(&self, job: &str, volume: &str) -> Result<String> {
        let mount = Mount { source: volume.into(), target: HELD_AT.into(), read_only: false };
        self.create_holder("", Some(job), mount).await
    }

    async fn read_held(&self, holder: &str, path: &str, max_bytes: usize) -> Checked<Option<Vec<u8>>> {
        let too_large = || Ok(Err(VolumeFileFault::TooLarge(path.into())));
        let place = match self.walk(holder, path).await?.map(|walked| walked.file) {
            Err(fault) => return Ok(Err(fault)),
            Ok(None) => return Ok(Ok(None)),
            Ok(Some((_, size))) if size.unsigned_abs() > max_bytes as u64 => return too_large(),
            Ok(Some((place, _))) => place,
        };
        // A running container may have changed the file since.
        match self.read_entry(holder, &place, max_bytes).await? {
            Some(entry) if entry.kind != EntryType::Regular => Ok(Err(VolumeFileFault::NoFile(path.into()))),
            Some(entry) if entry.size > max_bytes as u64 => too_large(),
            Some(entry) if entry.size == entry.content.len() as u64 => Ok(Ok(Some(entry.content))),
            _ => Err(EngineError::Refused { status: None, message: "the file changed as it was read".into() }),
        }
    }

    async fn write_held(&self, holder: &str, path: &str, content: &[u8]) -> Checked<()> {
        let walked = match self.walk(holder, path).await? {
            Ok(walked) => walked,
            Err(fault) => return Ok(Err(fault)),
        };
        let new = Vec::from_iter(path.split('/').skip(walked.folders));
        let old = match &walked.file {
            Some((place, _)) => self.read_entry(holder, place, 0).await?,
            None => None,
        };
        // Podman does not tell a file's owner, so a narrow mode cannot be kept without locking that owner out.
        let mode =
            if old.is_some_and(|old| old.mode & EXECUTE_BITS != 0) { FILE_MODE | EXECUTE_BITS } else { FILE_MODE };
        let archive = futures_util::stream::iter([archive_of(&new, mode, content)]).boxed();
        self.upload(holder, &walked.folder, archive).await.map(Ok)
    }

    /// Looks at each part of a path in turn, as far as they exist.
    ///
    /// Docker reports a link, which is followed here. Podman follows one itself, with the volume as its root, so there
    /// a link that leads out of the volume looks like nothing at all.
    async fn walk(&self, holder: &str, path: &str) -> Checked<Walked> {
        let parts = Vec::from_iter(path.split('/'));
        let mut walked = Walked { folder: HELD_AT.into(), folders: 0, file: None };
        for (position, part) in parts.iter().enumerate() {
            let so_far = parts.split_at(position + 1).0.join("/");
            let mut place = format!("{}/{part}", walked.folder);
            let Some(mut entry) = found(self.stat(holder, &place).await)? else { break };
            if u64::from(entry.file_mode) & SYMLINK_BIT != 0 {
                place = entry.link_target;
                let is_inside = Path::new(&place).starts_with(HELD_AT);
                let target = if is_inside { found(self.stat(holder, &place).await)? } else { None };
                let Some(target) = target else { return Ok(Err(VolumeFileFault::Link(so_far))) };
                entry = target;
            }
            let mode = u64::from(entry.file_mode);
            let is_last = position + 1 == parts.len();
            match (mode & FOLDER_BIT != 0, is_last) {
                (true, false) => walked = Walked { folder: place, folders: position + 1, file: None },
                (false, false) => return Ok(Err(VolumeFileFault::NoFolder(so_far))),
                (false, true) if mode & SPECIAL_BITS == 0 => walked.file = Some((place, entry.size)),
                (_, true) => return Ok(Err(VolumeFileFault::NoFile(so_far))),
            }
        }
        Ok(Ok(walked))
    }
}
