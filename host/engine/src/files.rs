//! Looks at a container's files, and adds files and folders, while it does not run.

use std::io::Read;
use std::path::Path;

use bollard::container::PathStatResponse;
use bollard::query_parameters::{ContainerArchiveInfoOptions, DownloadFromContainerOptions};
use futures_util::TryStreamExt;
use http::Method;

use crate::{Engine, EngineError, Result, User, query};

/// Room for a tar entry's headers.
const HEADER_BYTES: usize = 8 << 10;
/// The bit of a mode that marks a folder. The engines give modes as Go writes them.
pub(crate) const FOLDER_BIT: u64 = 1 << 31;
pub(crate) const SYMLINK_BIT: u64 = 1 << 27;
pub(crate) const ROOT: User = User { id: 0, group: 0 };

/// A file or a folder, as the first entry of its archive shows it.
pub(crate) struct FileEntry {
    pub owner: User,
    pub mode: u32,
    pub kind: tar::EntryType,
    /// The size of the whole file, of which `content` may be only the start.
    pub size: u64,
    pub content: Vec<u8>,
}

pub(crate) struct Folder {
    /// The path, relative to the folder in which this one is made.
    pub path: String,
    pub owner: User,
    pub mode: u32,
}

/// A file to write into a container. It will belong to root.
pub(crate) struct NewFile<'a> {
    /// The path from the container's root.
    pub path: &'a str,
    pub mode: u32,
    pub content: &'a [u8],
}

/// Turns the engine's refusal into `None`. An engine refuses a missing path, and also one that leads through a file.
pub(crate) fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(EngineError::Refused { .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn first_entry(archive: &[u8]) -> Option<FileEntry> {
    let mut archive = tar::Archive::new(archive);
    let mut entry = archive.entries().ok()?.next()?.ok()?;
    let header = entry.header();
    let owner = User { id: header.uid().ok()?.try_into().ok()?, group: header.gid().ok()?.try_into().ok()? };
    let mode = header.mode().ok()? & 0o7777;
    let kind = header.entry_type();
    let size = entry.size();
    let mut content = Vec::new();
    entry.read_to_end(&mut content).ok()?;
    Some(FileEntry { owner, mode, kind, size, content })
}

pub(crate) fn header(kind: tar::EntryType, owner: User, mode: u32, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(mode);
    header.set_uid(owner.id.into());
    header.set_gid(owner.group.into());
    header.set_mtime(berth_job::units::since_epoch().as_secs());
    header
}

fn archive_of_folders(folders: &[Folder]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for Folder { path, owner, mode } in folders {
        archive.append_data(&mut header(tar::EntryType::Directory, *owner, *mode, 0), path, std::io::empty())?;
    }
    archive.into_inner()
}

fn archive_of_files(within: &str, files: &[NewFile<'_>]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for NewFile { path, mode, content } in files {
        let path = Path::new(path).strip_prefix(within).map_err(std::io::Error::other)?;
        archive.append_data(&mut header(tar::EntryType::Regular, ROOT, *mode, content.len()), path, *content)?;
    }
    archive.into_inner()
}

impl Engine {
    pub(crate) async fn stat(&self, id: &str, path: &str) -> Result<PathStatResponse> {
        let options = ContainerArchiveInfoOptions { path: path.into() };
        self.docker.get_container_archive_info(id, Some(options)).await.map_err(|cause| self.error(cause))
    }

    /// The size of the file at `path`, or `None` if nothing is there.
    pub(crate) async fn file_size(&self, id: &str, path: &str) -> Result<Option<usize>> {
        Ok(unless_refused(self.stat(id, path).await)?.and_then(|found| found.size.try_into().ok()))
    }

    /// Whether `path` is an executable file, or a link that may lead to one.
    pub(crate) async fn is_program(&self, id: &str, path: &str) -> Result<bool> {
        let mode = unless_refused(self.stat(id, path).await)?.map(|found| u64::from(found.file_mode));
        Ok(mode.is_some_and(|mode| mode & SYMLINK_BIT != 0 || (mode & FOLDER_BIT == 0 && mode & 0o111 != 0)))
    }

    /// Whether nothing is at `path`, and something could be.
    pub(crate) async fn is_missing(&self, id: &str, path: &str) -> Result<bool> {
        match self.stat(id, path).await {
            Err(error) if error.is_gone() => Ok(true),
            other => unless_refused(other).map(|_| false),
        }
    }

    /// Reads the file or folder at `path`, or `None` if nothing is there. A file's content is cut after about
    /// `max_bytes`.
    pub(crate) async fn read_entry(&self, id: &str, path: &str, max_bytes: usize) -> Result<Option<FileEntry>> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let read = async {
            let mut pieces = std::pin::pin!(self.docker.download_from_container(id, Some(options)));
            let mut archive = Vec::new();
            while archive.len() < max_bytes + HEADER_BYTES
                && let Some(piece) = pieces.try_next().await.map_err(|cause| self.error(cause))?
            {
                archive.extend_from_slice(&piece);
            }
            Ok(archive)
        };
        Ok(unless_refused(read.await)?.and_then(|archive| first_entry(&archive)))
    }

    /// Makes `folders` in the folder `within`. One that exists gets the owner and the mode, and keeps its content.
    pub(crate) async fn make_folders(&self, id: &str, within: &str, folders: &[Folder]) -> Result<()> {
        if folders.is_empty() {
            return Ok(());
        }
        self.unpack(id, within, archive_of_folders(folders)).await
    }

    /// Writes files into a container. `within` is a folder that exists and can be written to, and that all of `files`
    /// are below.
    pub(crate) async fn write_files(&self, id: &str, within: &str, files: &[NewFile<'_>]) -> Result<()> {
        self.unpack(id, within, archive_of_files(within, files)).await
    }

    async fn unpack(&self, id: &str, within: &str, archive: std::io::Result<Vec<u8>>) -> Result<()> {
        let archive = archive.map_err(|cause| EngineError::Refused { status: None, message: cause.to_string() })?;
        let query = query(&[("path", within), ("noOverwriteDirNonDir", "true"), ("copyUIDGID", "false")]);
        self.request(Method::PUT, &format!("/containers/{id}/archive?{query}"), archive.into()).await.map(drop)
    }
}
