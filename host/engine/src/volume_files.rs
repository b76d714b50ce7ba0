//! Reads and writes one small file in a job's volume, through a container that has nothing else and never starts.
//!
//! Invariant: the engine resolves every path, inside that container. So a link that a job makes after the path has been
//! looked at still leads to nothing of the machine or of another job.

use bytes::Bytes;
use futures_util::StreamExt;
use tar::EntryType;

use crate::files::{FOLDER_BIT, ROOT, SYMLINK_BIT, header};
use crate::{Engine, EngineError, HELD_AT, Mount, Result};

/// The bits of a mode that mark a device, a pipe, a socket or anything else that is irregular.
const SPECIAL_BITS: u64 = 1 << 26 | 1 << 25 | 1 << 24 | 1 << 21 | 1 << 19;
/// The modes of what is made. Any of the job's containers may change it, whoever its user is.
const FILE_MODE: u32 = 0o666;
const FOLDER_MODE: u32 = 0o777;

/// Why a path in a volume cannot be used. Each variant has the part of the path that is at fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VolumeFileFault {
    Link(String),
    NoFolder(String),
    NoFile(String),
    TooLarge(String),
}

type Checked<T> = Result<Result<T, VolumeFileFault>>;

/// What a walk along a path has found.
enum Walked {
    /// A regular file of this size.
    File(usize),
    /// Only this many of the path's parts are there, and they are folders.
    Folders(usize),
}

/// An archive of a file, after the folders that lead to it.
fn archive_of(parts: &[&str], content: &[u8]) -> std::io::Result<Bytes> {
    let mut archive = tar::Builder::new(Vec::new());
    for length in 1..parts.len() {
        let folder = parts.split_at(length).0.join("/");
        archive.append_data(&mut header(EntryType::Directory, ROOT, FOLDER_MODE, 0), folder, std::io::empty())?;
    }
    archive.append_data(&mut header(EntryType::Regular, ROOT, FILE_MODE, content.len()), parts.join("/"), content)?;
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
        self.remove_container(&holder).await.and(read)
    }

    /// Makes or replaces a file, and makes the folders above it.
    pub async fn write_volume_file(&self, job: &str, volume: &str, path: &str, content: &[u8]) -> Checked<()> {
        let holder = self.hold_for_job(job, volume).await?;
        let written = self.write_held(&holder, path, content).await;
        self.remove_container(&holder).await.and(written)
    }

    async fn hold_for_job(&self, job: &str, volume: &str) -> Result<String> {
        let mount = Mount { source: volume.into(), target: HELD_AT.into(), read_only: false };
        self.create_holder("", Some(job), mount).await
    }

    async fn read_held(&self, holder: &str, path: &str, max_bytes: usize) -> Checked<Option<Vec<u8>>> {
        let too_large = || VolumeFileFault::TooLarge(path.into());
        Ok(match self.walk(holder, path).await? {
            Err(fault) => Err(fault),
            Ok(Walked::Folders(_)) => Ok(None),
            Ok(Walked::File(size)) if size > max_bytes => Err(too_large()),
            // A running container may have changed the file since.
            Ok(Walked::File(_)) => match self.read_entry(holder, &format!("{HELD_AT}/{path}"), max_bytes).await? {
                None => Ok(None),
                Some(entry) if entry.kind != EntryType::Regular => Err(VolumeFileFault::NoFile(path.into())),
                Some(entry) if entry.size > max_bytes as u64 => Err(too_large()),
                Some(entry) if entry.size != entry.content.len() as u64 => {
                    return Err(EngineError::Refused {
                        status: None,
                        message: "the file changed as it was read".into(),
                    });
                }
                Some(entry) => Ok(Some(entry.content)),
            },
        })
    }

    async fn write_held(&self, holder: &str, path: &str, content: &[u8]) -> Checked<()> {
        let parts = Vec::from_iter(path.split('/'));
        let folders = match self.walk(holder, path).await? {
            Err(fault) => return Ok(Err(fault)),
            Ok(Walked::Folders(count)) => count,
            Ok(Walked::File(_)) => parts.len() - 1,
        };
        let (existing, new) = parts.split_at(folders);
        let within = [&[HELD_AT], existing].concat().join("/");
        let archive = futures_util::stream::iter([archive_of(new, content)]).boxed();
        self.upload(holder, &within, archive).await.map(Ok)
    }

    /// Looks at each part of a path in turn, as far as they exist.
    async fn walk(&self, holder: &str, path: &str) -> Checked<Walked> {
        let parts = Vec::from_iter(path.split('/'));
        for count in 0..parts.len() {
            let so_far = parts.split_at(count + 1).0.join("/");
            let found = match self.stat(holder, &format!("{HELD_AT}/{so_far}")).await {
                Err(error) if error.is_gone() => return Ok(Ok(Walked::Folders(count))),
                found => found?,
            };
            let mode = u64::from(found.file_mode);
            let is_last = count + 1 == parts.len();
            return Ok(match mode & FOLDER_BIT != 0 {
                _ if mode & SYMLINK_BIT != 0 => Err(VolumeFileFault::Link(so_far)),
                true if !is_last => continue,
                false if !is_last => Err(VolumeFileFault::NoFolder(so_far)),
                false if mode & SPECIAL_BITS == 0 => Ok(Walked::File(found.size.try_into().unwrap_or(usize::MAX))),
                _ => Err(VolumeFileFault::NoFile(so_far)),
            });
        }
        Ok(Err(VolumeFileFault::NoFile(path.into())))
    }
}
